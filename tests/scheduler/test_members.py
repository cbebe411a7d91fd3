"""Users, roles, tokens and the audit log, as the core decides them."""

import secrets
import sqlite3

import pytest

from stoker.config.model import AccessConfig, LimitsConfig
from stoker.errors import NotFound, NotPermitted, StokerError, Untrusted
from stoker_protos import access_pb2 as access
from stoker_protos.controller_pb2 import JobControl, JobSelector, NodeUpdate, StepSubmission
from stoker_protos.job_pb2 import Inheritance, User
from stoker_scheduler.core import events, listing, machine, members, tokens
from stoker_scheduler.core.events import Caller
from stoker_scheduler.core.selection import select_one
from stoker_scheduler.rpc import auditing
from tests.scheduler.simulation import ADA, ADMIN, BOB, Simulation

OPERATOR = Caller(User(name="olga"), access.OPERATOR)


def add(sim, name, **role):
    sim.apply(members.MembersAdded(ADMIN, access.MemberAddition(names=[name], **role)))


def remove(sim, name):
    return sim.apply(members.MembersDismissed(ADMIN, [name]))


def make_token(sim, caller=ADA, **fields):
    request = access.TokenRequest(user=caller.user, **fields)
    return sim.apply(tokens.TokenAsked(caller, request, secrets.token_hex(6), b"digest"))


def audit_log(sim):
    rows = sim.store.connection.execute("SELECT record FROM audit ORDER BY id")
    return [access.AuditEntry.FromString(record) for (record,) in rows]


def test_a_closed_cluster_knows_only_those_who_are_listed_also_after_a_restart():
    sim = Simulation(access=AccessConfig(open=False))
    add(sim, "ada", role=access.OPERATOR)
    add(sim, "ada")
    sim.restart()
    assert members.role_of(sim.cluster, "ada") == access.OPERATOR
    with pytest.raises(NotPermitted, match="stoker user add bob"):
        members.role_of(sim.cluster, "bob")


def test_removing_a_user_ends_all_that_is_theirs_and_nothing_else(sim):
    retained = sim.submit("--retain=1h")
    sim.end_step(retained)
    running, bobs = sim.submit("--retain=1h --retain-allocation --gpus=1"), sim.submit(caller=BOB)
    array, held = sim.submit("--array=1-100"), sim.submit("--hold")
    adas, other = make_token(sim), make_token(sim, BOB)

    outcome = remove(sim, "ada")

    assert (outcome.jobs_released, outcome.tokens_revoked) == (1, 1)
    assert sim.states(running, f"{array}_1", f"{array}_100", held, bobs) == [*["CANCELLED"] * 4, "RUNNING"]
    assert (list(sim.cluster.jobs), sim.cluster.retained) == ([bobs], {})
    assert [tokens.is_valid(token, sim.now) for token in (adas, other)] == [False, True]
    assert {(node, order.user or order.token_id) for node, order in sim.sent("revoke")} == {
        (node, holder) for node in ("n1", "n2") for holder in ("ada", adas.id)
    }


def test_a_job_that_was_about_to_be_requeued_does_not_outlive_its_user(sim):
    job = sim.submit()
    sim.nodes_answer = False
    sim.control(job, requeue=JobControl.Requeue())
    remove(sim, "ada")
    sim.nodes_answer = True
    sim.settle()
    assert sim.state(job) == "CANCELLED"
    with pytest.raises(StokerError, match="ada was removed"):
        sim.control(job, ADMIN, requeue=JobControl.Requeue())


def test_a_removed_user_is_refused_until_added_again_and_their_tokens_stay_dead(sim):
    token = make_token(sim)
    remove(sim, "ada")
    with pytest.raises(NotPermitted, match="was removed"):
        sim.submit()
    add(sim, "ada")
    assert sim.state(sim.submit()) == "RUNNING"
    with pytest.raises(Untrusted, match="revoked"):
        sim.submit(caller=Caller(ADA.user, token=token.id))


