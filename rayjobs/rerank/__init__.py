"""The adaptation job: a detector and a camera's frames in, a detector for that camera out."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from detection.adaptation import Adaptation, Outcome
from detection.crew import Crew, Pool
from detection.metrics import Truth
from detection.recipe import Recipe
from detection.saved import SavedDetector
from detection.state import State
from rayjobs.detect import identity
from rayjobs.detect.evaluation import DetectorEvalJob, evaluate_detector, fitted_truth
from rayjobs.errors import JobError
from rayjobs.io import storage
from rayjobs.io.box_labels import LabelledFile, read_box_labels
from rayjobs.io.frames import Failure, sampling_rate
from rayjobs.io.inputs import MediaListing
from rayjobs.io.storage import Entry
from rayjobs.progress import OnProgress, Progress, ignore_progress
from rayjobs.rerank.job import RerankJob, RerankResult
from rayjobs.rerank.pool import list_frames, load_frames, run_on_pool
from rayjobs.rerank.record import Record
from rayjobs.rerank.sampling import spread, spread_stream
from rayjobs.rerank.worker import Held

__all__ = ["RerankJob", "RerankResult", "rerank"]


def rerank(job: RerankJob, on_progress: OnProgress = ignore_progress) -> RerankResult:
    """Adapt, or go on from the last finished round. Raises `DetectionError` rather than give an unaligned model."""
    record, listing = Record(storage.absolute(job.out)), MediaListing(job.inputs)
    saved, recipe = job.detector(), job.recipe()
    on_progress(Progress("Listing", 0, None))
    labelled = _labelled_frames(job, saved, listing) if job.method == "true-labels" else []
    entries = list(dict.fromkeys(entry for entry, _, _ in labelled)) or spread_stream(listing, job.max_frames)
    _claim(job, record, saved, entries, [file.truths[frame] for _, frame, file in labelled])
    if finished := record.read_result():
        return finished
    if job.fppi is not None:
        recipe = replace(recipe, threshold=_threshold_for_fppi(job, saved, job.fppi, record, on_progress))

    def adapt(pool: Pool) -> RerankResult:
        on_progress(Progress("Reading frames", 0, None))
        chosen = [(entry, frame) for entry, frame, _ in labelled] or record.read_sample(entries)
        if not chosen:
            chosen = list_frames(pool, entries, sampling_rate(job.fps), job.max_frames)
            record.write_sample(entries, chosen)
        outcomes, owners = load_frames(pool, chosen)
        failures = [
            f"{item.source}, frame {item.frame}: {item.cause}"
            for item in outcomes.values()
            if isinstance(item, Failure)
        ]
        record.write_frames(outcomes)
        if not owners:
            raise JobError(f"no frame could be read, such as {failures[0]}")
        adaptation = Adaptation(Crew(pool, owners), recipe, job.seed, lambda *step: on_progress(Progress(*step)))
        state = None
        if job.method == "true-labels":
            outcome = adaptation.supervise(_truths(labelled, outcomes))
        elif job.method == "self-training":
            outcome = adaptation.self_train()
        else:
            state = _starting_state(adaptation, record, outcomes, on_progress)
            outcome = adaptation.rerank(state, record.write_state)
        return _result(record.write_model(saved.tuned(outcome.weights)), len(owners), failures, recipe, outcome, state)

    result = run_on_pool(adapt, job, saved, recipe.train_trunk, listing.examples)
    record.write_result(result)
    return result


def _labelled_frames(
    job: RerankJob, saved: SavedDetector, listing: MediaListing
) -> list[tuple[Entry, int, LabelledFile]]:
    files = {file.location: file for file in read_box_labels(job.inputs, saved.spec.label, "train").files}
    found = [(entry, files[entry.location]) for entry in listing if entry.location in files]
    return spread([(entry, frame, file) for entry, file in found for frame in file.truths], job.max_frames)


def _truths(
    labelled: Sequence[tuple[Entry, int, LabelledFile]], outcomes: Mapping[int, Held | Failure]
) -> dict[int, Truth]:
    return {
        number: fitted_truth(file, frame, held.original_hw).rescaled(held.original_hw, held.held_hw)
        for number, (_, frame, file) in enumerate(labelled)
        if isinstance(held := outcomes[number], Held)
    }


def _claim(
    job: RerankJob, record: Record, saved: SavedDetector, entries: Sequence[Entry], truths: Sequence[Truth]
) -> None:
    """The inputs are a setting here, since the clusters are made once and from all of them."""
    inputs = repr([list(entries), [[boxes.tolist() for boxes in vars(truth).values()] for truth in truths]])
    recipe = asdict(job.recipe())
    del recipe["max_rounds"]  # More rounds only extend the work.
    settings = {
        **identity(saved),
        "method": job.method,
        "recipe": recipe,
        "fppi": job.fppi,
        "source_data": job.source_data and storage.absolute(job.source_data),
        "inputs_sha256": hashlib.sha256(inputs.encode()).hexdigest(),
        "fps": sampling_rate(job.fps),
        "max_frames": job.max_frames,
        "seed": job.seed,
    }
    record.claim(settings)


def _threshold_for_fppi(
    job: RerankJob, saved: SavedDetector, fppi: float, record: Record, on_progress: OnProgress
) -> float:
    # A folder for each source, since a run that failed may start again with another.
    source = hashlib.sha256(repr([identity(saved), storage.absolute(str(job.source_data))]).encode()).hexdigest()[:12]
    scoring = DetectorEvalJob(
        data=(str(job.source_data),),
        out=storage.join(record.out, "source-eval", source),
        model=job.model,
        label=job.label,
        size=job.size,
        workers=job.workers,
        address=job.address,
    )
    return evaluate_detector(scoring, on_progress).curve.threshold_for(fppi)


def _starting_state(
    adaptation: Adaptation, record: Record, outcomes: Mapping[int, Held | Failure], on_progress: OnProgress
) -> State:
    state = record.read_state()
    if state is None:
        on_progress(Progress("Finding and clustering boxes", 0, None))
        state = adaptation.start()
        record.write_thumbnails(adaptation.crew, state)
    for number in state.training + state.validation:
        if isinstance(lost := outcomes[number], Failure):
            raise JobError(f"the run cannot go on without {lost.source}, which it read before: {lost.cause}")
    record.write_frames(outcomes, state)
    record.write_state(state)
    return state


def _result(
    model: str, frames: int, failures: list[str], recipe: Recipe, outcome: Outcome, state: State | None
) -> RerankResult:
    result = RerankResult(model=model, frames=frames, failures=failures, threshold=recipe.threshold)
    if state is None:
        return result
    return replace(
        result,
        rounds=len(state.rounds),
        source_boxes=state.source_boxes,
        validation_boxes=outcome.validation_boxes,
        score_shift=outcome.score_shift,
        is_noisy=state.is_noisy,
    )
