"""The controller's guards, over real TLS, with keys that the test holds."""

import asyncio
import importlib
import sqlite3
import time
from pathlib import Path

import grpc
import pytest
from cryptography import x509
from google.protobuf import message_factory

import stoker_protos
from stoker import channels
from stoker.config.ports import load_config
from stoker.errors import Untrusted
from stoker.trust import signing
from stoker.trust.authority import Authority
from stoker.trust.calls import CALLS, Proof
from stoker.trust.node import NodeIdentity
from stoker.trust.scope import Scope
from stoker_protos import controller_pb2 as api
from stoker_protos.access_pb2 import USER
from stoker_protos.controller_pb2_grpc import ControllerStub
from stoker_protos.job_pb2 import Attempt, User
from stoker_protos.node_pb2 import Hello, Reports
from stoker_protos.node_pb2_grpc import NodesStub
from stoker_protos.tasks_pb2_grpc import TasksStub
from stoker_protos.trust_pb2 import Credential

Code = grpc.StatusCode


def invite(cluster, scope):
    return Authority.open(cluster.layout.controller).invite(load_config(cluster.layout).controller.address, scope)


def join(cluster, folder, scope):
    return asyncio.run(NodeIdentity.join(folder, invite(cluster, scope)))


def call(identity, credential, method, request):
    """The reply, the first if there are several, or the status of the refusal."""

    async def ask():
        address = identity.controller_address
        async with channels.open_channel(address, channels.CONTROLLER_TLS_NAME, identity.authority) as channel:
            metadata = [(channels.CREDENTIAL_KEY, credential)] if credential else []
            pending = getattr(ControllerStub(channel), method)(request, metadata=metadata)
            try:
                return await (pending.read() if hasattr(pending, "read") else pending)
            except grpc.aio.AioRpcError as failure:
                return failure.code()

    return asyncio.run(ask())


@pytest.fixture
def node(cluster, tmp_path):
    """An ordinary node of the cluster, which never connects."""
    return join(cluster, tmp_path / "node", Scope("guest"))


def services():
    """Of every .proto file, so that a new service cannot stay out of the table either."""
    names = (path.stem for path in Path(stoker_protos.__file__).parent.glob("*_pb2.py"))
    files = (importlib.import_module(f"stoker_protos.{name}").DESCRIPTOR for name in names)
    return {name: service for file in files for name, service in file.services_by_name.items()}


def empty_request(method):
    return message_factory.GetMessageClass(method.input_type)()


def test_every_call_of_every_service_is_in_the_table():
    declared = {name: set(service.methods_by_name) for name, service in services().items()}
    assert declared == {name: set(rules) for name, rules in CALLS.items()}


def test_the_table_asks_for_the_proof_that_each_guard_checks():
    unproven = {name for name, rule in CALLS["Controller"].items() if rule.proof is not Proof.IDENTITY}
    assert unproven == {"Join", "SignIn"}
    assert {rule.proof for rule in CALLS["Nodes"].values()} == {Proof.CERTIFICATE}
    assert {rule.proof for rule in CALLS["Tasks"].values()} == {Proof.PERMIT}


def test_every_call_that_needs_a_role_is_refused_without_it(node):
    for method in services()["Controller"].methods:
        if CALLS["Controller"][method.name].role != USER:
            refusal = call(node, node.vouch(User(name="ada")), method.name, empty_request(method))
            assert refusal == Code.PERMISSION_DENIED, method.name


def test_no_call_of_a_node_is_answered_without_a_permit(cluster, node):
    served = call(node, node.vouch(User(name="ada")), "DescribeCluster", api.ClusterQuery()).nodes[0]

    async def ask(method):
        async with channels.open_channel(
            served.address, channels.node_tls_name(served.name), node.authority
        ) as channel:
            request = empty_request(method)
            pending = getattr(TasksStub(channel), method.name)(iter([request]) if method.client_streaming else request)
            return await pending.code()

    for method in services()["Tasks"].methods:
        assert asyncio.run(ask(method)) == Code.UNAUTHENTICATED, method.name


def test_no_call_is_answered_without_a_credential(node):
    for method in api.DESCRIPTOR.services_by_name["Controller"].methods:
        assert call(node, b"", method.name, empty_request(method)) == Code.UNAUTHENTICATED, method.name


def test_a_credential_must_be_whole_fresh_and_from_this_cluster(node, tmp_path):
    ada = User(name="ada")
    certificate = x509.load_pem_x509_certificate(node.certificate)
    expired = signing.sign(Credential(user=ada, expires_at=time.time() - 1), signing.load_key(node.key), certificate)
    key = signing.new_key()
    elsewhere = Authority.open(tmp_path / "other").certify_node(signing.public_pem(key), Scope("guest"))
    foreign = NodeIdentity(signing.key_pem(key), elsewhere, b"", "", "").vouch(ada)
    for credential in (expired, foreign, node.vouch(ada).replace(b"ada", b"bob"), b"noise"):
        assert call(node, credential, "DescribeCluster", api.ClusterQuery()) == Code.UNAUTHENTICATED
    assert call(node, node.vouch(ada), "DescribeCluster", api.ClusterQuery()).caller.name == "ada"


