"""What a node takes for a sign of life."""

import pytest

from stoker_agent.core import watchdog
from stoker_agent.core.events import GpuLoad, Sampled
from stoker_agent.core.state import JobKey, JobRecord, LocalJob, LocalStep, Node, Phase, StepKey, StepLoad
from stoker_protos.job_pb2 import Gpu, Inheritance, Job, Share
from stoker_protos.node_pb2 import NodeSettings

JOB = JobKey(1, 0)
STEP = StepKey(JOB, 0)
IDLE = GpuLoad(0, 0, loaded=False, uses_memory=False)
SPINNING = GpuLoad(0, 0, loaded=True, uses_memory=False)
TRAINING = GpuLoad(0, 0)


def make_node(gpus=("GPU-0",), phase=Phase.RUNNING, suspended=False, readers=1):
    node = Node("n1", "keeper", "/tmp", settings=NodeSettings(idle_seconds=60, waiting_seconds=30))
    job = Job(id=1, allocation=[Share(node="n1", gpus=[Gpu(uuid=uuid) for uuid in gpus])])
    node.jobs[JOB] = LocalJob(JobRecord(job, Inheritance(), node.settings, "keeper", ""), phase, suspended=suspended)
    node.add_step(LocalStep(STEP, "keeper", streamed=True, gpu_uuids=list(gpus), readers=readers))
    return node


def watch(node, gpu=IDLE, samples=8, writes=False, computes=False):
    """What the node last said of the job's idleness and of its step's waiting; None for nothing."""
    idle = waiting = None
    for turn in range(samples):
        load = StepLoad(10 * turn * computes, 0, 0, frozenset({b"%d" % (turn * writes)}))
        for effect in watchdog.on_sampled(node, Sampled({STEP: load}, {"GPU-0": gpu} if gpu else {}, seconds=10)):
            told = effect.report.stillness
            idle, waiting = told.idle if told.HasField("idle") else None, told.waiting.get(0)
    return idle, waiting


@pytest.mark.parametrize(
    ("setting", "behaviour", "verdict"),
    [
        ({}, {}, (True, True)),
        ({}, {"samples": 6}, (None, True)),
        ({}, {"writes": True}, (False, False)),
        ({}, {"gpu": TRAINING}, (False, False)),
        ({}, {"gpu": SPINNING, "computes": True}, (False, True)),
        ({}, {"gpu": None}, (False, False)),
        ({"gpus": ()}, {}, (None, True)),
        ({"gpus": ()}, {"computes": True}, (None, False)),
        ({"suspended": True}, {}, (False, False)),
        ({"readers": 0}, {}, (False, False)),
        ({"phase": Phase.RETAINED}, {}, (None, None)),
    ],
)
def test_only_what_is_measured_as_still_counts_as_still(setting, behaviour, verdict):
    assert watch(make_node(**setting), **behaviour) == verdict


def test_a_new_stream_hears_it_again_and_an_open_shell_is_life():
    node = make_node()
    watch(node)
    [again] = watchdog.on_connected(node)
    assert again.report.stillness.idle
    node.add_step(LocalStep(StepKey(JOB, -7), "keeper", streamed=True))
    assert watch(node) == (False, True)
