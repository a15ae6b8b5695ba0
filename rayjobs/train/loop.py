"""The training loop that every worker runs, alone or under Ray Train."""

import math
import time
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from crowd.errors import CrowdError, NotFiniteError
from crowd.intervals import calibrated_width
from crowd.memory import keep_freed_memory
from crowd.metrics import count_errors, score_count
from crowd.networks import load_network, save_network
from crowd.saved import SavedModel
from crowd.training.learner import Learner
from crowd.training.starts import start_stage
from crowd.training.validation import counter_of, ignores_its_input
from rayjobs.errors import BadInputError, JobError
from rayjobs.io import storage
from rayjobs.progress import Progress
from rayjobs.train.clock import Budget
from rayjobs.train.files import Row, RunFiles
from rayjobs.train.job import Listener, StageResult, TrainResult, Validation
from rayjobs.train.loader import BatchCutter, Loaded, prefetch, read_example, stream
from rayjobs.train.plan import Plan
from rayjobs.train.team import Team

ROWS_A_STAGE = 100
PROGRESS_SECONDS = 0.5
MOST_LOADERS = 8


class DivergedError(CrowdError):
    """Training has gone wrong in a way that more steps will not mend."""


def run_stages(plan: Plan, team: Team, listener: Listener) -> TrainResult:
    """Train the stages that the run's folder lacks, going on from its checkpoint if it has one."""
    torch.set_num_threads(team.threads)
    keep_freed_memory()
    files = RunFiles(plan.job.out)
    cutter = BatchCutter(plan.training, plan.job, plan.config.fixed_scale, team.rank, team.size, cache=not plan.stream)
    results = files.finished_stages()
    for stage in range(len(results) + 1, plan.config.stages + 1):
        run = _StageRun(plan, team, listener, files, stage)
        # cuDNN tunes anew for each shape, which pays only if the crops are of one size.
        with torch.backends.cudnn.flags(enabled=True, benchmark=plan.job.crop is None or plan.job.crop > 1):
            run.train(cutter)
        results.append(run.result())
        if run.stopped:
            return TrainResult(files.model, tuple(results), stopped=True)
        if team.leads:
            files.finish_stage(run.state, results[-1])
        team.total([0])  # The others wait here, since the next stage starts from that file.
    return TrainResult(files.model, tuple(results))


