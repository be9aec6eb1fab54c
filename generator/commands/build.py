"""`mcpgen build`."""

import os
from pathlib import Path

import click

from .. import build, output, project

EXAMPLES = """\b
Examples:
  mcpgen build
  mcpgen build --check
"""


@click.command("build", epilog=EXAMPLES)
@click.option("--check", is_flag=True, help="Write nothing; name each stale, missing or extra file and exit 1.")
def command(check: bool) -> None:
    """Generate models, dispatch tables, converters and the matrix for the project's [tool.mcpgen]."""
    current = project.load(Path.cwd())
    files = build.files(current)
    found = (output.compare if check else output.write)(current.output, files)
    folder = os.path.relpath(current.output)
    for name, state in found.items():
        if check or state in ("extra", "removed"):
            note = "" if check or state == "removed" else " (not written by mcpgen, so left alone)"
            click.echo(f"{state}: {os.path.join(folder, name)}{note}")
    if check and found:
        raise click.ClickException(f"{folder} is out of date; run `mcpgen build`")
    written = sum(state in ("stale", "missing") for state in found.values())
    click.echo(f"{folder}: {f'wrote {written} of' if written else 'up to date,'} {len(files)} files")
