"""`stoker restore`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from stoker.units import MAX_COUNT
from stoker_cli.admin import folders
from stoker_cli.admin.processes import backup_command


def restore(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `stoker backup` wrote.")],
    directory: folders.ServiceDirectory = None,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="How nodes reach this machine, if not as they did the old one.")
    ] = "",
    final: Annotated[
        bool, typer.Option("--final", help="The old controller was stopped before the backup, for good: doubt nothing.")
    ] = False,
    first_id: Annotated[
        int | None,
        typer.Option(metavar="ID", min=1, max=MAX_COUNT, help="The next job's. Default: a million past the last."),
    ] = None,
) -> None:
    """Make a controller's folder from a backup. Then start `stoker controller` in it."""
    layout = folders.service_layout(directory)
    folders.make_folder(layout)
    options = [f"--host={host}", f"--first-id={first_id or 0}", *(["--final"] if final else [])]
    command = backup_command("restore", layout.root, file.absolute(), *options)
    os.execv(command[0], command)
