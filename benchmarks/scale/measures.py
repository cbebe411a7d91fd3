"""The measures. Each takes a testbed whose controller has not been started, and the part of the full size to use."""

import asyncio
import os
import random
import statistics
import time
from collections.abc import Awaitable, Callable, Sequence

from benchmarks.scale import history
from benchmarks.scale.agents import CPUS, GPUS, Fleet
from benchmarks.scale.history import DAY, USERS
from benchmarks.scale.testbed import Testbed, paced, timed
from stoker.client import Cluster
from stoker.jobs import BATCH_STEP
from stoker_protos.controller_pb2 import JobControl, JobQuery, JobSelector, JobWait, StepSubmission, Submission
from stoker_protos.job_pb2 import COMPLETED, PENDING, Inheritance, Job, JobRequest

_INHERITANCE = Inheritance(environment=[b"VARIABLE_%d=%s" % (number, b"x" * 40) for number in range(40)])
# Nodes, GPUs on each, and how common that is.
_WIDTHS = {(1, 1): 50, (1, 2): 20, (1, 4): 14, (1, 8): 10, (2, 8): 3, (4, 8): 2, (16, 8): 1}
_HOURS = (1, 4, 12, 24, 48)
_SUBMITTED_AT_ONCE = 1000


def script(options: str = "") -> Submission:
    content = f"#!/bin/sh\n#SBATCH --job-name=train {options}\npython train.py\n".encode()
    return Submission(request_id=os.urandom(16), script=content, submit_directory=b"/", inheritance=_INHERITANCE)


def mixed() -> Submission:
    ((nodes, gpus),) = random.choices(list(_WIDTHS), list(_WIDTHS.values()))
    return script(f"--nodes={nodes} --gpus-per-node={gpus} --cpus-per-gpu=8 --time={random.choice(_HOURS)}:00:00")


async def submit_all(user: Cluster, count: int, make: Callable[[], Submission]) -> None:
    for done in range(0, count, _SUBMITTED_AT_ONCE):
        for receipt in await user.submit_many([make() for _ in range(min(_SUBMITTED_AT_ONCE, count - done))]):
            assert receipt.job_id, receipt.refusal


async def lifecycles(bed: Testbed, scale: float) -> None:
    """Jobs of one CPU that end at once, on 32 nodes."""
    count = round(50_000 * scale)
    bed.note(jobs=count)
    bed.start()
    fleet, user = await bed.fleet(32, steps_end_at_once=True), await bed.user(USERS[0])
    cpu_before = bed.cpu_seconds
    with bed.phase("all"):
        await submit_all(user, count, script)
        await bed.until(lambda: fleet.jobs_gone >= count)
    bed.note(per_cpu_second=count / (bed.cpu_seconds - cpu_before))
    assert len((await user.list_jobs(JobQuery(include_ended=True, states=[COMPLETED]))).jobs) == count


