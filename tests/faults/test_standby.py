"""Two controllers on PostgreSQL. `python -m benchmarks.takeover` is the long form."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from benchmarks.pair import HOSTS, Pair
from benchmarks.takeover import Stream, take_over
from stoker.layout import Layout
from stoker.trust import login
from tests.support.cluster import wait_until

# Each new job's transaction stops, with its locks, until the test lets it go on.
PAUSE = """
    CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {}; RETURN NULL; END $$;
    CREATE TRIGGER pause AFTER INSERT ON jobs FOR EACH ROW EXECUTE FUNCTION pause()"""


@pytest.fixture(scope="module")
def pair(postgres):
    """A job, and a laptop's token, are there from before the move to PostgreSQL."""
    with Pair('lease = "2s"\nnode_timeout = "4s"') as pair:
        pair.stream, pair.uri, pair.laptop = Stream(pair), postgres.new_database(), Layout(pair.home / "laptop")
        pair.stream.run_one()
        token = max(pair.run("stoker", "token", "create").stdout.split(), key=len)
        pair.run("stoker", "login", token, "--dir", pair.laptop.root)
        refusal = pair.run("stoker", "migrate", "--dir", pair.heads[HOSTS[0]].root, stdin=pair.uri, check=False)
        assert "the controller is running" in refusal.stderr
        pair.add_standby(pair.uri)
        yield pair


@pytest.fixture
def stream(pair, postgres):
    yield pair.stream
    print(pair.logs())
    assert pair.stream.faults() == []
    assert postgres.password not in pair.logs() and "Traceback" not in pair.logs()


@pytest.fixture
def admin(pair, postgres):
    with postgres.connect(pair.uri.rpartition("/")[2]) as sql:
        yield sql


@contextmanager
def pausing(admin, action):
    admin.execute(PAUSE.format(action))
    try:
        yield
    finally:
        admin.execute("DROP FUNCTION pause CASCADE")


def waiting_for(admin, event):
    query = "SELECT pid FROM pg_stat_activity WHERE wait_event = %s"
    return wait_until(lambda: admin.execute(query, [event]).fetchone())[0]


def test_all_say_who_leads_and_none_the_password(pair, stream, postgres):
    leader, standby = pair.settled()
    ping = pair.run("scontrol", "ping").stdout
    assert ping == f"Slurmctld(primary) at {leader} is UP\nSlurmctld(backup) at {standby} is UP\n"
    assert f"{leader} leads" in pair.run("stoker", "status").stdout
    assert pair.health(standby)["role"] == "standby" and pair.health(leader)["leader"] == leader
    shown = [pair.run("scontrol", "show", "config").stdout]
    for host in HOSTS:
        process = psutil.Process(pair.processes[host].pid)
        shown += [*process.cmdline(), *process.environ().values(), pair.heads[host].config.read_text()]
    assert postgres.password not in "".join(shown)


def test_the_standby_takes_over_with_no_job_lost_or_doubled(pair, stream):
    def ask_from_laptop():
        return pair.run("stoker", "status", "--json", STOKER_DIR=str(pair.laptop.root), check=False).stdout

    if pair.settled()[0] != HOSTS[0]:
        take_over(pair, stream)
    wait_until(lambda: ask_from_laptop() and HOSTS[1] in login.load(pair.laptop.login).controller_address)
    with stream.flowing():
        take_over(pair, stream)
    assert pair.settled()[0] == HOSTS[1]
    assert '"n1"' in ask_from_laptop()
    invitation = pair.run("stoker", "invite", "n2", "--dir", pair.heads[HOSTS[0]].root).stdout
    pair.run("stoker", "agent", "--join", max(invitation.split(), key=len), "--join-only", pair.home / "n2")


def test_a_takeover_amid_a_resize_leaks_nothing_and_admins_go_on_at_the_dead_leaders_machine(pair, stream):
    leader, _ = pair.settled()
    head, cloud = pair.heads[leader], pair.home / "cloud"
    (cloud / "machines").mkdir(parents=True)
    create = "touch machines/$1; sleep 600"
    for name, body in {"create": create, "delete": "rm -f machines/$1", "list": "ls machines"}.items():
        (cloud / name).write_text(f"#!/bin/sh\ncd {cloud}; {body}\n")
        (cloud / name).chmod(0o755)
    pair.run("stoker", "pool", "create", "burst", "--provider=command", "--size=1", f"--option=scripts={cloud}")
    wait_until((cloud / "machines" / "burst-1").exists)
    pair.stop(leader, signal.SIGKILL)
    try:
        assert list(head.controller.glob(".boot-*"))
        pair.run("stoker", "pool", "delete", "burst", "--dir", head.root)
        wait_until(lambda: "burst" not in pair.run("sinfo").stdout)
        assert not list((cloud / "machines").iterdir())
    finally:
        pair.start(leader)
    assert not list(head.controller.glob(".boot-*"))


