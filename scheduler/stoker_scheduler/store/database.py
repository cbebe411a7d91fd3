"""The one connection that writes. It is also the core's `History`."""

import sqlite3
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from google.protobuf.message import Message

from stoker.errors import StokerError
from stoker_protos.access_pb2 import Member, Token
from stoker_protos.cluster_pb2 import Node, Reservation
from stoker_protos.job_pb2 import Job, JobEvent, Step
from stoker_protos.pools_pb2 import NodePool
from stoker_protos.sharing_pb2 import Accounts, Meter
from stoker_scheduler.core.cluster import is_over
from stoker_scheduler.core.history import ClockSetting, LiveState
from stoker_scheduler.core.outcome import Changes
from stoker_scheduler.store import runs
from stoker_scheduler.store.sql import Backend, Snapshot, Writer
from stoker_scheduler.store.sqlite import Sqlite

_SAVE_JOB = """
    INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id, attempt) DO UPDATE SET
        task_id = excluded.task_id, ended_at = excluded.ended_at, is_live = excluded.is_live,
        is_retained = excluded.is_retained, record = excluded.record"""
_HIGHEST_JOB_ID = """
    SELECT coalesce(max(id), 0)
    FROM (SELECT max(id) AS id FROM jobs UNION ALL SELECT max(highest) FROM skipped_job_ids) AS given"""
_SAVE_STEP = """
    INSERT INTO steps VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (job_id, attempt, id) DO UPDATE SET
        is_live = excluded.is_live, record = excluded.record"""
_SAVE_METER = """
    INSERT INTO meters VALUES (?, ?, ?, ?) ON CONFLICT (account, user, qos) DO UPDATE SET record = excluded.record"""
_SAVE_SERIAL = "INSERT INTO lowest_serials VALUES (?, ?) ON CONFLICT (node) DO UPDATE SET serial = excluded.serial"
_LOG_EVENT = "INSERT INTO events (job_id, record) VALUES (?, ?)"
_LOG_AUDIT = "INSERT INTO audit (at, user, record) VALUES (?, ?, ?)"


