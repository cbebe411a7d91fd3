import asyncio

import pytest

from stoker_agent import histories
from stoker_agent.core.events import GpuLoad, Sampled
from stoker_agent.core.loads import loads_in
from stoker_agent.core.state import JobKey, JobRecord, LocalJob, LocalStep, Node, Phase, StepKey, StepLoad
from stoker_agent.histories import Histories
from stoker_protos.job_pb2 import Inheritance, Job
from stoker_protos.loads_pb2 import Load

JOB = JobKey(7, 0)


def test_a_long_history_stays_small_and_keeps_its_sums_and_peaks(tmp_path):
    kept = Histories(tmp_path)
    for second in range(1, 4001):
        kept.add({JOB: Load(ended_at=2 * second, seconds=2, cpu_seconds=1, memory_bytes=999 if second == 5 else 1)})
    loads = asyncio.run(Histories(tmp_path).read(JOB))
    assert 200 <= len(loads) <= 401 and (tmp_path / "histories" / "7.0").stat().st_size <= 64 << 10
    assert sum(load.cpu_seconds for load in loads) == pytest.approx(4000)
    assert (loads[0].memory_bytes, loads[-1].ended_at) == (999, 8000)


def test_a_file_that_was_cut_short_starts_over(tmp_path):
    kept = Histories(tmp_path)
    for second in (2, 4, 6):
        kept.add({JOB: Load(ended_at=second, seconds=2)})
    assert len(asyncio.run(kept.read(JOB))) == 3
    path = tmp_path / "histories" / "7.0"
    path.write_bytes(path.read_bytes()[:-3])
    assert asyncio.run(kept.read(JOB)) == []
    kept.add({JOB: Load(ended_at=8, seconds=2)})
    assert [load.ended_at for load in asyncio.run(kept.read(JOB))] == [8]


def test_only_so_many_jobs_are_remembered(tmp_path, monkeypatch):
    monkeypatch.setattr(histories, "_MOST_FILES", 10)
    monkeypatch.setattr(histories, "_FILES_BETWEEN_PRUNINGS", 5)
    kept = Histories(tmp_path)
    kept.add({JobKey(job_id, 0): Load(seconds=2) for job_id in range(40)})
    assert asyncio.run(kept.read(JobKey(39, 0)))
    assert len(list((tmp_path / "histories").iterdir())) <= 15


def test_a_point_counts_only_what_the_job_has_used_since_the_last():
    node = Node("n1", "keeper", "/tmp")
    node.jobs[JOB] = LocalJob(
        JobRecord(Job(id=7, started_at=100), Inheritance(), node.settings, "keeper", ""), Phase.RUNNING
    )
    step = node.add_step(LocalStep(StepKey(JOB, 0), "keeper", spent_before=(30, 5), gpu_uuids=["GPU-a"]))
    step.usage.user_seconds = 4
    gpus = {"GPU-a": GpuLoad(50, 1.5), "GPU-of-another": GpuLoad(70, 2)}
    sample = Sampled({step.key: StepLoad(37, 6, 300)}, gpus, seconds=2)
    used = Load(
        ended_at=110, seconds=2, cpu_seconds=4, gpu_busy_seconds=1.5, memory_bytes=300, gpu_memory_bytes=50, gpus=1
    )
    assert loads_in(node, sample, now=110, known_since=0) == {JOB: used}
    assert loads_in(node, sample, now=110, known_since=105) == {}
    assert loads_in(node, sample, now=100.2, known_since=0) == {}
