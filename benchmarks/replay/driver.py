"""The controller's core, with nodes that run each job for exactly as long as it takes."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf

from benchmarks.replay.workload import Work
from stoker.config.model import Config
from stoker.errors import StokerError
from stoker.jobs import BATCH_STEP, attempt_of
from stoker.quotas import ROOT
from stoker.trust.scope import Scope
from stoker_protos.cluster_pb2 import Inventory
from stoker_protos.controller_pb2 import Submission
from stoker_protos.job_pb2 import GpuCount, Job, JobRequest, User
from stoker_protos.node_pb2 import Hello, Report
from stoker_protos.sharing_pb2 import AccountsChange, Association
from stoker_scheduler.core import events, machine
from stoker_scheduler.core.history import LiveState
from stoker_scheduler.core.outcome import Send
from stoker_scheduler.core.restore import restore
from stoker_scheduler.core.sharing.changes import AccountsChanged

# The core takes a time of 0 for "not yet".
_EPOCH = 1_800_000_000


@dataclass
class Run:
    work: Work
    start: float
    end: float


@dataclass
class Replay:
    # A job that was preempted has several.
    runs: list[Run] = field(default_factory=list)
    refusals: Counter[str] = field(default_factory=Counter)
    never_started: int = 0


class _Blobs(dict[bytes, bytes]):
    """All the history that jobs without dependencies need."""

    blob = dict.__getitem__


class Driver:
    def __init__(self, config: Config, shares: Mapping[str, int], members: Iterable[tuple[str, str]]) -> None:
        """`members` are pairs of an account and a user."""
        config = replace(config, placeholders=True, jobs=replace(config.jobs, retain_failed_seconds=0))
        self._blobs = _Blobs()
        self.cluster = restore(config, self._blobs, LiveState(), _EPOCH)
        self._now = 0.0
        self._replay = Replay()
        self._work: dict[int, Work] = {}
        self._running: dict[tuple[int, int], Run] = {}
        self._ends: list[tuple[float, int, int]] = []
        hello = Hello(inventory=Inventory(), address="replayed:1")
        for node in config.nodes:
            self.apply(events.NodeConnected(Scope(node.name, trusted=True), hello, []))
        accounts = [Association(account=name, parent=ROOT, shares=n) for name, n in shares.items() if name != ROOT]
        users = [Association(account=account, user=user) for account, user in sorted(members)]
        self.apply(AccountsChanged(AccountsChange(save=[*accounts, *users])))
        self._settle()

    def apply(self, event: events.Event[events.Reply]) -> events.Reply:
        return machine.apply(self.cluster, event, _EPOCH + self._now)

    def run(self, workload: Sequence[Work]) -> Replay:
        arrivals = list(reversed(workload))
        while arrivals or self._ends:
            alarm = (machine.next_alarm(self.cluster) or inf) - _EPOCH
            due = min(alarm, arrivals[-1].submitted_at if arrivals else inf, self._ends[0][0] if self._ends else inf)
            self._now = max(self._now, due)
            while self._ends and self._ends[0][0] <= self._now:
                self._finish(*heapq.heappop(self._ends)[1:])
            while arrivals and arrivals[-1].submitted_at <= self._now:
                self._submit(arrivals.pop())
            while self._settle():
                pass
        self._replay.never_started = len(self.cluster.jobs)
        return self._replay

    def _submit(self, work: Work) -> None:
        submission = Submission(
            script=b"#!/bin/sh\n", skip_directives=True, overrides=self._request(work), submit_directory=b"/"
        )
        try:
            accepted = self.apply(events.JobSubmitted(events.Caller(User(name=work.user)), submission))
        except StokerError as refusal:
            self._replay.refusals[str(refusal)] += 1
        else:
            self._work[accepted.job.id] = work

    def _request(self, work: Work) -> JobRequest:
        request = JobRequest(name=b"job", min_nodes=work.nodes, min_cpus_per_node=work.cpus // work.nodes)
        request.account = work.account
        if work.partition in self.cluster.partitions:
            request.partitions.append(work.partition)
        if work.limit_minutes:
            request.time_limit_minutes = work.limit_minutes
        if work.memory_mb:
            request.memory_per_node_mb = work.memory_mb // work.nodes
        if work.gpus % work.nodes:
            request.gpus.CopyFrom(GpuCount(count=work.gpus))
        else:
            request.gres_gpus.CopyFrom(GpuCount(count=work.gpus // work.nodes))
        return request

    def _finish(self, job_id: int, attempt: int) -> None:
        if (job_id, attempt) in self._running:
            job = self.cluster.jobs[job_id]
            ended = Report.StepEnded(attempt=attempt_of(job), step_id=BATCH_STEP, ended_at=_EPOCH + self._now)
            self.apply(events.NodeReported(job.allocation[0].node, [Report(step_ended=ended)]))

    def _settle(self) -> bool:
        """Returns whether nodes have answered."""
        outcome = machine.settle(self.cluster, _EPOCH + self._now)
        self._blobs |= outcome.changes.blobs
        answered = False
        for send in (effect for effect in outcome.effects if isinstance(effect, Send)):
            if send.order.HasField("start_job"):
                self._start(send.order.start_job.job)
            elif send.order.HasField("end_job"):
                attempt, answered = send.order.end_job.attempt, True
                if run := self._running.pop((attempt.job_id, attempt.number), None):
                    run.end = self._now
                for node in send.nodes:
                    self.apply(events.NodeReported(node, [Report(job_gone=Report.JobGone(attempt=attempt))]))
        return answered

    def _start(self, job: Job) -> None:
        work = self._work[job.id]
        run = self._running[job.id, job.attempt] = Run(work, self._now, self._now + work.seconds)
        self._replay.runs.append(run)
        heapq.heappush(self._ends, (run.end, job.id, job.attempt))