class Store:
    def __init__(self, place: Path | Backend, *, upgrade: bool = True) -> None:
        """A path is SQLite's file."""
        self._backend = Sqlite(place, upgrade=upgrade) if isinstance(place, Path) else place
        self._sql = self._backend.writer
        # Jobs that start together often share a script and an environment, and a digest's content never changes.
        self._recent_blob = lru_cache(maxsize=8)(self._read_blob)

    @property
    def connection(self) -> Writer:
        return self._sql

    def snapshot(self) -> Snapshot:
        return self._backend.snapshot()

    def check_lead(self) -> None:
        """Before anything is answered or ordered from memory. It does not return if another controller may lead."""
        self._backend.check_lead()

    def close(self) -> None:
        self._backend.close()

    def begin_epoch(self) -> int:
        """A number higher than that of any controller before this one."""
        try:
            with self._sql as sql:
                sql.execute("INSERT INTO epochs SELECT coalesce(max(epoch), 0) + 1 FROM epochs")
                return int(sql.execute("SELECT max(epoch) FROM epochs").fetchone()[0])
        except sqlite3.OperationalError as error:
            raise StokerError(f"cannot write to the store: {error}") from None

    def skip_ahead(self, highest_job_id: int, epoch: int) -> None:
        """Past the numbers that a controller may have given out after this store was copied from it."""
        with self._sql as sql:
            sql.execute("INSERT INTO skipped_job_ids VALUES (?) ON CONFLICT DO NOTHING", (highest_job_id,))
            (last,) = sql.execute("SELECT coalesce(max(epoch), 0) FROM epochs").fetchone()
            sql.execute("INSERT INTO epochs VALUES (?)", (max(epoch, last + 1_000_000),))

    def commit(self, changes: Changes) -> None:
        """All of it, on disk, or none."""
        with self._sql as sql:
            write = sql.executemany
            write(_SAVE_JOB, map(_job_row, changes.jobs.values()))
            runs.file(sql, changes.jobs.values())
            write(_SAVE_STEP, map(_step_row, changes.steps.values()))
            write(_LOG_EVENT, ((event.job_id, event.SerializeToString()) for event in changes.events))
            write("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", changes.blobs.items())
            write(_LOG_AUDIT, ((entry.at, entry.user, entry.SerializeToString()) for entry in changes.audit))
            write(_SAVE_METER, ((*key, meter.SerializeToString()) for key, meter in changes.meters.items()))
            if changes.accounts:
                runs.drop_deleted_workspaces(sql, changes.accounts)
                self._save_records("accounts", "only_row", {0: changes.accounts})
            if changes.clock:
                sql.execute("DELETE FROM clock")
                sql.execute("INSERT INTO clock VALUES (0, ?, ?)", changes.clock)
            for name, serial in changes.lowest_serials.items():
                sql.execute(_SAVE_SERIAL, (name, serial))
            self._save_records("nodes", "name", changes.nodes)
            self._save_records("members", "name", changes.members)
            self._save_records("tokens", "id", changes.tokens)
            self._save_records("reservations", "name", changes.reservations)
            self._save_records("pools", "name", changes.pools)

    def _save_records(self, table: str, key: str, records: Mapping[Any, Message | None]) -> None:
        """In a table that has only the two columns. None deletes."""
        if not records:
            return
        self._sql.executemany(
            f"INSERT INTO {table} VALUES (?, ?) ON CONFLICT ({key}) DO UPDATE SET record = excluded.record",
            ((name, record.SerializeToString()) for name, record in records.items() if record is not None),
        )
        self._sql.executemany(
            f"DELETE FROM {table} WHERE {key} = ?", ((name,) for name, record in records.items() if record is None)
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
            pools=[*map(NodePool.FromString, self._column("SELECT record FROM pools ORDER BY name"))],
            clock=next(map(ClockSetting._make, self._sql.execute("SELECT boot_id, booted_at FROM clock")), None),
            members=[*map(Member.FromString, self._column("SELECT record FROM members"))],
            tokens=[*map(Token.FromString, self._column("SELECT record FROM tokens"))],
            accounts=next(map(Accounts.FromString, self._column("SELECT record FROM accounts")), None),
            meters=[*map(Meter.FromString, self._column("SELECT record FROM meters"))],
            highest_job_id=self._sql.execute(_HIGHEST_JOB_ID).fetchone()[0],
            lowest_serials=dict(self._sql.execute("SELECT node, serial FROM lowest_serials").fetchall()),
        )

    def spend_invitation(self, nonce: bytes, public_key: bytes) -> bool:
        """False if another key has used it. The same key may ask again, for the reply may have been lost."""
        with self._sql as sql:
            sql.execute("INSERT INTO used_invitations VALUES (?, ?) ON CONFLICT DO NOTHING", (nonce, public_key))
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
        records = self._column("SELECT record FROM events WHERE job_id = ? ORDER BY id", job_id)
        return [JobEvent.FromString(record) for record in records]

    def story(self, job: Job) -> list[JobEvent]:
        """Its events. A task's submission, and the hints given then, are its array's."""
        inherited = self.events(job.array.job_id) if job.array.job_id not in (0, job.id) else []
        return [*(event for event in inherited if event.kind in ("submitted", "hint")), *self.events(job.id)]

    def last_steps(self, job: Job, count: int) -> list[Step]:
        """And its script."""
        query = "SELECT record, id FROM steps WHERE job_id = ? AND attempt = ? AND id"
        attempt, first = (job.id, job.attempt), max(0, job.next_step_id - count)
        records = self._column(f"{query} < 0 UNION ALL {query} >= ? ORDER BY id", *attempt, *attempt, first)
        return [Step.FromString(record) for record in records]

    def _column(self, query: str, *parameters: object) -> list[bytes]:
        return [row[0] for row in self._sql.execute(query, parameters)]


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
