"""`cli tune`."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from cli.options import job_options
from cli.progress import progress_bar
from cli.train import build_training_job, training_options

if TYPE_CHECKING:
    from rayjobs.tune import Candidate, Trial

SHOWN_SETTINGS = 10


@click.command()
@training_options
@click.option("--out", metavar="STUDY", help="The study's folder, which then works as a model. A rerun resumes it.")
@click.option("--space", metavar="FILE", help="What to sweep, or table2, table3 or table5. Default: lambda_l, crop.")
@click.option("--trials", type=int, help="Settings to try, the defaults first. Default: the whole grid, or 12.")
@click.option("--minutes", type=float, help="Wall-clock time for the whole study. Without --steps, trials share it.")
@click.option("--steps", type=int, help="Steps for each trial. Reproducible.")
@click.option(
    "--search",
    type=click.Choice(["grid", "optuna", "random"]),
    help="Default: grid if the space is all lists and --trials covers it, else optuna.",
)
@click.option("--early-stopping/--no-early-stopping", default=None, help="Default: in a search, not in a grid.")
@click.option("--seeds", type=int, help="Train each setting with this many seeds, and rank their means.")
@click.option("--workers", type=int, help="Data-parallel workers for each trial.  [default: 1]")
@click.option("--parallel", type=int, help="Trials at a time. Default: as many as fit, or fewer in a CPU search.")
@click.option("--trials-per-gpu", type=int, help="Trials that share a GPU.  [default: 1]")
@job_options
def command(**options: Any) -> None:
    """Find the training settings with the lowest validation error.

    The training options give the defaults, which the first trial runs and the others depart from.
    """
    from rayjobs.tune import TuneJob, tune

    # Unlike a training run, a study may have both, so one of them must not displace the other from a config file.
    lengths = {name: value for name in ("steps", "minutes") if (value := options.pop(name)) is not None}
    job = replace(build_training_job(TuneJob, options), **lengths)
    with progress_bar() as on_progress:
        result = tune(
            job,
            on_progress,
            on_trial=lambda trial: click.echo(_outcome(trial), err=True),
            on_warning=lambda warning: click.echo(f"Warning: {warning}", err=True),
        )
    for rank, candidate in enumerate(result.ranking[:SHOWN_SETTINGS], start=1):
        click.echo(f"{rank:2}. {_standing(candidate)}")
    if result.trials_left:
        click.echo(f"Trials that did not finish: {result.trials_left}. The same command runs them.")
    click.echo(f"Best: trial {result.best.number}. Its model and best.yaml are in {result.out}, with trials.csv.")


def _named(settings: dict[str, Any]) -> str:
    return ", ".join(
        f"{name} {value:g}" if type(value) is float else f"{name} {value}" for name, value in settings.items()
    )


def _outcome(trial: Trial) -> str:
    detail = f"validation MAE {trial.best.mae:.2f}" if trial.best else trial.error
    return f"Trial {trial.number} ({_named(trial.settings)}) {trial.status}: {detail}"


def _standing(candidate: Candidate) -> str:
    first = candidate.trials[0]
    spread = "" if candidate.spread is None else f" ± {candidate.spread:.2f} over {len(candidate.trials)} seeds"
    notes = [f"trial {first.number}", *(["the defaults"] if first.number == 0 else [])]
    notes += sorted({trial.status for trial in candidate.trials} - {"complete"})
    return f"validation MAE {candidate.mae:.2f}{spread}: {_named(candidate.settings)} ({', '.join(notes)})"
