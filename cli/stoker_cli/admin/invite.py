"""`stoker invite`."""

from typing import Annotated

import typer

from stoker.text import legible
from stoker.trust.authority import INVITATION_SECONDS
from stoker.trust.scope import check_node_name
from stoker_cli.admin import folders
from stoker_cli.admin.administering import administer
from stoker_cli.admin.messages import note
from stoker_protos.controller_pb2 import InvitationRequest


def invite(
    node: Annotated[str, typer.Argument(metavar="NODE", help="The new node's name.")],
    owner: Annotated[str, typer.Option(metavar="USER", help="For a node without root: the one user it runs.")] = "",
    trusted: Annotated[
        bool, typer.Option("--trusted", help="Make its root, or its owner, an admin of the whole cluster.")
    ] = False,
    directory: folders.ClusterOption = None,
) -> None:
    """Print the command with which one more machine joins, or joins again."""
    check_node_name(node)
    request = InvitationRequest(node=node, owner=legible(owner), trusted=trusted)
    invited = administer(directory, lambda cluster: cluster.invite(request))
    print(f"stoker agent --join {invited.token}")
    note(f"run that on {node}; it works once, within {INVITATION_SECONDS // 3600} hours")
    if invited.loopback_only:
        note(f"only this machine can reach {invited.controller_address}; for others, set `listen` in [controller]")
