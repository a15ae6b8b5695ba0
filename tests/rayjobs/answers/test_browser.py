"""The report and a clip in headless Chromium."""

import json
import os
import shutil
import signal
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue

import pytest

from rayjobs.report import ReportJob, report

OFFLINE = (
    *("--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update"),
    *("--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
)

# The report runs no script, so a page of the same origin looks at it from outside and posts what it saw.
HARNESS = """<!doctype html>
<iframe src="report.html" width="1200" height="800"></iframe>
<iframe src="report.html" width="380" height="800"></iframe>
<video src="clip.mp4" muted></video>
<script>
onload = async () => {
  const pages = [...document.querySelectorAll("iframe")].map(frame => frame.contentDocument);
  const all = selector => [...pages[0].querySelectorAll(selector)];
  const video = document.querySelector("video");
  const played = await video.play().then(() => true, String);
  fetch("/", {method: "POST", body: JSON.stringify({
    text: pages[0].body.innerText,
    scripts: all("script, [onerror]").length,
    pictures: all("img").map(picture => picture.naturalWidth),
    lines: all("svg").map(chart => chart.querySelector(".line.first").getBoundingClientRect().width),
    overflows: pages.map(page => page.documentElement.scrollWidth > page.documentElement.clientWidth),
    clip: [played, video.videoWidth, video.duration],
  })});
};
</script>"""


@pytest.fixture(scope="module")
def seen(site, tmp_path_factory):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("needs Chromium on PATH (apt-get install chromium)")
    folder = tmp_path_factory.mktemp("served")
    report(ReportJob(folder=str(site.out), out=str(folder / "report.html")))
    shutil.copy(next(site.out.glob("clips/180000*.mp4")), folder / "clip.mp4")
    (folder / "index.html").write_text(HARNESS)
    posted, fetched = SimpleQueue(), set()

    class Handler(SimpleHTTPRequestHandler):
        def do_POST(self):
            posted.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

        def log_message(self, *_):
            fetched.add(getattr(self, "path", "/"))

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = [
            browser,
            "--headless",
            "--disable-gpu",
            *OFFLINE,
            f"--user-data-dir={tmp_path_factory.mktemp('profile')}",
        ]
        command += ["--no-sandbox"] if os.geteuid() == 0 else []
        command += ["--autoplay-policy=no-user-gesture-required", f"http://127.0.0.1:{server.server_port}/"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL, process_group=0) as process:
            try:
                return posted.get(timeout=120) | {"fetched": fetched}
            finally:
                os.killpg(process.pid, signal.SIGKILL)
                server.shutdown()


def test_the_page_draws_its_charts_and_pictures_and_fetches_nothing(seen):
    assert seen["pictures"] == [320] * 7
    assert len(seen["lines"]) == 6
    assert min(seen["lines"]) > 500
    assert seen["fetched"] <= {"/", "/favicon.ico", "/report.html", "/clip.mp4"}


def test_hostile_names_are_shown_as_text(seen, site):
    assert site.camera in seen["text"]
    assert site.zone in seen["text"]
    assert seen["scripts"] == 0


def test_the_page_fits_a_desktop_and_a_phone(seen):
    assert seen["overflows"] == [False, False]


def test_a_clip_plays(seen):
    assert seen["clip"] == [True, 320, pytest.approx(6, abs=0.05)]
