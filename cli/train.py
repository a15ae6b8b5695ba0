"""`cli train`."""

from collections.abc import Mapping
from typing import Any

import click

from cli.options import Command, job_options
from cli.progress import progress_bar

_TRAINING_OPTIONS = [
    click.option("--data", multiple=True, metavar="DIR", help="Labelled images, in any known format. Repeat to mix."),
    click.option("--model", type=click.Choice(["fast", "paper", "best"]), help="Default: that of --init, or fast."),
    click.option("--init", metavar="MODEL", help="Fine-tune this model: a name, a run folder or a file."),
    click.option("--trunk", help="Without --init: 'imagenet' (default), 'random' or a safetensors file."),
    click.option("--teacher", metavar="MODEL", help="Learn this model's maps beside the labels."),
    click.option("--scale", type=float, help="Train and count at this fixed scale.  [default: each picture's own]"),
    click.option("--batch", type=int, help="Crops a step, over all workers.  [default: 8]"),
    click.option("--crop", type=float, help="A side in pixels, or up to 1 a share of each side.  [default: 256]"),
    click.option("--learning-rate", type=float, help="Default: chosen for the network and its start."),
    click.option("--lambda-l", type=float, help="Weight of the low-resolution loss.  [default: 0.3]"),
    click.option("--lambda-h", type=float, help="Weight of the high-resolution loss.  [default: 1]"),
    click.option("--seed", type=int, help="Of the crops and the fresh weights.  [default: 0]"),
    click.option("--set", "others", multiple=True, metavar="NAME=VALUE", help="Any other setting of a config file."),
]


def training_options(command: Command) -> Command:
    """Add the options that `train` and `tune` share."""
    for option in reversed(_TRAINING_OPTIONS):
        command = option(command)
    return command


def build_training_job[Job](job_type: type[Job], options: Mapping[str, Any]) -> Job:
    """A job from a named config or a file, under the options and `--set`. A given length replaces the file's."""
    from rayjobs.settings import from_mapping, read_settings, setting_name
    from rayjobs.train import named_config

    given = {name: value for name, value in options.items() if value is not None and value != ()}
    for setting in given.pop("others", ()):
        name, is_pair, value = setting.partition("=")
        if not is_pair:
            raise click.BadParameter(f"expected NAME=VALUE, got {setting!r}", param_hint="--set")
        # A typed choice such as low_stride takes 8 but not "8".
        given[setting_name(name)] = int(value) if value.isdecimal() else value
    config = given.pop("config", None)
    settings = read_settings(named_config(config)) if config else {}
    if "steps" in given or "minutes" in given:
        settings = {name: value for name, value in settings.items() if name not in ("steps", "minutes")}
    return from_mapping(job_type, settings | given, origin=config)


@click.command()
@click.option("--out", metavar="RUN", help="The run's folder. The same command resumes it.")
@training_options
@click.option("--stages", type=int, help="Stages in all. A finished run gains the ones that it lacks.")
@click.option("--steps", type=int, help="Steps for each stage. Reproducible.")
@click.option("--minutes", type=float, help="Wall-clock time for the whole job. The schedule fits itself to it.")
@click.option("--workers", type=int, help="Data-parallel workers. Default: one for each GPU, or one.")
@click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), help="'cuda' makes a cluster start GPU nodes.")
@click.option(
    "--protocol",
    type=click.Choice(["shanghaitech", "ucf_cc_50", "worldexpo"]),
    help="Train and then score as the paper does on this data set.",
)
@job_options
def command(**options: Any) -> None:
    """Train a counting model, or fine-tune one on your own labels.

    `--config paper` is the paper's own recipe.
    """
    from rayjobs.train import TrainJob, train

    job = build_training_job(TrainJob, options)
    with progress_bar() as on_progress:
        result = train(job, on_progress, on_warning=lambda warning: click.echo(f"Warning: {warning}", err=True))
    for fold, stage in enumerate(result.stages):
        name = f"Stage {stage.best.stage}" if result.model else f"Fold {fold}"
        kept = f"at step {stage.best.step}" if stage.best.step else "from the start, which no step improved on"
        steps = "1 step" if stage.steps == 1 else f"{stage.steps} steps"
        click.echo(f"{name}: {steps} in {stage.seconds:.0f} s; validation MAE {stage.best.mae:.2f} {kept}")
    for score in result.scores:
        click.echo(f"Test, {score.part}: MAE {score.mae:.2f}, RMSE {score.rmse:.2f} on {score.images} images")
    if result.model:
        click.echo(f"Model: {result.model}")
