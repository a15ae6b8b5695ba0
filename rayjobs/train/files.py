"""The files of a run's folder, local or on S3. Each is written whole, so a kill always leaves a run to resume."""

import io
import json
import pickle
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch
import yaml

from crowd.saved import MODEL_FILE, SavedModel
from rayjobs.errors import JobError
from rayjobs.io import storage
from rayjobs.io.labels import LabelledImage
from rayjobs.io.runs import check_format
from rayjobs.io.tables import write_csv
from rayjobs.train.job import StageResult, TrainJob, Validation
from rayjobs.train.locations import portable

FORMAT = 1
Row = dict[str, float | None]
MEASURES = ("learning_rate", "loss", "loss_low", "loss_high", "val_mae", "val_rmse", "val_low_mae", "crops_per_s")
METRICS = pa.schema(
    [("stage", pa.int64()), ("step", pa.int64())] + [(name, pa.float64()) for name in ("seconds", *MEASURES)]
)


@dataclass
class StageState:
    """Where a stage has got to, apart from its weights and optimiser."""

    stage: int
    progress: float = 0.0
    marks_passed: int = -1  # Of the validations that are planned. Mark 0 is before the first step.
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    waited_seconds: float = 0.0
    budget_left: float = 1.0  # The share of `minutes` that this stage may still use.
    best: Validation | None = None
    best_model: SavedModel | None = None
    rows: list[Row] = field(default_factory=list)


class RunFiles:
    def __init__(self, out: str) -> None:
        self.out = out
        self.model = storage.join(out, MODEL_FILE)

    def stage_folder(self, stage: int) -> str:
        return storage.join(self.out, f"stage-{stage}")

    def stage_model(self, stage: int) -> str:
        """The best network of this many stages."""
        return storage.join(self.stage_folder(stage), MODEL_FILE)

    def _record(self, stage: int) -> str:
        return storage.join(self.stage_folder(stage), "result.json")

    def _checkpoint(self, stage: int) -> str:
        return storage.join(self.stage_folder(stage), "checkpoint.pt")

    def write_config(self, job: TrainJob) -> None:
        """A file for `--config` that repeats the run."""
        settings = portable(asdict(job)) | {"data": [storage.absolute(folder) for folder in job.data]}
        given = {
            name: value for name, value in settings.items() if value is not None and name not in ("out", "address")
        }
        storage.write_bytes(storage.join(self.out, "config.yaml"), yaml.safe_dump(given, sort_keys=False).encode())

    def write_held_out(self, held_out: Sequence[LabelledImage]) -> None:
        rows = [
            {"image": image.image, "true_count": len(image.points), "has_roi": image.roi is not None}
            for image in held_out
        ]
        write_csv(storage.join(self.out, "validation.csv"), pa.Table.from_pylist(rows))

    def _records(self) -> list[dict[str, Any]]:
        records: list[dict[str, Any]] = []
        while storage.exists(location := self._record(len(records) + 1)):
            try:
                records.append(json.loads(storage.read_bytes(location)))
                check_format(records[-1], FORMAT, location)
            except (ValueError, KeyError, TypeError) as error:
                raise JobError(f"{location} is damaged: delete it to train that stage again") from error
        return records

    def finished_stages(self) -> list[StageResult]:
        results = [record["result"] for record in self._records()]
        return [StageResult(**result | {"best": Validation(**result["best"])}) for result in results]

    def stages_begun(self) -> int:
        finished = len(self._records())
        return finished + storage.exists(self._checkpoint(finished + 1))

    def finish_stage(self, state: StageState, result: StageResult) -> None:
        assert state.best_model is not None
        storage.write_bytes(self.stage_model(state.stage), state.best_model.data)
        record = {"format": FORMAT, "result": asdict(result), "rows": state.rows}
        storage.write_bytes(self._record(state.stage), json.dumps(record).encode())  # This marks the stage as finished.
        storage.delete(self._checkpoint(state.stage))

    def save_checkpoint(self, state: StageState, learner: dict[str, Any]) -> None:
        best: dict[str, Any] = {"best": state.best and asdict(state.best), "best_model": None}
        if state.best_model:
            best["best_model"] = torch.frombuffer(bytearray(state.best_model.data), dtype=torch.uint8)
        buffer = io.BytesIO()
        torch.save({"format": FORMAT, "state": vars(state) | best, "learner": learner}, buffer)
        storage.write_bytes(self._checkpoint(state.stage), buffer.getvalue())

    def load_checkpoint(self, stage: int) -> tuple[StageState, dict[str, Any] | None]:
        """The stage as it was last saved, with its learner's state, or a stage that has not begun."""
        location = self._checkpoint(stage)
        if not storage.exists(location):
            return StageState(stage), None
        data = io.BytesIO(storage.read_bytes(location))
        try:
            saved = torch.load(data, map_location="cpu", weights_only=True)
            check_format(saved, FORMAT, location)
            state = saved["state"]
            if state["best"]:
                state["best"] = Validation(**state["best"])
                state["best_model"] = SavedModel(state["best_model"].numpy().tobytes())
            return StageState(**state), saved["learner"]
        except (pickle.UnpicklingError, RuntimeError, EOFError, ValueError, KeyError, TypeError, IndexError) as error:
            raise JobError(f"{location} is damaged: delete it to start that stage again") from error

    def publish_metrics(self, state: StageState, new_rows: Sequence[Row]) -> None:
        earlier = [row for record in self._records()[: state.stage - 1] for row in record["rows"]]
        write_csv(storage.join(self.out, "metrics.csv"), pa.Table.from_pylist(earlier + state.rows, schema=METRICS))
        if new_rows:
            # S3 cannot append, so new rows get a new file. TensorBoard reads them in the order of their names.
            name = f"events.out.tfevents.{state.stage:02}{len(state.rows):05}.headcount"
            storage.write_bytes(storage.join(self.out, "tensorboard", name), _tensorboard_events(new_rows))


def _tensorboard_events(rows: Sequence[Row]) -> bytes:
    from tensorboardX import SummaryWriter

    with tempfile.TemporaryDirectory() as folder:
        with SummaryWriter(folder) as writer:
            for row in rows:
                for name in MEASURES:
                    if row.get(name) is not None:
                        writer.add_scalar(f"stage_{row['stage']}/{name}", row[name], row["step"])
        return next(Path(folder).iterdir()).read_bytes()
