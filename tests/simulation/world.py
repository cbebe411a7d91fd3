"""One seed's history, from the controller's first start until nothing is left."""

import asyncio
import logging
import os
import random
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from stoker import clock as cluster_clock
from stoker.config.model import (
    Config,
    ControllerConfig,
    GpuGroup,
    HealthConfig,
    JobsConfig,
    MachineConfig,
    NodeConfig,
    PartitionConfig,
    SharingConfig,
)
from stoker.jobs import state_name
from stoker_agent import uplink
from stoker_protos.cluster_pb2 import GpuDevice, Inventory
from stoker_protos.job_pb2 import Gpu
from stoker_scheduler import engine
from stoker_scheduler.core import listing
from tests.simulation.clock import START, Clock, Process, Violation
from tests.simulation.cloud import Cloud, PoolUsers
from tests.simulation.controller import Controller
from tests.simulation.faults import STORM_SECONDS, Faults
from tests.simulation.node import Machine
from tests.simulation.referee import Referee
from tests.simulation.users import Users

_NODES = ("n1", "n2", "n3")
# Longer than all of a seed's jobs would take one after another.
_LONGEST_SECONDS = 3 * 3600
_MOST_EVENTS = 500_000
_IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


class _Tracebacks(logging.Handler):
    """The product survives a handler that raises, and logs it. Here that fails the seed."""

    def __init__(self, clock):
        super().__init__()
        self._clock = clock

    def emit(self, record):
        # Others, such as asyncio's, may be about what an earlier test left to the garbage collector.
        if record.exc_info and record.name.startswith("stoker"):
            self._clock.fail(record.exc_info[1])


class World:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self._has_pool = has_pool(seed)
        self.cloud = None
        self.clock = Clock()
        self._processes = []
        # The network, and the hand that deals the faults.
        self.outside = self.new_process()
        self.config = Config(
            personal=False,
            controller=ControllerConfig(node_timeout_seconds=60),
            jobs=JobsConfig(
                default_memory_per_cpu_mb=100,
                retain_failed_seconds=self.chance.choice([0, 30]),
                unkillable_timeout_seconds=30,
            ),
            sharing=SharingConfig(preempt=self.chance.choice(["qos", "qos", "partition"])),
            health=HealthConfig(idle_after_seconds=self.chance.choice([0, 0, 20])),
            nodes=tuple(NodeConfig(name, shards_per_gpu=3) for name in _NODES[: self.chance.randint(2, 3)]),
            partitions=(PartitionConfig("main", default=True), PartitionConfig("urgent", _NODES[:2], priority_tier=2)),
            machines=(MachineConfig("node", cpus=4, memory_mb=8000, gpus=GpuGroup("a100", 2)),),
            licenses={"solver": 1},
        )

    @property
    def now(self):
        return self.clock.now

    def new_process(self, host=""):
        self._processes.append(Process(self.clock, host))
        return self._processes[-1]

    def run(self):
        """Raises `Violation`, or whatever the product has raised."""
        with self._in_place_of_the_real_world(), TemporaryDirectory(dir=_IN_MEMORY) as folder:
            self.faults = Faults(self)
            self.controller = controller = Controller(self)
            self.machines = [Machine(self, _inventory(n.name), Path(folder, n.name)) for n in self.config.nodes]
            self.referee = Referee(self)
            self.cloud = Cloud(self, _inventory, Path(folder)) if self._has_pool else None
            self.users = (PoolUsers if self.cloud else Users)(self)
            self._is_over = False
            self.outside.call_later(STORM_SECONDS, self._look_for_the_end)
            for _ in range(_MOST_EVENTS):
                self.clock.advance()
                if controller.has_news and controller.is_up:
                    controller.has_news = False
                    self.referee.check_memory(controller.engine.cluster)
                    self.referee.check_progress(controller.engine.cluster)
                if self._is_over:
                    self.referee.check_end(controller.store)
                    return self
            raise Violation("it never comes to rest")

    def _look_for_the_end(self):
        self._is_over = next(self._leftovers(), None) is None
        if not self._is_over and self.now > START + _LONGEST_SECONDS:
            raise Violation(f"long after the last fault, this is left: {'; '.join(self._leftovers())}")
        self.outside.call_later(20, self._look_for_the_end)

    def _leftovers(self):
        if not self.controller.is_up:
            yield "no controller"
            return
        cluster = self.controller.engine.cluster
        for job in (*cluster.jobs.values(), *cluster.retained.values()):
            yield f"job {job.id} is {state_name(job)} ({listing.explained(cluster, job).explanation})"
        for node in cluster.nodes.values():
            if not node.in_service or node.stale or node.shares or node.kept:
                yield f"{node.name} is not idle ({node.record.reason})"
        if self.cloud:
            yield from (f"the cloud has {leftover}" for leftover in self.cloud.leftovers)
        if self.users.busy:
            yield "a command that waits"
        for machine in self.machines:
            yield from (f"{machine.name} holds {leftover}" for leftover in machine.leftovers)

    @contextmanager
    def _in_place_of_the_real_world(self):
        with ExitStack() as stack:
            for owner, name, stand_in in (
                (time, "time", self.clock.time_of_day),
                (time, "monotonic", self.outside.time),
                (logging.root, "handlers", [_Tracebacks(self.clock)]),
                # Agents set it, and it must not outlast them.
                (cluster_clock, "_origin", None),
                # Waking every second would be nearly all that happens, and would hide an alarm that is not set.
                (engine, "_LONGEST_SLEEP_SECONDS", 60),
                (uplink, "NodesStub", lambda channel: channel),
            ):
                stack.enter_context(patch.object(owner, name, stand_in))
            try:
                yield
            finally:
                for process in self._processes:
                    process.kill()
                for process in self._processes:
                    process.bury()
                asyncio._set_running_loop(None)


def has_pool(seed):
    return seed % 5 == 4


def _inventory(name):
    gpus = [GpuDevice(gpu=Gpu(index=index, uuid=f"GPU-{name}-{index}", type="a100")) for index in range(2)]
    return Inventory(hostname=name, cpus=4, memory_mb=8000, gpus=gpus)
