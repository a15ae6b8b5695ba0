"""`cli eval`."""

import json
from typing import Any

import click

from cli.options import SOME_INPUTS_FAILED, build_job, job_options
from cli.progress import progress_bar

Scores = tuple[dict[str, Any], list[str], list[str]]
"""The figures, the same as lines of text, and a line for each input that could not be scored."""


@click.command(short_help="Score a counting model or a detector against labels.")
@click.option("--data", multiple=True, metavar="DIR", help="Labelled images, in any known format. Repeat it to mix.")
@click.option("--model", help="A counting model or a detector: a name, a folder or a file.  [default: fast]")
@click.option("--out", metavar="DIR", help="Also write metrics.json here, with images.csv or a detector's curve.csv.")
@click.option("--split", type=click.Choice(["test", "val", "train", "all"]), help="[default: test]")
@click.option("--fold", type=int, help="Score only the test images of this fold of five, from 0.")
@click.option("--fold-order", metavar="FILE", help="Image names, whose consecutive fifths are the folds.")
@click.option("--scale", type=float, help="As for 'cli count'.")
@click.option("--engine", help="As for 'cli count'.  [default: auto]")
@click.option("--label", help="For a detector: the class to score.  [default: person]")
@click.option("--size", type=int, help="For a detector: its input's long side.  [default: 640]")
@click.option("--threshold", type=float, help="For a detector: give recall at this score.  [default: 0.4]")
@click.option("--recall", type=float, help="For a detector: count false positives at this recall.  [default: 0.8]")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every image's row for a counting model.")
@job_options
def command(as_json: bool, **options: Any) -> None:
    """Score a counting model against labelled heads, or a detector against labelled boxes."""
    from rayjobs.io.detectors import is_detector
    from rayjobs.settings import read_settings

    model = options["model"] or (options["config"] and read_settings(options["config"]).get("model"))
    figures, lines, failures = (_score_detector if model and is_detector(str(model)) else _score_counter)(options)
    click.echo(json.dumps(figures, indent=2) if as_json else "\n".join(lines))
    if failures:
        click.echo(f"Not scored: {len(failures)}, such as {failures[0]}", err=True)
        raise SystemExit(SOME_INPUTS_FAILED)


def _score_counter(options: dict[str, Any]) -> Scores:
    from rayjobs.evaluate import EvalJob, evaluate

    job = build_job(EvalJob, options)
    with progress_bar() as on_progress:
        result = evaluate(job, on_progress, on_warning=lambda warning: click.echo(f"Warning: {warning}", err=True))
    failures = [f"{row.image}: {row.error}" for row in result.rows if row.error]
    return result.metrics() | {"rows": result.table().to_pylist()}, result.summary(), failures


def _score_detector(options: dict[str, Any]) -> Scores:
    from rayjobs.detect.evaluation import DetectorEvalJob, evaluate_detector

    job = build_job(DetectorEvalJob, options)
    with progress_bar() as on_progress:
        result = evaluate_detector(job, on_progress)
    return result.metrics(), result.summary(), result.failures
