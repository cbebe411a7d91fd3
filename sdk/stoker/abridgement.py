"""The orders that start a wide job or step, in a form that costs little for each further node.

Each node is told of all the others' shares. Without their GPUs' UUIDs, which only their own nodes
need, those are so alike that they compress to a few bytes each. That is done once for all.
"""

import zlib
from collections.abc import Iterator, Sequence
from copy import copy

from stoker_protos.job_pb2 import Share
from stoker_protos.node_pb2 import Order

_FEWEST_NODES = 16


def abridged(order: Order, nodes: Sequence[str]) -> Iterator[Order]:
    """For each of the nodes in turn. It is the order itself where nothing is to be gained."""
    if len(nodes) < _FEWEST_NODES or not _shares_in(order):
        return (order for _ in nodes)
    common = copy(order)
    for share in _shares_in(common):
        for gpu in share.gpus:
            gpu.uuid = gpu.parent_uuid = ""
    packed = zlib.compress(common.SerializeToString(), level=1)
    shares = {share.node: (position, share) for position, share in enumerate(_shares_in(order))}
    return (
        Order(abridged=Order.Abridged(common=packed, position=position, own=share))
        for position, share in map(shares.__getitem__, nodes)
    )


def unabridged(order: Order) -> Order:
    if not order.HasField("abridged"):
        return order
    whole = Order.FromString(zlib.decompress(order.abridged.common))
    _shares_in(whole)[order.abridged.position].CopyFrom(order.abridged.own)
    return whole


def _shares_in(order: Order) -> Sequence[Share]:
    return order.start_job.job.allocation or order.start_step.step.layout
