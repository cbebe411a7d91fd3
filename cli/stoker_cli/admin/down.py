"""`stoker down`."""

import asyncio
import shutil
import subprocess
import time

from stoker.client import Cluster
from stoker.config.model import Config
from stoker.config.ports import has_chosen_ports, load_config
from stoker.daemons import running_pid
from stoker.errors import StokerError
from stoker.layout import Layout
from stoker.pools import LOCAL, local_machines
from stoker.text import counted
from stoker_cli.admin import folders, processes
from stoker_cli.admin.messages import note, say
from stoker_cli.admin.starting import start_missing
from stoker_protos.controller_pb2 import JobControl, JobQuery, JobSelector
from stoker_protos.job_pb2 import PENDING

# Beyond kill_wait, for epilogs and the reports that follow.
_CLEANUP_SECONDS = 15
_POLL_SECONDS = 0.05


def down(directory: folders.OwnDirectory = None) -> None:
    """Cancel a cluster's jobs and stop it. Its history and configuration stay."""
    layout = folders.own_layout(directory)
    if not layout.root.is_dir():
        raise StokerError(f"there is no cluster in {layout.root}")
    folders.check_owner(layout)
    if not folders.is_cluster(layout):
        say(f"No cluster has been started in {layout.root}.")
        return
    with folders.locked(layout):
        # On a machine that is only a node, the cluster's other jobs are none of our business.
        cancelled = _cancel_jobs(layout) if layout.controller_pid.exists() else 0
        _stop_daemons(layout)
        # Only now, or the controller would start others.
        for folder in local_machines(layout):
            _stop_daemons(Layout(folder))
            shutil.rmtree(folder)
    outcome = f"; {counted(cancelled, 'job')} cancelled" if cancelled else ""
    say(f"The cluster in {layout.root} is down{outcome}.")


def _stop_daemons(layout: Layout) -> None:
    processes.stop(processes.running_agents(layout).values())
    processes.stop(filter(None, [running_pid(layout.controller_pid), *processes.command_servers(layout)]))
    _dismantle_nodes(layout)
    shutil.rmtree(layout.run, ignore_errors=True)
    for path in (layout.controller_pid, *processes.agent_pid_files(layout)):
        path.unlink(missing_ok=True)


def _cancel_jobs(layout: Layout) -> int:
    """Whatever goes wrong here, the cluster is still to be stopped."""
    if not folders.local_nodes(layout):
        note("jobs on the cluster's nodes go on: cancelling them takes an agent in this folder")
        return 0
    try:
        nodes = [node for node in folders.local_nodes(layout) if layout.agent_pid(node).exists()]
        has_dead_daemon = not running_pid(layout.controller_pid) or set(nodes) - set(processes.running_agents(layout))
        if has_dead_daemon and nodes and has_chosen_ports(layout):
            # Only running daemons can warn the jobs and put their end on record.
            start_missing(layout, nodes)
        if not running_pid(layout.controller_pid) or not processes.running_agents(layout):
            raise StokerError("that takes the controller, and an agent on its machine")
        return asyncio.run(_empty_queue(layout))
    except StokerError as error:
        note(f"any job here is killed without being cancelled: {error}")
        return 0


async def _empty_queue(layout: Layout) -> int:
    cancelled: set[int] = set()
    async with Cluster.at(layout) as cluster:
        deadline = time.monotonic() + _kill_wait(layout) + _CLEANUP_SECONDS
        while jobs := (await cluster.list_jobs(JobQuery())).jobs:
            if time.monotonic() > deadline:
                raise StokerError(f"job {jobs[0].id} does not end")
            # Those that wait go first, or they would start in the others' place.
            ids = [job.array.job_id or job.id for job in sorted(jobs, key=lambda job: job.state != PENDING)]
            if fresh := [JobSelector(job_id=id) for id in dict.fromkeys(ids) if id not in cancelled]:
                await cluster.control_jobs(JobControl(jobs=fresh, cancel=JobControl.Cancel()))
                cancelled.update(ids)
            await asyncio.sleep(_POLL_SECONDS)
        retained = await cluster.list_jobs(JobQuery(include_ended=True, only_retained=True))
        if kept := [JobSelector(job_id=job.id) for job in retained.jobs]:
            await cluster.control_jobs(JobControl(jobs=kept, end_retention=JobControl.EndRetention()))
        for pool in (await cluster.list_pools()).pools:
            if pool.machines and pool.spec.provider != LOCAL:
                left = counted(len(pool.machines), "machine")
                note(f"pool {pool.spec.name} keeps {left} running, until the cluster is up to stop them")
    return len(cancelled)


def _kill_wait(layout: Layout) -> int:
    try:
        return load_config(layout).jobs.kill_wait_seconds
    except StokerError:
        # The file has been edited since the controller read it.
        return Config.jobs.kill_wait_seconds


def _dismantle_nodes(layout: Layout) -> None:
    nodes = folders.local_nodes(layout)
    if nodes and subprocess.run(processes.agent_command("dismantle", layout.root, *nodes)).returncode:
        raise StokerError("the daemons have stopped, but not all that the jobs left could be removed")
