"""`cli frames`."""

from typing import Any

import click

from cli.clock import camera_options
from cli.media import exit_on_failures, input_options, merge_inputs
from cli.options import build_job, job_options
from cli.progress import progress_bar


@click.command("frames", short_help="Save a varied sample of each camera's frames.")
@input_options
@click.option("--out", metavar="DIR", help="Folder or s3:// prefix for the pictures.")
@click.option("--number", type=int, metavar="N", help="Frames to save of each camera.  [default: 20]")
@click.option("--fps", metavar="F", help="Frames to consider in a second of video: 2, 1/60, or 'all'.  [default: 1]")
@camera_options
@job_options
def command(**options: Any) -> None:
    """Save a varied sample of each camera's frames, to draw zones on or to label."""
    from rayjobs.frames import FramesJob, frames

    job = build_job(FramesJob, merge_inputs(options))
    with progress_bar() as on_progress:
        result = frames(job, on_progress)
    for camera in result.samples["camera"].value_counts().to_pylist():
        click.echo(f"{camera['values']}: {camera['counts']:,} saved")
    for name in result.dead_cameras:
        click.echo(f"{name}: none saved, as every frame is unreadable, black or covered")
    click.echo(f"Results: {job.out.rstrip('/')}/samples.csv")
    exit_on_failures(result.scan)
