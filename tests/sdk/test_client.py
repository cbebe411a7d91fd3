import asyncio
import math
import os
import shutil
import signal
from pathlib import Path

import pytest

from stoker.client import Cluster, default_directory, find_layout, patience_of
from stoker.errors import NotFound, StokerError, Unavailable
from stoker_protos.controller_pb2 import JobControl, JobQuery, JobSelector, JobWait
from stoker_protos.job_pb2 import CANCELLED


def with_client(cluster, story, patience=60):
    async def main():
        async with Cluster.at(cluster.layout, patience) as client:
            return await story(client)

    return asyncio.run(main())


@pytest.mark.parametrize(
    ("text", "seconds"), [("0", 0), ("2.5", 2.5), ("inf", math.inf), ("", 10), ("soon", 10), ("-1", 10), ("nan", 10)]
)
def test_patience(text, seconds):
    assert patience_of({"STOKER_PATIENCE": text}) == seconds


def test_the_named_cluster_comes_before_the_users_own(tmp_path):
    assert default_directory({"HOME": "/h", "XDG_STATE_HOME": "relative"}) == Path("/h/.local/state/stoker")
    (tmp_path / "stoker" / "run").mkdir(parents=True)
    environ = {"XDG_STATE_HOME": str(tmp_path)}
    assert find_layout(environ).root == tmp_path / "stoker"
    assert find_layout(environ | {"STOKER_DIR": "/named"}).root == Path("/named")


def test_a_refusal_arrives_as_its_own_kind(cluster):
    with pytest.raises(NotFound):
        with_client(cluster, lambda client: client.get_script(JobSelector(job_id=1)))


def test_a_wait_outlasts_a_restart_that_other_calls_have_no_patience_for(private_cluster):
    job = int(private_cluster.submit("--hold", "--wrap", "true"))

    async def story(client):
        waiting = asyncio.create_task(client.await_job(job, JobWait.ENDED))
        await client.describe_cluster()
        private_cluster.kill_controller()
        with pytest.raises(Unavailable, match=r"Unable to contact slurm controller at 127\.0\.0\.1:\d+"):
            await client.list_jobs(JobQuery())
        cancel = JobControl(jobs=[JobSelector(job_id=job)], cancel=JobControl.Cancel())
        await asyncio.gather(client.patient().control_jobs(cancel), asyncio.to_thread(private_cluster.up))
        return await waiting

    assert with_client(private_cluster, story, patience=0).state == CANCELLED


def test_a_call_that_is_not_safe_to_repeat_is_sent_once(private_cluster):
    async def story(client):
        await client.describe_cluster()
        os.kill(int(private_cluster.layout.controller_pid.read_text()), signal.SIGSTOP)
        sent = asyncio.Event()
        requeue = JobControl(jobs=[JobSelector(job_id=1)], requeue=JobControl.Requeue())
        call = asyncio.create_task(client.for_caller(60, sent.set).control_jobs(requeue))
        await sent.wait()
        private_cluster.kill_controller()
        await call

    with pytest.raises(Unavailable, match="went away before it answered"):
        with_client(private_cluster, story)


def test_a_client_goes_on_without_its_door_and_follows_a_cluster_that_is_made_anew(private_cluster):
    async def story(client):
        first = await client.describe_cluster()
        private_cluster.kill_agent()
        assert (await client.patient(0).describe_cluster()).started_at == first.started_at

        await asyncio.to_thread(private_cluster.down)
        with pytest.raises(StokerError, match="no cluster is running"):
            await client.patient().describe_cluster()

        shutil.rmtree(private_cluster.root)
        await asyncio.to_thread(private_cluster.up)
        assert (await client.describe_cluster()).started_at > first.started_at

    with_client(private_cluster, story)
