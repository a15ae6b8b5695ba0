"""The table of faults in docs/cluster.md: each job on MinIO and a Ray cluster of three nodes, against its clean run.

    python -m benchmarks.faults [count] [train] [tune] [rerank] [kills]
    python -m benchmarks.faults train:stop_s3

Needs ../shared, and the MinIO that `make test` installs. The jobs are tiny, and each model is a file on the driver.
"""

import io
import random
import sys
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow.csv
from PIL import Image

from rayjobs.io import storage
from rayjobs.io.detectors import fetch_detector
from rayjobs.io.labels import read_labelled
from rayjobs.io.models import fetch_model
from rayjobs.io.tables import read_parquet
from tests import servers
from tests.faults import Command, Site, files_in

MODEL = servers.ROOT / "crowd/weights/fast.safetensors"
YOLO = servers.SHARED_DATA / "detectors/yolo-fastest-1.1-xl.cfg"
VIDEO = servers.SHARED_DATA / "pedestrians/TUD-Campus/video.mp4"
FAULTS = (Site.kill_worker, Site.kill_node, Site.kill_driver, Site.stop_s3)
PHOTOS, LABELLED, SIDE = 400, 8, 192
KILLS = 20


@dataclass(frozen=True)
class Job:
    arguments: str
    actor: str
    sign_of_work: str  # Part of the name of a file that appears once the job is under way.
    difference: Callable[[str, str], float]  # Between two outputs.

    def start(self, site: Site, out: str) -> Command:
        return Command(*self.arguments.split(), "--out", out, "--address", site.cluster.address)


def upload(bucket: str) -> None:
    images = read_labelled(str(servers.SHARED_DATA / "crowd/ShanghaiTech/part_B_final"), "train").images
    labels = ["image,x,y"]
    for number, image in enumerate(images[:PHOTOS]):
        Image.open(image.image).crop((0, 0, SIDE, SIDE)).save(file := io.BytesIO(), "JPEG")
        storage.write_bytes(f"{bucket}/photos/{number}.jpg", file.getvalue())
        if number < LABELLED:
            storage.write_bytes(f"{bucket}/labelled/{number}.jpg", file.getvalue())
            heads = [f"{x},{y}" for x, y in image.points if 0 <= x < SIDE and 0 <= y < SIDE]
            labels += [f"{number}.jpg,{head}" for head in heads or [","]]
    storage.write_bytes(f"{bucket}/labelled/points.csv", "\n".join(labels).encode())
    storage.write_bytes(f"{bucket}/street.mp4", VIDEO.read_bytes())
    storage.write_bytes(f"{bucket}/space.yaml", b"learning_rate: [1e-4, 2e-4, 3e-4]")


def rows_apart(*outs: str) -> float:
    first, second = (read_parquet(f"{out}/counts.parquet").to_pylist() for out in outs)
    return abs(len(first) - len(second)) + sum(ours != theirs for ours, theirs in zip(first, second, strict=False))


def weights_apart(fetch: Callable) -> Callable[..., float]:
    def difference(*outs: str) -> float:
        first, second = (fetch(out).arrays() for out in outs)
        return max(np.abs(first[name] - second[name]).max() for name in first)

    return difference


def scores_apart(*outs: str) -> float:
    tables = [pyarrow.csv.read_csv(io.BytesIO(storage.read_bytes(f"{out}/trials.csv"))) for out in outs]
    assert all(set(table["status"].to_pylist()) == {"complete"} for table in tables), tables
    return np.abs(tables[0]["val_mae"].to_numpy() - tables[1]["val_mae"].to_numpy()).max()