def test_a_leader_that_was_frozen_amid_a_commit_wakes_as_the_standby(pair, stream, admin):
    leader, standby = pair.settled()
    frozen = pair.processes[leader]
    with ThreadPoolExecutor() as threads, pausing(admin, "PERFORM pg_advisory_xact_lock(1)"):
        admin.execute("SELECT pg_advisory_lock(1)")
        submitted = threads.submit(stream.run_one)
        waiting_for(admin, "advisory")
        frozen.send_signal(signal.SIGSTOP)
        try:
            admin.execute("SELECT pg_advisory_unlock(1)")
            submitted.result()
            wait_until(lambda: not pair.run("squeue", "-h").stdout)
            logged = admin.execute("SELECT count(*) FROM events").fetchone()
        finally:
            frozen.send_signal(signal.SIGCONT)
    assert pair.settled() == (standby, leader)
    assert frozen.poll() is None
    assert admin.execute("SELECT count(*) FROM events").fetchone() == logged


def test_a_commit_whose_reply_is_lost_makes_one_job(pair, stream, admin):
    """A commit that waits for a replica is made already. Here only that of a new job waits."""
    pair.settled()
    admin.execute("ALTER SYSTEM SET synchronous_commit = local")
    admin.execute("ALTER SYSTEM SET synchronous_standby_names = nobody")
    admin.execute("SELECT pg_reload_conf()")
    wait_until(lambda: admin.execute("SHOW synchronous_standby_names").fetchone() == ("nobody",))
    with ThreadPoolExecutor() as threads, pausing(admin, "PERFORM set_config('synchronous_commit', 'on', true)"):
        try:
            submitted = threads.submit(stream.run_one)
            admin.execute("SELECT pg_terminate_backend(%s)", [waiting_for(admin, "SyncRep")])
            submitted.result()
        finally:
            admin.execute("ALTER SYSTEM RESET ALL")
            admin.execute("SELECT pg_reload_conf()")


def test_jobs_outlast_the_database_and_all_resumes(pair, stream, postgres):
    pair.settled()
    wait = "touch began; until [ -e go ]; do sleep 0.1; done"
    job = pair.run("sbatch", "--parsable", "--no-requeue", "-o", "/dev/null", f"--wrap={wait}").stdout.strip()
    wait_until((pair.home / "began").exists)
    postgres.stop()
    try:
        wait_until(lambda: all("database" in pair.health(host).get("cause", "") for host in HOSTS))
        # With the restart, this outlasts node_timeout.
        refusal = pair.run("sbatch", "--wrap=true", check=False, STOKER_PATIENCE="2")
        assert refusal.returncode and refusal.stderr.count("waits for its database") == 2
        assert "Bring PostgreSQL back" in pair.run("stoker", "doctor", "--json", check=False).stdout
        backup = pair.run("stoker", "backup", "b.tar.gz", "--dir", pair.heads[HOSTS[0]].root, check=False)
        assert "cannot read the database" in backup.stderr
    finally:
        postgres.start()
    stream.run_one()
    (pair.home / "go").touch()
    wait_until(lambda: not pair.run("squeue", "-h").stdout)
    assert pair.run("sacct", "-DXnP", "-j", job, "-o", "State").stdout == "COMPLETED\n"


def test_a_backup_is_made_on_either_and_restores_to_sqlite(pair, stream):
    backup, folder = pair.home / "backup.tar.gz", pair.home / "restored"
    pair.run("stoker", "backup", backup, "--dir", pair.heads[pair.settled()[1]].root)
    assert "not final" in pair.run("stoker", "restore", backup, folder, "--final", check=False).stderr
    assert "stoker migrate" in pair.run("stoker", "restore", backup, folder).stdout
    assert "stoker migrate" in pair.run("stoker", "controller", folder, check=False).stderr
