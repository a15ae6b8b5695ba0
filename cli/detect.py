from typing import Any

import click

from cli.media import exit_on_failures, input_options, merge_inputs, summary
from cli.options import Command, build_job, job_options
from cli.progress import progress_bar


def detector_options(command: Command) -> Command:
    model = click.option(
        "--model",
        metavar="DETECTOR",
        help="A Darknet .cfg, a Faster R-CNN's weights or name, facebook/detr-resnet-50, or a 'cli rerank' folder.",
    )
    label = click.option("--label", help="The class to find.  [default: person, or an adapted model's]")
    size = click.option(
        "--size", type=int, help="Long side of the detector's input.  [default: 640, or an adapted model's]"
    )
    workers = click.option("--workers", type=int, help="Use this many Ray actors.  [default: fill the cluster]")
    return model(label(size(workers(command))))


@click.command("detect")
@input_options
@detector_options
@click.option("--out", metavar="DIR", help="Folder or s3:// prefix for the results. Without it, boxes are printed.")
@click.option("--threshold", type=float, metavar="T", help="Keep boxes over this score.  [default: 0.4]")
@click.option("--fps", metavar="F", help="Frames to look at in a second of video: 2, 1/60, or 'all'.  [default: 1]")
@job_options
def command(**options: Any) -> None:
    """Find the boxes of one class in photos and videos.

    INPUT is a file, a folder, a glob or an s3:// prefix. Run the same command again to resume, or to add new files.
    """
    from rayjobs.detect import DetectJob, detect

    job = build_job(DetectJob, merge_inputs(options))
    with progress_bar() as on_progress:
        result = detect(job, on_progress)
    if job.out is None:
        for box in result.boxes.to_pylist():
            click.echo("{source}\t{frame}\t{x1:.1f}\t{y1:.1f}\t{x2:.1f}\t{y2:.1f}\t{score:.3f}\t{label}".format(**box))
    else:
        click.echo(summary(result, "Searched"))
        click.echo(f"Boxes over {job.threshold:g}: {len(result.boxes):,}, in {job.out.rstrip('/')}/boxes.csv")
    exit_on_failures(result)
