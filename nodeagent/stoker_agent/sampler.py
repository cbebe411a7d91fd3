"""Measuring the steps that are running."""

import asyncio
import os
import time
from contextlib import suppress

from stoker import clock
from stoker_agent.core.events import GpuLoad, Sampled
from stoker_agent.core.loads import loads_in
from stoker_agent.core.state import Node, StepKey, StepLoad
from stoker_agent.histories import Histories
from stoker_agent.keeper.processes import ProcessTable
from stoker_agent.site import Site

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
# Places in ProcessTable.stat: a process's own times, those of the children that it has reaped, and its memory.
_USER, _SYSTEM, _REAPED_USER, _REAPED_SYSTEM, _RESIDENT_PAGES = 11, 12, 13, 14, 21


class Sampler:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._sampled_at = time.monotonic()
        self._histories = Histories(site.layout.node(site.name))
        self._began_at = clock.now()
        self._has_sampled = False

    async def sample(self, node: Node) -> Sampled:
        now = time.monotonic()
        seconds, self._sampled_at = now - self._sampled_at, now
        running = [step for step in node.all_steps() if step.running and step.shepherd]
        # What jobs used while there was no agent would look like a burst.
        known_since, self._has_sampled = 0 if self._has_sampled else self._began_at, True
        if not running:
            return Sampled({}, {}, seconds)
        shepherds = {step.key: step.shepherd for step in running}
        gpus = await asyncio.to_thread(self._read_gpus, seconds) if any(step.gpu_uuids for step in running) else {}
        sampled = Sampled(await asyncio.to_thread(self._read_steps, shepherds), gpus, seconds)
        self._histories.add(loads_in(node, sampled, clock.now(), known_since))
        return sampled

    def _read_gpus(self, seconds: float) -> dict[str, GpuLoad]:
        return {
            device.gpu.uuid: GpuLoad(
                device.used_memory_bytes,
                seconds * device.utilization_percent / 100,
                loaded=device.utilization_percent > 0 or not device.HasField("utilization_percent"),
                uses_memory=device.memory_traffic_percent > 0 or not device.HasField("memory_traffic_percent"),
            )
            for device in self._site.machine.gpu_readings()
        }

    def _read_steps(self, shepherds: dict[StepKey, int]) -> dict[StepKey, StepLoad]:
        table = ProcessTable()
        return {key: self._read_step(table, key, pid) for key, pid in shepherds.items() if pid in table.stat}

    def _read_step(self, table: ProcessTable, key: StepKey, shepherd: int) -> StepLoad:
        living = table.below(shepherd)

        def total(field: int, *also: int) -> int:
            return sum(int(table.stat[pid][field]) for pid in (*living, *also))

        # A cgroup counts a page once, where the sum counts it for each process that shares it.
        memory = self._site.cgroups.resident_bytes(key) or total(_RESIDENT_PAGES) * _PAGE_BYTES
        user, system = total(_USER) + total(_REAPED_USER, shepherd), total(_SYSTEM) + total(_REAPED_SYSTEM, shepherd)
        return StepLoad(user / _TICKS_PER_SECOND, system / _TICKS_PER_SECOND, memory, _output_marks(living))


def _output_marks(pids: list[int]) -> frozenset[bytes] | None:
    """The kernel says this without asking the file system, which may hang; and it follows a script's redirections."""
    marks, could_read = set(), False
    for path in (f"/proc/{pid}/fdinfo/{descriptor}" for pid in pids for descriptor in (1, 2)):
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            mark, could_read = file.read(256), True
            # Pipes and terminals stay at 0.
            if not mark.startswith(b"pos:\t0\n"):
                marks.add(mark)
    return frozenset(marks) if could_read else None
