"""The one connection that writes. It is also the core's `History`."""

import sqlite3
from contextlib import closing
from functools import lru_cache
from pathlib import Path

from sqlite_utils import Database

from stoker.errors import StokerError
from stoker_protos.access_pb2 import Member, Token
from stoker_protos.cluster_pb2 import Node, Reservation
from stoker_protos.job_pb2 import Job, JobEvent, Step
from stoker_protos.sharing_pb2 import Accounts, Meter
from stoker_scheduler.core.cluster import is_over
from stoker_scheduler.core.history import ClockSetting, LiveState
from stoker_scheduler.core.outcome import Changes
from stoker_scheduler.store import runs, schema

# Room for the indexes of a long queue, which each commit touches here and there.
_CACHE_KIB = 64 << 10
_SAVE_JOB = """
    INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
        task_id = excluded.task_id, ended_at = excluded.ended_at, is_live = excluded.is_live,
        is_retained = excluded.is_retained, record = excluded.record"""
_HIGHEST_JOB_ID = """
    SELECT max((SELECT coalesce(max(id), 0) FROM jobs), (SELECT coalesce(max(highest), 0) FROM skipped_job_ids))"""
_SAVE_STEP = """
    INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
        is_live = excluded.is_live, record = excluded.record"""


def read_only(path: Path) -> sqlite3.Connection:
    """One that could write would move the log into the database on closing, even if it had only read."""
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)


