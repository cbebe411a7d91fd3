"""A pool, its admin, and a provider that fails, hangs, lags and takes machines back."""

import asyncio
from itertools import count

from stoker.errors import StokerError
from stoker.jobs import has_ended, node_names
from stoker_protos.pools_pb2 import NodePool, PoolChange, PoolMachine, PoolSpec
from stoker_scheduler.core.pools.events import PoolCreated, PoolResized
from tests.simulation.clock import Violation
from tests.simulation.faults import STORM_SECONDS
from tests.simulation.node import Machine
from tests.simulation.users import Users

POOL = "burst"
_RISKS = {"refusal": 0.15, "hang": 0.1, "lag": 0.15, "dud": 0.1, "nonsense": 0.1, "notice": 0.2}
_OPTIONS = ("-p burst", "-p burst -N2", "-p main,burst --exclusive", "-p burst -a 1-4%2 -c4", "-p burst --retain=1m")


class PoolUsers(Users):
    def __init__(self, world):
        super().__init__(world)
        self._options += [_OPTIONS, _OPTIONS, _OPTIONS]
        self._spawn(0, self._look_after_pool)

    async def _look_after_pool(self):
        chance = self._chance
        spec = PoolSpec(name=POOL, provider="cloud", machine=chance.choice(["", "node"]), start_seconds=40)
        spec.max_nodes, spec.idle_seconds = chance.randint(0, 3), chance.choice([0, 5, 60])
        spec.hourly_price, spec.spending_cap = 3600, chance.choice([0, 0, 100])
        try:
            await self._call(PoolCreated(spec))
        except StokerError as refusal:
            # Its first answer may have been lost.
            assert "already" in str(refusal)
        for _ in range(3):
            self._spawn(chance.uniform(0, STORM_SECONDS / 2), self._submit_to_pool)
        for _ in range(chance.randint(0, 3)):
            await asyncio.sleep(chance.uniform(0, STORM_SECONDS / 3))
            most = chance.randint(0, 3)
            await self._resize(min_nodes=chance.randint(0, most), max_nodes=most)
        # Later than any repetition of those calls.
        await asyncio.sleep(STORM_SECONDS)
        await self._resize(min_nodes=0, max_nodes=4, spending_cap=0)

    async def _submit_to_pool(self):
        await self._submit(script=f"#!/bin/sh\n#SBATCH {self._chance.choice(_OPTIONS)}\ntrue\n".encode())

    async def _resize(self, **changes):
        await self._call(PoolResized(PoolChange.Resize(name=POOL, **changes)))


class _Instance(Machine):
    def __init__(self, world, inventory, folder, serial):
        self.serial = serial
        super().__init__(world, inventory, folder)

    def switch_off(self):
        self.process.kill()
        self.agent = None
        if self.keeper:
            self.keeper.process.kill()
        if self.stream:
            self.stream.cut(silently=self._world.chance.random() < 0.5)