async def busy(bed: Testbed, scale: float) -> None:
    """A full cluster with a long queue. In each second 20 jobs come and 20 end; then the controller is killed."""
    nodes = round(10_000 * scale)
    bed.note(nodes=nodes)
    bed.start()
    with bed.phase("connect"):
        fleet = await bed.fleet(nodes)
    users = [await bed.user(name) for name in USERS]
    with bed.phase("fill"):
        # A node takes less than three of the first, and only then does a queue form.
        for each in (3 * nodes // len(users), 20 * nodes // len(users)):
            for user in users:
                await submit_all(user, each, mixed)
    running = {job_id for agent in fleet.agents.values() for job_id in agent.attempts}
    bed.note(running=len(running), pending=(await users[0].submit(mixed())).job.id - len(running))
    with bed.phase("quiet"):
        await asyncio.sleep(5)
    with bed.phase("churn"):
        await _churn(bed, fleet, users)

    # The agents come back once the first job has been taken.
    fleet.may_dial.clear()
    bed.kill()
    bed.start()
    with bed.phase("nodes_back"):
        with bed.phase("accepting"):
            await users[0].submit(mixed())
        fleet.may_dial.set()
        await bed.until(lambda: len(fleet.connected[2]) == nodes)


async def _churn(bed: Testbed, fleet: Fleet, users: Sequence[Cluster]) -> None:
    count = min(400, len(fleet.agents))
    agents = random.sample([agent for agent in fleet.agents.values() if agent.attempts], count * 9 // 10)
    homes: dict[int, str] = {}
    for agent in fleet.agents.values():
        for job_id in agent.attempts:
            homes.setdefault(job_id, agent.name)
    victims = list({random.choice(list(agent.attempts)) for agent in agents})
    refilled = []

    async def end_one() -> float:
        """From a script's end until its node has its next job, or the GPUs are known to be kept for a wider one."""
        agent = fleet.agents[homes[job_id := victims.pop()]]
        started = agent.jobs_started
        agent.end_step(agent.attempts[job_id], BATCH_STEP)
        milliseconds = await timed(agent.gone(job_id))
        refilled.append(agent.jobs_started > started)
        return milliseconds

    submissions, refills = await asyncio.gather(
        paced(count, 20, lambda: timed(random.choice(users).submit(mixed()))), paced(len(victims), 20, end_one)
    )
    bed.note_spread("submit", submissions)
    bed.note_spread("refill", refills)
    bed.note(refilled_part=statistics.mean(refilled))


async def array(bed: Testbed, scale: float) -> None:
    """Its first tasks start on 8 nodes meanwhile."""
    tasks = round(1_000_000 * scale)
    bed.note(tasks=tasks)
    bed.start()
    fleet, user = await bed.fleet(8), await bed.user(USERS[0])
    with bed.phase("all"):
        bed.note(accept_ms=await timed(user.submit(script(f"--array=1-{tasks} --gpus=1"))))
        await bed.until(lambda: sum(len(agent.attempts) for agent in fleet.agents.values()) == 8 * GPUS)
        bed.note(list_ms=await timed(user.list_jobs(JobQuery())))
        cancel = JobControl(jobs=[JobSelector(job_id=1)], cancel=JobControl.Cancel())
        bed.note(cancel_ms=await timed(user.control_jobs(cancel)))
    assert not (await user.list_jobs(JobQuery(states=[PENDING]))).jobs


async def wide(bed: Testbed, scale: float) -> None:
    """One task for each GPU. The step is launched when the last of its nodes has the order."""
    nodes = round(1024 * scale)
    bed.note(nodes=nodes)
    bed.start()
    fleet, user = await bed.fleet(nodes), await bed.user(USERS[0])
    request = JobRequest(
        min_nodes=nodes, tasks_per_node=GPUS, cpus_per_task=CPUS // GPUS, gpus_per_node={"count": GPUS}
    )
    launched = set()
    fleet.on_step = lambda agent, _: launched.add(agent)
    with bed.phase("allocate"):
        job = (await user.submit(Submission(kind=Job.ALLOCATION, overrides=request, submit_directory=b"/"))).job
        await user.await_job(job.id, JobWait.STARTED)
    with bed.phase("launch"):
        started = await user.start_step(StepSubmission(job=JobSelector(job_id=job.id), inheritance=_INHERITANCE))
        await bed.until(lambda: len(launched) == nodes)
    with bed.phase("end"):
        for agent in launched:
            agent.end_step(started.step.attempt, started.step.id)
        await user.control_jobs(JobControl(jobs=[JobSelector(job_id=job.id)], finish=JobControl.Finish()))
        await bed.until(lambda: fleet.jobs_gone >= nodes)


async def accounting(bed: Testbed, scale: float) -> None:
    """The queries of `sacct -j` and of `sacct` for a user's last day, and the start of jobs meanwhile."""
    count = round(5_000_000 * scale)
    bed.note(jobs=count)
    history.write(bed.layout.store, count)
    bed.start()
    start_one = await _starter(bed, await bed.fleet(8, steps_end_at_once=True))
    user = await bed.user(USERS[1])

    async def search(**filters: object) -> None:
        page = await user.list_jobs(JobQuery(include_ended=True, include_steps=True, **filters))
        assert page.jobs or "since" in filters

    bed.note_spread("start_alone", await paced(100, 50, start_one))
    with bed.phase("all"):
        by_id, by_day, starts = await asyncio.gather(
            paced(100, 20, lambda: timed(search(jobs=[JobSelector(job_id=random.randint(1, count))]))),
            paced(100, 20, lambda: timed(search(users=[random.choice(USERS[1:])], since=time.time() - DAY))),
            paced(100, 20, start_one),
        )
    bed.note_spread("one_job", by_id)
    bed.note_spread("last_day", by_day)
    bed.note_spread("start", starts)


async def polling(bed: Testbed, scale: float) -> None:
    """Each user asks for their own 25 jobs in every second."""
    bed.start()
    start_one = await _starter(bed, await bed.fleet(8, steps_end_at_once=True))
    users = {name: await bed.user(name) for name in USERS[: round(200 * scale)]}
    bed.note(users=len(users))
    for user in users.values():
        await submit_all(user, 25, lambda: script("--hold"))

    async def poll(name: str) -> None:
        await asyncio.sleep(random.random())
        await paced(6, 1, lambda: timed(users[name].list_jobs(JobQuery(users=[name]))))

    bed.note_spread("start_alone", await paced(100, 20, start_one))
    with bed.phase("all"):
        starts, *_ = await asyncio.gather(paced(120, 20, start_one), *map(poll, users))
    bed.note_spread("start", starts)


async def _starter(bed: Testbed, fleet: Fleet) -> Callable[[], Awaitable[float]]:
    """It times one job, from its submission until a node has its script."""
    user = await bed.user("starter")
    arrivals: dict[bytes, asyncio.Future[None]] = {}
    fleet.on_step = lambda _, order: arrivals.pop(order.script).set_result(None)

    async def start_one() -> None:
        submission = script(f"--comment={os.urandom(8).hex()}")
        arrival = arrivals[submission.script] = asyncio.get_running_loop().create_future()
        await user.submit(submission)
        await arrival

    return lambda: timed(start_one())


MEASURES = {measure.__name__: measure for measure in (lifecycles, array, wide, polling, accounting, busy)}
