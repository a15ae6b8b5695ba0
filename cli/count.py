from typing import TYPE_CHECKING, Any

import click

from cli.media import exit_on_failures, input_options, merge_inputs, summary
from cli.options import build_job, job_options
from cli.progress import progress_bar

if TYPE_CHECKING:
    from rayjobs.scan import ScanResult


@click.command("count")
@input_options
@click.option("--out", metavar="DIR", help="Folder or s3:// prefix for the results. Without it, counts are printed.")
@click.option("--model", help="A name, a run or study folder, or a file.  [default: fast]")
@click.option("--fps", metavar="F", help="Frames to count in a second of video: 2, 1/60, or 'all'.  [default: 1]")
@click.option("--engine", help="auto, openvino, openvino-int8, openvino-bf16, openvino-fp32, cuda or torch.")
@click.option("--workers", type=int, help="Use this many Ray actors.  [default: fill the cluster]")
@job_options
def command(**options: Any) -> None:
    """Count the people in photos and videos.

    INPUT is a file, a folder, a glob or an s3:// prefix. Run the same command again to resume, or to count new files.
    """
    from rayjobs.count import CountJob, count

    job = build_job(CountJob, merge_inputs(options))
    with progress_bar() as on_progress:
        result = count(job, on_progress)
    if job.out is None:
        _print_counts(result)
    else:
        click.echo(f"{summary(result, 'Counted')}\nResults: {job.out.rstrip('/')}/counts.csv")
    exit_on_failures(result)


def _print_counts(result: "ScanResult") -> None:
    """The bare number for one photo, else a line a frame."""
    for row in result.rows.select(["source", "time_s", "count"]).to_pylist():
        if row["count"] is not None:
            where = [] if len(result.rows) == 1 else [row["source"]]
            when = [] if row["time_s"] is None or not where else [f"{row['time_s']:.2f} s"]
            click.echo("\t".join([f"{row['count']:.1f}", *where, *when]))
