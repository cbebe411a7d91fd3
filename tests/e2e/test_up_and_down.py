import fcntl
import os
import signal
import socket
import stat
import subprocess
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from stoker.config.ports import load_config
from tests.support.cluster import REFERENCE_SLURM_CONF, is_running, wait_until


def pids_of_daemons(cluster):
    return {path.stem: int(path.read_text()) for path in cluster.root.glob("*.pid")}


def processes_naming(folder):
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if str(folder) in " ".join(process.info["cmdline"] or [])
    ]


def start_sleeper(cluster, *options):
    """A job whose script notes a SIGTERM, with a daemonised child. Returns the job and that child."""
    script = cluster.script("trap 'echo warned; exit' TERM; setsid sleep 600 & echo $! >child; sleep 600 & wait")
    job = cluster.submit(*options, script)
    return job, int(wait_until(lambda: cluster.read("child").strip()))


def test_with_no_configuration_this_machine_is_the_cluster(make_cluster):
    cluster = make_cluster(start=False)
    state = cluster.home / "state"
    plain = {"STOKER_DIR": None, "XDG_STATE_HOME": str(state), "PATH": cluster.environ["PATH"].partition(":")[2]}
    try:
        source = cluster.out("stoker", "up", env=plain).splitlines()[-1]
        assert source.split() == [".", str(state / "stoker" / "env")]
        lines = cluster.out("sh", "-c", f"{source}; {source}; srun echo hello; echo $STOKER_DIR; echo $PATH", env=plain)
        assert lines.splitlines() == ["hello", str(state / "stoker"), f"{state}/stoker/bin:{plain['PATH']}"]
    finally:
        cluster.run("stoker", "down", env=plain)


def test_a_slurm_conf_gives_an_agent_for_each_node_on_loopback_alone(make_cluster):
    cluster = make_cluster(slurm_conf=REFERENCE_SLURM_CONF, start=False)
    result = cluster.up()
    assert "2 nodes, 8 CPUs, 15.6 GB, 4 GPUs" in result.stdout
    assert "placeholders on node[1-2]" in result.stderr
    assert cluster.out("sinfo", "-h", "-o", "%P %N %t").splitlines() == ["main* node[1-2] idle", "debug node1 idle"]
    pids = pids_of_daemons(cluster)
    assert set(pids) == {"controller", "agent-node1", "agent-node2"}
    sockets = [each for pid in pids.values() for each in psutil.Process(pid).net_connections()]
    assert {each.laddr.ip.removeprefix("::ffff:") for each in sockets} == {"127.0.0.1"}
    assert stat.S_IMODE(cluster.layout.controller.stat().st_mode) == 0o700


def test_up_again_starts_only_what_is_not_running(private_cluster):
    before = pids_of_daemons(private_cluster)
    assert "already up" in private_cluster.up().stdout
    private_cluster.kill_agent("node2")
    private_cluster.up()
    after = pids_of_daemons(private_cluster)
    assert [name for name in before if before[name] != after[name]] == ["agent-node2"]
    assert private_cluster.out("srun", "-w", "node2", "printenv", "SLURMD_NODENAME") == "node2"


def test_a_restart_rewrites_no_file_for_the_disk_may_be_full(private_cluster):
    cluster = private_cluster
    node = cluster.layout.node(cluster.nodes[0])
    files = [cluster.layout.env, node / "cgroups.json", node / "port"]
    before = [path.stat().st_mtime_ns for path in files]
    cluster.kill_agent()
    cluster.up()
    assert [path.stat().st_mtime_ns for path in files] == before


def test_two_ups_at_once_make_one_cluster(make_cluster):
    cluster = make_cluster(start=False)
    ups = [cluster.start("stoker", "up") for _ in range(2)]
    assert sorted("already up" in up.communicate()[0] for up in ups) == [False, True]
    assert [up.returncode for up in ups] == [0, 0]


@pytest.mark.parametrize("crashed", [False, True], ids=["running", "crashed"])
def test_down_cancels_the_jobs_and_leaves_nothing(make_cluster, crashed):
    cluster = make_cluster()
    running, child = start_sleeper(cluster, "--exclusive", "--retain=1h")
    waiting = cluster.submit("--array=1-100", "--wrap", "touch ran")
    own_cgroups = set(Path("/proc/self/cgroup").read_text().splitlines())
    cgroups = [
        line.split(":", 2)[2] for line in set(Path(f"/proc/{child}/cgroup").read_text().splitlines()) - own_cgroups
    ]
    scratch = psutil.Process(child).environ()["TMPDIR"]
    if crashed:
        cluster.kill_controller()
        cluster.kill_agent()

    assert "2 jobs cancelled" in cluster.down().stdout
    assert "warned" in cluster.log(running)
    assert not is_running(child)
    assert processes_naming(cluster.root) == []
    assert not os.path.exists(scratch)
    mounts = [Path("/sys/fs/cgroup"), *Path("/sys/fs/cgroup").glob("*")]
    assert [mount for mount in mounts for name in cgroups if (mount / name.lstrip("/")).exists()] == []
    assert "stoker up" in cluster.run("squeue", check=False).stderr
    assert "cancelled" not in cluster.down().stdout

    cluster.up()
    assert {cluster.state(running), cluster.state(waiting)} == {"CANCELLED"}
    assert not (cluster.work / "ran").exists()


def test_ports_are_kept_unless_another_program_takes_them(make_cluster):
    cluster = make_cluster()
    first = load_config(cluster.layout).controller
    cluster.kill_controller()
    cluster.up()
    assert load_config(cluster.layout).controller == first
    cluster.down()
    with socket.create_server(("127.0.0.1", first.node_port)):
        cluster.up()
        assert cluster.out("srun", "echo", "moved") == "moved"


