"""A node as the controller holds it: its record, and what is on it."""

from collections.abc import Callable

from stoker import hostlist
from stoker.gpu_faults import standing_faults
from stoker.jobs import whole_gpu
from stoker.trust.scope import Scope
from stoker_protos.cluster_pb2 import Inventory, Node
from stoker_protos.job_pb2 import Share
from stoker_scheduler.core.pool import Pool
from stoker_scheduler.core.topology import Topology

# The author of a reason that the controller gave, and that does not pass by itself.
SYSTEM_USER = "stoker"


class NodeState:
    def __init__(self, record: Node, on_refill: "Callable[[NodeState], None]") -> None:
        self._on_refill = on_refill
        self.order = hostlist.sort_key(record.name)
        self.record = record
        self.name = record.name
        # By job id.
        self.shares: dict[int, Share] = {}
        # The GPUs of ended jobs under --retain-allocation, by job id.
        self.kept: dict[int, Share] = {}
        # Attempts that the controller has given up on, but whose processes may still be there.
        self.stale: set[tuple[int, int]] = set()
        self.pool = self._new_pool()

    @property
    def in_service(self) -> bool:
        return self.record.responding and not self.record.drain and not self.record.down

    @property
    def has_reported(self) -> bool:
        return self.record.HasField("inventory")

    @property
    def lacks_gpus(self) -> bool:
        return self.pool.capacity("").gpus < len(self.record.gpus) or bool(self.record.inventory.gpu_fault)

    @property
    def kind(self) -> object:
        """Equal for nodes that could stand in for each other, if they were empty."""
        record = self.record
        return (
            (self.in_service, self.has_reported, record.owner, record.trusted),
            (record.weight, frozenset(record.active_features), record.cpus, record.memory_mb),
            *(tuple(sorted((gpu.type, gpu.shards) for gpu in gpus)) for gpus in (record.gpus, self.pool.gpus)),
        )

    def may_run(self, user: str) -> bool:
        return not self.has_reported or Scope(self.name, self.record.owner, self.record.trusted).covers(user)

    def drain(self, reason: str, now: float) -> bool:
        """Returns whether that has changed anything. A reason that would pass by itself gives way."""
        record = self.record
        if record.drain and record.reason_user:
            return False
        record.drain, record.reason, record.reason_user, record.reason_at = True, reason, SYSTEM_USER, now
        return True

    def note_load(self, found: Inventory) -> None:
        """The record is made anew, because a message never frees what its fields used to hold."""
        self.record.inventory.CopyFrom(found)
        record = Node()
        record.CopyFrom(self.record)
        self.record = record

    def resize(self) -> None:
        """Follow the record, after what the node offers has changed."""
        self.pool = self._new_pool()
        for share in (*self.shares.values(), *self.kept.values()):
            self.pool.take(share)

    def hold(self, job_id: int, share: Share) -> None:
        self.shares[job_id] = share
        self.pool.take(share)
        self._on_refill(self)

    def free(self, job_id: int) -> None:
        self.pool.give_back(self.shares.pop(job_id))
        self._on_refill(self)

    def keep(self, job_id: int, gpus: Share) -> None:
        self.kept[job_id] = gpus
        self.pool.take(gpus)
        self._on_refill(self)

    def stop_keeping(self, job_id: int) -> None:
        if job_id in self.kept:
            self.pool.give_back(self.kept.pop(job_id))
            self._on_refill(self)

    def _new_pool(self) -> Pool:
        record = self.record
        # The GPUs that a broken driver hides stay on record, so that jobs wait for them and are not refused.
        present = {device.gpu.uuid for device in record.inventory.gpus}
        faulty = standing_faults(record)
        working = [gpu for gpu in record.gpus if not gpu.uuid or (gpu.uuid in present and whole_gpu(gpu) not in faulty)]
        return Pool(self.name, range(record.cpus), record.memory_mb, working, Topology.of(record.inventory.gpus))
