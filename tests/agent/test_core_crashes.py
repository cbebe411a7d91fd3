"""The core under a seeded schedule that kills the agent between any two effects.

Around it stand the real records and outbox, and the least that behaves as a keeper and a controller do.
"""

import random
from collections import Counter, deque
from dataclasses import replace

import pytest

from stoker_agent.core import events, reactor
from stoker_agent.core.state import JobKey, Node, StepKey
from stoker_agent.keeper.protocol import Abort, Account, Forget, Outcome, Status
from stoker_agent.outbox import Outbox
from stoker_agent.records import Records
from stoker_protos.job_pb2 import Job, Share, Step
from stoker_protos.node_pb2 import Order

ACCOUNT = Account("ada", 1000, 1000, [], "/home/ada", "/bin/sh")
SHARE = Share(node="n1", ranks=[0])
JOBS = [JobKey(job_id, 0) for job_id in (1, 2, 3)]
STEP_IDS = (-1, 0, 1)


class Killed(Exception):
    pass


def true_code(key):
    return 10 * key.job.job_id + key.step_id


class World:
    def __init__(self, seed, folder):
        self.random = random.Random(seed)
        self.records = Records(folder)
        self.kills_left = 12
        # The keeper's.
        self.kept, self.starts = {}, Counter()
        # The controller's. It ends a job once its script has ended.
        self.exits, self.ended, self.gone = {}, set(), set()

    def run(self):
        while True:
            try:
                return self.live()
            except Killed:
                self.kills_left -= 1

    def live(self):
        self.node, self.outbox = Node("n1", "k", "/tmp"), Outbox()
        self.from_keeper, self.from_controller, self.from_hooks = deque(), deque(), deque()
        self.handle(events.Recovered(self.records.load(), {"k": [replace(status) for status in self.kept.values()]}))
        self.report(repeat_orders=True)
        for _ in range(5000):
            queue = self.random.choice([self.from_keeper, self.from_controller, self.from_hooks])
            if queue:
                self.handle(queue.popleft())
            else:
                self.random.choice([self.report, self.run_a_step])()
            if self.gone == set(JOBS) and not self.kept and not self.node.jobs:
                return
        pytest.fail(f"stuck with {self.node}")

    def handle(self, event):
        if isinstance(event, int):
            for report in self.outbox.acknowledge(event):
                self.handle(events.Acknowledged(report))
            return
        for effect in reactor.apply(self.node, event, now=1):
            if self.kills_left and self.random.random() < 0.08:
                raise Killed
            self.perform(effect)

    def perform(self, effect):
        match effect:
            case events.Prepare(record):
                self.records.create(record)
                self.from_hooks.append(events.Prepared(record.key, ACCOUNT))
            case events.Save(record):
                self.records.save(record)
            case events.Clean(record):
                assert all(status.outcome for key, status in self.kept.items() if key.job == record.key)
                self.from_hooks.append(events.Cleaned(record.key))
            case events.Discard(record):
                self.records.remove(record.key)
                self.from_hooks.append(events.Discarded(record.key))
            case events.Send(report):
                self.outbox.add(report)
            case events.LaunchStep(step=step):
                self.starts[step.key] += 1
                self.keep(step.key)
            case events.TellKeeper(message=Abort(key)):
                self.keep(StepKey.parse(key), Outcome([[0, 15]], 1))
            case events.TellKeeper(message=Forget(key)):
                assert self.kept.pop(StepKey.parse(key)).drained

    def keep(self, key, outcome=None, drained=False):
        self.kept[key] = Status(str(key), 99, key.step_id >= 0, outcome, drained)
        self.from_keeper.append(events.StepChanged(key, replace(self.kept[key])))

    def run_a_step(self):
        if unfinished := [key for key, status in self.kept.items() if not status.drained]:
            key = self.random.choice(unfinished)
            outcome = self.kept[key].outcome
            self.keep(key, outcome or Outcome([[true_code(key), 0]], 1), drained=bool(outcome))

    def report(self, repeat_orders=False):
        batch = self.outbox.take()
        for report in batch.reports:
            assert not report.HasField("job_failed")
            if report.HasField("job_gone"):
                self.gone.add(JobKey.of(report.job_gone.attempt))
            if report.HasField("step_ended"):
                key = StepKey(JobKey.of(report.step_ended.attempt), report.step_ended.step_id)
                assert self.exits.setdefault(key, report.step_ended.exit) == report.step_ended.exit
        for job in JOBS:
            has_just_ended = StepKey(job, -1) in self.exits and job not in self.ended
            if has_just_ended:
                self.ended.add(job)
            if (repeat_orders or has_just_ended) and job not in self.gone:
                self.from_controller += self.orders_for(job)
        self.from_controller.append(batch.sequence)

    def orders_for(self, job):
        if job in self.ended:
            return [Order(end_job=Order.EndJob(attempt=job.message()))]
        unended = [step_id for step_id in STEP_IDS if StepKey(job, step_id) not in self.exits]
        steps = [Step(attempt=job.message(), id=step_id, layout=[SHARE]) for step_id in unended]
        start_job = Order(start_job=Order.StartJob(job=Job(id=job.job_id, allocation=[SHARE])))
        return [start_job, *(Order(start_step=Order.StartStep(step=step)) for step in steps)]


def test_no_step_starts_twice_no_exit_is_lost_and_nothing_is_left(tmp_path):
    for seed in range(100):
        print("seed", seed)
        world = World(seed, tmp_path)
        world.run()
        assert set(world.starts.values()) == {1}
        assert all(world.exits[key].code == true_code(key) for key in world.starts)
        assert all(StepKey(job, -1) in world.starts for job in JOBS)
        assert world.records.load() == []