class _StageRun:
    def __init__(self, plan: Plan, team: Team, listener: Listener, files: RunFiles, stage: int) -> None:
        self.plan, self.job, self.team, self.listener, self.files = plan, plan.job, team, listener, files
        finished = load_network(SavedModel(storage.read_bytes(files.stage_model(stage - 1)))) if stage > 1 else None
        start = start_stage(plan.config, self.job.seed, finished, load_network(plan.origin), bool(self.job.init))
        self.warm = start.warm
        self.state, saved = files.load_checkpoint(stage)
        teacher = load_network(plan.teacher) if plan.teacher else None
        self.learner = Learner(start, self.job, team.device, team.distribute, teacher)
        if saved:
            self.learner.restore(saved)
        self.budget = self._budget()
        self.stopped = False
        self._published_rows = len(self.state.rows)
        self._unlogged: list[list[float]] = []  # For each step since the last row: its three losses and its seconds.
        self._best_is_published = False
        self._ticked, self._ticked_cpu = time.monotonic(), time.process_time()
        self._saved_at, self._shown_at = self._ticked, -math.inf

    def _budget(self) -> Budget | None:
        """The stages left share the time left equally, and a resumed stage takes no more than it still had."""
        if self.plan.deadline is None or self.job.minutes is None:
            return None
        now, own = time.time(), 1 - self.state.progress
        share = own / (own + self.plan.config.stages - self.state.stage) if own else 0.0
        return Budget(now + min((self.plan.deadline - now) * share, self.state.budget_left * self.job.minutes * 60))

    def train(self, cutter: BatchCutter) -> None:
        state = self.state
        load: Callable[..., Generator[Loaded]]
        load = partial(stream, steps=self.job.steps) if self.plan.stream else prefetch
        # A GPU finishes a step far sooner than one core cuts its crops. A CPU takes far longer.
        loaders = (
            min(self.team.threads, MOST_LOADERS) if self.team.device.type == "cuda" else 1 + self.team.threads // 8
        )
        if state.marks_passed < 0 and self.warm and self.job.start_competes:
            self._validate(0)  # So that training never hands back something worse than it was given.
        elif self.budget:
            self._time_validation(self.budget)
        state.marks_passed = max(state.marks_passed, 0)
        self._tick()
        with closing(load(cutter, state.stage, self.learner.steps, loaders)) as batches:
            while state.progress < 1 and not self.stopped:
                loaded = next(batches)
                checkpoint_is_due = self._step(loaded, waited=time.monotonic() - self._ticked)
                if self._pass_marks() or checkpoint_is_due:
                    self._save()
        if self.team.leads:
            self._publish()

    def _step(self, loaded: Loaded, waited: float) -> bool:
        """Returns whether a checkpoint is due."""
        state, job, (batch, warnings) = self.state, self.job, loaded
        for warning in warnings:
            self.listener.warn(warning)
        weight = len(batch.pixels) * self.team.size / job.batch
        losses = (self.learner.step(batch, state.progress, weight) / self.team.size).tolist()
        losses = self.team.total(losses)
        if not all(map(math.isfinite, losses)):
            raise self._diverged(f"the loss is not finite (low {losses[1]:.3g}, high {losses[2]:.3g})")
        seconds = self._tick()
        state.waited_seconds += waited
        self._unlogged.append([*losses, seconds])
        before = state.progress
        if self.budget:
            progress = self.budget.advance(before, seconds, job.validations - state.marks_passed)
        else:
            progress = self.learner.steps / (job.steps or 1)
        state.progress, is_due = self.team.agree(progress, self._ticked - self._saved_at >= job.checkpoint_seconds)
        if int(state.progress * ROWS_A_STAGE) > int(before * ROWS_A_STAGE):
            self._row()
        self._show()
        return bool(is_due)

    def _tick(self) -> float:
        """Add the time since the last tick to the stage's, and return it."""
        now, cpu = time.monotonic(), time.process_time()
        seconds = now - self._ticked
        self.state.seconds += seconds
        self.state.cpu_seconds += self.team.total([cpu - self._ticked_cpu])[0]
        self._ticked, self._ticked_cpu = now, cpu
        return seconds

    def _row(self) -> Row:
        """The row of the current step, with the means of the steps since the row before."""
        state, steps = self.state, self.learner.steps
        if not state.rows or state.rows[-1]["step"] != steps:
            state.rows.append({"stage": state.stage, "step": steps, "seconds": round(state.seconds, 2)})
        if self._unlogged:
            *losses, seconds = np.mean(self._unlogged, axis=0).tolist()
            state.rows[-1] |= dict(zip(("loss", "loss_low", "loss_high"), losses, strict=True))
            rate = self.learner.rate * self.job.rate_factor(state.progress)
            state.rows[-1] |= {"learning_rate": rate, "crops_per_s": round(self.job.batch / seconds, 3)}
            self._unlogged.clear()
        return state.rows[-1]

    def _show(self) -> None:
        state = self.state
        if not self.team.leads or self._ticked - self._shown_at < PROGRESS_SECONDS:
            return
        self._shown_at = self._ticked
        loss = np.mean(self._unlogged, axis=0)[0] if self._unlogged else state.rows[-1]["loss"]
        note = f"step {self.learner.steps}, loss {loss:.4g}"
        if state.best:
            latest = next(row["val_mae"] for row in reversed(state.rows) if "val_mae" in row)
            note += f", validation MAE {latest:.2f} (best {state.best.mae:.2f})"
        self.listener.progress(Progress(f"Stage {state.stage} of {self.plan.config.stages}", state.progress, 1, note))

    def _pass_marks(self) -> bool:
        """Validate if one is due and there is time for it. Returns whether it did."""
        mark = int(self.state.progress * self.job.validations + 1e-9)
        if mark <= self.state.marks_passed:
            return False
        self.state.marks_passed = mark
        planned = self.job.validations - mark + 1
        if self.budget and not self.team.agree(self.budget.affordable(planned) == planned)[0]:
            return False
        self._validate(mark)
        return True

    def _counts(self, share: slice) -> NDArray[np.float64]:
        """For each validation image: the true count, both branches' and the spread. Zeros unless it is in `share`."""
        images = self.plan.validation
        rows = np.zeros((len(images), 4))
        with counter_of(self.learner.averaged, self.learner.bf16) as counter:
            for row, image in zip(rows[share], images[share], strict=True):
                try:
                    score, low, high = score_count(counter.count(read_example(image).pixels), image.points, image.roi)
                    row[:] = score.true_count, low, high.count, high.spread
                except BadInputError as error:
                    self.listener.warn(str(error))
                except NotFiniteError:
                    row[:] = math.nan  # The other workers must hear of it too.
        return rows

    def _time_validation(self, budget: Budget) -> None:
        self._counts(slice(1))  # On a GPU the first count takes seconds, to load and choose kernels.
        started, images = time.monotonic(), self.plan.validation
        self._counts(slice(1))
        areas = [width * height for width, height in (image.size for image in images)]
        budget.validation_seconds = (time.monotonic() - started) * sum(areas) / areas[0] / self.team.size

    def _validate(self, mark: int) -> None:
        state, team, started = self.state, self.team, time.monotonic()
        rows = np.reshape(team.total(self._counts(slice(team.rank, None, team.size)).ravel().tolist()), (-1, 4))
        people, low, high, spread = rows[rows[:, 3] != 0].T
        if not len(people):
            raise JobError(f"no validation image can be decoded, such as {self.plan.validation[0].image}")
        if not np.isfinite(rows).all():
            raise self._diverged("the network's counts are not finite")
        if mark and team.agree(team.leads and self._predicts_a_constant())[0]:
            raise self._diverged("the network predicts a constant, whatever the picture")
        if self.budget:
            self.budget.validation_seconds = time.monotonic() - started
        self._tick()
        errors = count_errors(high, people)
        scores = (errors.mae, errors.rmse, count_errors(low, people).mae)
        validation = Validation(state.stage, mark, self.learner.steps, state.progress, state.seconds, *scores)
        self._row().update(zip(("val_mae", "val_rmse", "val_low_mae"), scores, strict=True))
        if state.best is None or validation.mae < state.best.mae:
            # Any interval holds an empty picture, so those would make the others' too narrow.
            width = calibrated_width((np.abs(high - people) / spread)[(people > 0) | (not people.any())].tolist())
            state.best, state.best_model = validation, save_network(self.learner.averaged, self.learner.config, width)
            self._best_is_published = False
        wants_to_stop = team.agree(team.leads and bool(self.listener.validated(validation)))[0]
        self.stopped = bool(wants_to_stop)

    def _predicts_a_constant(self) -> bool:
        """With nobody in the data, zero everywhere is the right answer."""
        image = max(self.plan.validation, key=lambda image: len(image.points))
        try:
            return len(image.points) > 0 and ignores_its_input(self.learner.network, read_example(image))
        except BadInputError:
            return False

    def _diverged(self, cause: str) -> DivergedError:
        return DivergedError(
            f"training stopped at step {self.learner.steps} of stage {self.state.stage}: {cause}. "
            f"Try a learning_rate below {self.learner.rate:g}, or smaller lambdas, in a new folder"
        )

    def _save(self) -> None:
        if self.team.leads:
            if self.budget and self.job.minutes:
                self.state.budget_left = self.budget.seconds_left / (self.job.minutes * 60)
            self.files.save_checkpoint(self.state, self.learner.state())
            self._publish()
        self._tick()
        self._saved_at = self._ticked

    def _publish(self) -> None:
        """What users read follows the checkpoint, so it never shows a step that a resumed run would take again."""
        if self.state.best_model and not self._best_is_published:
            storage.write_bytes(self.files.model, self.state.best_model.data)
            self._best_is_published = True
        self.files.publish_metrics(self.state, self.state.rows[self._published_rows :])
        self._published_rows = len(self.state.rows)

    def result(self) -> StageResult:
        state, steps = self.state, self.learner.steps
        assert state.best is not None  # A stage ends or stops only at a validation.
        return StageResult(
            state.best, steps, steps * self.job.batch, state.seconds, state.cpu_seconds, state.waited_seconds
        )
