"""Which faults a survey of the GPUs shows. Each is told once; what it means for the GPU is the controller's to say."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from stoker.gpu_faults import OFF_THE_BUS, describe_xid
from stoker.jobs import whole_gpu
from stoker.text import counted
from stoker_agent.core.state import JobKey, Node, Phase
from stoker_protos.cluster_pb2 import GpuDevice, GpuSurvey
from stoker_protos.job_pb2 import Gpu, GpuFault
from stoker_protos.node_pb2 import GpuLedger, NodeSettings, Report

# By the UUID of a whole GPU.
Holders = Mapping[str, Sequence[JobKey]]
_PIDS_NAMED = 5


def holders_on(node: Node, but: JobKey | None = None) -> Holders:
    holders: dict[str, list[JobKey]] = {}
    for key, job in node.jobs.items():
        if (job.phase < Phase.LEAVING and key != but) or job.record.holds_gpus:
            for uuid in dict.fromkeys(whole_gpu(gpu) for gpu in job.record.share(node.name).gpus if gpu.uuid):
                holders.setdefault(uuid, []).append(key)
    return holders


class GpuHealth:
    def __init__(self, ledger: GpuLedger) -> None:
        self.ledger = ledger
        # Conditions that last. A new agent tells them again, which is harmless while they do.
        self._told: set[tuple[int, str, int]] = set()
        # The processes that each GPU had before its present jobs.
        self._earlier_pids: dict[str, set[int]] = {}

    def faults(self, survey: GpuSurvey, xids: Iterable[GpuFault], holders: Holders) -> list[Report.GpuTrouble]:
        found = [_fault(GpuFault.XID, xid.gpu, describe_xid(xid.xid), xid.xid) for xid in xids]
        found += filter(None, map(self._new_ecc_errors, survey.gpus))
        lasting = {(fault.kind, fault.gpu.uuid, fault.gpu.index): fault for fault in _conditions(survey, holders)}
        found += [fault for key, fault in lasting.items() if key not in self._told]
        self._told = set(lasting)
        return [
            Report.GpuTrouble(fault=fault, holders=[key.message() for key in holders.get(fault.gpu.uuid, ())])
            for fault in found
        ]

    def strays(
        self, survey: GpuSurvey, holders: Holders, policy: NodeSettings.Strays.ValueType, vacated: Iterable[str] = ()
    ) -> list[Report.GpuTrouble]:
        """`vacated` are the GPUs that a job has just left."""
        present: dict[str, set[int]] = {}
        for device in survey.gpus:
            present.setdefault(whole_gpu(device.gpu), set()).update(process.pid for process in device.processes)
        troubles = []
        for uuid, pids in present.items():
            known = set(self.ledger.strays[uuid].pids) if uuid in self.ledger.strays else set()
            earlier = self._earlier_pids.setdefault(uuid, pids)
            strays = known & pids if policy != NodeSettings.IGNORE else set()
            if uuid not in holders:
                self._earlier_pids[uuid] = pids
                if policy == NodeSettings.ANY:
                    strays = pids
                elif policy == NodeSettings.LEFT and uuid in vacated:
                    strays |= pids - earlier
            if strays - known or (known and not strays):
                fault = _fault(GpuFault.STRAY_PROCESSES, Gpu(uuid=uuid), _describe_strays(sorted(strays)))
                troubles.append(Report.GpuTrouble(fault=fault, cleared=not strays))
            if strays != known:
                self.ledger.strays[uuid].pids[:] = sorted(strays)
        return troubles

    def _new_ecc_errors(self, device: GpuDevice) -> GpuFault | None:
        counts, uuid, count = (
            self.ledger.uncorrectable_ecc_errors,
            whole_gpu(device.gpu),
            device.uncorrectable_ecc_errors,
        )
        if not device.HasField("uncorrectable_ecc_errors") or count == counts.get(uuid, 0):
            return None
        # A reset starts the count again, so one that has fallen to anything but 0 is news too.
        counts[uuid] = count
        return (
            _fault(GpuFault.UNCORRECTABLE_ECC, device.gpu, counted(count, "uncorrectable ECC error")) if count else None
        )


def _conditions(survey: GpuSurvey, holders: Holders) -> Iterator[GpuFault]:
    for device in survey.gpus:
        if device.row_remapping_failed:
            yield _fault(GpuFault.ROW_REMAPPING_FAILED, device.gpu, "row remapping has failed")
    # A lost GPU does not say who it is, but the controller has it by its number.
    for index in survey.lost:
        yield GpuFault(kind=GpuFault.OFF_THE_BUS, gpu=Gpu(index=index), description=OFF_THE_BUS)
    if survey.driver_version and not survey.faults:
        present = {whole_gpu(device.gpu) for device in survey.gpus}
        yield from (
            _fault(GpuFault.OFF_THE_BUS, Gpu(uuid=uuid), OFF_THE_BUS) for uuid in holders if uuid not in present
        )


def _fault(kind: GpuFault.Kind.ValueType, gpu: Gpu, description: str, xid: int = 0) -> GpuFault:
    return GpuFault(kind=kind, gpu=Gpu(uuid=whole_gpu(gpu)), description=description, xid=xid)


def _describe_strays(pids: list[int]) -> str:
    more = f" and {len(pids) - _PIDS_NAMED} more" if len(pids) > _PIDS_NAMED else ""
    return f"processes of no job are on it: pid {', '.join(map(str, pids[:_PIDS_NAMED]))}{more}"