def test_a_daemon_that_cannot_start_is_quoted_and_the_others_are_stopped(make_cluster):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cluster = make_cluster(config=f"[controller]\nport = {taken.getsockname()[1]}", start=False)
        result = cluster.run("stoker", "up", check=False)
    assert result.returncode == 1
    assert result.stderr.startswith("stoker: error: the controller did not start: cannot listen on 127.0.0.1:")
    assert result.stderr.count("\n") == 1
    assert processes_naming(cluster.root) == []


def test_a_changed_configuration_is_pointed_out_and_applied_by_a_restart(make_cluster):
    cluster = make_cluster(config='[[partitions]]\nname = "old"')
    cluster.layout.config.write_text('[[partitions]]\nname = "new"')
    assert "has changed" in cluster.up().stderr
    cluster.kill_controller()
    assert "has changed" not in cluster.up().stderr
    assert cluster.out("sinfo", "-h", "-o", "%R") == "new"


def test_another_slurm_conf_is_applied_at_once_or_refused_and_leaves_no_node_behind(make_cluster):
    cluster = make_cluster(start=False)

    def up(text):
        return cluster.run("stoker", "up", "--slurm-conf", cluster.script(f"#!\n{text}", "slurm.conf"), check=False)

    up("NodeName=a CPUs=2")
    job = cluster.submit("--wrap", "sleep 600")
    cluster.await_state(job, "RUNNING")
    up("NodeName=a CPUs=3")
    assert (cluster.out("sinfo", "-h", "-o", "%N %c"), cluster.state(job)) == ("a 3", "RUNNING")
    assert "is up with a, which that file lacks" in up("NodeName=b").stderr
    cluster.down()
    up("NodeName=b")
    assert cluster.out("sinfo", "-h", "-o", "%N") == "b"


def test_an_ordinary_user_needs_no_root_and_root_keeps_out(make_cluster, other_user):
    cluster = make_cluster(user=other_user)
    assert cluster.out("srun", "id", "-un") == other_user
    result = cluster.run("stoker", "down", user="root", check=False)
    assert (result.returncode, f"belongs to {other_user}" in result.stderr) == (1, True)


def test_locks_on_all_that_other_users_can_read_keep_no_daemon_from_restarting(private_cluster):
    cluster = private_cluster
    cluster.kill_controller()
    cluster.kill_agent()
    with ExitStack() as held:
        for path in (*cluster.root.iterdir(), *cluster.layout.bin.iterdir()):
            if path.is_file() and path.stat().st_mode & stat.S_IROTH:
                file = held.enter_context(path.open("rb"))
                fcntl.flock(file, fcntl.LOCK_SH)
                fcntl.lockf(file, fcntl.LOCK_SH)
        cluster.up()
    assert cluster.out("srun", "echo", "back") == "back"


@pytest.mark.parametrize("command", ["up", "controller"])
def test_a_folder_that_others_may_write_to_is_refused(make_cluster, command):
    cluster = make_cluster(start=False)
    result = cluster.run("stoker", command, cluster.work, check=False)
    assert (result.returncode, "other users may write to" in result.stderr) == (1, True)
    assert os.listdir(cluster.work) == []


def test_a_folder_with_a_long_and_awkward_name(make_cluster):
    cluster = make_cluster(start=False)
    folder = cluster.home / ("it's a $cluster é \udcff" + "x" * 120)
    try:
        advice = cluster.out("stoker", "up", folder, umask=0o077).splitlines()[-1]
        assert cluster.out("sh", "-c", f'{advice} && [ "$STOKER_DIR" = "$0" ] && srun echo hello', folder) == "hello"
        assert stat.S_IMODE(folder.stat().st_mode) == 0o755
    finally:
        cluster.run("stoker", "down", folder)
    assert processes_naming(folder) == []


def test_a_controller_and_an_invited_agent_in_the_foreground(make_cluster):
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = f"[controller]\nport = {first.getsockname()[1]}\nnode_port = {second.getsockname()[1]}"
    head, node = make_cluster(config=ports, start=False), make_cluster(start=False)
    controller = head.start("stoker", "controller", stderr=subprocess.DEVNULL)
    invitation = wait_until(lambda: head.run("stoker", "invite", "gpu01", "--trusted", check=False).stdout.split())
    assert "gpu01 is a node" in node.out(*invitation, "--join-only")
    refusal = node.run("stoker", "agent", "--listen", "127.0.0.1:1:2", check=False).stderr
    assert refusal.splitlines()[-1].startswith("stoker: error: cannot listen on")
    agent = node.start("stoker", "agent", stderr=subprocess.DEVNULL)
    wait_until(lambda: node.layout.door("gpu01").exists() and node.out("sinfo", "-h", "-o", "%t") == "idle")
    assert node.out("srun", "printenv", "SLURMD_NODENAME") == "gpu01"

    stranger = make_cluster(start=False)
    for cluster, command, complaint in [
        (head, ["stoker", "controller"], f"the controller is already running, as process {controller.pid}"),
        (node, ["stoker", "agent"], f"the agent of gpu01 is already running, as process {agent.pid}"),
        (node, ["stoker", "up"], "a node of another machine's cluster"),
        (stranger, invitation, "used"),
    ]:
        result = cluster.run(*command, check=False)
        assert (result.returncode, complaint in result.stderr) == (1, True), result.stderr

    for daemon in (agent, controller):
        daemon.send_signal(signal.SIGTERM)
        assert daemon.wait() == 0
