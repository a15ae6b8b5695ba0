"""`cli report`."""

from typing import Any

import click

from cli.options import build_job, single_process_options
from cli.progress import progress_bar


@click.command("report")
@click.argument("folder", metavar="DIR", required=False)
@click.option("--out", metavar="FILE.html", help="Where to write the page.  [default: DIR/report.html]")
@single_process_options
def command(**options: Any) -> None:
    """Write one self-contained page about any job's folder."""
    from rayjobs.report import ReportJob, report

    with progress_bar() as on_progress:
        result = report(build_job(ReportJob, options), on_progress)
    click.echo(result.location)
