"""Reading the end of a failed task's output: the lines that matter, and what they say of the cause."""

import re

from stoker.evidence import MOST_LINES, MOST_WORKERS, innocence, is_exception, plain_line
from stoker_agent.keeper.task import ERROR_PREFIX
from stoker_protos.job_pb2 import Evidence, Exit, RankExit

_MOST_LINES_READ = 2000
# Of an error's long sequel, such as XLA's list of buffers, only this much is shown.
_SEQUEL_LINES = 3
_GAP = "[...]"

# PyTorch's workers mark each line of a traceback, and torchrun --tee marks them all.
_RANK_MARK = re.compile(r"(?:\[[a-z]+\d{1,6}\]:)?\[rank(\d{1,6})\]: ?")
_TORCHRUN_LOG = re.compile(r"torch[./]distributed[./]elastic[./]|^\*{20,}$|^Setting OMP_NUM_THREADS")
_TORCHRUN_NOTICES_FAILURE = re.compile(r"failed \(exitcode: -?\d+\) local_rank: \d")
_TORCHRUN_RANK = re.compile(r" {2}rank +: (\d{1,6}) \(local_rank")
_TORCHRUN_EXIT = re.compile(r" {2}exitcode +: (-?\d{1,3})\b")
_SRUN_REPORTS_FAILURE = re.compile(r"srun: error: \S+ tasks? \d")
_TRACEBACK = "Traceback (most recent call last)"
_CHAINED = ("During handling of the above exception", "The above exception was the direct cause")

# Each with how many lines may follow it, if it is what the task died of. Warnings that are survived match none.
_OUT_OF_GPU_MEMORY = (
    (re.compile(r"(?:CUDA|HIP)(?: error:)? out of memory|CU(?:BLAS|DNN)_STATUS_ALLOC_FAILED"), 30),
    (re.compile(r"OOM when allocating tensor.*GPU|ResourceExhaustedError.*device:GPU"), 300),
    (re.compile(r"(?:RESOURCE_EXHAUSTED|Resource exhausted): (?:Out of memory|Failed to allocate)"), 300),
)
_ANSWERS_A_SIGNAL = re.compile(r"KeyboardInterrupt|SystemExit|SIGTERM|[Ss]ignal")
_LOST_PEER = re.compile(
    r"Connection (?:reset|closed) by (?:remote )?peer|remote process exited|ncclRemoteError"
    r"|Watchdog caught collective operation timeout|Broken pipe|DistNetworkError"
    r"|JAX distributed service detected fatal errors|[Cc]oordination service.*(?:UNAVAILABLE|unhealthy)"
)


def read(culprit: Evidence.Culprit, output: str) -> None:
    """Fill in all that `output` tells. It is the job's own word, so it never changes how the task is said to exit."""
    lines = [plain_line(line) for line in output.split("\n")[-_MOST_LINES_READ:]]
    lines = [line for line in lines if line and not line.startswith(ERROR_PREFIX)]
    if reports := [index for index, line in enumerate(lines) if _SRUN_REPORTS_FAILURE.match(line)]:
        sequel = lines[reports[-1] + 1 :]
        culprit.follows_srun = not any(_TRACEBACK in line for line in sequel)
        lines = lines if culprit.follows_srun else sequel
    rank = culprit.task.rank
    if workers := _workers(lines):
        lines = _before_torchruns_own(lines)
        # It goes by its clock, in whole seconds, and often picks a worker that it has itself stopped.
        workers.sort(key=lambda worker: innocence(_by_its_words(worker, _marked(lines, worker.rank))))
        culprit.workers.extend(workers)
        rank, culprit.lines_are_shared = workers[0].rank, True
    if culprit.lines_are_shared and (own := _marked(lines, rank)):
        lines, culprit.lines_are_shared = own, False
    elif workers:
        lines = [line for line in lines if not (mark := _RANK_MARK.match(line)) or int(mark[1]) == rank]
    lines = [line[mark.end() :] if (mark := _RANK_MARK.match(line)) else line for line in lines]

    cause = _out_of_gpu_memory(lines)
    culprit.out_of_gpu_memory = cause is not None
    if not culprit.lines_are_shared:
        said = _by_its_words(culprit.task, lines)
        culprit.lost_peer, culprit.raised = said.lost_peer and cause is None, said.raised
    culprit.lines.extend(_excerpt(lines, cause))


