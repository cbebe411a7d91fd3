"""Which releases work together: a controller serves the agents of its own protocol and of every earlier one.

So messages only gain fields, and an agent that leaves a new one out must be served as it was. Raise
PROTOCOL when agents come to need something of the controller that an earlier one would ignore.
"""

from stoker import __version__
from stoker.errors import StokerError
from stoker_protos.node_pb2 import Hello

# 1: heartbeats are sent, certificates are renewed, wide orders are abridged,
# and a restored controller is given a recount.
PROTOCOL = 1


def check_agent(hello: Hello) -> None:
    if hello.protocol > PROTOCOL:
        raise StokerError(
            f"the agent ({hello.version}) is newer than the controller ({__version__}): upgrade the controller first"
        )


def can_recount(hello: Hello) -> bool:
    return hello.protocol >= 1


def reads_abridged_orders(hello: Hello) -> bool:
    return hello.protocol >= 1


def sends_heartbeats(hello: Hello) -> bool:
    """Before that, an idle agent sent only its inventory, every ten seconds."""
    return hello.protocol >= 1