@pytest.mark.parametrize("fall", [remove, lambda sim, name: add(sim, name, role=access.OPERATOR)])
def test_a_former_admin_keeps_no_token_that_they_made_in_anothers_name(sim, fall):
    add(sim, "eve", role=access.ADMIN)
    as_root = access.TokenRequest(user=ADMIN.user, role=access.ADMIN)
    kept_back = sim.apply(tokens.TokenAsked(Caller(User(name="eve"), access.ADMIN), as_root, "id", b"digest"))
    roots_own = make_token(sim, ADMIN)
    fall(sim, "eve")
    assert [tokens.is_valid(token, sim.now) for token in (kept_back, roots_own)] == [False, True]


def test_a_node_that_was_away_hears_of_revocations_when_it_returns(sim):
    add(sim, "ada", role=access.ADMIN)
    sim.disconnect("n2")
    add(sim, "ada", role=access.OPERATOR)
    assert [node for node, _ in sim.sent("revoke")] == ["n1"]
    sim.restart()
    assert [(node, order.user) for node, order in sim.sent("revoke")] == [("n1", "ada"), ("n2", "ada")]


def test_an_operator_steers_a_job_but_cannot_see_into_it_or_redirect_it(sim):
    job = sim.submit("--hold", submit_line=b"sbatch --wrap secret")
    sim.update(job, "--time=5 --nice=-1", OPERATOR)
    for options in ("--output=/tmp/mine", "--chdir=/tmp", "--job-name=../x", "--mail-user=olga", "--container-image=x"):
        with pytest.raises(StokerError, match="only its owner or an admin"):
            sim.update(job, options, OPERATOR)
    with pytest.raises(NotPermitted):
        select_one(sim.cluster, JobSelector(job_id=job), OPERATOR)
    assert not listing.page_for(OPERATOR, [sim.job(job)]).jobs[0].submit_line
    sim.cancel(job, OPERATOR)
    assert sim.state(job) == "CANCELLED"


def test_a_token_expires_within_the_clusters_limit_and_makes_no_other():
    sim = Simulation(access=AccessConfig(token_seconds=60, max_token_seconds=3600))
    bearer = Caller(ADA.user, token=make_token(sim).id)
    with pytest.raises(StokerError, match="at most 01:00:00"):
        make_token(sim, seconds=3601)
    with pytest.raises(NotPermitted, match="cannot make another"):
        make_token(sim, bearer)
    sim.wait(59)
    sim.submit(caller=bearer)
    sim.wait(1)
    with pytest.raises(Untrusted, match="expired"):
        sim.submit(caller=bearer)


def test_a_link_is_used_once_and_soon_and_its_session_ends_by_itself(sim):
    link, late = make_token(sim, as_link=True), make_token(sim, as_link=True)
    assert not link.digest
    sim.wait(599)
    with pytest.raises(Untrusted):
        sim.apply(tokens.LinkUsed(link.id, b"guess", b"session"))
    sim.apply(tokens.LinkUsed(link.id, b"digest", b"session"))
    sim.restart()
    with pytest.raises(Untrusted, match="has been used"):
        sim.apply(tokens.LinkUsed(link.id, b"digest", b"another"))
    sim.wait(1)
    with pytest.raises(Untrusted, match="has expired"):
        sim.apply(tokens.LinkUsed(late.id, b"digest", b"session"))
    sim.submit(caller=Caller(ADA.user, token=link.id))
    assert not tokens.is_valid(sim.cluster.tokens[link.id], sim.now + 12 * 3600)


def test_a_session_does_not_outlast_the_token_that_asked_for_its_link(sim):
    laptop = make_token(sim, seconds=900)
    link = make_token(sim, Caller(ADA.user, token=laptop.id), as_link=True)
    assert sim.apply(tokens.LinkUsed(link.id, b"digest", b"session")).expires_at == laptop.expires_at
    sim.apply(tokens.TokensRevoked(ADA, [laptop.id]))
    assert not tokens.is_valid(sim.cluster.tokens[link.id], sim.now)


def test_only_its_user_or_an_admin_revokes_a_token(sim):
    token = make_token(sim)
    for stranger in (BOB, OPERATOR):
        with pytest.raises(NotFound):
            sim.apply(tokens.TokensRevoked(stranger, [token.id]))
    sim.apply(tokens.TokensRevoked(ADMIN, [token.id]))
    sim.restart()
    assert not tokens.is_valid(sim.cluster.tokens[token.id], sim.now)


