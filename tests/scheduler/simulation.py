"""The real core and store, with a clock of the test's own and nodes that do as they are told."""

from collections import Counter
from dataclasses import replace
from datetime import UTC
from fractions import Fraction
from pathlib import Path

from stoker import directives, selectors
from stoker.config.model import Config, GpuGroup, JobsConfig, NodeConfig, PartitionConfig
from stoker.errors import StokerError
from stoker.jobs import BATCH_STEP, attempt_of, has_ended, state_name
from stoker.trust.scope import Scope
from stoker_protos import access_pb2
from stoker_protos.cluster_pb2 import Inventory
from stoker_protos.controller_pb2 import JobControl, JobQuery, NodeUpdate, StepSubmission, Submission
from stoker_protos.job_pb2 import PENDING, Attempt, Exit, Job, JobRequest, StepSpec, User
from stoker_protos.node_pb2 import Hello, Report
from stoker_scheduler import explainer
from stoker_scheduler.core import events, listing, machine
from stoker_scheduler.core.events import Caller
from stoker_scheduler.core.outcome import Mail, Post, Send
from stoker_scheduler.core.restore import restore
from stoker_scheduler.store.database import Store

ADMIN = Caller(User(name="root"), access_pb2.ADMIN)
ADA = Caller(User(name="ada", uid=1000))
BOB = Caller(User(name="bob", uid=1001))

TWO_NODES = Config(
    personal=False,
    placeholders=True,
    jobs=JobsConfig(default_memory_per_cpu_mb=100),
    nodes=tuple(NodeConfig(name, 4, 8000, (GpuGroup("a100", 2),)) for name in ("n1", "n2")),
    partitions=(PartitionConfig("main", default=True), PartitionConfig("debug", ("n1",), max_time_minutes=30)),
    licenses={"solver": 2},
)
FOUND = Inventory(hostname="host", cpus=4, memory_mb=8000)


def request_of(options):
    script = f"#!/bin/sh\n#SBATCH {options}\n".encode()
    return directives.job_request(script, JobRequest(), 0, UTC)


