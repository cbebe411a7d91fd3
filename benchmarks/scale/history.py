"""A year of ended jobs, written straight into a store."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from stoker.jobs import BATCH_STEP
from stoker_protos.job_pb2 import COMPLETED, Attempt, Job, JobRequest, Share, Step, Totals, Usage, User
from stoker_scheduler.store.database import Store

USERS = [f"user{number}" for number in range(200)]
DAY = 24 * 3600

_SHARE = Share(node="n1", cpus=range(8), memory_mb=65536, gpus=[{"index": 0, "type": "h100"}], tasks=1)
_USAGE = Usage(user_seconds=3000, system_seconds=100, peak_memory_bytes=1 << 33)
_JOB = Job(
    state=COMPLETED,
    request=JobRequest(name=b"train", partitions=["main"], directory=b"/home/someone/experiments"),
    command=b"train.sh",
    partition="main",
    wanted=Totals(nodes=1, tasks=1, cpus=8, gpus=1),
    allocation=[_SHARE],
    usage=_USAGE,
)
_STEP = Step(id=BATCH_STEP, state=COMPLETED, request=JobRequest(name=b"batch"), layout=[_SHARE], usage=_USAGE)


def write(path: Path, count: int, users: Sequence[str] = USERS) -> None:
    """Each job has its batch step. A record is a common part and its own, since joined messages read as one."""
    now = time.time()

    def jobs() -> Iterator[tuple[object, ...]]:
        common = [_JOB.SerializeToString() + Job(user=User(name=name)).SerializeToString() for name in users]
        own = Job()
        for job_id in range(1, count + 1):
            ended_at, user = now - 365 * DAY * (1 - job_id / count), job_id % len(users)
            own.id, own.ended_at = job_id, ended_at
            own.submitted_at = own.started_at = began_at = ended_at - 3600
            yield job_id, users[user], began_at, ended_at, common[user] + own.SerializeToString()

    def steps() -> Iterator[tuple[object, ...]]:
        common, own = _STEP.SerializeToString(), Step(attempt=Attempt())
        attempt = own.attempt
        for attempt.job_id in range(1, count + 1):
            yield attempt.job_id, BATCH_STEP, common + own.SerializeToString()

    with closing(Store(path)) as store:
        sql = store.connection
        sql.executescript("PRAGMA journal_mode = OFF; PRAGMA cache_size = -500000")
        # An index is quicker built than kept up, and these rows give the triggers nothing to do.
        extras = sql.execute("SELECT type, name, sql FROM sqlite_schema WHERE type != 'table' AND sql > ''").fetchall()
        with sql:
            for kind, name, _ in extras:
                sql.execute(f"DROP {kind} {name}")
            sql.executemany(
                "INSERT INTO jobs (id, user, submitted_at, ended_at, record, attempt, is_live, is_retained) "
                "VALUES (?, ?, ?, ?, ?, 0, 0, 0)",
                jobs(),
            )
            sql.executemany("INSERT INTO steps (job_id, id, record, attempt, is_live) VALUES (?, ?, ?, 0, 0)", steps())
            for _, _, definition in extras:
                sql.execute(definition)