def test_tokens_are_limited_and_old_ones_are_forgotten(sim):
    for _ in range(tokens.MAX_TOKENS_PER_USER):
        make_token(sim, seconds=1)
    with pytest.raises(StokerError, match="the limit"):
        make_token(sim)
    sim.wait(31 * 24 * 3600)
    fresh = make_token(sim)
    assert [token.id for token in sim.store.load().tokens] == [fresh.id]


@pytest.mark.parametrize("name", ["", "-rf", "two words", "a,b", "a/b", "line\n", "\x1b[2J", "x" * 257])
def test_what_cannot_be_a_login_name_is_refused(name):
    with pytest.raises(StokerError, match="Invalid user"):
        members.check_name(name)


def test_an_audit_entry_says_whether_its_action_was_refused(sim):
    drain = NodeUpdate(nodes=["n1"], state=NodeUpdate.DRAIN)
    with pytest.raises(StokerError):
        sim.apply(events.Audited(ADMIN.did("UpdateNodes", ""), events.NodesUpdated(ADMIN, drain)))
    control = JobControl(jobs=[JobSelector(job_id=99)], cancel=JobControl.Cancel())
    sim.apply(events.Audited(ADMIN.did("ControlJobs", ""), events.JobsControlled(ADMIN, control)))
    sim.submit("--nice=-5", OPERATOR)
    assert [(entry.user, entry.action, entry.refusal[:17]) for entry in audit_log(sim)] == [
        ("root", "UpdateNodes", "You must specify "),
        ("root", "ControlJobs", "1 failed. Invalid"),
        ("olga", "Submit", ""),
    ]


def test_denials_cannot_fill_the_audit_log_or_crowd_out_another_users():
    ration = auditing.DenialRation()
    assert sum(ration.take("ada", now=5) for _ in range(500)) == auditing.DENIALS_PER_USER
    assert (
        sum(ration.take(f"user{n}", now=6) for n in range(2000)) == auditing.DENIALS_IN_ALL - auditing.DENIALS_PER_USER
    )
    assert ration.take("ada", now=3605)


def test_a_long_request_is_cut_short_and_an_environment_is_left_out():
    control = JobControl(jobs=[JobSelector(job_id=n) for n in range(1, 200_001)], cancel=JobControl.Cancel())
    entry = auditing.entry_for(ADMIN, "ipv4:10.0.0.2:5", "ControlJobs", control)
    assert entry.details.endswith("jobs { job_id: 200 } cancel { } (and 199800 more jobs)")
    denial = auditing.entry_for_denial(BOB, "ipv4:10.0.0.2:5", "ControlJobs", control, "not yours")
    assert denial.details == f"({control.ByteSize()} bytes)"
    step = StepSubmission(job=JobSelector(job_id=7), inheritance=Inheritance(environment=[b"KEY=secret"]))
    assert auditing.entry_for(ADMIN, "ipv4:10.0.0.2:5", "StartStep", step).details == "job { job_id: 7 }"


@pytest.mark.parametrize("broken", ["audit", "members"])
def test_an_action_and_its_audit_entry_are_stored_together_or_not_at_all(sim, broken):
    sim.store.connection.execute(f"CREATE TRIGGER broken BEFORE INSERT ON {broken} BEGIN SELECT * FROM missing; END")
    addition = members.MembersAdded(ADMIN, access.MemberAddition(names=["ada"]))
    machine.apply(sim.cluster, events.Audited(ADMIN.did("AddUsers", ""), addition), sim.now)
    with pytest.raises(sqlite3.OperationalError):
        sim.settle()
    assert (audit_log(sim), sim.store.load().members) == ([], [])


def test_a_user_with_too_many_jobs_is_refused_and_another_is_not():
    sim = Simulation(limits=LimitsConfig(jobs_per_user=2))
    first = sim.submit("--hold", request_id=b"first")
    sim.submit("--hold --array=0-999999")
    with pytest.raises(StokerError, match="you have 2 jobs"):
        sim.submit()
    assert sim.submit("--hold", request_id=b"first") == first
    sim.submit(caller=BOB)
    sim.cancel(first)
    sim.submit()
