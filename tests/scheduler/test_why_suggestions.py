"""On random clusters and queues, every change that `stoker why` suggests is typed in, and must start the job.

STOKER_TEST_SEEDS=2000 makes a longer run.
"""

import os
import shlex
from collections import Counter
from datetime import UTC
from random import Random

from stoker import selectors
from stoker.config.model import GpuGroup, JobsConfig, NodeConfig, PartitionConfig
from stoker.errors import StokerError
from stoker.options.job.settings import JobOptions
from stoker.why.words import label
from stoker_cli.commands.scontrol import assignments, job_changes
from stoker_protos.cluster_pb2 import Inventory
from stoker_protos.controller_pb2 import JobControl, Names, NodeUpdate, ReservationUpdate
from stoker_protos.job_pb2 import PENDING, RUNNING
from stoker_protos.sharing_pb2 import AccountsChange, Association, Qos
from stoker_scheduler.core import arrays, events
from stoker_scheduler.core.events import Caller
from stoker_scheduler.core.sharing.changes import AccountsChanged
from tests.scheduler.simulation import ADA, BOB, Simulation

SEEDS = int(os.environ.get("STOKER_TEST_SEEDS", "40"))
COMMON_KINDS = ("--time", "GPU", "node", "--mem", "CPU", "--partition", "without --", " and ")
KINDS = (*COMMON_KINDS, "--qos", "released", "dependency")


class Busy(Simulation):
    """The same for the same seed."""

    def __init__(self, seed):
        self.random = random = Random(seed)
        nodes = [self._node(f"n{number}") for number in range(random.randint(1, 5))]
        names = [node.name for node in nodes]
        short = PartitionConfig("short", tuple(random.sample(names, 1 + len(names) // 2)), max_time_minutes=47)
        super().__init__(
            nodes=tuple(nodes),
            partitions=(PartitionConfig("main", tuple(names[: random.randint(1, 5)]), default=True), short),
            jobs=JobsConfig(default_memory_per_cpu_mb=random.choice((0, 500)), backfill=random.random() < 0.8),
        )
        self.submitted = []
        if random.random() < 0.5:
            self._share()
        for _ in range(random.randint(4, 24)):
            try:
                self._happen(names)
            except StokerError:
                continue

    def connect(self, node):
        super().connect(node, Inventory(hostname="host", cpus=16, memory_mb=64 * 1024))

    def check_invariants(self):
        """Other tests see to those, and they would take most of this one's time."""

    def _node(self, name):
        pick = self.random.choice
        gpus = (GpuGroup(pick(("a100", "h100")), pick((2, 4, 8))),)
        return NodeConfig(name, pick((8, 16)), pick((16, 64)) * 1024, gpus, features=pick(((), ("ib",))))

    def _share(self):
        """Fair share, limits, and a QOS that preempts."""
        pick = self.random.choice
        limits = [{}, {"GrpTRES:gres/gpu": 4}, {"MaxJobs": 2}, {"MaxWall": 100}, {"GrpTRESMins:gres/gpu": 900}]
        accounts = [Association(account=name, parent="root", shares=pick((1, 5)), limits=pick(limits)) for name in "ab"]
        users = [Association(account=pick("ab"), user=user, qos=["normal", "high"]) for user in ("ada", "bob")]
        high = Qos(name="high", priority=10, preempts=pick(([], ["normal"])), limits={"MaxTRESPerUser:gres/gpu": 4})
        self.apply(AccountsChanged(AccountsChange(save=accounts + users, save_qos=[high])))

    def _happen(self, names):
        random, chance = self.random, self.random.random()
        running = [job.id for job in self.cluster.jobs.values() if job.state == RUNNING]
        if chance < 0.75:
            self.submitted.append(self.submit(self._options(names), random.choice((ADA, BOB))))
        elif chance < 0.85:
            self.wait(random.randint(1, 1500))
        elif chance < 0.93 and running:
            self.end_step(random.choice(running), code=random.randint(0, 1))
        elif chance < 0.96:
            self.set_node(random.choice(names), NodeUpdate.DRAIN)
        else:
            start, nodes = self.now + random.randint(600, 7200), Names(names=[random.choice(names)])
            asked = ReservationUpdate(create=True, starts_at=start, duration_minutes=60, nodes=nodes)
            asked.users.names.append("root")
            asked.flags.names.append("IGNORE_JOBS")
            self.apply(events.ReservationSaved(asked))

    def _options(self, names):
        random, pick = self.random, self.random.choice
        gpus = pick((1, 2, 3, 4))
        sizes = (f"--gres=gpu:{gpus}", f"--gres=gpu:a100:{gpus}", f"-G{2 * gpus}", f"-n{gpus} --gpus-per-task=2")
        sizes += (f"-N2 --gpus-per-node={gpus} --ntasks-per-node={gpus}", f"-N2 -n4 --gres=gpu:{gpus}", "-N1-3", "-n12")
        often = (f"-t {pick((10, 45, 120, 600))}", f"-c{pick((2, 4, 6))}", pick(("--mem=12G", "--mem-per-cpu=3000")))
        seldom = (
            "-p short",
            "-q high",
            "-q high",
            "-p main,short",
            "--exclusive",
            "--exclusive=user",
            "-C ib",
            "-H",
            "-a 0-3",
            "-a 0-3%2",
        )
        seldom += (
            f"-w {pick(names)}",
            f"-x {pick(names)}",
            "--nice=5",
            "--time-min=10",
            "-L solver",
            "--begin=now+1hour",
        )
        seldom += (f"-d {pick(('afterok', 'afterany'))}:{pick(self.submitted or [1])}", "--deadline=now+11hours")
        chosen = [option for option, odds in zip(often, (0.9, 0.4, 0.4), strict=True) if random.random() < odds]
        return " ".join((pick(sizes), *chosen, *(option for option in seldom if random.random() < 0.06)))

    def type_in(self, command, caller):
        """With scontrol's own reading of it."""
        _, verb, *words = shlex.split(command)
        if verb == "release":
            self.control(words[0], caller, release=JobControl.Release())
            return
        draft = job_changes._Draft(JobOptions(now=self.now, zone=UTC))
        assignments.apply(draft, assignments.parse(words), job_changes._SETTERS)
        draft.update.changes.CopyFrom(draft.options.request)
        self.control(selectors.describe(*draft.targets), caller, update=draft.update)


def test_every_suggested_change_starts_the_job():
    kinds = Counter()
    for seed in range(SEEDS):
        asked = Busy(seed)
        for job in [job for job in asked.cluster.jobs.values() if job.state == PENDING]:
            first = f"{job.array.job_id}_{arrays.tasks_of(job).min}" if job.HasField("array") else job.id
            owner = Caller(job.user)
            for advice in (advice for advice in asked.why(label(job), owner).advice if advice.starts_now):
                sim = Busy(seed)
                for command in advice.command.split(" && "):
                    sim.type_in(command, owner)
                assert sim.state(first) == "RUNNING", f"seed {seed}: {advice.command}"
                kinds.update(["all", *(kind for kind in KINDS if kind in advice.text)])
    print(kinds)
    assert set(COMMON_KINDS) <= set(kinds)


def test_asking_changes_nothing():
    def story(sim):
        sim.wait(24 * 3600)
        return [(job.state, job.started_at, list(job.allocation)) for job in map(sim.job, sim.submitted)]

    for seed in range(SEEDS // 4):
        asked = Busy(seed)
        for job in asked.submitted:
            asked.why(job)
        assert not asked.cluster.outcome.changes
        assert story(asked) == story(Busy(seed)), f"seed {seed}"