def test_a_node_vouches_only_within_its_scope(cluster, node, tmp_path):
    desk = join(cluster, tmp_path / "desk", Scope("desk", owner="ada"))
    for identity, name in ((node, "root"), (desk, "bob")):
        assert (
            call(node, identity.vouch(User(name=name)), "DescribeCluster", api.ClusterQuery()) == Code.UNAUTHENTICATED
        )
    drain = api.NodeUpdate(nodes=["node1"], state=api.NodeUpdate.DRAIN, reason="test")
    assert call(desk, desk.vouch(User(name="ada")), "UpdateNodes", drain) == Code.PERMISSION_DENIED


def test_another_user_sees_a_job_but_not_what_it_runs(cluster, node):
    job = api.JobSelector(job_id=int(cluster.submit("--hold", "--wrap", "echo secret")))
    stranger = node.vouch(User(name="stranger"))
    page = call(node, stranger, "ListJobs", api.JobQuery(jobs=[job]))
    assert page.jobs[0].request.name == b"wrap" and b"secret" not in page.SerializeToString()
    for method, request in (
        ("GetScript", job),
        ("GetEvents", job),
        ("AccessJob", api.AccessRequest(job=job)),
        ("AwaitJob", api.JobWait(job_id=job.job_id)),
        ("StartStep", api.StepSubmission(job=job)),
    ):
        assert call(node, stranger, method, request) == Code.PERMISSION_DENIED, method


def test_no_listing_shows_another_user_a_script_variable_argument_or_output(cluster, node):
    secret = {"VALUE": "hush-value"}
    jobs = [
        cluster.submit("--wrap", "echo hush-script; srun -n1 sh -c 'echo hush-output >&2; exit 3' hush", env=secret),
        cluster.submit("--export=ALL,OTHER=hush-export", cluster.script("srun -J name hush-missing"), "hush-argument"),
    ]
    assert [cluster.finish(job) for job in jobs] == ["FAILED", "FAILED"]
    stranger = node.vouch(User(name="stranger"))
    query = api.JobQuery(
        jobs=[api.JobSelector(job_id=int(job)) for job in jobs], include_ended=True, include_steps=True
    )
    page = call(node, stranger, "ListJobs", query)
    assert (len(page.jobs), len(page.steps)) == (2, 4)
    view = call(node, stranger, "DescribeCluster", api.ClusterQuery(with_retained=True))
    assert b"hush" not in page.SerializeToString() + view.SerializeToString()


def test_an_invitation_admits_one_key(cluster, tmp_path):
    token = invite(cluster, Scope("guest"))
    assert asyncio.run(NodeIdentity.join(tmp_path / "first", token)).scope == Scope("guest")
    with pytest.raises(Untrusted, match="has been used"):
        asyncio.run(NodeIdentity.join(tmp_path / "second", token))
    with pytest.raises(Untrusted, match="not a whole token"):
        asyncio.run(NodeIdentity.join(tmp_path / "third", token[:-40]))


def test_a_permit_opens_one_node_and_passes_for_nothing_else(cluster, node):
    authority = Authority.open(cluster.layout.controller)
    permit = authority.permit(Attempt(job_id=7), "guest", "ada")
    assert node.check_permit(permit).attempt.job_id == 7
    for other in (authority.permit(Attempt(job_id=7), "node1", "ada"), node.vouch(User(name="ada"))):
        with pytest.raises(Untrusted):
            node.check_permit(other)
    with pytest.raises(Untrusted):
        authority.check_invitation(permit)


def test_the_nodes_port_needs_a_certificate(node):
    async def connect():
        async with channels.open_channel(node.nodes_address, channels.CONTROLLER_TLS_NAME, node.authority) as channel:
            await NodesStub(channel).Connect(iter([Reports(hello=Hello())])).read()

    with pytest.raises(grpc.aio.AioRpcError) as refusal:
        asyncio.run(connect())
    assert refusal.value.code() == Code.UNAVAILABLE


def test_a_submission_that_cannot_be_stored_is_not_acknowledged_and_harms_no_job(private_cluster):
    cluster = private_cluster
    running = cluster.submit("--wrap", "until [ -e stop ]; do sleep 0.05; done")
    cluster.await_state(running, "RUNNING")
    store = sqlite3.connect(cluster.layout.controller / "store.db", isolation_level=None)
    store.execute("CREATE TRIGGER broken BEFORE INSERT ON blobs BEGIN SELECT * FROM missing_table; END")
    refused = cluster.run("sbatch", "--wrap", "true", check=False, env={"STOKER_PATIENCE": "0"})
    store.execute("DROP TRIGGER broken")
    store.close()
    assert (refused.returncode, refused.stdout, refused.stderr.count("\n")) == (1, "", 1)
    assert "cannot write to its store" in refused.stderr
    assert cluster.out("squeue", "-h", "-o", "%i") == running
    (cluster.work / "stop").touch()
    assert cluster.finish(running) == "COMPLETED"


def test_many_submissions_are_the_callers_own_and_are_refused_whole_past_the_limit(node):
    def submit(count, **fields):
        job = api.Submission(script=b"#!/bin/sh\n#SBATCH --hold\n", submit_directory=b"/", **fields)
        return call(node, node.vouch(User(name="sweeper")), "SubmitMany", api.Submissions(submissions=[job] * count))

    assert submit(10_001, request_id=b"a") == submit(1) == Code.FAILED_PRECONDITION
    assert submit(1, request_id=b"a", test_only=True) == Code.FAILED_PRECONDITION
    first, repeated = submit(2, request_id=b"a").receipts
    page = call(node, node.vouch(User(name="sweeper")), "ListJobs", api.JobQuery(users=["sweeper"]))
    assert [job.id for job in page.jobs] == [first.job_id] == [repeated.job_id]
