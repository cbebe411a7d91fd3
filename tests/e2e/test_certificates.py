"""Certificates that are renewed, that expire and that are revoked."""

import asyncio
import os
import pwd
import socket
import ssl
import time
from dataclasses import replace

import grpc
import pytest
from cryptography import x509

from stoker import channels
from stoker.config.ports import keep_ports
from stoker.errors import StokerError, Untrusted
from stoker.trust import signing
from stoker.trust.authority import Authority
from stoker.trust.node import NodeIdentity
from stoker_cli.admin.starting import _free_ports as free_ports
from stoker_protos.controller_pb2 import ClusterQuery
from stoker_protos.controller_pb2_grpc import ControllerStub
from stoker_protos.job_pb2 import User
from tests.support.cluster import STOKER, is_running, wait_until
from tests.support.operations import TWO_NODES, assert_refused, audited, await_entry, await_node, until

DAY = 24 * 3600
ME = pwd.getpwuid(os.geteuid()).pw_name
AS_ADMIN = ["--trusted"] if ME == "root" else ["--trusted", "--owner", ME]


def identity_of(cluster, node):
    return NodeIdentity.load(cluster.layout.node_identity(node))


def days_served(address):
    """What is left of the certificate that a server shows now."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(["h2"])
    host, _, port = address.rpartition(":")
    with socket.create_connection((host, int(port))) as plain, context.wrap_socket(plain) as connection:
        certificate = x509.load_der_x509_certificate(connection.getpeercert(binary_form=True))
    return round((certificate.not_valid_after_utc.timestamp() - time.time()) / DAY)


def status_with(identity, credential):
    async def ask():
        address = identity.controller_address
        async with channels.open_channel(address, channels.CONTROLLER_TLS_NAME, identity.authority) as channel:
            call = ControllerStub(channel).DescribeCluster(
                ClusterQuery(), metadata=[(channels.CREDENTIAL_KEY, credential)]
            )
            return await call.code()

    return asyncio.run(ask())


def expire(head, folder):
    """As if the node had been off for longer than its certificate lasted."""
    identity = NodeIdentity.load(folder)
    key = signing.public_pem(signing.load_key(identity.key))
    expired = Authority.open(head.layout.controller).certify_node(key, identity.scope, seconds=-60)
    replace(identity, certificate=expired).save(folder)


def test_every_certificate_is_renewed_with_no_restart(make_cluster):
    cluster = make_cluster(config="")
    [node] = cluster.nodes
    first, folder = identity_of(cluster, node), cluster.layout.node(node)
    servers = first.controller_address, f"127.0.0.1:{int((folder / 'port').read_text())}"
    assert list(map(days_served, servers)) == [30, 30]
    # With a longer life, they are as far through it as they would otherwise be after weeks.
    cluster.layout.config.write_text('[controller]\ncertificate_life = "90d"\n')
    cluster.run("scontrol", "reconfigure")
    await_entry(cluster.layout.agent_log(node), "renewed")
    assert list(map(days_served, servers)) == [90, 90]
    assert identity_of(cluster, node).expires_at > first.expires_at + 59 * DAY
    assert cluster.out("srun", "echo", "served") == "served"
    assert cluster.layout.agent_log(node).read_text().count("connected to the controller") == 1

    cluster.kill_agent()
    expire(cluster, cluster.layout.node_identity(node))
    with pytest.raises(StokerError):
        asyncio.run(identity_of(cluster, node).renew(cluster.layout.node_identity(node)))
    cluster.up()
    assert cluster.out("srun", "echo", "back") == "back"


def test_a_revoked_node_is_out_until_it_is_invited_again(make_cluster):
    cluster = make_cluster(config=TWO_NODES)
    job = cluster.submit("--wrap", f"echo $SLURMD_NODENAME $$; {until('stop')}")
    node, pid = wait_until(lambda: cluster.log(job).endswith("\n") and cluster.log(job).split(), "the job")
    identity = identity_of(cluster, node)
    credential = identity.vouch(User(name=ME))
    early = cluster.out(STOKER, "invite", node).split()[1:]
    assert status_with(identity, credential) == grpc.StatusCode.OK

    assert cluster.out(STOKER, "revoke", node) == f"Revoked {node}: 1 job requeued, 0 failed."
    assert status_with(identity, credential) == grpc.StatusCode.UNAUTHENTICATED
    with pytest.raises(Untrusted, match="revoked"):
        asyncio.run(identity.renew(cluster.layout.node_identity(node)))
    wait_until(lambda: not is_running(int(pid)), "the revoked node to kill its job")
    await_node(cluster, node, "down*")
    (cluster.work / "stop").touch()
    assert cluster.finish(job) == "COMPLETED"
    assert "1 node" in cluster.up().stdout
    assert_refused(cluster.run(STOKER, *early, check=False), "has been revoked")
    assert_refused(cluster.run("scontrol", "delete", f"NodeName={node}", check=False), "stoker.toml names")

    line = cluster.out(STOKER, "invite", node, *AS_ADMIN).split()[1:]
    cluster.run(STOKER, *line)
    await_node(cluster, node, "idle")
    assert cluster.out("srun", "-w", node, "echo", "back") == "back"
    assert status_with(identity, credential) == grpc.StatusCode.UNAUTHENTICATED
    assert audited(cluster)[-6:] == [
        *[("Invite", True), ("RevokeNodes", True), ("Join", False), ("RevokeNodes", False)],
        *[("Invite", True), ("Join", True)],
    ]


def test_a_controller_and_a_node_are_one_command_each_and_an_expired_node_is_told_its_way_back(make_cluster):
    head, node = make_cluster(start=False), make_cluster(start=False)
    head.layout.config.write_text("personal = false\nenforce = false\n")
    keep_ports(head.layout, *free_ports())
    head.start(STOKER, "controller", "--host", "127.0.0.1")

    def invitation():
        return head.out(STOKER, "invite", "far", *AS_ADMIN, env={"STOKER_PATIENCE": "60"}).split()[1:]

    line = invitation()
    node.run(STOKER, *line, "--join-only")
    expire(head, node.layout.node_identity("far"))
    with node.layout.agent_log("far").open("a") as log:
        node.start(STOKER, *line, stderr=log)
    await_entry(node.layout.agent_log("far"), "has expired: run `stoker invite far`")
    assert "takes that up by itself" in node.run(STOKER, *invitation()).stderr
    await_node(node, "far", "idle")
    job = node.submit("-w", "far", "--wait", "--wrap", "echo $SLURMD_NODENAME")
    assert node.log(job) == "far\n"

    await_node(node, "far", "idle")
    head.run(STOKER, "revoke", "--delete", "far")
    assert_refused(node.run("squeue", check=False), "far has been revoked")
    assert_refused(head.run(STOKER, "revoke", "far,near", check=False), "there is no")
