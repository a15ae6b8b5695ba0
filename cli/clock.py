"""The options that give a file its camera and capture time."""

import click

from cli.options import Command


def camera_options(command: Command) -> Command:
    pattern = click.option("--pattern", help="Camera and time in the keys, such as '{camera}/%Y-%m-%d/%H%M%S.mp4'.")
    zone = click.option("--timezone", metavar="ZONE", help="Of the cameras' clocks: Europe/London.  [default: UTC]")
    return pattern(zone(command))
