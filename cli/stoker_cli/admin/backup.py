"""`stoker backup`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from stoker.errors import StokerError
from stoker_cli.admin import folders
from stoker_cli.admin.processes import backup_command


def backup(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it. An earlier backup is replaced.")],
    directory: folders.ClusterOption = None,
) -> None:
    """Save the store, the keys and the configuration, while the cluster runs. Run it on the controller's machine."""
    if file == Path("-"):
        raise StokerError("a backup cannot go to stdout: name a file")
    layout = folders.named_or_current(directory)
    if layout.root.exists():
        folders.check_owner(layout)
    command = backup_command("backup", layout.root, file.absolute())
    os.execv(command[0], command)