def _by_its_words(task: RankExit, lines: list[str]) -> Evidence.Culprit:
    lost_peer, error = _has_lost_peer(lines), lines[_last_error(lines) :]
    last = next(filter(is_exception, reversed(error[-2 * _SEQUEL_LINES :])), "")
    raised = bool(last) and error[0].startswith(_TRACEBACK) and not lost_peer and not _ANSWERS_A_SIGNAL.search(last)
    return Evidence.Culprit(task=task, lost_peer=lost_peer, raised=raised)


def _workers(lines: list[str]) -> list[RankExit]:
    """From the table that torchrun ends with. Its last entry is what it takes for the root cause."""
    if not any(line.startswith("Root Cause (first observed failure)") for line in lines[-200:]):
        return []
    workers: list[RankExit] = []
    for line in lines:
        if line == "Failures:":
            workers.clear()
        elif rank := _TORCHRUN_RANK.match(line):
            workers.append(RankExit(rank=int(rank[1])))
        elif workers and (found := _TORCHRUN_EXIT.match(line)):
            status = int(found[1])
            workers[-1].exit.CopyFrom(Exit(code=max(status, 0), signal=max(-status, 0)))
            workers[-1].stopped = status == -15
    return (workers[-1:] + workers[:-1])[:MOST_WORKERS]


def _before_torchruns_own(lines: list[str]) -> list[str]:
    end = max((index for index, line in enumerate(lines) if _TORCHRUN_NOTICES_FAILURE.search(line)), default=len(lines))
    return [line for line in lines[:end] if not _TORCHRUN_LOG.search(line)]


def _marked(lines: list[str], rank: int) -> list[str]:
    """Unless it has marked a traceback, a rank's marked lines are mere warnings, and its others may say more."""
    own = [line[mark.end() :] for line in lines if (mark := _RANK_MARK.match(line)) and int(mark[1]) == rank]
    return [line for line in own if line] if any(line.startswith(_TRACEBACK) for line in own) else []


def _last_error(lines: list[str]) -> int:
    """Where the last traceback begins, with those that it is chained to. Without one, only the very end counts."""
    starts = [index for index, line in enumerate(lines) if line.startswith(_TRACEBACK)]
    while len(starts) > 1 and lines[starts[-1] - 1].startswith(_CHAINED):
        starts.pop()
    return starts[-1] if starts else max(0, len(lines) - MOST_LINES)


def _out_of_gpu_memory(lines: list[str]) -> int | None:
    for index in range(_last_error(lines), len(lines)):
        if any(len(lines) - index <= reach and _says(sign, lines[index]) for sign, reach in _OUT_OF_GPU_MEMORY):
            return index
    return None


def _has_lost_peer(lines: list[str]) -> bool:
    """Only by the first of its chained errors: a rank that has failed may lose its peers as it cleans up."""
    error = lines[_last_error(lines) :][-200:]
    end = next((index for index, line in enumerate(error) if line.startswith(_CHAINED)), len(error))
    return any(_says(_LOST_PEER, line) for line in error[:end])


def _says(sign: re.Pattern[str], line: str) -> bool:
    """A traceback also quotes source code, which may name an error that did not happen."""
    return not line.startswith("    ") and bool(sign.search(line))


def _excerpt(lines: list[str], cause: int | None) -> list[str]:
    """The last lines, but never without the error itself."""
    start = _last_error(lines)
    if cause is None and len(lines) - start <= 300:
        cause = max((index for index in range(start, len(lines)) if is_exception(lines[index])), default=None)
    if cause is None or len(lines) - cause <= 2 * _SEQUEL_LINES:
        return lines[-MOST_LINES:]
    return [*lines[: cause + 2][_SEQUEL_LINES + 1 - MOST_LINES :], _GAP, *lines[-_SEQUEL_LINES:]]
