from typing import Any

import click

from cli.detect import detector_options
from cli.media import FAILURES_SHOWN, input_options, merge_inputs
from cli.options import SOME_INPUTS_FAILED, build_job, job_options
from cli.progress import progress_bar


@click.command("rerank")
@input_options
@detector_options
@click.option("--out", metavar="RUN", help="Folder or s3:// prefix for the adapted model and the run's record.")
@click.option(
    "--method",
    type=click.Choice(["default", "paper", "self-training", "true-labels"]),
    help="With true-labels, INPUT is a folder with MOT, COCO or KITTI labels.  [default: default]",
)
@click.option("--set", multiple=True, metavar="NAME=VALUE", help="Change a constant of the method: seed_score=0.9.")
@click.option("--fppi", type=float, help="Align at the score that gives this many false positives an image...")
@click.option("--source-data", metavar="DIR", help="...on these labelled images from the source's domain.")
@click.option("--fps", metavar="F", help="Frames to consider in a second of video.  [default: all]")
@click.option("--max-frames", type=int, help="Adapt on an even sample of this many frames.  [default: 200]")
@click.option("--cache-mib", type=int, help="Memory for the trunk's features, over all workers.  [default: 2048]")
@click.option("--seed", type=int, help="[default: 0]")
@job_options
def command(**options: Any) -> None:
    """Adapt a detector to a new camera, without labels.

    INPUT is a file, a folder, a glob or an s3:// prefix. Run the same command again to resume.
    """
    from rayjobs.rerank import RerankJob, rerank

    job = build_job(RerankJob, merge_inputs(options))
    with progress_bar() as on_progress:
        result = rerank(job, on_progress)
    click.echo(f"Adapted on {result.frames:,} frames by the method '{job.method}'.")
    if result.rounds:
        click.echo(
            f"Aligned in round {result.rounds}: {result.validation_boxes:,} boxes over {result.threshold:.3g} "
            f"on the validation frames, where the source finds {result.source_boxes:,}."
        )
    click.echo(f"Model: {result.model}")
    if result.failures:
        click.echo(f"Left out as unreadable: {len(result.failures):,}.", err=True)
        for failure in result.failures[:FAILURES_SHOWN]:
            click.echo(f"  {failure}", err=True)
        raise click.exceptions.Exit(SOME_INPUTS_FAILED)
