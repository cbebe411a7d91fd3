"""`stoker revoke`."""

from typing import Annotated

import typer

from stoker import hostlist
from stoker.text import counted, legible
from stoker_cli.admin import folders
from stoker_cli.admin.administering import administer
from stoker_cli.admin.messages import say
from stoker_protos.controller_pb2 import NodeRevocation


def revoke(
    nodes: Annotated[str, typer.Argument(metavar="NODES", help="A node, or a host list such as gpu[01-04].")],
    delete: Annotated[
        bool, typer.Option("--delete", help="Also take them off the list of nodes. They must be idle, or revoked.")
    ] = False,
    directory: folders.ClusterOption = None,
) -> None:
    """Shut nodes out at once, and requeue their jobs. Their names can be invited again."""
    revocation = NodeRevocation(nodes=hostlist.expand(legible(nodes)), delete=delete)
    outcome = administer(directory, lambda cluster: cluster.revoke_nodes(revocation))
    jobs = f"{counted(outcome.jobs_requeued, 'job')} requeued, {outcome.jobs_failed} failed"
    say(f"{'Deleted' if delete else 'Revoked'} {hostlist.fold(revocation.nodes)}: {jobs}.")
