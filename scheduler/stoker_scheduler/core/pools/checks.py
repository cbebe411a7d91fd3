"""Whether the cluster will take a pool."""

import re
from math import isfinite

from stoker import hostlist
from stoker.errors import StokerError
from stoker.pools import MAX_SCRIPT_BYTES
from stoker.spelling import quoted
from stoker.trust.scope import check_node_name
from stoker_protos.pools_pb2 import PoolSpec
from stoker_scheduler.core import members, volumes
from stoker_scheduler.core.cluster import Cluster
from stoker_scheduler.core.pools.state import MAX_NODES, PoolState

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}")
_SSH_KEY = re.compile(r"(ssh|ecdsa|sk)-[\w@.-]+ [A-Za-z0-9+/]{16,}={0,2}( [^\x00-\x1f]*)?")
_MAX_SPEC_BYTES = 4 * MAX_SCRIPT_BYTES


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise StokerError(f"{quoted(name)} cannot name a pool: use up to 48 letters, digits, dashes and underscores")


def check_new(cluster: Cluster, pool: PoolState) -> None:
    spec = pool.spec
    check_name(spec.name)
    if spec.name in cluster.partitions:
        kind = "pool" if spec.name in cluster.pools else "partition"
        raise StokerError(f"Duplicate partition name: there is a {kind} {spec.name} already")
    if len(spec.setup_script) > MAX_SCRIPT_BYTES or spec.ByteSize() > _MAX_SPEC_BYTES:
        raise StokerError(f"a pool's set-up script may have {MAX_SCRIPT_BYTES} bytes, and all of it {_MAX_SPEC_BYTES}")
    if not all(map(_SSH_KEY.fullmatch, spec.ssh_keys)):
        raise StokerError("an SSH key must be a public one, on one line as in id_ed25519.pub")
    if not spec.start_seconds:
        raise StokerError("a machine needs some time to start: --start-timeout cannot be 0")
    if spec.owner:
        members.check_name(spec.owner)
    if spec.owner == "root" and not spec.trusted:
        raise StokerError("a node that speaks for root can run jobs as root elsewhere: give --trusted, or no --owner")
    check_size(spec, pool.hourly_price)
    volumes.check_list(cluster, spec.volumes)
    _check_node_names(cluster, pool)


def check_size(spec: PoolSpec, hourly_price: float) -> None:
    if spec.min_nodes > spec.max_nodes:
        raise StokerError(f"the minimum of {spec.min_nodes} is above the maximum of {spec.max_nodes}")
    if spec.max_nodes > MAX_NODES:
        raise StokerError(f"a pool may have at most {MAX_NODES} nodes")
    if spec.node_names and spec.max_nodes > len(spec.node_names):
        raise StokerError(f"the maximum of {spec.max_nodes} is more than the {len(spec.node_names)} that --nodes names")
    if not all(isfinite(amount) and amount >= 0 for amount in (spec.hourly_price, spec.spending_cap)):
        raise StokerError("a price or a spending cap must be a number that is not below 0")
    if spec.spending_cap and not hourly_price:
        raise StokerError("a spending cap needs a price: create the pool with --price, or set [prices] and --machine")


def check_against_configuration(cluster: Cluster, pool: PoolState) -> None:
    advice = "take it out there, or delete the pool first"
    if pool.name in cluster.partitions:
        raise StokerError(f"stoker.toml has a partition {pool.name}, which is the name of a pool: {advice}")
    listed = (name for partition in cluster.config.partitions for name in partition.nodes or ())
    if name := next(filter(pool.owns, (*cluster.declared, *listed)), None):
        raise StokerError(f"stoker.toml names the node {name}, which belongs to pool {pool.name}: {advice}")


def _check_node_names(cluster: Cluster, pool: PoolState) -> None:
    names = pool.spec.node_names
    if len(names) > MAX_NODES or len(set(names)) < len(names):
        raise StokerError(f"--nodes may name at most {MAX_NODES} nodes, and each only once")
    for name in names:
        check_node_name(name)
    others = (name for other in cluster.pools.values() for name in other.spec.node_names)
    taken = {*filter(pool.owns, (*cluster.nodes, *others)), *filter(cluster.pool_of, names)}
    if taken:
        in_use = hostlist.fold(sorted(taken, key=hostlist.sort_key))
        raise StokerError(f"the pool's nodes cannot be called {in_use}, for that is in use: give others with --nodes")
