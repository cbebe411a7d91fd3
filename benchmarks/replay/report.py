"""What a replay shows."""

import statistics
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import accumulate

from benchmarks.replay.driver import Replay, Run

HOUR, DAY = 3600, 86400
WIDE_GPUS = 64


def gpu_seconds(runs: Iterable[Run], start: float, end: float) -> float:
    return sum(run.work.gpus * max(0, min(run.end, end) - max(run.start, start)) for run in runs)


def figures(replay: Replay, gpus: int, shares: Mapping[str, int]) -> dict[str, object]:
    if not replay.runs:
        return {"jobs": 0, "never_started": replay.never_started, "refused": dict(replay.refusals)}
    first_runs = {id(run.work): run for run in reversed(replay.runs)}.values()
    small = [run.start - run.work.submitted_at for run in first_runs if run.work.gpus <= 1]
    wide = [run.start - run.work.submitted_at for run in first_runs if run.work.gpus >= WIDE_GPUS]
    start, end = overload(replay, gpus)
    return {
        "jobs": len(first_runs),
        "never_started": replay.never_started,
        "refused": dict(replay.refusals),
        "days": round(max(run.end for run in replay.runs) / DAY, 1),
        "days_of_overload": round((end - start) / DAY, 1),
        "allocated_percent": round(100 * gpu_seconds(replay.runs, start, end) / (gpus * (end - start) or 1), 2),
        "median_wait_hours": {"one_gpu": _median_hours(small), f"{WIDE_GPUS}_gpus_or_more": _median_hours(wide)},
        "most_days_past_its_turn": round(max(_lags(first_runs), default=0) / DAY, 1),
        **_shares(replay, shares),
    }


def overload(replay: Replay, gpus: int) -> tuple[float, float]:
    """From when the jobs that have arrived could first fill the cluster, to the last submission."""
    changes = sorted(
        change for run in replay.runs for change in ((run.work.submitted_at, run.work.gpus), (run.end, -run.work.gpus))
    )
    wanted = zip(changes, accumulate(count for _, count in changes), strict=True)
    last = max(run.work.submitted_at for run in replay.runs)
    return next((at for (at, _), count in wanted if count >= gpus and at < last), 0), last


def _shares(replay: Replay, shares: Mapping[str, int]) -> dict[str, object]:
    """Over the longest time for which every account has jobs waiting, while jobs still arrive."""
    last = max(run.work.submitted_at for run in replay.runs)
    changes = [(run.work.submitted_at, 1, run.work.account) for run in replay.runs]
    changes += [(min(run.start, last), -1, run.work.account) for run in replay.runs]
    waiting, since, start, end = Counter[str](), None, 0.0, 0.0
    for at, change, account in sorted(changes, key=lambda change: (change[0], -change[1])):
        waiting[account] += change
        if all(waiting[name] for name in shares):
            since = at if since is None else since
        elif since is not None:
            start, end = max((start, end), (since, at), key=lambda span: span[1] - span[0])
            since = None
    got = {name: gpu_seconds((run for run in replay.runs if run.work.account == name), start, end) for name in shares}
    if not (total := sum(got.values())):
        return {"days_all_backlogged": 0}
    ratios = {name: got[name] / total / (share / sum(shares.values())) for name, share in shares.items() if share}
    return {
        "days_all_backlogged": round((end - start) / DAY, 1),
        "percent_of_share": {name: round(100 * ratio, 1) for name, ratio in ratios.items()},
    }


def _lags(runs: Iterable[Run]) -> Iterable[float]:
    """A job's turn comes when its user has started as much work as they had submitted before the job."""
    by_user = defaultdict(list)
    for run in runs:
        by_user[run.work.account, run.work.user].append(run)
    for own in by_user.values():
        started = sorted(own, key=lambda run: run.start)
        served = list(accumulate(run.work.gpus * run.work.seconds for run in started))
        before = 0.0
        for run in sorted(own, key=lambda run: run.work.submitted_at):
            turn = started[min(bisect_left(served, before), len(started) - 1)].start
            yield run.start - max(turn, run.work.submitted_at)
            before += run.work.gpus * run.work.seconds


def _median_hours(waits: list[float]) -> float | None:
    return round(statistics.median(waits) / HOUR, 1) if waits else None
