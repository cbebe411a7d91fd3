"""Which faults a node reads off its surveys."""

import pytest

from stoker_agent.core.gpu_health import GpuHealth
from stoker_agent.core.state import JobKey
from stoker_protos.cluster_pb2 import GpuDevice, GpuProcess, GpuSurvey
from stoker_protos.job_pb2 import Gpu
from stoker_protos.node_pb2 import GpuLedger, NodeSettings

HELD = {"GPU-0": [JobKey(1, 0)]}


def survey(*pids, **figures):
    device = GpuDevice(gpu=Gpu(uuid="GPU-0"), processes=[GpuProcess(pid=pid) for pid in pids], **figures)
    return GpuSurvey(gpus=[device], driver_version="1")


def told(troubles):
    return ["cleared" if trouble.cleared else trouble.fault.description for trouble in troubles]


def test_ecc_errors_are_news_once_even_to_the_next_agent():
    ledger = GpuLedger()
    news = [told(GpuHealth(ledger).faults(survey(uncorrectable_ecc_errors=n), [], {})) for n in (0, 2, 2, 0, 1)]
    assert news == [[], ["2 uncorrectable ECC errors"], [], [], ["1 uncorrectable ECC error"]]


def test_a_held_gpu_that_a_working_driver_no_longer_lists_is_off_the_bus():
    health = GpuHealth(GpuLedger())
    assert told(health.faults(GpuSurvey(faults=["it hangs"]), [], HELD)) == []
    assert [told(health.faults(GpuSurvey(driver_version="1"), [], HELD)) for _ in range(2)] == [["off the bus"], []]


@pytest.mark.parametrize(
    ("policy", "before", "after"),
    [(NodeSettings.ANY, ["7"], ["7, 8"]), (NodeSettings.LEFT, [], ["8"]), (NodeSettings.IGNORE, [], [])],
)
def test_the_policy_says_which_processes_are_strays(policy, before, after):
    health = GpuHealth(GpuLedger())

    def look(*pids, holders=None, vacated=()):
        return [
            text.rpartition("pid ")[2] for text in told(health.strays(survey(*pids), holders or {}, policy, vacated))
        ]

    assert look(7) == before
    assert look(7, 8, 9, holders=HELD) == []
    assert look(7, 8, vacated=["GPU-0"]) == after
    assert look(7, 8) == []
    assert look() == ["cleared"] * len(after)
