"""`cli eval`."""

import json
from typing import Any

import click

from cli.options import SOME_INPUTS_FAILED, build_job, job_options
from cli.progress import progress_bar


@click.command()
@click.option("--data", multiple=True, metavar="DIR", help="Labelled images, in any known format. Repeat it to mix.")
@click.option("--model", help="A name, a run or study folder, or a file.  [default: fast]")
@click.option("--out", metavar="DIR", help="Also write images.csv, a row an image, and metrics.json here.")
@click.option("--split", type=click.Choice(["test", "val", "train", "all"]), help="[default: test]")
@click.option("--fold", type=int, help="Score only the test images of this fold of five, from 0.")
@click.option("--fold-order", metavar="FILE", help="Image names, whose consecutive fifths are the folds.")
@click.option("--engine", help="As for 'cli count'.  [default: auto]")
@click.option("--json", "as_json", is_flag=True, help="Print the figures and every image's row as JSON.")
@job_options
def command(as_json: bool, **options: Any) -> None:
    """Score a model against labelled images."""
    from rayjobs.evaluate import EvalJob, evaluate

    job = build_job(EvalJob, options)
    with progress_bar() as on_progress:
        result = evaluate(job, on_progress, on_warning=lambda warning: click.echo(f"Warning: {warning}", err=True))
    if as_json:
        click.echo(json.dumps(result.metrics() | {"rows": result.table().to_pylist()}, indent=2))
    else:
        click.echo("\n".join(result.summary()))
    if first := next((row for row in result.rows if row.error), None):
        click.echo(f"{result.failed} images were not scored, such as {first.image}: {first.error}", err=True)
        raise SystemExit(SOME_INPUTS_FAILED)
