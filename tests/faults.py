"""Runs a job on a cluster of several nodes and breaks something while it works. benchmarks/faults.py runs them all."""

import http.client
import os
import random
import re
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psutil

from rayjobs.io import storage
from tests import servers

TIMEOUT_S = 900


class Command:
    """`cli ARGUMENTS`, running in the background."""

    def __init__(self, *arguments, **environment):
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            ["cli", *map(str, arguments)],
            env=os.environ | environment,
            stdout=self._log,
            stderr=self._log,
            process_group=0,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A shell's background jobs ignore it.
        )

    def wait_until(self, condition):
        """Returns the condition's first true value."""
        deadline = time.monotonic() + TIMEOUT_S
        while not (value := condition()):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise AssertionError(f"the job ended before its fault:\n{self.finish(0)[1]}")
            time.sleep(0.1)
        return value

    def finish(self, timeout_s=TIMEOUT_S):
        """Its exit code and all that it printed."""
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout_s)
        self.process.kill()
        code = self.process.wait()
        with self._log:
            self._log.seek(0)
            return code, self._log.read()


def files_in(folder, part_of_name=""):
    return sum(part_of_name in entry.location[len(folder) :] for entry in storage.walk(folder))


@dataclass
class Site:
    """Each method is a fault. `actor` is a pattern for the process titles of the job's actors."""

    cluster: object
    minio: servers.Server
    actor: str = "MapWorker"
    outage_s: float = 30

    def actors(self):
        """Those that are running, each with its node."""
        found = []
        for node in self.cluster.worker_nodes:
            for child in psutil.Process(node.all_processes["raylet"][0].process.pid).children():
                with suppress(psutil.Error):
                    title = " ".join(child.cmdline())
                    found += [(node, child)] if re.match(f"ray::.*({self.actor})", title) else []
        return sorted(found, key=lambda pair: pair[1].pid)

    def kill_worker(self, command):
        command.wait_until(self.actors)[-1][1].kill()

    def kill_node(self, command):
        """As a spot instance goes. Another takes its place, as the autoscaler would see to."""
        self.cluster.remove_node(command.wait_until(self.actors)[-1][0], allow_graceful=False)
        servers.add_node(self.cluster)

    def kill_driver(self, command):
        command.process.kill()

    def press_ctrl_c(self, command):
        os.killpg(command.process.pid, signal.SIGINT)

    def stop_s3(self, command):
        self.minio.stop()
        time.sleep(self.outage_s)
        self.minio.start()


@contextmanager
def throttling_proxy(refused_share, latency_s=0):
    """Stands before MinIO and answers some requests as S3 does under load. Yields its URL and the refused paths."""
    chance, refused = random.Random(0), []
    upstream = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        @cached_property
        def upstream(self):
            return http.client.HTTPConnection(upstream)

        def handle(self):
            # MinIO closes a connection that has been idle, and then so do we.
            with closing(self.upstream), suppress(ConnectionError):
                super().handle()

        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            time.sleep(latency_s)
            if chance.random() < refused_share:
                refused.append(self.path)
                content = b"<Error><Code>SlowDown</Code></Error>"
                status, headers = 503, [("Content-Length", str(len(content)))]
            else:
                self.upstream.request(self.command, self.path, body, dict(self.headers))
                answer = self.upstream.getresponse()
                status, headers, content = answer.status, answer.getheaders(), answer.read()
            self.send_response_only(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else content)

        do_GET = do_HEAD = do_PUT = do_DELETE = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{proxy.server_port}", refused
        proxy.shutdown()