class Cloud:
    """It outlives any controller. An invitation here is just its serial."""

    def __init__(self, world, inventory_of, folder):
        self._world, self._chance = world, world.chance
        self._inventory_of, self._folders = inventory_of, (folder / f"instance-{number}" for number in count())
        self._risks = {kind: risk * self._chance.choice([0, 1, 2]) for kind, risk in _RISKS.items()}
        self._calm_at = world.now + STORM_SECONDS
        # By node: the serial of each machine that is paid for, those that have booted, and when a notice runs out.
        self._serials, self._instances, self._notices = {}, {}, {}
        # Those that came into being after the controller had stopped waiting for them.
        self._late = set()
        self._lagging = 0
        self._record = NodePool()

    @property
    def leftovers(self):
        on_record = (f"a record of {machine.node}" for machine in self._record.machines)
        return [*self._serials, *on_record, *["a machine on its way"] * self._lagging]

    async def create(self, node, invitation):
        serial = int(invitation)
        if self._strikes("lag"):
            self._lagging += 1
            self._world.outside.call_later(self._chance.uniform(20, 100), self._appear_late, node, serial)
            await asyncio.Future()
        await self._take_time()
        self._appear(node, serial)
        await self._take_time()

    async def delete(self, node):
        await self._take_time()
        self._vanish(node, self._serials.get(node))
        await self._take_time()

    async def list(self):
        await self._take_time()
        now = self._world.now
        listing = {node: max(0, self._notices[node] - now) if node in self._notices else None for node in self._serials}
        await self._take_time()
        return listing | ({"n1": None, "?": 0} if self._strikes("nonsense") else {})

    def on_commit(self, changes, jobs_before):
        """The invariants. `jobs_before` are the latest attempts as the disk had them until now."""
        if POOL in changes.pools:
            before, self._record = self._record, NodePool.FromString(changes.pools[POOL].SerializeToString())
            self._check_growth(before, self._record)
        on_record = {machine.node for machine in self._record.machines}
        if unseen := [node for node in self._serials if node not in on_record and node not in self._late]:
            raise Violation(f"{unseen} run, and are on no record")
        removed = {name for name, node in changes.nodes.items() if node is None} - self._world.referee.harmed
        for before in jobs_before if removed else ():
            job = changes.jobs.get((before.id, before.attempt), before)
            if not removed.isdisjoint(node_names(job)):
                self._check_removal(before, job, removed)

    def _check_growth(self, before, after):
        known = {(machine.node, machine.serial) for machine in before.machines}
        if any(m.phase == PoolMachine.REQUESTED and (m.node, m.serial) not in known for m in after.machines):
            if sum(m.reason != "Nobody asked for it" for m in after.machines) > after.spec.max_nodes:
                raise Violation("the pool has grown above its maximum")
            if 0 < after.spec.spending_cap <= after.spent:
                raise Violation("the pool has grown beyond its spending cap")

    def _check_removal(self, before, job, removed):
        """A node that has been silent for too long loses its jobs first, which the referee judges."""
        if not has_ended(job) or "Pool " in job.explanation or "was idle" in job.explanation:
            raise Violation(f"{removed} was removed under job {job.id}")
        if before.retained_until and not before.retained_by_default and "deleted" in job.retention_closed:
            raise Violation(f"{removed} was removed with the files of retained job {job.id}")

    def _strikes(self, kind):
        return self._world.now < self._calm_at and self._chance.random() < self._risks[kind]

    async def _take_time(self):
        await asyncio.sleep(self._chance.random() * self._chance.choice([0.01, 0.01, 3]))
        if self._strikes("refusal"):
            raise StokerError("no capacity")
        if self._strikes("hang"):
            await asyncio.Future()

    def _appear_late(self, node, serial):
        self._lagging -= 1
        if node not in self._serials:
            self._appear(node, serial)
            self._late.add(node)

    def _appear(self, node, serial):
        world = self._world
        self._vanish(node, self._serials.get(node))
        world.clock.note("cloud", "starts", node)
        self._serials[node] = serial
        if not self._strikes("dud"):
            world.outside.call_later(self._chance.uniform(0, 20), self._boot, node, serial)
        if self._strikes("notice"):
            world.outside.call_later(self._chance.uniform(0, 60), self._give_notice, node, serial)

    def _boot(self, node, serial):
        if self._serials.get(node) == serial:
            instance = self._instances[node] = _Instance(
                self._world, self._inventory_of(node), next(self._folders), serial
            )
            self._world.machines.append(instance)
            self._world.referee.add_machine(instance)

    def _give_notice(self, node, serial):
        if self._serials.get(node) == serial:
            self._world.clock.note("cloud", "gives notice to", node)
            self._world.referee.harmed.add(node)
            self._notices[node] = self._world.now + 30
            self._world.outside.call_later(30, self._vanish, node, serial)

    def _vanish(self, node, serial):
        if node in self._serials and self._serials[node] == serial:
            self._world.clock.note("cloud", "ends", node)
            del self._serials[node]
            self._notices.pop(node, None)
            self._late.discard(node)
            if instance := self._instances.pop(node, None):
                instance.switch_off()
                self._world.machines.remove(instance)
