"""Releases that meet: the controller and its agents, an agent and its keepers, the controller and its store."""

import asyncio
import shutil
import sqlite3
from contextlib import asynccontextmanager, closing
from pathlib import Path

import grpc
import psutil
import pytest

from stoker import channels
from stoker.compatibility import PROTOCOL
from stoker.jobs import BATCH_STEP
from stoker.trust.node import NodeIdentity
from stoker_protos import node_pb2, tasks_pb2
from stoker_protos.cluster_pb2 import Inventory
from stoker_protos.job_pb2 import Exit
from stoker_protos.node_pb2 import Hello, Report, Reports
from stoker_protos.node_pb2_grpc import NodesStub
from stoker_scheduler.store.database import Store
from tests.support.cluster import STOKER, is_running, wait_until
from tests.support.operations import assert_refused, until

# One line for each field that the earliest agents know: its message, number, type, and whether it is repeated.
FIRST_PROTOCOL = Path(__file__).with_name("first-protocol.txt")


def fields_of(message, seen):
    if message.full_name not in seen:
        seen.add(message.full_name)
        for field in message.fields:
            kind = field.message_type.name if field.message_type else field.type
            yield f"{message.full_name} {field.number} {kind}{' repeated' * field.is_repeated}"
            if field.message_type:
                yield from fields_of(field.message_type, seen)


def wire_format():
    messages = [
        *node_pb2.DESCRIPTOR.message_types_by_name.values(),
        *tasks_pb2.DESCRIPTOR.message_types_by_name.values(),
    ]
    seen = set()
    return sorted(line for message in messages for line in fields_of(message, seen))


def test_no_field_that_an_earlier_agent_knows_has_changed():
    assert set(FIRST_PROTOCOL.read_text().splitlines()) - set(wire_format()) == set()


def test_a_node_is_known_to_tls_as_it_always_was():
    assert channels.node_tls_name("gpu-01") == "gpu-01.node.stoker"


@asynccontextmanager
async def stream_of(identity, **hello):
    keys = identity.authority, identity.key, identity.certificate
    async with channels.open_channel(identity.nodes_address, channels.CONTROLLER_TLS_NAME, *keys) as channel:
        call = NodesStub(channel).Connect()
        found = Inventory(cpus=1, memory_mb=100)
        await call.write(Reports(sequence=1, hello=Hello(inventory=found, address="127.0.0.1:1", **hello)))
        yield call


def test_the_controller_serves_an_agent_of_the_first_protocol_and_refuses_one_of_a_later(make_cluster, tmp_path):
    cluster = make_cluster()
    token = cluster.out(STOKER, "invite", "old", "--trusted").split()[-1]
    identity = asyncio.run(NodeIdentity.join(tmp_path, token))

    async def be_newer():
        async with stream_of(identity, protocol=PROTOCOL + 1, version="9.0") as call:
            await call.read()

    with pytest.raises(grpc.aio.AioRpcError, match="upgrade the controller first"):
        asyncio.run(be_newer())

    async def be_older():
        """It names no protocol, sends no heartbeat and no time, and knows three orders."""
        async with stream_of(identity, version="0.0.1") as call:
            while not (await call.read()).acknowledged:
                pass
            job = await asyncio.to_thread(cluster.submit, "-w", "old", "--wrap", "true")
            while True:
                orders = await call.read()
                for order in orders.orders:
                    if order.HasField("start_step"):
                        ended = Report.StepEnded(
                            attempt=order.start_step.step.attempt, step_id=BATCH_STEP, exit=Exit(code=7)
                        )
                        await call.write(Reports(sequence=2, reports=[Report(step_ended=ended)]))
                    elif order.HasField("end_job"):
                        gone = Report.JobGone(attempt=order.end_job.attempt)
                        await call.write(Reports(sequence=3, reports=[Report(job_gone=gone)]))
                if orders.acknowledged == 3:
                    return job

    assert cluster.out("sacct", "-nPX", "-o", "State,ExitCode", "-j", asyncio.run(be_older())) == "FAILED|7:0"


def keeper_of(pid):
    """The keeper's forks have its command line too."""
    return [parent.pid for parent in psutil.Process(pid).parents() if "stoker_agent.keeper" in parent.cmdline()][-1]


def test_a_keeper_of_an_older_protocol_finishes_its_job_and_exits(make_cluster):
    cluster = make_cluster(start=False)
    epilog = cluster.script(f"echo epilog >>{cluster.work}/epilogs", "epilog")
    cluster.layout.config.write_text(f'[jobs]\nepilog = "{epilog}"\n')
    cluster.up()
    step = f"srun --overlap sh -c 'echo $$; {until('stop')}'"
    job = cluster.submit("--wrap", f"{step} >first & {until('upgraded')}; {step} >second; wait; exit 5")
    old = keeper_of(int(wait_until(lambda: cluster.read("first"), "the first step")))

    cluster.kill_agent()
    upgrade = "from stoker_agent.keeper import protocol\nprotocol.VERSION += 1\n"
    (cluster.home / "sitecustomize.py").write_text(upgrade)
    cluster.daemon_env = {"PYTHONPATH": str(cluster.home)}
    cluster.up()
    (cluster.work / "upgraded").touch()
    assert keeper_of(int(wait_until(lambda: cluster.read("second"), "the second step"))) != old
    assert is_running(old)
    (cluster.work / "stop").touch()
    assert cluster.finish(job) == "FAILED"
    assert cluster.out("sacct", "-nP", "-o", "ExitCode", "-j", job).split() == ["5:0", "5:0", "0:0", "0:0"]
    assert cluster.read("epilogs") == "epilog\n"
    wait_until(lambda: not is_running(old), "the old keeper to exit")


def test_a_store_from_a_newer_release_is_refused_untouched(make_cluster, tmp_path):
    cluster, newer = make_cluster(start=False), tmp_path / "store.db"
    cluster.layout.controller.mkdir()
    Store(newer).close()
    with closing(sqlite3.connect(newer, isolation_level=None)) as store:
        store.execute("PRAGMA user_version = 999")
        # As a controller that was killed leaves it, with its last commits still in the log.
        saved = [Path(shutil.copy(f"{newer}{suffix}", cluster.layout.controller)) for suffix in ("", "-wal")]
    before = [path.read_bytes() for path in saved]
    assert_refused(cluster.run(STOKER, "controller", check=False), "has schema version 999")
    assert [path.read_bytes() for path in saved] == before
