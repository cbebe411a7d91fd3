"""The simulation has teeth: each of these slips, written into the product's own source, breaks the promise named."""

import inspect
from pathlib import Path
from types import CodeType

import pytest

from stoker_agent.core import jobs, steps
from stoker_agent.outbox import Outbox
from stoker_scheduler.core import lifecycle, submission
from stoker_scheduler.core.node import NodeState
from stoker_scheduler.core.pools import answers, scaling
from tests.simulation.__main__ import failure_of
from tests.simulation.world import has_pool

BUGS = {
    "a node that reconnects is taken to be empty": (
        NodeState.resize,
        ("(*self.shares.values(), ", "(*(), "),
        "oversubscribed",
    ),
    "a repeated submission is known only within its batch": (
        submission._submitted_before,
        (" or cluster.history.job_id_for_request(user, request_id)", ""),
        "was duplicated",
    ),
    "a step is forgotten before the controller has its end": (
        steps._forget_if_done,
        ("step.acknowledged and ", ""),
        "started twice",
    ),
    "a script's exit overrules its job's cancellation": (
        lifecycle._end_with_step,
        ("if has_ended(job):", "if False:"),
        "the end state of job",
    ),
    "reports that were lost with a stream are not sent again": (
        Outbox.rewind,
        ("in self._unacknowledged]", "in ()]"),
        "long after the last fault",
    ),
    "a change is not saved": (
        lifecycle.node_ready,
        ("cluster.save(job)", "pass"),
        "not as on disk",
    ),
    "a job is cleaned up when its first step has ended": (
        jobs.advance,
        ("if not all(", "if node.steps_of(job.record.key) and not any("),
        "still run",
    ),
    "a machine that could not be deleted is taken to be gone": (
        answers._on_deleted,
        ("if failure:", "if False:"),
        "on no record",
    ),
    "a pool's node counts as idle while it has a job": (
        scaling._follow,
        ("not node.shares and ", ""),
        "was removed under job",
    ),
}


def with_slip(function, right, wrong):
    source = inspect.getsource(function)
    assert source.count(right) == 1, f"{function.__qualname__} has changed: plant this bug in what it is now"
    path = Path(inspect.getfile(function))
    module = compile(path.read_text().replace(source, source.replace(right, wrong)), path, "exec")
    return next(code for code in _code_in(module) if code.co_qualname == function.__qualname__)


def _code_in(code):
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _code_in(constant)


@pytest.mark.parametrize("bug", BUGS)
def test_it_is_caught(bug, monkeypatch):
    function, slip, breach = BUGS[bug]
    monkeypatch.setattr(function, "__code__", with_slip(function, *slip))
    seeds = filter(has_pool, range(2000)) if ".pools." in function.__module__ else range(500)
    assert any(breach in (failure_of(seed) or "") for seed in seeds)
