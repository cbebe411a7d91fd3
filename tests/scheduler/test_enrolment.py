"""Joining, revoking and deleting nodes."""

import pytest

from stoker.config.model import PartitionConfig
from stoker.errors import NotFound, StokerError, Untrusted
from stoker.trust.scope import Scope
from stoker_protos.controller_pb2 import NodeRevocation, NodeUpdate, ReservationUpdate
from stoker_protos.node_pb2 import Report
from stoker_scheduler.core import enrolment, events
from tests.scheduler.simulation import ADMIN, FOUND, Simulation


def revoke(sim, *nodes, delete=False):
    return sim.apply(events.RevocationOrdered(ADMIN, NodeRevocation(nodes=nodes, delete=delete)))


def invitation(sim, node):
    return Scope(node, serial=enrolment.next_serial(sim.cluster, node, sim.now))


@pytest.fixture
def undeclared():
    """Two nodes that the configuration does not name."""
    sim = Simulation(nodes=(), partitions=(PartitionConfig("main", default=True),))
    sim.connect("n1")
    sim.connect("n2")
    return sim


def test_a_revoked_node_loses_its_jobs_and_they_end_on_its_peers(sim):
    wide, brittle = sim.submit("-N2"), sim.submit("-w n2 --no-requeue")
    outcome = revoke(sim, "n2")
    assert (outcome.jobs_requeued, outcome.jobs_failed) == (1, 1)
    assert (sim.job(wide).attempt, sim.state(brittle)) == (1, "NODE_FAIL")
    assert sim.active["n1"] == set()
    assert sim.cluster.nodes["n2"].record.reason == "Revoked by root"


def test_a_revocation_outlasts_a_restart_and_what_the_node_had_already_sent(sim):
    revoke(sim, "n2")
    sim.apply(events.NodeReported("n2", [Report(inventory=type(FOUND)(cpus=1))]))
    del sim.active["n2"]
    sim.restart()
    with pytest.raises(Untrusted, match="stoker invite n2"):
        sim.connect("n2")
    assert sim.cluster.nodes["n2"].record.down


def test_resuming_does_not_hide_that_a_node_is_revoked(sim):
    revoke(sim, "n2")
    with pytest.raises(StokerError, match="n2 is revoked"):
        sim.apply(events.NodesUpdated(ADMIN, NodeUpdate(nodes=["n2"], state=NodeUpdate.RESUME)))


def test_only_an_invitation_from_after_the_revocation_brings_the_name_back(sim):
    earlier = invitation(sim, "n2")
    sim.now += 1
    revoke(sim, "n2")
    with pytest.raises(Untrusted, match="ask for another"):
        sim.apply(events.NodeJoined(earlier))
    sim.now -= 3600
    later = invitation(sim, "n2")
    sim.apply(events.NodeJoined(later))
    sim.connect("n2", scope=later)
    assert sim.state(sim.submit("-w n2")) == "RUNNING"


def test_a_join_shuts_out_the_machine_that_had_the_name_and_may_be_repeated(sim):
    first = invitation(sim, "n1")
    sim.apply(events.NodeJoined(first))
    second = invitation(sim, "n1")
    for _ in range(2):
        sim.apply(events.NodeJoined(second))
    sim.cluster.check_enrolled(second)
    for refused in (lambda: sim.connect("n1", scope=first), lambda: sim.apply(events.NodeJoined(first))):
        with pytest.raises(Untrusted):
            refused()


def test_a_node_that_joined_and_never_connected_can_be_revoked(sim):
    scope = invitation(sim, "n9")
    sim.apply(events.NodeJoined(scope))
    revoke(sim, "n9")
    with pytest.raises(Untrusted):
        sim.connect("n9", scope=scope)


def test_one_wrong_name_revokes_nothing(sim):
    with pytest.raises(NotFound, match="n3"):
        revoke(sim, "n1", "n3")
    with pytest.raises(StokerError, match="name each node"):
        revoke(sim, "ALL")
    assert sim.cluster.nodes["n1"].in_service and not sim.cluster.lowest_serials


def test_a_node_that_is_needed_is_not_deleted(sim, undeclared):
    with pytest.raises(StokerError, match=r"stoker\.toml names n1"):
        revoke(sim, "n1", delete=True)
    undeclared.submit("-w n1")
    with pytest.raises(StokerError, match="busy: drain n1"):
        revoke(undeclared, "n1", delete=True)
    reservation = ReservationUpdate(name="r", create=True, starts_at=undeclared.now, duration_minutes=5)
    reservation.nodes.names.append("n2")
    reservation.users.names.append("ada")
    undeclared.apply(events.ReservationSaved(reservation))
    with pytest.raises(StokerError, match="reservation r"):
        revoke(undeclared, "n2", delete=True)


def test_a_deleted_node_is_gone_for_good_and_nothing_trips_over_it(undeclared):
    sim = undeclared
    failed = sim.submit("-N2")
    sim.end_step(failed, code=1)
    sim.set_node("n2", NodeUpdate.DRAIN)
    waiting = sim.submit("-w n2")
    revoke(sim, "n2", delete=True)
    sim.apply(events.NodeDisconnected("n2"))
    assert not sim.job(failed).retained_until
    del sim.active["n2"]
    sim.restart()
    assert (list(sim.cluster.nodes), list(sim.cluster.partitions["main"].nodes)) == (["n1"], ["n1"])
    assert not sim.job(waiting).allocation
    assert sim.state(sim.submit()) == "RUNNING"
