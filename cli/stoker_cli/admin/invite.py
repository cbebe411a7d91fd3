"""`stoker invite`."""

from typing import Annotated

import typer

from stoker.config.ports import load_config
from stoker.errors import StokerError
from stoker.trust.authority import INVITATION_SECONDS, Authority
from stoker.trust.scope import Scope
from stoker_cli.admin import folders
from stoker_cli.admin.messages import note


def invite(
    node: Annotated[str, typer.Argument(metavar="NODE", help="The new node's name.")],
    owner: Annotated[str, typer.Option(metavar="USER", help="For a node without root: the one user it runs.")] = "",
    trusted: Annotated[
        bool, typer.Option("--trusted", help="Make its root, or its owner, an admin of the whole cluster.")
    ] = False,
    directory: folders.ServiceDirectoryOption = None,
) -> None:
    """Print the command with which one more machine joins. Run it on the controller's machine."""
    layout = folders.service_layout(directory)
    if not layout.controller.exists():
        raise StokerError(f"no controller has run in {layout.root}: start it first, or name its folder with --dir")
    folders.check_owner(layout)
    controller = load_config(layout).controller
    token = Authority.open(layout.controller).invite(controller.address, Scope(node, owner, trusted))
    print(f"stoker agent --join {token}")
    note(f"run that on {node}; it works once, within {INVITATION_SECONDS // 3600} hours")
    if controller.is_loopback:
        note(f"only this machine can reach {controller.address}; for others, set `listen` in [controller]")
