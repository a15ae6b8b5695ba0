"""Options that several commands share, and the step from options to a job's settings."""

from collections.abc import Callable, Mapping
from typing import Any

import click

type Command = Callable[..., Any]

SOME_INPUTS_FAILED = 3


def job_options(command: Command) -> Command:
    """Add `--address` and `--config`, which every job takes."""
    return _with_config(command, "Join this Ray cluster, or 'local' to force a Ray on this machine.")


def single_process_options(command: Command) -> Command:
    """The same two, for a job that never uses Ray."""
    return _with_config(command, "Ignored: this command runs in one process.")


def _with_config(command: Command, address_help: str) -> Command:
    address = click.option("--address", help=address_help)
    config = click.option("--config", metavar="FILE", help="Settings in YAML or JSON. Options override them.")
    return address(config(command))


def build_job[Job](job_type: type[Job], options: Mapping[str, Any]) -> Job:
    """Make a job from the `config` file, overridden by each option that was given (is not None or empty)."""
    from rayjobs.settings import from_mapping, read_settings

    given = {name: value for name, value in options.items() if value is not None and value != ()}
    config = given.pop("config", None)
    return from_mapping(job_type, (read_settings(config) if config else {}) | given, origin=config)
