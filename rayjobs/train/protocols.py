"""The paper's protocols: how each benchmark is trained on, and then scored on images that training never saw.

The first `data` folder is the benchmark. Any others only add training images.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, replace
from statistics import fmean

import pyarrow as pa

from crowd.engines import EngineName
from crowd.errors import CrowdError
from rayjobs.errors import JobError, SettingsError, remote_cause, root_cause
from rayjobs.evaluate import EvalJob, evaluate, score_images
from rayjobs.io import storage
from rayjobs.io.labels import FOLDS, LabelledImage, read_labelled, read_mixed, split_fold
from rayjobs.io.models import fetch_model
from rayjobs.io.runs import claim_run
from rayjobs.io.tables import write_csv
from rayjobs.progress import Progress
from rayjobs.runtime import ray_session
from rayjobs.train.distributed import require_shared_files
from rayjobs.train.files import RunFiles
from rayjobs.train.fit import fit
from rayjobs.train.job import Listener, Protocol, Score, TrainJob, TrainResult
from rayjobs.train.mailbox import Mailbox, open_mailbox
from rayjobs.train.plan import Plan, make_plan

CROPS: dict[Protocol, float] = {"shanghaitech": 1 / 3, "ucf_cc_50": 1 / 3, "worldexpo": 1 / 2}


def run_protocol(job: TrainJob, protocol: Protocol, ends_at: float | None, listener: Listener) -> TrainResult:
    if protocol == "worldexpo" and not job.init:
        raise SettingsError("the worldexpo protocol starts from a model trained on ShanghaiTech Part A: give --init")
    job = replace(job, out=storage.absolute(job.out), crop=job.crop or CROPS[protocol], scale=job.scale or 1.0)
    result = (_five_folds if protocol == "ucf_cc_50" else _train_then_test)(job, ends_at, listener)
    if result.scores:
        write_csv(storage.join(job.out, "scores.csv"), pa.Table.from_pylist([asdict(score) for score in result.scores]))
    return result


def _engine(job: TrainJob) -> EngineName:
    return "openvino" if job.device == "cpu" else "auto"


def _train_then_test(job: TrainJob, ends_at: float | None, listener: Listener) -> TrainResult:
    training = read_mixed(job.data, "train", listener.warn)
    if {image.image for image in read_labelled(job.data[0], "test").images} & {image.image for image in training}:
        raise JobError(
            f"the {job.protocol} protocol needs a test split apart from the training images in {job.data[0]}"
        )
    result = fit(make_plan(job, training, ends_at), listener)
    if result.stopped:
        return result
    scores = []
    for stage in range(1, len(result.stages) + 1):
        folder, name = RunFiles(job.out).stage_folder(stage), f"stage {stage}"
        test = EvalJob(data=job.data[:1], model=folder, out=storage.join(folder, "test"), address=job.address)
        evaluation = evaluate(replace(test, engine=_engine(job)), listener.progress, listener.warn)
        images = evaluation.images
        if job.protocol == "worldexpo" and (scenes := evaluation.scenes):
            scores += [Score(f"{name} scene {s.scene}", s.images, s.errors.mae, s.errors.rmse) for s in scenes]
            means = fmean(scene.errors.mae for scene in scenes), fmean(scene.errors.rmse for scene in scenes)
            scores.append(Score(f"{name} mean of scenes", images, *means))
        else:
            scores.append(Score(name, images, evaluation.errors.mae, evaluation.errors.rmse))
    return replace(result, scores=tuple(scores))


def _run_fold(fold: int, plan: Plan, test: Sequence[LabelledImage], mailbox: Mailbox) -> TrainResult:
    storage.known_to_work.set()  # The caller has reached the store.
    relayed = mailbox.listener()
    listener = replace(relayed, progress=lambda progress: relayed.progress(replace(progress, label=f"fold {fold}")))
    result = fit(plan, listener)
    evaluation = score_images(fetch_model(plan.job.out), test, _engine(plan.job), plan.job.threads)
    score = Score(f"fold {fold}", evaluation.images, evaluation.errors.mae, evaluation.errors.rmse)
    return replace(result, scores=(score,))


def _share(devices: int) -> float:
    """The most of these cores or GPUs that each fold can reserve with all five running at once."""
    return devices // FOLDS or math.floor(100 / math.ceil(FOLDS / devices)) / 100


def _added_images(job: TrainJob, benchmark: Sequence[LabelledImage], listener: Listener) -> list[LabelledImage]:
    """Another folder may hold the benchmark's too, whose images would then be trained on in their own test fold."""
    tested = {image.image for image in benchmark}
    return [image for image in read_mixed(job.data[1:], "train", listener.warn) if image.image not in tested]


def _five_folds(job: TrainJob, ends_at: float | None, listener: Listener) -> TrainResult:
    """All five train at once, even on fewer cores, so that each gets the same share of a budget in minutes."""
    images = read_mixed(job.data[:1], "all", listener.warn)
    added = _added_images(job, images, listener)
    folds = [split_fold(images, fold, job.fold_order) for fold in range(FOLDS)]
    files = RunFiles(job.out)
    claim_run(job.out, "train", {"protocol": job.protocol})  # Each fold's own folder records the rest.
    done: dict[str, float] = {}

    def show(progress: Progress) -> None:
        if progress.total:
            done[progress.label] = progress.done
            listener.progress(Progress("Five folds", sum(done.values()), FOLDS, f"{progress.label}: {progress.note}"))

    with ray_session(job.address) as cluster, open_mailbox() as mailbox:
        import ray

        require_shared_files(job, cluster)
        gpus = 0 if job.device == "cpu" or not cluster.gpus else min(1, _share(cluster.gpus))
        cpus = job.threads or _share(max(cluster.cpus // cluster.nodes, 1))
        run_fold = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=job.retries)(_run_fold)
        each = replace(job, protocol=None, workers=1, threads=math.ceil(cpus), calibrate=False)
        tasks = []
        for fold, (training, test) in enumerate(folds):
            plan = make_plan(replace(each, out=storage.join(job.out, f"fold-{fold}")), [*training, *added], ends_at)
            tasks.append(run_fold.remote(fold, plan, test, mailbox))
        files.write_config(job)  # Only now has every fold accepted these settings.
        ended, _ = mailbox.relay(lambda: ray.get(tasks), replace(listener, progress=show))
        try:
            results: list[TrainResult] = ended.result()
        except ray.exceptions.RayError as error:
            cause = root_cause(error)
            if isinstance(cause, JobError | CrowdError):
                raise cause from None
            raise JobError(f"a fold failed, and the same command resumes it: {remote_cause(error)}") from error
    scores = [result.scores[0] for result in results]
    sizes = [score.images for score in scores]
    mae, squared = fmean([score.mae for score in scores], sizes), fmean([score.rmse**2 for score in scores], sizes)
    scores.append(Score("all folds", sum(sizes), mae, math.sqrt(squared)))
    return TrainResult(None, tuple(r.stages[-1] for r in results), any(r.stopped for r in results), tuple(scores))
