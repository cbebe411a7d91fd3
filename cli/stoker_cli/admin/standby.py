"""`stoker standby`."""

from pathlib import Path
from typing import Annotated

import typer

from stoker.daemons import running_pid
from stoker_cli.admin import folders, pairing
from stoker_cli.admin.messages import say


def standby(
    host: Annotated[str, typer.Argument(metavar="ADDRESS", help="How other machines reach the second controller.")],
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write what it needs.")],
    directory: folders.ClusterOption = None,
) -> None:
    """Give this controller a second, on another machine. The store must be in PostgreSQL: see `stoker migrate`."""
    layout = folders.named_or_current(directory)
    if layout.root.exists():
        folders.check_owner(layout)
    pairing.offer(layout, host, file)
    say(
        f"{file} holds the cluster's key and the database's password. Copy it to {host}, run this there, and delete it:"
    )
    say(f"  stoker controller --join {file.name}")
    if running_pid(layout.controller_pid):
        say("Restart this controller too, so that it tells its nodes of the second.")
