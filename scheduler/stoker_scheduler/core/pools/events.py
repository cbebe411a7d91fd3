"""What admins and providers have to say about pools, and what providers are asked.

A call is made only after the commit that says it is wanted. Nothing relies on its answer, which a crash may lose:
each has a time by which the core acts without one.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from stoker_protos.pools_pb2 import NodeSize, PoolChange, PoolSpec
from stoker_scheduler.core.events import Caller, Event


@dataclass(frozen=True)
class CreateMachine:
    spec: PoolSpec
    node: str
    serial: int


@dataclass(frozen=True)
class DeleteMachine:
    spec: PoolSpec
    node: str
    serial: int


@dataclass(frozen=True)
class ListMachines:
    spec: PoolSpec
    asked_at: float
    # The serials of the machines that the pool had then, by node. The list says nothing of later ones.
    known: Mapping[str, int]


ProviderCall = CreateMachine | DeleteMachine | ListMachines


@dataclass(frozen=True)
class ProviderAnswered(Event[None]):
    call: ProviderCall
    # Empty if it has succeeded.
    failure: str = ""
    # By node: the seconds left to a machine that is under notice. None if the provider keeps no list.
    listing: Mapping[str, float | None] | None = None


@dataclass(frozen=True)
class CallsLost(Event[None]):
    """The controller has started, so no call of its predecessor's will be answered."""


@dataclass(frozen=True)
class PoolCreated(Event[None]):
    spec: PoolSpec
    # What its machines have, if that is known before one has joined.
    found: NodeSize | None = None


@dataclass(frozen=True)
class PoolResized(Event[None]):
    resize: PoolChange.Resize


@dataclass(frozen=True)
class PoolDeleted(Event[None]):
    caller: Caller
    deletion: PoolChange.Delete