def jobs(bucket: str) -> dict[str, Job]:
    def settings(*pairs: str) -> str:
        return " ".join(f"--set {pair}" for pair in pairs)

    training = f"--data {bucket}/labelled --init {MODEL} --batch 2 --crop 48 "
    training += settings("validations=3", "calibrate=false", "precision=fp32", "optimiser=sgd", "threads=1")
    rounds = settings("steps=4", "batch=2", "promote=2", "final_steps=8", "learning_rate=1e-3")
    return {
        "count": Job(f"count {bucket}/photos --model {MODEL}", "MapWorker", "parts/", rows_apart),
        "train": Job(
            f"train {training} --steps 36 --workers 2", "RayTrainWorker", "metrics.csv", weights_apart(fetch_model)
        ),
        "tune": Job(
            f"tune {training} --steps 18 --space {bucket}/space.yaml",
            "TrialRunner|Trainable",
            "metrics.csv",
            scores_apart,
        ),
        "rerank": Job(
            f"rerank {bucket}/street.mp4 --model {YOLO} --size 192 --max-frames 16 --workers 2 {rounds}",
            "_Actor",
            "rounds.csv",
            weights_apart(fetch_detector),
        ),
    }


def clean_run(job: Job, site: Site, bucket: str) -> str:
    code, printed = job.start(site, out := f"{bucket}/{uuid.uuid4().hex}").finish()
    assert code == 0, printed
    return out


def each_fault(name: str, job: Job, faults: list[Callable], site: Site, bucket: str) -> None:
    clean = clean_run(job, site, bucket)
    for fault in faults:
        command = job.start(site, out := f"{bucket}/{name}-{fault.__name__}")
        command.wait_until(lambda out=out: files_in(out, job.sign_of_work))
        start = time.monotonic()
        fault(site, command)
        code, printed = command.finish()
        outcome = f"survived, and ended {time.monotonic() - start:.0f} s later"
        if code:
            outcome = "killed" if code < 0 else printed.strip().splitlines()[-1]
            code, printed = job.start(site, out).finish()
            assert code == 0, printed
            outcome += ", and a rerun completed"
        print(f"{name}, {fault.__name__}: {outcome}; {job.difference(clean, out):g} from the clean run", flush=True)


def random_kills(job: Job, site: Site, bucket: str) -> None:
    """Of a worker, a node or the driver. A job that ends between two kills is checked, and another is begun."""
    clean, chance, kills = clean_run(job, site, bucket), random.Random(0), []
    while len(kills) < KILLS:
        command = job.start(site, out := f"{bucket}/{uuid.uuid4().hex}")
        while len(kills) < KILLS and wait_for_a_part(command, out):
            time.sleep(chance.uniform(0, 0.2))
            fault = chance.choices(FAULTS[:3], weights=(3, 1, 2))[0]
            if not site.actors():
                break
            fault(site, command)
            kills.append(fault.__name__)
            print(f"{fault.__name__} with {files_in(f'{out}/parts')} parts written", flush=True)
            if fault is Site.kill_driver:
                command.finish()
                command = job.start(site, out)
        code, printed = command.finish()
        assert code == 0, printed
        print(f"After {len(kills)} kills: {job.difference(clean, out)} of {PHOTOS} rows differ", flush=True)
    print({name: kills.count(name) for name in sorted(set(kills))})


def wait_for_a_part(command: Command, out: str) -> bool:
    before = files_in(f"{out}/parts")
    while command.process.poll() is None and files_in(f"{out}/parts") <= before:
        time.sleep(0.1)
    return command.process.poll() is None


if __name__ == "__main__":
    with servers.private_home() as home, servers.minio_server(home / "minio") as minio, servers.ray_nodes(2) as cluster:
        upload(bucket := servers.new_bucket())
        site, known = Site(cluster, minio), jobs(bucket)
        for argument in sys.argv[1:] or [*known, "kills"]:
            name, _, only = argument.partition(":")
            if name == "kills":
                random_kills(known["count"], site, bucket)
            else:
                faults = [getattr(Site, only)] if only else list(FAULTS)
                each_fault(name, known[name], faults, replace(site, actor=known[name].actor), bucket)
