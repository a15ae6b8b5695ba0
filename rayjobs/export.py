"""The export job: a model as an ONNX file."""

from dataclasses import dataclass

from crowd.export import Agreement, check_against_torch, sample_images, to_onnx
from rayjobs.errors import SettingsError
from rayjobs.io import storage
from rayjobs.io.models import fetch_model
from rayjobs.progress import OnProgress, Progress, ignore_progress


@dataclass(frozen=True, kw_only=True)
class ExportJob:
    out: str
    """The `.onnx` file to write."""
    model: str = "fast"
    address: str | None = None
    """Unused: an export is one process's work."""

    def __post_init__(self) -> None:
        if not self.out.lower().endswith(".onnx"):
            raise SettingsError(f"out must be a file ending in .onnx, got {self.out}")


@dataclass(frozen=True)
class ExportResult:
    location: str
    agreements: list[Agreement]


def export(job: ExportJob, on_progress: OnProgress = ignore_progress) -> ExportResult:
    """Write the model as ONNX with dynamic batch, height and width, once its counts have matched torch's."""
    saved, location = fetch_model(job.model), storage.absolute(job.out)
    storage.check_writable(location.rpartition("/")[0] or "/")
    on_progress(Progress("Exporting", 0, None))
    graph = to_onnx(saved)
    on_progress(Progress("Checking against torch", 0, None))
    agreements = check_against_torch(saved, graph, sample_images())
    storage.write_bytes(location, graph)
    return ExportResult(location, agreements)
