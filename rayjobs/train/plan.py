"""From a job to everything that its workers need, checked against the run that its folder may already hold."""

import hashlib
import os
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path, PurePosixPath

import safetensors.torch
from torch import Tensor

from crowd.config import Architecture, ModelConfig
from crowd.networks import save_network
from crowd.saved import SavedModel
from crowd.training.starts import from_trunk
from rayjobs.errors import JobError, SettingsError
from rayjobs.io import hub, storage
from rayjobs.io.labels import LabelledImage
from rayjobs.io.models import fetch_model
from rayjobs.io.runs import claim_run
from rayjobs.train.files import RunFiles
from rayjobs.train.job import TrainJob

TRUNKS: dict[Architecture, str] = {
    "fast": "timm/resnet18.a1_in1k",
    "best": "timm/convnext_tiny.fb_in22k_ft_in1k",
    "paper": "timm/vgg16.tv_in1k",
}
FRESH_STEPS = 15_000
WARM_STEPS = 1_000
FAR_SHARE = 0.1
MOST_VALIDATION_IMAGES = 200  # When given as a share.
# Kept back from a budget in minutes for what follows the last step: seconds, and at most this share of the budget.
SAVING_RESERVE = (4.0, 0.1)
CALIBRATION_RESERVE = (20.0, 0.07)
NETWORK_SETTINGS = ("stages", "scale", "low_stride", "branches", "share_features", "share_prediction", "output")


@dataclass(frozen=True)
class Plan:
    job: TrainJob  # With an absolute `out`, and either `steps` or `minutes`.
    config: ModelConfig
    origin: SavedModel  # What `init` names, or a first stage with fresh heads.
    training: tuple[LabelledImage, ...]
    validation: tuple[LabelledImage, ...]
    deadline: float | None  # When the last stage must be over, in seconds since the epoch.
    ends_at: float | None  # When the whole job must be.
    teacher: SavedModel | None = None
    stream: bool = False

    def exceeds_cache(self, sharers: float) -> bool:
        decoded = sum(3 * image.size[0] * image.size[1] for image in self.training)
        limit = _memory_bytes() / 3 / sharers if self.job.cache_gb is None else self.job.cache_gb * 1e9
        return decoded > limit


def _memory_bytes() -> int:
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    try:
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except OSError, ValueError:  # No cgroup, or a limit of "max".
        return total


def hold_out(images: Sequence[LabelledImage], validation: float) -> tuple[tuple[LabelledImage, ...], ...]:
    """Training and validation images. The latter are evenly spaced by count, so that a few stand for all.

    No seed comes into it: runs that differ only in their settings are compared on the same images.
    """
    wanted = round(validation) if validation >= 1 else min(round(validation * len(images)), MOST_VALIDATION_IMAGES)
    wanted = max(wanted, 1)
    if wanted >= len(images):
        raise JobError(f"{len(images)} labelled images are too few to hold {wanted} out for validation and still train")
    by_count = sorted(range(len(images)), key=lambda index: len(images[index].points))
    held = {by_count[(2 * part + 1) * len(images) // (2 * wanted)] for part in range(wanted)}
    return tuple(tuple(image for at, image in enumerate(images) if (at in held) == side) for side in (False, True))


def fingerprint(images: Sequence[LabelledImage]) -> str:
    """Changes with any label, but not when the folder is moved."""
    digest = hashlib.sha256()
    for image in images:
        digest.update(f"{PurePosixPath(image.image).name} {image.size} {len(image.points)}".encode())
        digest.update(image.points.tobytes() + (b"" if image.roi is None else image.roi.tobytes()))
    return f"{len(images)} images, {digest.hexdigest()[:16]}"


def _network_config(job: TrainJob, init: SavedModel | None) -> ModelConfig:
    base = init.config if init else ModelConfig(architecture=job.model or "fast")
    if job.model and job.model != base.architecture:
        raise SettingsError(f"{job.init} is a `{base.architecture}` model, so it cannot start a `{job.model}` one")
    config = replace(base, **{name: getattr(job, name) for name in NETWORK_SETTINGS if getattr(job, name) is not None})
    if not ((config.has_low and job.lambda_l) or (config.has_high and job.lambda_h)):
        raise SettingsError(f"the {config.branches} branch is the only one, and its lambda is 0")
    return config


def _pretrained_trunk(trunk: str, architecture: Architecture) -> dict[str, Tensor] | None:
    if trunk == "random":
        return None
    if trunk != "imagenet":
        try:
            return safetensors.torch.load(storage.read_bytes(storage.absolute(trunk)))
        except safetensors.SafetensorError as error:
            raise JobError(f"{trunk} is not a safetensors file: {error}") from error
    try:
        return safetensors.torch.load_file(hub.download(TRUNKS[architecture], "model.safetensors"))
    except OSError as error:
        raise JobError(
            f"cannot download {TRUNKS[architecture]} from Hugging Face ({str(error).splitlines()[0]}): "
            "give its model.safetensors as --trunk, start from a model with --init, or use --trunk random"
        ) from error


def _last_step_deadline(job: TrainJob, ends_at: float | None) -> float | None:
    if ends_at is None:
        return None
    reserves = [SAVING_RESERVE, CALIBRATION_RESERVE] if job.calibrate else [SAVING_RESERVE]
    return ends_at - sum(min(seconds, share * max(ends_at - time.time(), 0)) for seconds, share in reserves)


def make_plan(job: TrainJob, images: Sequence[LabelledImage], ends_at: float | None) -> Plan:
    """Also records the run in its folder, or refuses a folder whose run had other settings."""
    steps = None if job.minutes else job.steps or (WARM_STEPS if job.init else FRESH_STEPS)
    job = replace(job, out=storage.absolute(job.out), steps=steps)
    init = fetch_model(job.init) if job.init else None
    config = _network_config(job, init)
    teacher = fetch_model(job.teacher) if job.teacher else None
    if job.far_share is None:
        job = replace(job, far_share=0.0 if config.fixed_scale else FAR_SHARE)
    training, validation = hold_out(images, job.validation)
    origin = init
    if origin is None:
        first = from_trunk(config, job.seed, _pretrained_trunk(job.trunk, config.architecture))
        origin = save_network(first, first.config)
    files = RunFiles(job.out)
    network = {name: value for name, value in asdict(config).items() if name != "stages"}
    start = {"init": init.sha256} if init else {"trunk": job.trunk}
    start |= {"teacher": teacher.sha256} if teacher else {}
    data = {"data": fingerprint(images), "validation": len(validation), "validations": job.validations}
    claim_run(job.out, "train", {**network, **start, **data, **job.recipe_settings()})
    if (begun := files.stages_begun()) > config.stages:
        raise JobError(f"{job.out} already has {begun} stages: ask for at least that many with --stages")
    # A stage that is added may have a length of its own. One that has begun, or the last if none is added, may not.
    for stage in range(min(len(files.finished_stages()) + 1, config.stages), config.stages + 1):
        claim_run(files.stage_folder(stage), "train (a stage)", {"steps": steps})
    files.write_config(replace(job, stages=config.stages))
    files.write_held_out(validation)
    return Plan(job, config, origin, training, validation, _last_step_deadline(job, ends_at), ends_at, teacher)
