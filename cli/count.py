from typing import TYPE_CHECKING, Any

import click

from cli.clock import camera_options
from cli.media import exit_on_failures, input_options, merge_inputs, summary
from cli.options import build_job, job_options
from cli.progress import progress_bar

if TYPE_CHECKING:
    from rayjobs.count import CountResult

SUMMARIES_SHOWN = 12


@click.command("count")
@input_options
@click.option("--out", metavar="DIR", help="Folder or s3:// prefix for the results. Without it, counts are printed.")
@click.option("--model", help="A name, a run or study folder, or a file.  [default: fast]")
@click.option("--fps", metavar="F", help="Frames to count in a second of video: 2, 1/60, or 'all'.  [default: 1]")
@click.option("--scale", type=float, help="Resize every picture by this much.  [default: chosen from its heads]")
@click.option(
    "--engine", help="auto, openvino, openvino-int8, openvino-bf16, openvino-fp32, cuda or torch.  [default: auto]"
)
@click.option("--workers", type=int, help="Use this many Ray actors.  [default: fill the cluster]")
@click.option("--zones", metavar="FILE", help="Zones, ignored areas and ground points: JSON, LabelMe or CVAT.")
@click.option("--density", is_flag=True, default=None, help="Save density maps, heat overlays and clips.")
@camera_options
@click.option("--since", metavar="TIME", help="Keep what was captured from this time on: 2025-06-30T18:00.")
@click.option("--until", metavar="TIME", help="Keep what was captured before this time.")
@click.option("--over", metavar="LIMIT", multiple=True, help="List the periods over 200 people, or 4/m2. Repeatable.")
@click.option("--lasting", "--for", metavar="TIME", help="The shortest such period: 30s, 2m, 1h.")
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
        click.echo(summary(result, "Counted"))
        _print_summary(result)
        click.echo(f"Results: {job.out.rstrip('/')}/counts.csv")
    _warn(result)
    exit_on_failures(result)


def _print_counts(result: CountResult) -> None:
    """The bare number for one photo, else a line a frame; then a line for each zone of each frame."""
    for table in filter(None, (result.rows, result.answers.zones)):
        for row in table.to_pylist():
            if row["count"] is not None:
                where = [] if len(result.rows) == 1 else [row["source"]]
                when = [] if row["time_s"] is None or not where else [f"{row['time_s']:.2f} s"]
                what = [row["zone"]] if "zone" in row else []
                dead = [] if row["feed"] == "live" or not where else [row["feed"]]
                click.echo("\t".join([f"{row['count']:.1f}", *where, *when, *what, *dead]))


def _print_summary(result: CountResult) -> None:
    summaries = result.answers.summary
    for row in summaries.slice(0, SUMMARIES_SHOWN).to_pylist():
        if row["frames"]:
            name = row["camera"] + ("" if row["zone"] is None else f", {row['zone']}")
            when = f" at {row['peak_at'].isoformat(' ', 'seconds')}" if row["peak_at"] else ""
            click.echo(f"  {name}: mean {row['mean']:,.1f}, peak {row['peak']:,.1f}{when}")
    if len(summaries) > SUMMARIES_SHOWN:
        click.echo(f"  and {len(summaries) - SUMMARIES_SHOWN:,} more in summary.csv")
    if result.answers.periods is not None:
        click.echo(f"Periods over the threshold: {len(result.answers.periods):,}, in periods.csv.")
    if result.files_outside:
        click.echo(f"Files outside --since and --until: {result.files_outside:,}.")


def _warn(result: CountResult) -> None:
    """On stderr, whatever makes the figures say less than they seem to."""
    feeds = {found["values"]: found["counts"] for found in result.rows["feed"].value_counts().to_pylist()}
    if dead := [f"{frames:,} {feed}" for feed, frames in feeds.items() if feed not in ("live", None)]:
        click.echo(f"Dead frames, whose counts mean nothing and are in no summary: {', '.join(dead)}.", err=True)
    if result.files_untimed:
        click.echo(f"Files left out for having no capture time (see --pattern): {result.files_untimed:,}.", err=True)
    if untested := result.answers.untested:
        click.echo(f"Cameras and zones that lack the area or the times that --over needs: {untested:,}.", err=True)