class Simulation:
    def __init__(self, config=TWO_NODES, store=None, **changes):
        self.config = replace(config, **changes)
        self.now = 1_000_000.0
        self.store = store or Store(Path(":memory:"))
        self.cluster = restore(self.config, self.store, self.store.load(), self.now)
        # What each node holds, and the orders that it has had and not yet answered.
        self.active = {}
        self.inbox = []
        self.orders = []
        self.mails = []
        self.posts = []
        self.nodes_answer = True
        for node in self.config.nodes:
            self.connect(node.name)

    def apply(self, event):
        try:
            reply = machine.apply(self.cluster, event, self.now)
        finally:
            self.settle()
        return reply

    def settle(self):
        outcome = machine.settle(self.cluster, self.now)
        self.store.commit(outcome.changes)
        self.check_invariants()
        self.mails += [effect for effect in outcome.effects if isinstance(effect, Mail)]
        self.posts += [effect for effect in outcome.effects if isinstance(effect, Post)]
        for send in (effect for effect in outcome.effects if isinstance(effect, Send)):
            nodes = filter(None, map(self.cluster.nodes.get, send.nodes))
            delivered = [(node.name, send.order) for node in nodes if node.record.responding]
            self.inbox += delivered
            self.orders += delivered
        while self.nodes_answer and self.inbox:
            self.answer_one()

    def answer_one(self):
        node, order = self.inbox.pop(0)
        if order.HasField("start_job"):
            attempt = attempt_of(order.start_job.job)
            self.active[node].add((attempt.job_id, attempt.number))
            self.report(node, job_ready=Report.JobReady(attempt=attempt))
        elif order.HasField("end_job"):
            attempt = order.end_job.attempt
            self.active[node].discard((attempt.job_id, attempt.number))
            self.report(node, job_gone=Report.JobGone(attempt=attempt))

    def report(self, node, **report):
        self.apply(events.NodeReported(node, [Report(**report)]))

    def connect(self, node, found=FOUND, incarnation="first", scope=None, retained=()):
        active = [Attempt(job_id=job, number=number) for job, number in self.active.setdefault(node, set())]
        hello = Hello(inventory=found, address=f"{node}:1", incarnation=incarnation, active=active, retained=retained)
        self.apply(events.NodeConnected(scope or Scope(node, trusted=True), hello, []))

    def disconnect(self, node):
        self.inbox = [entry for entry in self.inbox if entry[0] != node]
        self.apply(events.NodeDisconnected(node))

    def restart(self):
        self.inbox = []
        self.cluster = restore(self.config, self.store, self.store.load(), self.now)
        self.settle()
        for node in self.active:
            self.connect(node)

    def wait(self, seconds):
        until = self.now + seconds
        while (alarm := machine.next_alarm(self.cluster)) and alarm <= until:
            self.now = max(self.now, alarm)
            self.settle()
        self.now = until

    def submit(self, options="", caller=ADA, **fields):
        script = f"#!/bin/sh\n#SBATCH {options}\ntrue\n".encode()
        submission = Submission(script=script, default_name=b"job", submit_directory=b"/work", **fields)
        accepted = self.apply(events.JobSubmitted(caller, submission))
        self.hints = accepted.hints
        return accepted.job.id

    def step(self, job, options="", caller=ADA, request_id=b"", **spec):
        (selector,) = selectors.parse(str(job))
        asked = StepSubmission(job=selector, request=request_of(options), spec=StepSpec(**spec), request_id=request_id)
        return self.apply(events.StepSubmitted(caller, asked))

    def end_step(self, job, step_id=BATCH_STEP, code=0, **fields):
        job = self.job(job)
        for node in list(self.cluster.steps[job.id][step_id].running_nodes):
            ended = Report.StepEnded(attempt=attempt_of(job), step_id=step_id, exit=Exit(code=code), **fields)
            self.report(node, step_ended=ended)

    def control(self, jobs, caller=ADA, **action):
        control = JobControl(jobs=selectors.parse(str(jobs)), **action)
        for failure in self.apply(events.JobsControlled(caller, control)).failures:
            raise StokerError(failure.message)

    def cancel(self, jobs, caller=ADA):
        self.control(jobs, caller, cancel=JobControl.Cancel())

    def update(self, job, options, caller=ADA):
        self.control(job, caller, update=JobControl.Update(changes=request_of(options)))

    def set_node(self, node, state, reason="because"):
        self.apply(events.NodesUpdated(ADMIN, NodeUpdate(nodes=[node], state=state, reason=reason)))

    def job(self, job) -> Job:
        """By id, or as "7_3"."""
        array_id, _, task = str(job).partition("_")
        if not task:
            return listing.explained(self.cluster, self.cluster.find(int(job)))
        (found,) = listing.JobFilter(JobQuery(jobs=selectors.parse(job))).apply(self.cluster.family(int(array_id)))
        return listing.explained(self.cluster, found)

    def state(self, job):
        """The state and, for a pending job, its reason."""
        job = self.job(job)
        return job.reason if job.state == PENDING else state_name(job)

    def states(self, *jobs):
        return [self.state(job) for job in jobs]

    def why(self, job, caller=ADMIN):
        self.cluster.now = self.now
        return explainer.answer(self.cluster, self.store, *selectors.parse(str(job)), caller)

    def layout(self, job):
        return {share.node: (share.tasks, len(share.cpus), len(share.gpus)) for share in self.job(job).allocation}

    def sent(self, kind):
        """The nodes that have had this kind of order since it was last asked, with the orders."""
        found = [(node, getattr(order, kind)) for node, order in self.orders if order.HasField(kind)]
        self.orders = [entry for entry in self.orders if not entry[1].HasField(kind)]
        return found

    def check_invariants(self):
        cluster = self.cluster
        for node in cluster.nodes.values():
            shares = [*node.shares.values(), *node.kept.values()]
            used = Counter(("cpu", cpu) for share in shares for cpu in share.cpus)
            for gpu in (gpu for share in shares for gpu in share.gpus):
                used["gpu", gpu.uuid or gpu.index] += Fraction(gpu.held_shards, gpu.shards) if gpu.held_shards else 1
            assert max(used.values(), default=1) <= 1, f"{node.name} is oversubscribed"
            assert node.pool.free_memory_mb == node.record.memory_mb - sum(share.memory_mb for share in shares) >= 0
            assert len(node.pool.free_cpus) == node.record.cpus - sum(len(share.cpus) for share in shares)
        for job in cluster.jobs.values():
            holding = {name for name, node in cluster.nodes.items() if job.id in node.shares}
            assert holding == set(job.completing_nodes if has_ended(job) else (s.node for s in job.allocation))
            assert job.state == PENDING or job.id not in cluster.queue
        stored = self.store.load()
        assert {job.id: _durable(job) for job in stored.jobs} == {
            job.id: _durable(job) for job in (*cluster.jobs.values(), *cluster.retained.values())
        }
        assert len(stored.steps) == sum(map(len, cluster.steps.values()))


def _durable(job):
    """Without what a restarted controller works out again."""
    copy = Job.FromString(job.SerializeToString())
    if job.state == PENDING:
        copy.reason, copy.explanation, copy.expected_start = "", "", 0
        for condition in copy.dependencies:
            condition.failed = False
    return copy
