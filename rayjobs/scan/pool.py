"""Runs a scan on Ray Data: the driver lists, tasks split long videos, and a pool of actors does the rest.

Only descriptions of shards and tallies pass through Ray. Each is pickled into a block of one row.
"""

import asyncio
import logging
import pickle
import threading
import warnings
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import count
from typing import Any

import pyarrow as pa
import ray

from crowd.errors import CrowdError
from detection.errors import DetectionError
from rayjobs.errors import JobError, remote_cause
from rayjobs.io import storage
from rayjobs.io.frames import Piece
from rayjobs.io.runs import RUN_FILE
from rayjobs.runtime import Cluster
from rayjobs.scan.reader import Reader
from rayjobs.scan.shards import Shard, is_long_video, make_shards, regroup
from rayjobs.scan.task import Machine, ScanTask
from rayjobs.scan.worker import Tally, Worker

MAX_CPUS_PER_GPU = 16


def _block(value: object) -> pa.Table:
    return pa.table({"pickled": [pickle.dumps(value)]})


def _values(batch: pa.Table) -> Iterator[Any]:
    return map(pickle.loads, batch["pickled"].to_pylist())


class _ShardLog:
    """Holds the shards as the driver lists them. It is read by position, so a retried reader misses none."""

    def __init__(self, task: ScanTask) -> None:
        self._task = task
        self._blocks: list[pa.Table | None] = []
        self._grown = asyncio.Condition()

    async def task(self) -> ScanTask:
        """Actors fetch the model here: Ray cannot always restart one whose arguments were large."""
        return self._task

    async def append(self, block: pa.Table | None) -> None:
        """None ends the log."""
        async with self._grown:
            self._blocks.append(block)
            self._grown.notify_all()

    async def get(self, index: int) -> pa.Table | None:
        async with self._grown:
            await self._grown.wait_for(lambda: index < len(self._blocks))
        return self._blocks[index]


def _follow_log(_: pa.Table, log: Any) -> Iterator[pa.Table]:
    for index in count():
        if (block := ray.get(log.get.remote(index))) is None:
            return
        yield block


@cache
def _splitter(fps: float | None) -> Reader:
    return Reader(fps)


def _split(batch: pa.Table, fps: float | None) -> Iterator[pa.Table]:
    for shard in _values(batch):
        if is_long_video(shard.pieces[0]):
            yield from map(_block, regroup(_splitter(fps).spans_or_whole(shard.pieces[0]), shard.target_work))
        else:
            yield _block(shard)


class _Actor:
    def __init__(self, log: Any, machine: Machine, run_number: int) -> None:
        self._task: ScanTask = ray.get(log.task.remote())
        self._machine = machine
        self._run_number = run_number
        self._worker: Worker | None = None
        storage.known_to_work.set()

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        try:
            for shard in _values(batch):
                yield from map(_block, self._scan(shard))
        except (JobError, CrowdError, DetectionError, OSError) as error:
            yield _block(error)  # Ray would bury the message in three tracebacks.

    def _scan(self, shard: Shard) -> Iterator[Tally]:
        if self._worker is None:
            if not storage.exists(storage.join(self._task.out, RUN_FILE)):  # The node may have joined only now.
                raise JobError(f"a node of the cluster cannot see {self._task.out}: use s3:// or a shared mount")
            self._worker = Worker(self._task, self._machine, self._run_number)
        return self._worker.scan(shard.pieces)


def _machine(cluster: Cluster, wants_gpu: bool | None, workers: int | None) -> Machine:
    if wants_gpu and not cluster.gpus:
        raise JobError("a GPU was asked for, and the Ray cluster has none")
    if cluster.gpus and wants_gpu is not False:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
        share = min(int(node.get("CPU", 0) // node["GPU"]) for node in nodes)
        return Machine(cpus=max(1, min(share, MAX_CPUS_PER_GPU)), has_gpu=True)
    # An actor costs half a gigabyte, so on large machines each takes two cores.
    return Machine(cpus=2 if cluster.cpus >= 8 * cluster.nodes and not workers else 1, has_gpu=False)


def scan_on_ray(
    task: ScanTask, pieces: Iterable[Piece], cluster: Cluster, run_number: int, workers: int | None
) -> Iterator[Tally]:
    """Without a number of `workers`, the pool fills the cluster and grows with it."""
    machine = _machine(cluster, task.gpu, workers)
    room = max(1, cluster.gpus if machine.has_gpu else cluster.cpus // machine.cpus)
    beside_driver = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}
    log = ray.remote(_ShardLog).options(num_cpus=0, label_selector=beside_driver).remote(task)
    listing_errors: list[Exception] = []

    def list_shards() -> None:
        try:
            for shard in make_shards(pieces, workers or room):
                ray.get(log.append.remote(_block(shard)))
        except Exception as error:
            listing_errors.append(error)
        if ray.is_initialized():
            log.append.remote(None)

    threading.Thread(target=list_shards, daemon=True).start()
    shards = ray.data.from_arrow(_block(None))
    _configure(shards.context)
    one_by_one = {"batch_size": None, "batch_format": "pyarrow"}
    # The light stages reserve no CPU, or on two cores they would keep the actors waiting.
    tallies = (
        shards.map_batches(_follow_log, fn_args=[log], num_cpus=0, label_selector=beside_driver, **one_by_one)
        .map_batches(_split, fn_args=[task.fps], num_cpus=0, compute=ray.data.TaskPoolStrategy(room), **one_by_one)
        .map_batches(
            _Actor,
            fn_constructor_args=[log, machine, run_number],
            compute=ray.data.ActorPoolStrategy(
                min_size=1, initial_size=min(workers or room, room), max_size=workers, max_tasks_in_flight_per_actor=2
            ),
            num_cpus=machine.cpus,
            num_gpus=int(machine.has_gpu),
            **one_by_one,
        )
    )
    try:
        for batch in tallies.iter_batches(prefetch_batches=0, **one_by_one):
            for tally in _values(batch):
                if isinstance(tally, Exception):
                    raise tally
                yield tally
    except ray.exceptions.RayError as error:
        raise JobError(f"Ray could not finish ({remote_cause(error)}): run the command again to go on") from error
    finally:
        ray.kill(log)
    if listing_errors:
        raise listing_errors[0]


def _configure(context: Any) -> None:
    context.target_max_block_size = 1  # Pass each row on at once, rather than gathering 128 MiB of them.
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    context.execution_options.preserve_order = False
    warnings.filterwarnings("ignore", "The maximum number of concurrent tasks")  # Of a job with few shards.
    logging.getLogger("ray.data").setLevel(logging.ERROR)
