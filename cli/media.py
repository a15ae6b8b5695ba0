"""What the commands that read photos and videos share: their input options, and their closing summary."""

from typing import TYPE_CHECKING, Any

import click

from cli.options import SOME_INPUTS_FAILED, Command

if TYPE_CHECKING:
    from rayjobs.scan import ScanResult

FAILURES_SHOWN = 5


def input_options(command: Command) -> Command:
    """Add INPUT..., `--bucket` and `--prefix`. `merge_inputs` makes one setting of them."""
    inputs = click.argument("inputs", nargs=-1, metavar="INPUT...")
    bucket = click.option("--bucket", metavar="NAME", help="Read this S3 bucket: the same as s3://NAME/PREFIX.")
    prefix = click.option("--prefix", help="Read only this folder, or start of keys, in --bucket.")
    return inputs(bucket(prefix(command)))


def merge_inputs(options: dict[str, Any]) -> dict[str, Any]:
    bucket, prefix = options.pop("bucket"), options.pop("prefix")
    if prefix and not bucket:
        raise click.UsageError("--prefix needs --bucket")
    if bucket:
        options["inputs"] += (f"s3://{bucket.removeprefix('s3://').strip('/')}/{(prefix or '').lstrip('/')}",)
    if not options["inputs"] and not options["config"]:
        raise click.UsageError("give a photo, a video, a folder, a glob, an s3:// prefix or --bucket")
    return options


def summary(result: ScanResult, verb: str) -> str:
    """Such as "Counted 120 frames in 6.1 s (19.7 a second)", and what became of the other files."""
    where = " on Ray" if result.used_ray else ""
    rate = result.frames / result.seconds
    frames = "1 frame" if result.frames == 1 else f"{result.frames:,} frames"
    files = [f"Photos and videos: {result.files:,}"]
    if result.files_done_before:
        files.append(f"already done: {result.files_done_before:,}")
    if result.files_skipped:
        files.append(f"other files skipped: {result.files_skipped:,}")
    return f"{verb} {frames}{where} in {result.seconds:.1f} s ({rate:.1f} a second).\n{'; '.join(files)}."


def exit_on_failures(result: ScanResult) -> None:
    """Name the first failures on stderr, and end with exit code 3 if there were any."""
    if not len(result.failures):
        return
    click.echo(f"Failed: {len(result.failures):,}. A rerun tries them again.", err=True)
    for row in result.failures.slice(0, FAILURES_SHOWN).to_pylist():
        when = "" if row["time_s"] is None else f" at {row['time_s']:.2f} s"
        click.echo(f"  {row['source']}{when}: {row['error']}", err=True)
    raise click.exceptions.Exit(SOME_INPUTS_FAILED)
