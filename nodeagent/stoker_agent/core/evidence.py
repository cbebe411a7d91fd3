"""What a node tells the controller of a step in which a task has failed."""

from signal import SIGKILL

from stoker.evidence import MOST_EXITS, most_to_blame
from stoker.exits import shell_status
from stoker.text import encode
from stoker_agent.core import last_words
from stoker_agent.keeper.protocol import Ending, Outcome, Status
from stoker_protos.job_pb2 import Evidence, Exit, RankExit

# A smaller difference may be no more than the time that the controller's word took to come.
_WRONG_CLOCK_SECONDS = 1


def correct_times(status: Status, behind: float) -> None:
    """Failures on different nodes are ordered by their times, so a node whose clock is off gives the controller's."""
    if status.outcome and abs(behind) > _WRONG_CLOCK_SECONDS:
        status.outcome.ended_at += behind
        for ending in status.outcome.endings:
            ending.at += behind


def of_step(outcome: Outcome, node: str) -> Evidence | None:
    failed = [ending for ending in outcome.endings if ending.code or ending.signal]
    if not failed and not outcome.out_of_memory:
        return None
    evidence = Evidence(exits=map(_exit, outcome.endings[:MOST_EXITS]))
    evidence.has_more_exits = len(outcome.endings) > MOST_EXITS
    if outcome.out_of_memory:
        evidence.memory_limit_bytes, evidence.peak_memory_bytes = outcome.memory_limit_bytes, outcome.cgroup_peak_bytes
        # The kernel's victim may be a task's child, such as a data loader. The task then fails as it pleases, or not.
        killed = [
            ending for ending in failed if not ending.stopped and shell_status(_exit(ending).exit) == 128 + SIGKILL
        ]
        evidence.culprit.CopyFrom(_culprit((killed or failed)[0]) if failed else Evidence.Culprit())
        evidence.culprit.out_of_memory = True
    else:
        heard = [ending for index, ending in enumerate(failed) if ending.last_words or not index]
        evidence.culprit.CopyFrom(most_to_blame(map(_culprit, heard)))
    evidence.culprit.node = node
    return evidence


def _exit(ending: Ending) -> RankExit:
    exit = Exit(code=ending.code, signal=ending.signal)
    return RankExit(rank=ending.rank, exit=exit, at=ending.at, stopped=ending.stopped)


def _culprit(ending: Ending) -> Evidence.Culprit:
    culprit = Evidence.Culprit(task=_exit(ending), lines_are_shared=ending.shares_log)
    last_words.read(culprit, encode(ending.last_words).decode(errors="replace"))
    return culprit
