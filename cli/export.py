"""`cli export`."""

from typing import Any

import click

from cli.options import build_job, single_process_options
from cli.progress import progress_bar


@click.command("export")
@click.option("--model", help="A model's name, file or run folder.  [default: fast]")
@click.option("--out", metavar="FILE.onnx", help="Where to write it: a path or an s3:// URI.")
@single_process_options
def command(**options: Any) -> None:
    """Write a model as ONNX, for images of any size.

    The graph takes `image`, uint8 RGB (N, H, W, 3), and gives `count` (N) and `density` (N, H, W).
    """
    from rayjobs.export import ExportJob, export

    with progress_bar() as on_progress:
        result = export(build_job(ExportJob, options), on_progress)
    for check in result.agreements:
        click.echo(
            f"{check.width}x{check.height}: ONNX Runtime {check.onnx_count:.3f}, torch {check.torch_count:.3f}, "
            f"{check.difference:.4%} apart"
        )
    click.echo(f"Wrote {result.location}")
