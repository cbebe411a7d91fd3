"""`stoker migrate`."""

import os
from typing import Annotated

import typer

from stoker.daemons import running_pid
from stoker.errors import StokerError
from stoker_cli.admin import folders
from stoker_cli.admin.processes import migration_command


def migrate(
    directory: folders.ClusterOption = None,
    # Taken only so that the parser does not repeat a password in its refusal.
    stray: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="< FILE")] = None,
) -> None:
    """Move the store to an empty PostgreSQL database, whose URI is asked for, or read from stdin."""
    if stray:
        raise StokerError("every user can read a command line: give the URI when asked, or as `stoker migrate < FILE`")
    layout = folders.named_or_current(directory)
    if not layout.controller.exists() and not layout.config.exists():
        raise StokerError(f"{layout.root} is no controller's folder: name one with --dir")
    folders.check_owner(layout)
    if pid := running_pid(layout.controller_pid):
        raise StokerError(f"the controller is running, as process {pid}: stop it first. Jobs go on meanwhile")
    command = migration_command(layout)
    os.execv(command[0], command)
