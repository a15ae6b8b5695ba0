"""The quick subset of benchmarks/faults.py, and the faults that need no cluster."""

import os
import resource
import shutil
import signal
import subprocess
import threading

import psutil
import pytest

from rayjobs.count import CountJob, count
from rayjobs.io import storage
from rayjobs.io.tables import read_parquet
from rayjobs.scan import reader, worker
from tests import servers
from tests.faults import Command, Site, files_in, throttling_proxy


def table(out):
    return read_parquet(f"{out}/counts.parquet")


def clean_table(source, tmp_path):
    count(CountJob(inputs=(str(source),), out=str(tmp_path / "clean")))
    return table(tmp_path / "clean")


@pytest.mark.cluster
def test_a_cluster_that_grows_then_loses_a_worker_a_node_and_the_driver(tmp_path, s3, minio, write_photos, tiny_model):
    write_photos(f"{s3}/in", 400, size=(256, 256))
    expected = clean_table(f"{s3}/in", tmp_path)
    with servers.ray_nodes(workers=1) as cluster:
        site = Site(cluster, minio)
        arguments = ["count", f"{s3}/in", "--out", f"{s3}/out", "--model", tiny_model, "--address", cluster.address]

        def wait_for_another_part(command):
            before = files_in(f"{s3}/out/parts")
            command.wait_until(lambda: files_in(f"{s3}/out/parts") > before)

        first = Command(*arguments)
        wait_for_another_part(first)
        site.actors()[0][1].suspend()  # Ray Data takes up to half a minute to notice a node, and the job must last.
        servers.add_node(cluster)
        first.wait_until(lambda: len(site.actors()) == 2)
        site.actors()[0][1].resume()
        site.kill_driver(first)
        first.finish()

        second = Command(*arguments)
        wait_for_another_part(second)
        site.kill_worker(second)
        wait_for_another_part(second)
        site.kill_node(second)
        code, printed = second.finish()
    assert code == 0, printed
    assert "already done" in printed
    assert table(f"{s3}/out") == expected


def test_throttling_and_an_outage_are_waited_out(tmp_path, s3, minio, write_photos, monkeypatch):
    write_photos(f"{s3}/in", 30)
    expected = clean_table(f"{s3}/in", tmp_path)
    with throttling_proxy(0.3) as (url, refused), monkeypatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", url)
        count(CountJob(inputs=(f"{s3}/in",), out=f"{s3}/throttled"))
    assert len(refused) > 5
    minio.stop()
    threading.Timer(3, minio.start).start()
    count(CountJob(inputs=(f"{s3}/in",), out=f"{s3}/late"))
    assert table(f"{s3}/throttled") == table(f"{s3}/late") == expected


def test_an_endless_outage_blames_no_file(tmp_path, s3, minio, write_photos, run_cli, monkeypatch):
    write_photos(f"{s3}/in", 5)
    monkeypatch.setattr("rayjobs.io.s3.OUTAGE_PATIENCE_S", 0.3)
    with monkeypatch.context() as patch:
        patch.setattr(worker.Worker, "scan", lambda *given, scan=worker.Worker.scan: minio.stop() or scan(*given))
        result = run_cli("count", f"{s3}/in", "--out", tmp_path / "out")
    minio.start()
    assert (result.exit_code, "cannot reach S3" in result.stderr) == (1, True)
    assert files_in(str(tmp_path / "out" / "parts")) == 0
    assert run_cli("count", f"{s3}/in", "--out", tmp_path / "out").exit_code == 0


def test_inputs_deleted_and_replaced_after_listing(tmp_path, write_photos, monkeypatch):
    kept, deleted, replaced = write_photos(tmp_path / "in", 3)
    job = CountJob(inputs=(str(tmp_path / "in"),), out=str(tmp_path / "out"))

    def meddle(*given, scan=worker.Worker.scan):
        storage.delete(deleted)
        storage.write_bytes(replaced, storage.read_bytes(kept))
        return scan(*given)

    with monkeypatch.context() as patch:
        patch.setattr(worker.Worker, "scan", meddle)
        assert count(job).failures["status"].to_pylist() == ["missing"]
    count(job)
    assert table(job.out) == clean_table(tmp_path / "in", tmp_path)


def test_a_file_that_kills_the_decoder_costs_one_row(tmp_path, write_photos, monkeypatch):
    _, poison, _ = write_photos(tmp_path / "in", 3)

    def run(self, function, piece, *rest, timeout_s, run=reader.Reader.run):
        call = (signal.raise_signal, signal.SIGSEGV) if piece.entry.location == poison else (function, piece, *rest)
        return run(self, *call, timeout_s=timeout_s)

    monkeypatch.setattr(reader.Reader, "run", run)
    assert count(CountJob(inputs=(str(tmp_path / "in"),))).rows["status"].to_pylist() == ["ok", "crashed", "ok"]


def test_a_failed_write_is_one_line_and_a_rerun_completes(tmp_path, write_photos):
    write_photos(tmp_path / "in", 3)
    expected = clean_table(tmp_path / "in", tmp_path)
    command = ["cli", "count", tmp_path / "in", "--out", tmp_path / "out"]
    full = subprocess.run(
        command,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999)),
    )
    (line,) = full.stderr.splitlines()
    assert (full.returncode, "cannot write" in line) == (1, True)
    assert os.listdir(tmp_path / "out" / "parts") == []
    subprocess.run(command, check=True)
    assert table(tmp_path / "out") == expected


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_disk_that_is_full_at_each_write_in_turn(tmp_path, small_disk, write_photos, run_cli):
    write_photos(tmp_path / "in", 3)
    out, filler = small_disk / "out", small_disk / "filler"
    filler.write_bytes(bytes(shutil.disk_usage(small_disk).free))
    errors = ""
    while (result := run_cli("count", tmp_path / "in", "--out", out)).exit_code:
        assert (result.exit_code, "No space left on device" in result.stderr.splitlines()[-1]) == (1, True)
        assert files_in(str(out), ".tmp") == 0
        errors += result.stderr
        os.truncate(filler, filler.stat().st_size - resource.getpagesize())
    assert all(name in errors for name in ("run.json", "parts/", "counts.parquet", "counts.csv"))
    assert table(out) == clean_table(tmp_path / "in", tmp_path)


@pytest.mark.parametrize("fault", ["ctrl-c", "second-run"])
def test_an_interrupted_or_doubled_run_gives_the_clean_table(tmp_path, write_photos, fault):
    write_photos(tmp_path / "in", 150, size=(256, 256))
    expected = clean_table(tmp_path / "in", tmp_path)
    arguments = ["count", tmp_path / "in", "--out", tmp_path / "out"]
    first = Command(*arguments)
    first.wait_until(psutil.Process(first.process.pid).children)
    if fault == "ctrl-c":
        decoders = psutil.Process(first.process.pid).children()
        first.wait_until(lambda: decoders[0].io_counters().write_chars > 10 * 256 * 256 * 3)
        os.killpg(first.process.pid, signal.SIGINT)
        assert first.finish() == (1, "\nAborted!\n")
        assert not psutil.wait_procs(decoders, 5)[1]
    code, printed = Command(*arguments).finish()
    assert (code, "already done" in printed or fault != "ctrl-c") == (0, True), printed
    assert fault == "ctrl-c" or first.finish()[0] == 0
    assert table(tmp_path / "out") == expected
