"""One reading of the whole machine, for the controller."""

import os
from copy import copy

import psutil

from stoker.text import legible
from stoker_agent.inventory.driver import Driver
from stoker_agent.inventory.limits import own_limits
from stoker_agent.inventory.topology import read_topology
from stoker_protos.cluster_pb2 import GpuDevice, GpuSurvey, Inventory

_MEGABYTE = 2**20


class Machine:
    """Its methods block, for seconds if the GPU driver is slow, and may be called from any thread.

    Make it before moving the agent to another cgroup: the limits that count are those it was started under.
    """

    def __init__(self) -> None:
        self._limits = own_limits()
        self.driver = Driver()
        self.topology = read_topology(os.sched_getaffinity(0))
        self.processors = [processor.id for processor in self.topology]

    def inventory(self) -> Inventory:
        system, memory, survey = os.uname(), psutil.virtual_memory(), self.driver.survey()
        total = min(memory.total, self._limits.memory_bytes or memory.total)
        inventory = Inventory(
            hostname=legible(system.nodename),
            architecture=system.machine,
            operating_system=legible(f"{system.sysname} {system.release} {system.version}"),
            booted_at=psutil.boot_time(),
            cpus=min(len(self.processors), self._limits.cpus or len(self.processors)),
            memory_mb=total // _MEGABYTE,
            free_memory_mb=min(memory.available, total) // _MEGABYTE,
            load=psutil.getloadavg()[0],
        )
        self.set_gpus(inventory, survey)
        return inventory

    def gpu_readings(self) -> list[GpuDevice]:
        return list(self.driver.survey().gpus)

    def set_gpus(self, inventory: Inventory, survey: GpuSurvey) -> None:
        del inventory.gpus[:]
        inventory.gpus.extend(map(self._renumbered, survey.gpus))
        inventory.driver_version, inventory.gpu_fault = survey.driver_version, "; ".join(survey.faults)
        inventory.driver_unfit = self.driver.is_unfit(survey)

    def _renumbered(self, device: GpuDevice) -> GpuDevice:
        """From the kernel's numbers for processors to the node's own."""
        near, device = set(device.near_cpus), copy(device)
        device.near_cpus[:] = [cpu for cpu, processor in enumerate(self.processors) if processor in near]
        return device
