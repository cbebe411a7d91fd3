"""What a provider must do.

A machine is known by the name of its node. Calls for different nodes overlap; those for one node never do. A call
that takes too long is cancelled, and must then end what it has started. A `StokerError` is shown on the pool, to every
user, so it must hold no secret.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from stoker.layout import Layout
from stoker_protos.pools_pb2 import PoolSpec

# The nodes of a pool that have a machine, starting or running. One that is under notice has the seconds left to it.
Listing = Mapping[str, float | None]


@dataclass(frozen=True)
class Site:
    """The cluster that the machines are for."""

    name: str
    # The controller's.
    layout: Layout


class Provider(Protocol):
    def __init__(self, spec: PoolSpec, site: Site) -> None:
        """Does no I/O and keeps no state that a restart would lose. Refuses options that are unknown or missing."""

    def check_files(self) -> None:
        """Refuse a new pool whose options name what this machine lacks. It may block."""

    async def create(self, node: str, invitation: str) -> None:
        """Start a machine that installs the pool's SSH keys, runs its set-up script, and joins with the invitation.

        It may return before the machine has joined. If it fails, `delete` follows.
        """

    async def delete(self, node: str) -> None:
        """Stop the machine for good. It may never have existed, or only in part, or be gone already."""

    async def list(self) -> Listing | None:
        """None if the provider cannot tell. It is asked every few seconds while the pool has machines.

        Whatever is listed and not wanted is deleted, so it must never name a machine of another pool or cluster.
        """
