"""The command group: finds the commands and turns expected errors into one line and an exit code."""

from importlib import import_module
from typing import Any

import click

from crowd.errors import CrowdError
from detection.errors import DetectionError
from rayjobs.errors import JobError, SettingsError

COMMANDS = ["count", "report", "frames", "train", "eval", "tune", "export", "detect", "rerank"]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (JobError, CrowdError, DetectionError, OSError) as error:
            if isinstance(error, BrokenPipeError):
                raise  # click ends quietly when the reader of stdout has gone.
            named = isinstance(error, OSError) and error.filename
            failure = click.ClickException(f"{error.filename}: {error.strerror}" if named else str(error))  # type: ignore[union-attr]
            failure.exit_code = 2 if isinstance(error, SettingsError) else 1  # type: ignore[misc]
            raise failure from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="headcount")
def main() -> None:
    """Count people in photos and video, from a folder or an S3 bucket, on a laptop or a Ray cluster.

    Exit codes: 0 done, 1 failed, 2 wrong usage, 3 done but some inputs failed.
    """
