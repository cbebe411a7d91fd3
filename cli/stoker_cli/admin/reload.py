"""`stoker reload`."""

from pathlib import Path
from typing import Annotated

import typer

from stoker.config import toml
from stoker.config.source import read_text
from stoker.errors import StokerError
from stoker_cli.admin import folders
from stoker_cli.admin.administering import administer
from stoker_cli.admin.messages import note, say


def reload(
    check: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Only say whether this would be accepted as a stoker.toml.")
    ] = None,
    directory: folders.ClusterOption = None,
) -> None:
    """Have the controller read its stoker.toml again. If that is refused, the old configuration stays."""
    if check:
        if not check.exists():
            raise StokerError(f"there is no file {check}")
        if not read_text(check).strip():
            raise StokerError(f"{check} is empty")
        toml.load(check)
        say(f"{check} is a valid configuration.")
        return
    outcome = administer(directory, lambda cluster: cluster.reconfigure())
    say("The configuration has been reloaded.")
    if outcome.need_restart:
        note(f"restart the controller to change {', '.join(outcome.need_restart)}")
