"""Options that several commands share, and the step from options to a job's settings."""

from collections.abc import Callable, Mapping
from typing import Any

import click

type Command = Callable[..., Any]

SOME_INPUTS_FAILED = 3


def job_options(command: Command) -> Command:
    """Add `--address` and `--config`, which every job takes."""
    address = click.option("--address", help="Join this Ray cluster, or 'local' to force a Ray on this machine.")
    config = click.option("--config", metavar="FILE", help="Settings in YAML or JSON. Options override them.")
    return address(config(command))


def build_job[Job](job_type: type[Job], options: Mapping[str, Any]) -> Job:
    """Make a job from the `config` file, overridden by each option that was given (is not None or empty)."""
    from rayjobs.settings import from_mapping, read_settings

    given = {name: value for name, value in options.items() if value is not None and value != ()}
    config = given.pop("config", None)
    return from_mapping(job_type, (read_settings(config) if config else {}) | given, origin=config)
