"""The workload: people who submit and steer jobs over a network that loses and repeats their calls."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import count
from signal import SIGKILL, SIGTERM, SIGUSR1

from stoker import selectors
from stoker.errors import StokerError, Unavailable
from stoker.gpu_faults import standing_faults
from stoker_protos import controller_pb2 as api
from stoker_protos.controller_pb2 import JobControl, NodeUpdate
from stoker_protos.job_pb2 import PENDING, SUSPENDED, Exit, Job, StepSpec
from stoker_protos.sharing_pb2 import AccountsChange, Association, Qos
from stoker_scheduler.core import events, listing
from stoker_scheduler.core.sharing.changes import AccountsChanged
from tests.scheduler.simulation import ADA, ADMIN, BOB, request_of
from tests.simulation.faults import STORM_SECONDS
from tests.simulation.referee import CAPPED_JOBS

# A job has one of each of a few of these. {} stands for an earlier job.
_OPTIONS = [
    ("-n3", "-N2", "-N2 -n4", "-N1-3 -n3", "-c2", "-N3", "--exclusive", "-w n1"),
    ("--gpus=1", "--gres=gpu:2", "--gpus-per-task=1 -n2", "--mem=5000", "-L solver"),
    ("--gres=shard:1", "--gres=shard:2", "--gpus=1 --on-hang=requeue", "--gpus=2 --on-hang=cancel"),
    ("-t 1", "-t 2", "-t 30 --time-min=1", "-t 1 --signal=B:USR1@30", "--begin=now+20", "--deadline=now+100 -t 1"),
    ("-d afterok:{}", "-d afterany:{}", "-d afternotok:{} --kill-on-invalid-dep=yes", "-d after:{}+1", "-d singleton"),
    ("-a 1-3", "-a 1-4%2", "-a 1-2 -d aftercorr:{}"),
    ("--retain=1m", "--retain=30s --retain-allocation --gpus=1", "--container-image=python:3"),
    ("-H", "--no-requeue", "-p urgent", "-p urgent,main", "--nice=10"),
    ("--retries=2", "--checkpoint-signal=USR1@30 -t 1", "--checkpoint-signal=USR1@20 --retries=1"),
]
_SHARING_OPTIONS = (
    "--qos=high -N2 --exclusive",
    "--qos=high -c3",
    "-p urgent --exclusive",
    "--qos=capped",
    "-q capped",
)
_STEP_OPTIONS = ["", "-n1", "-n1", "-n2", "-N1 -t 1", "-n1 --gpus=1", "--container-image=python:3"]
_ACTIONS = [
    *3 * [{"cancel": {}}, {"requeue": {}}],
    *({"hold": {}}, {"release": {}}, {"requeue": {"hold": True}}, {"suspend": {}}, {"suspend": {}}, {"resume": {}}),
    *({"signal": {"number": number, "to_script": True, "to_steps": True}} for number in (SIGUSR1, SIGTERM, SIGKILL)),
    *({"update": {"add_minutes": 1}}, {"retain": {"seconds": 40}}, {"end_retention": {}}),
]
_HOPELESS = ("DependencyNeverSatisfied", "PartitionConfig", "PartitionNodeLimit")
_PATIENCE_SECONDS = 5
_ROUND_SECONDS = 60

_request_of = cache(request_of)


class Users:
    def __init__(self, world):
        self.busy = 0
        self._world, self._chance = world, world.chance
        self._process = world.new_process()
        self._request_ids = count()
        self._jobs = []
        chance = self._chance
        self._options = chance.sample(_OPTIONS, chance.randint(2, 5))
        if chance.random() < 0.5:
            self._options += [_SHARING_OPTIONS, _SHARING_OPTIONS]
            self._spawn(0, self._set_policy)
        self._actions = chance.sample(_ACTIONS, 5)
        kinds = [*6 * [self._sbatch], *4 * [self._steer], self._salloc, self._srun]
        kinds += [self._ask_why, self._take_node_out, chance.choice([self._reload, self._reserve])]
        seconds = chance.choice([1, 20, STORM_SECONDS / 2])
        for _ in range(chance.randint(8, 18)):
            self._spawn(seconds * chance.random(), chance.choice(kinds))
        self._process.create_task(self._tidy_up())

    def on_script_started(self, job, machine, seconds, is_running):
        caller = replace(ADA if job.user.name == ADA.user.name else BOB, node=machine.name)
        for _ in range(self._chance.choice([0, 0, 0, 1, 3])):
            self._spawn(seconds * self._chance.random() / 2, self._step, caller, job.id, is_running)

    def _spawn(self, delay, act, *arguments):
        async def run():
            await asyncio.sleep(delay)
            with suppress(StokerError):
                await act(*arguments)
            self.busy -= 1

        self.busy += 1
        self._process.create_task(run())

    async def _set_policy(self):
        kinds = [
            Qos(name="normal", limits={"MaxJobsPerUser": 3}, grace_seconds=self._chance.choice([0, 20])),
            Qos(name="high", priority=10, preempts=["normal", "capped"]),
            Qos(name="capped", limits={"GrpJobs": CAPPED_JOBS, "GrpTRES:gres/gpu": 6}),
        ]
        accounts = [Association(account="root", qos=[qos.name for qos in kinds])]
        for user, shares in ((ADA.user.name, 1), (BOB.user.name, 3)):
            accounts.append(Association(account=f"{user}s", parent="root", shares=shares))
            accounts.append(Association(account=f"{user}s", user=user))
        await self._call(AccountsChanged(AccountsChange(save=accounts, save_qos=kinds)))

    async def _sbatch(self):
        script = f"#!/bin/sh\n#SBATCH {self._choose_options()}\ntrue\n".encode()
        await self._submit(script=script)

    async def _salloc(self):
        caller, job = await self._submit(kind=Job.ALLOCATION, overrides=_request_of(self._chance.choice(_OPTIONS[0])))
        await self._await_start(job)
        self._spawn(0, self._step, caller, job)
        await asyncio.sleep(self._chance.uniform(0, 30))
        await self._control(caller, job, finish={"exit": Exit()})

    async def _srun(self):
        request = _request_of(self._chance.choice(_OPTIONS[0]))
        caller, job = await self._submit(kind=Job.SINGLE_STEP, overrides=request)
        await self._await_start(job)
        await self._step(caller, job, request=request)

    def _choose_options(self):
        groups = self._chance.sample(self._options, self._chance.randint(0, 2))
        options = " ".join(map(self._chance.choice, groups))
        return options.replace("{}", str(self._chance.choice(self._jobs or [1])))

    async def _submit(self, **fields):
        caller, request_id = self._chance.choice([ADA, BOB]), self._new_request_id()
        submission = api.Submission(request_id=request_id, default_name=b"job", submit_directory=b"/work", **fields)
        job = (await self._call(events.JobSubmitted(caller, submission))).job.id
        self._jobs.append(job)
        return caller, job

    async def _await_start(self, job):
        while self._world.referee.latest[job].state == PENDING:
            await asyncio.sleep(_PATIENCE_SECONDS)

    async def _step(self, caller, job, is_wanted=lambda: True, request=None):
        chance = self._chance
        submission = api.StepSubmission(
            request_id=self._new_request_id(),
            job=api.JobSelector(job_id=job),
            request=request or _request_of(chance.choice(_STEP_OPTIONS)),
            spec=StepSpec(exact=chance.random() < 0.5, overlap=chance.random() < 0.2),
        )
        pause = 0.01
        while is_wanted():
            if isinstance(await self._call(events.StepSubmitted(caller, submission)), events.StepPlaced):
                return
            await asyncio.sleep(pause := min(pause * 10, _ROUND_SECONDS))

    async def _steer(self):
        await asyncio.sleep(self._chance.choice([0.01, 3, 30]))
        job = self._chance.choice(list(self._world.referee.latest.values()) or [Job(id=1)])
        if job.HasField("array"):
            target = f"{job.array.job_id}{self._chance.choice(['', '_2', '_[1-2]'])}"
        else:
            target = f"{job.id}{self._chance.choice(['', '', '', '', '.0'])}"
        await self._control(ADMIN, target, **self._chance.choice(self._actions))

    async def _control(self, caller, target, **action):
        if "requeue" in action:
            self._world.referee.on_requeue_asked(selectors.parse(str(target))[0].job_id)
        await self._call(events.JobsControlled(caller, JobControl(jobs=selectors.parse(str(target)), **action)))

    async def _ask_why(self):
        await asyncio.sleep(self._chance.choice([0.01, 3, 30]))
        selector = api.JobSelector(job_id=self._chance.choice(self._jobs or [1]))
        self._at_controller(self._world.controller.explain, selector, ADMIN)

    async def _reload(self):
        await asyncio.sleep(self._chance.choice([0.01, 3, 30]))
        self._at_controller(self._world.controller.reload)

    def _at_controller(self, method, *arguments):
        if self._world.controller.is_up:
            self._world.controller.process.call_soon(method, *arguments)

    async def _reserve(self):
        update = api.ReservationUpdate(create=True, starts_at=self._world.now + 30, duration_minutes=1, node_count=1)
        update.users.names.append(ADA.user.name)
        await self._call(events.ReservationSaved(update))

    async def _take_node_out(self):
        node = self._chance.choice(self._world.machines).name
        state = self._chance.choice([NodeUpdate.DOWN, NodeUpdate.DRAIN])
        if state == NodeUpdate.DOWN:
            self._world.referee.harmed.add(node)
        await self._set_node(node, state, force=state == NodeUpdate.DRAIN and self._chance.random() < 0.5)
        await asyncio.sleep(self._chance.choice([0, 1, 30]))
        await self._set_node(node, NodeUpdate.IDLE)

    async def _set_node(self, node, state, **more):
        await self._call(events.NodesUpdated(ADMIN, NodeUpdate(nodes=[node], state=state, reason="repairs", **more)))

    async def _return_gpu(self, node, number):
        await self._call(events.NodesUpdated(ADMIN, NodeUpdate(nodes=[node], return_gpus=[number])))

    async def _tidy_up(self):
        """Once faults have stopped, an admin undoes what only a person can undo. All else must mend itself."""
        controller = self._world.controller
        await asyncio.sleep(STORM_SECONDS)
        while True:
            cluster = controller.engine.cluster if controller.is_up else None
            for node in cluster.nodes.values() if cluster else ():
                if node.record.reason_user:
                    self._spawn(0, self._set_node, node.name, NodeUpdate.IDLE)
                for fault in standing_faults(node.record).values():
                    self._spawn(0, self._return_gpu, node.name, fault.gpu.index)
            for job in cluster.jobs.values() if cluster else ():
                self._spawn(0, self._unblock, cluster, job)
            await asyncio.sleep(_ROUND_SECONDS)

    async def _unblock(self, cluster, job):
        target = f"{job.array.job_id}_[{job.array.tasks or job.array.task_id}]" if job.HasField("array") else job.id
        if job.state == SUSPENDED:
            await self._control(ADMIN, target, resume={})
        elif job.state == PENDING and job.hold:
            await self._control(ADMIN, target, release={})
        elif job.state == PENDING and listing.explained(cluster, job).reason in _HOPELESS:
            await self._control(ADMIN, target, cancel={})

    def _new_request_id(self):
        return b"request %d" % next(self._request_ids)

    async def _call(self, event):
        """Ask until there is an answer, as the commands do."""
        world = self._world
        while True:
            answer = self._process.create_future()
            self._send(event, answer, world.faults.latency())
            if world.faults.strikes("repeated call"):
                self._send(event, answer, self._chance.choice([0, 0.01, 20]))
            await asyncio.wait([answer], timeout=_PATIENCE_SECONDS)
            with suppress(Unavailable, asyncio.InvalidStateError):
                return answer.result()
            await asyncio.sleep(max(1, world.controller.away_until - world.now))

    def _send(self, event, answer, delay):
        world, process = self._world, self._world.controller.process

        def arrive():
            if world.controller.is_up and not world.faults.strikes("lost call"):
                world.clock.note("controller", "is asked", event)
                world.controller.engine.send(event).add_done_callback(reply)

        def reply(result):
            if not (error := result.exception()):
                world.referee.on_reply(event, result.result())
            if not answer.done() and not world.faults.strikes("lost call"):
                answer.set_exception(error) if error else answer.set_result(result.result())

        process.call_later(delay, arrive)