class Store:
    def __init__(self, path: Path, *, upgrade: bool = True) -> None:
        self.path = path
        try:
            if path.exists():
                with closing(read_only(path)) as untouched:
                    schema.check_version(untouched, path, may_upgrade=upgrade)
            self._db = Database(path, execute_plugins=False)
            self._db.enable_wal()
            # With anything less, a power cut can undo a submission that has been acknowledged.
            self._db.execute("PRAGMA synchronous = FULL")
            self._db.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
            schema.migrations.apply(self._db)
        except sqlite3.Error as error:
            raise StokerError(f"cannot open the store {path}: {error}") from None
        self._sql: sqlite3.Connection = self._db.conn
        # Jobs that start together often share a script and an environment, and a digest's content never changes.
        self._recent_blob = lru_cache(maxsize=8)(self._read_blob)

    @property
    def connection(self) -> sqlite3.Connection:
        return self._sql

    def close(self) -> None:
        self._db.close()

    def begin_epoch(self) -> int:
        """A number higher than that of any controller before this one."""
        try:
            with self._db.atomic():
                return self._sql.execute("INSERT INTO epochs DEFAULT VALUES").lastrowid or 0
        except sqlite3.OperationalError as error:
            raise StokerError(f"cannot write to the store {self.path}: {error}") from None

    def skip_ahead(self, highest_job_id: int, epoch: int) -> None:
        """Past the numbers that a controller may have given out after this store was copied from it."""
        with self._db.atomic():
            self._sql.execute("INSERT OR IGNORE INTO skipped_job_ids VALUES (?)", (highest_job_id,))
            self._sql.execute(
                "INSERT INTO epochs SELECT max(?, coalesce(max(epoch), 0) + 1000000) FROM epochs", (epoch,)
            )

    def commit(self, changes: Changes) -> None:
        """All of it, on disk, or none."""
        write = self._sql.executemany
        with self._db.atomic():
            write(_SAVE_JOB, map(_job_row, changes.jobs.values()))
            runs.file(self._sql, changes.jobs.values())
            write(_SAVE_STEP, map(_step_row, changes.steps.values()))
            write("INSERT INTO events VALUES (?, ?)", ((e.job_id, e.SerializeToString()) for e in changes.events))
            write("INSERT OR IGNORE INTO blobs VALUES (?, ?)", changes.blobs.items())
            write(
                "INSERT INTO audit VALUES (NULL, ?, ?, ?)",
                ((e.at, e.user, e.SerializeToString()) for e in changes.audit),
            )
            write(
                "REPLACE INTO meters VALUES (?, ?, ?, ?)",
                ((*k, m.SerializeToString()) for k, m in changes.meters.items()),
            )
            if changes.accounts:
                runs.drop_deleted_workspaces(self._sql, changes.accounts)
                self._sql.execute("REPLACE INTO accounts VALUES (0, ?)", (changes.accounts.SerializeToString(),))
            if changes.clock:
                self._sql.execute("REPLACE INTO clock VALUES (0, ?, ?)", changes.clock)
            for name, node in changes.nodes.items():
                if node is None:
                    self._sql.execute("DELETE FROM nodes WHERE name = ?", (name,))
                else:
                    self._sql.execute("REPLACE INTO nodes VALUES (?, ?)", (name, node.SerializeToString()))
            for name, serial in changes.lowest_serials.items():
                self._sql.execute("REPLACE INTO lowest_serials VALUES (?, ?)", (name, serial))
            for name, member in changes.members.items():
                self._sql.execute("REPLACE INTO members VALUES (?, ?)", (name, member.SerializeToString()))
            for token_id, token in changes.tokens.items():
                if token is None:
                    self._sql.execute("DELETE FROM tokens WHERE id = ?", (token_id,))
                else:
                    self._sql.execute("REPLACE INTO tokens VALUES (?, ?)", (token_id, token.SerializeToString()))
            for name, reservation in changes.reservations.items():
                if reservation is None:
                    self._sql.execute("DELETE FROM reservations WHERE name = ?", (name,))
                else:
                    self._sql.execute(
                        "REPLACE INTO reservations VALUES (?, ?)", (name, reservation.SerializeToString())
                    )

    def load(self) -> LiveState:
        live_steps = """
            SELECT steps.record FROM jobs INDEXED BY jobs_in_memory
            JOIN steps ON steps.job_id = jobs.id AND steps.attempt = jobs.attempt
            WHERE (jobs.is_live OR jobs.is_retained) AND steps.is_live"""
        return LiveState(
            jobs=[
                *map(Job.FromString, self._column("SELECT record FROM jobs WHERE is_live OR is_retained ORDER BY id"))
            ],
            steps=[*map(Step.FromString, self._column(live_steps))],
            nodes=[*map(Node.FromString, self._column("SELECT record FROM nodes"))],
            reservations=[*map(Reservation.FromString, self._column("SELECT record FROM reservations"))],
            clock=next(map(ClockSetting._make, self._sql.execute("SELECT boot_id, booted_at FROM clock")), None),
            members=[*map(Member.FromString, self._column("SELECT record FROM members"))],
            tokens=[*map(Token.FromString, self._column("SELECT record FROM tokens"))],
            accounts=next(map(Accounts.FromString, self._column("SELECT record FROM accounts")), None),
            meters=[*map(Meter.FromString, self._column("SELECT record FROM meters"))],
            highest_job_id=self._sql.execute(_HIGHEST_JOB_ID).fetchone()[0],
            lowest_serials=dict(self._sql.execute("SELECT node, serial FROM lowest_serials")),
        )

    def spend_invitation(self, nonce: bytes, public_key: bytes) -> bool:
        """False if another key has used it. The same key may ask again, for the reply may have been lost."""
        with self._db.atomic():
            self._sql.execute("INSERT OR IGNORE INTO used_invitations VALUES (?, ?)", (nonce, public_key))
        return self._column("SELECT public_key FROM used_invitations WHERE nonce = ?", nonce) == [public_key]

    def job(self, job_id: int) -> Job | None:
        records = self._column("SELECT record FROM jobs WHERE id = ? ORDER BY attempt DESC LIMIT 1", job_id)
        return Job.FromString(records[0]) if records else None

    def array_records(self, array_id: int, task_id: int | None = None) -> list[Job]:
        everything = "SELECT record FROM jobs WHERE array_id = :array"
        one_task = f"{everything} AND task_id = :task UNION ALL {everything} AND task_id IS NULL"
        rows = self._sql.execute(everything if task_id is None else one_task, {"array": array_id, "task": task_id})
        attempts = sorted((Job.FromString(record) for (record,) in rows), key=lambda job: job.attempt)
        return list({job.id: job for job in attempts}.values())

    def job_id_for_request(self, user: str, request_id: bytes) -> int | None:
        row = self._sql.execute("SELECT id FROM jobs WHERE request_id = ? AND user = ?", (request_id, user)).fetchone()
        return row[0] if row else None

    def step_for_request(self, job_id: int, request_id: bytes) -> Step | None:
        records = self._column("SELECT record FROM steps WHERE job_id = ? AND request_id = ?", job_id, request_id)
        return Step.FromString(records[0]) if records else None

    def blob(self, digest: bytes) -> bytes:
        return self._recent_blob(digest)

    def _read_blob(self, digest: bytes) -> bytes:
        return self._column("SELECT content FROM blobs WHERE digest = ?", digest)[0]

    def attempt(self, job_id: int, number: int) -> Job | None:
        records = self._column("SELECT record FROM jobs WHERE id = ? AND attempt = ?", job_id, number)
        return Job.FromString(records[0]) if records else None

    def events(self, job_id: int) -> list[JobEvent]:
        records = self._column("SELECT record FROM events WHERE job_id = ? ORDER BY rowid", job_id)
        return [JobEvent.FromString(record) for record in records]

    def story(self, job: Job) -> list[JobEvent]:
        """Its events. A task's submission, and the hints given then, are its array's."""
        inherited = self.events(job.array.job_id) if job.array.job_id not in (0, job.id) else []
        return [*(event for event in inherited if event.kind in ("submitted", "hint")), *self.events(job.id)]

    def last_steps(self, job: Job, count: int) -> list[Step]:
        """And its script."""
        query = "SELECT record FROM steps WHERE job_id = ?1 AND attempt = ?2 AND id"
        records = self._column(
            f"{query} < 0 UNION ALL {query} >= ?3", job.id, job.attempt, max(0, job.next_step_id - count)
        )
        return [Step.FromString(record) for record in records]

    def _column(self, query: str, *parameters: object) -> list[bytes]:
        return [value for (value,) in self._sql.execute(query, parameters)]


def _job_row(job: Job) -> tuple[object, ...]:
    return (
        job.id,
        job.attempt,
        job.array.job_id or None,
        job.array.task_id if job.array.HasField("task_id") else None,
        job.user.name,
        job.submitted_at,
        job.ended_at or None,
        not is_over(job),
        bool(job.retained_until),
        job.request_id or None,
        job.SerializeToString(),
        job.script_digest or None,
        job.inheritance_digest or None,
    )


def _step_row(step: Step) -> tuple[object, ...]:
    attempt, is_live = step.attempt, bool(step.running_nodes)
    record, blob = step.SerializeToString(), step.inheritance_digest or None
    return attempt.job_id, attempt.number, step.id, is_live, step.request_id or None, record, blob
