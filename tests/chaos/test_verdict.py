"""The verdict on a storm notices each kind of breach."""

import pytest

from tests.chaos.plan import Job, make_plan
from tests.chaos.verdict import Attempt, Blow, Evidence, breaches
from tests.faults.deployment import AGENT, KEEPER

JOB = Job("j", tasks=2, status=3)
OUTPUT = "".join(JOB.lines(0))
LEDGER = "7 0 began\n7 0 task-0\n7 0 task-1\n7 0 ended-3\n"
LOST = Attempt("7", "NODE_FAIL", "1:0", "n[1-2]", 100, 110)


def ended(state="FAILED", exit_code="3:0", job_id="7"):
    return Attempt(job_id, state, exit_code, "n[1-2]", 100, 110)


def judge(answer="7", attempts=None, ledger=LEDGER, output=OUTPUT, kind=AGENT, at=105):
    attempts = [ended()] if attempts is None else attempts
    evidence = Evidence([Blow(kind, "n2", at, at)], {"j": answer}, {"j": attempts}, {"j": ledger}, {"j": output})
    return " ".join(breaches([JOB], evidence))


def test_sound_ends_pass():
    assert not judge()
    again = {"ledger": "7 0 began\n7 1 began\n7 1 ended-3\n", "output": "0 0 0 0\n" + "".join(JOB.lines(1))}
    assert not judge(attempts=[LOST, ended()], kind=KEEPER, **again)


@pytest.mark.parametrize(
    ("breach", "evidence"),
    [
        ("sbatch answered", {"answer": "sbatch: error"}),
        ("recorded as []", {"attempts": []}),
        ("recorded as ['7', '8']", {"attempts": [ended(), ended(job_id="8")]}),
        ("ended more than once", {"attempts": [ended(), ended()]}),
        ("was to exit with 3:0", {"attempts": [ended("COMPLETED", "0:0")]}),
        ("happened 2 times", {"ledger": LEDGER + "7 0 task-1\n"}),
        ("has no record", {"ledger": LEDGER + "7 1 began\n"}),
        ("did not reach its end", {"ledger": "7 0 began\n"}),
        ("not what it wrote", {"output": OUTPUT[:-1]}),
        ("not what it wrote", {"output": OUTPUT + OUTPUT[-9:]}),
        ("no keeper's kill", {"attempts": [LOST, ended()]}),
        ("no keeper's kill", {"attempts": [LOST, ended()], "kind": KEEPER, "at": 200}),
        ("not requeued", {"attempts": [LOST], "kind": KEEPER}),
    ],
)
def test_a_breach_is_found(breach, evidence):
    assert breach in judge(**evidence)


def test_a_seed_fixes_the_plan():
    assert make_plan(1, 50, 30) == make_plan(1, 50, 30) != make_plan(2, 50, 30)
