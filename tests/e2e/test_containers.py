"""Steps in containers: what they find there, and what is refused."""

import json
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess

import pytest

from stoker_agent.cgroups import probe
from tests.support.cluster import PATIENCE_SECONDS, STOKER, need, need_root, wait_until
from tests.support.containers import ONE_NODE, holders, image_option, leftovers, shell
from tests.support.terminal import Terminal


@pytest.fixture
def image(images):
    return image_option(images.oci_archive)


def lines(cluster, *arguments, **options):
    *words, script = arguments
    return cluster.out("srun", *words, "sh", "-ec", script, **options).splitlines()


@pytest.fixture(params=["the agent's own user", "a user of a root agent", "a rootless agent"])
def served(request, make_cluster):
    """A cluster, and who submits to it."""
    if request.param == "the agent's own user":
        return request.getfixturevalue("cluster"), pwd.getpwuid(os.geteuid()).pw_name
    user = request.getfixturevalue("other_user")
    return make_cluster(user=user) if "rootless" in request.param else request.getfixturevalue("cluster"), user


def test_a_job_runs_as_its_user_and_is_found_again_as_it_ended(served, image):
    cluster, user = served
    as_user = {"user": user} if os.geteuid() == 0 else {}
    script = """echo "$0 $(id -un) $PWD"; grep NoNewPrivs /proc/self/status; squeue -h -j $SLURM_JOB_ID -o %u
        echo layer >/usr/left; echo tmp >/tmp/left; echo scratch >$TMPDIR/left; srun cat /usr/left
        srun --container-remap-root sh -c 'id -u; chown 7:7 /usr/left && scontrol show hostnames a[1-2]'; exit 3"""
    job = cluster.submit(image, "--wrap", script, env={"MARK": "kept"}, **as_user)
    assert cluster.finish(job) == "FAILED"
    expected = [f"/usr/config/user_script {user} /srv", "NoNewPrivs:\t1", user, "layer", "0", "a1", "a2"]
    assert cluster.log(job).splitlines() == expected
    assert not holders(cluster)

    look = 'cat /usr/left /tmp/left $TMPDIR/left; echo "$MARK $FROM_IMAGE $PWD"; echo more >>/usr/left'
    assert shell(cluster, job, look, **as_user).split() == ["layer", "tmp", "scratch", "kept", "yes", "/srv"]
    wait_until(lambda: not holders(cluster), "the container to close behind the shell")
    assert shell(cluster, job, "cat /usr/left", **as_user).split() == ["layer", "more"]
    cluster.run(STOKER, "release", job, **as_user)
    wait_until(lambda: not list(cluster.root.glob(f"nodes/*/containers/{job}.*")), "its files to go")


@pytest.mark.usefixtures("fuse")
def test_a_container_has_the_jobs_volumes_and_its_log_in_one(cluster, image, s3, other_user):
    bucket = s3.bucket()
    options = [f"--volume=s3://{bucket.name}:/mnt/test", f"--volume={cluster.work}:/work:ro", "-o", "/mnt/test/%j.out"]
    script = (
        "touch /work/no 2>/dev/null || echo first >/mnt/test/a; srun --container-remap-root cat /mnt/test/a; exit 1"
    )
    job = cluster.submit(image, *options, "--wrap", script, env=s3.env, user=other_user)
    cluster.finish(job)
    assert (bucket / f"{job}.out").read_text() == "first\n"
    shell(cluster, job, "cp /mnt/test/a /mnt/test/b", user=other_user)
    wait_until((bucket / "b").exists, "the shell's file to be uploaded")

    job = cluster.submit("--container-image=/no/such.sqsh", *options, "--wrap", "true", env=s3.env, user=other_user)
    assert cluster.finish(job) == "FAILED"
    assert "/no/such.sqsh" in (bucket / f"{job}.out").read_text()


def test_a_user_gains_nothing_and_keeps_their_groups(cluster, image, third_user):
    group = f"stoker-{secrets.token_hex(3)}"
    subprocess.run([need("groupadd"), "--users", third_user, group], check=True)
    try:
        for name, owners in (("shared", group), ("secret", "root")):
            (cluster.work / name).mkdir(mode=0o750)
            (cluster.work / name / "file").write_text(name)
            shutil.chown(cluster.work / name, group=owners)
        script = "cat /work/shared/file; echo; grep CapEff /proc/self/status; ! cat /work/secret/file"
        mounts = f"--container-mounts={cluster.work}:/work,{cluster.work}/shared:/shared"
        assert lines(cluster, image, mounts, script, user=third_user) == ["shared", f"CapEff:\t{0:016}"]
    finally:
        subprocess.run([need("groupdel"), group], check=True)
    as_root = [image, "--container-remap-root", f"--container-mounts={cluster.work}:/work"]
    assert lines(cluster, *as_root, "id -u; ! cat /work/secret/file", user=third_user) == ["0"]
    refused = cluster.run(
        "srun", image, f"--container-mounts={cluster.work}/secret:/s", "true", user=third_user, check=False
    )
    assert f"cannot mount {cluster.work}/secret: Permission denied" in refused.stderr


def test_the_images_variables_beat_the_hosts_unless_they_are_named(cluster, image):
    host = {"FROM_IMAGE": "host", "OTHER": "host", "LANG": "xx_XX"}
    script = 'echo "$FROM_IMAGE $OTHER [$LANG] [$ENTERED] $PATH"'
    path = f"{cluster.layout.bin}:/usr/local/bin:/usr/bin:/bin"
    assert lines(cluster, image, script, env=host) == [f"yes host [] [] {path}"]
    named = ["--container-env=FROM_IMAGE,LANG", "--container-entrypoint"]
    assert lines(cluster, image, *named, script, env=host) == [f"host host [xx_XX] [yes] {path}"]


def test_mounts_the_working_directory_and_a_read_only_root(cluster, image):
    mounts = f"--container-mounts={cluster.work}:/new/rw,{cluster.work}:/ro:ro,/etc/passwd:/hosts-file"
    script = "echo hi >made; cat /ro/made; touch /ro/no || touch /no || pwd; touch /tmp/yes; test -s /hosts-file"
    options = [mounts, "--container-workdir=/new/rw", "--container-readonly"]
    assert lines(cluster, image, *options, script) == ["hi", "/new/rw"]
    assert sorted(path.name for path in cluster.work.iterdir()) == ["made"]


def test_the_home_folder_is_mounted_only_when_asked_for(cluster, image):
    home = pwd.getpwuid(os.geteuid()).pw_dir
    identity = f'stat -c %d:%i "{home}"'
    hosts = cluster.sh(identity).stdout.split()
    assert lines(cluster, image, "--container-mount-home", identity) == hosts
    assert lines(cluster, image, f"{identity} || echo absent") != hosts


def test_shared_memory_is_as_large_as_the_job_and_the_network_is_the_hosts(cluster, image):
    script = "df -m /dev/shm | awk 'NR == 2 { print $2 }'; readlink /proc/self/ns/net; stat -f -c %T /tmp"
    size, network, tmp = lines(cluster, image, "--mem=3000", script)
    assert (size, network) == ("3000", os.readlink("/proc/self/ns/net"))
    assert tmp != "tmpfs"


def test_steps_run_in_their_jobs_container_on_each_node(cluster, image):
    script = """touch /first; export FROM_IMAGE=changed; cd /etc
        srun -l sh -c 'echo $(cat greeting) $FROM_IMAGE $(ls /first 2>/dev/null)' | sort
        srun -N1 -n1 -o /tmp/%t.out echo inside; cat /tmp/0.out"""
    job = cluster.submit("-N2", image, "--wrap", script)
    assert cluster.finish(job) == "COMPLETED"
    expected = ["0: hello from the image changed /first", "1: hello from the image changed", "inside"]
    assert cluster.log(job).splitlines() == expected
    assert cluster.out("salloc", "-Q", image, "srun", "pwd") == "/srv"


def test_a_named_container_lasts_for_the_job_and_others_for_their_step(cluster, image):
    script = f"""set -e; srun {image} touch /mine; srun {image} test ! -e /mine
        srun {image} --container-name=c touch /mine
        srun --container-name=c --container-mounts=$PWD:/work sh -c 'ls /mine >/work/seen; touch /later'
        srun --container-name=c sh -c 'test -e /later && test ! -e /work/seen'
        until [ $(ls {cluster.root}/nodes/*/containers/$SLURM_JOB_ID.0/layers | wc -l) = 2 ]; do sleep 0.05; done
        srun --container-name=other true"""
    job = cluster.submit(cluster.script(script))
    assert cluster.finish(job) == "FAILED"
    assert cluster.read("seen") == "/mine\n"
    assert "no container named other" in cluster.log(job)


def test_a_job_that_asked_for_no_window_keeps_its_latest_containers(cluster, image):
    steps = [f"srun {image} sh -c 'echo {n} >/which; exit {code}'" for n, code in enumerate((1, 0, 1, 0), start=1)]
    job = cluster.submit(cluster.script("\n".join(["srun false", *steps, "false"])))
    cluster.finish(job)
    assert sorted(path.name for path in cluster.root.glob(f"nodes/*/containers/{job}.0/*/*")) == ["step-3", "step-4"]
    assert shell(cluster, job, "cat /which", "--step=3") == "3"
    cluster.run(STOKER, "release", job)


def test_a_shell_enters_the_step_that_failed_first_or_the_one_that_is_named(cluster, image):
    steps = [f"STEP={n} srun {image} sh -c 'echo {n} >/which; exit {code}'" for n, code in enumerate((0, 1, 1))]
    job = cluster.submit("--retain=1h", cluster.script("\n".join(steps)))
    cluster.finish(job)
    look = "echo $(cat /which) $STEP"
    assert shell(cluster, job, look) == "1 1"
    assert shell(cluster, job, look, "--step=0") == "0 0"
    assert shell(cluster, job, "pwd", "--step=batch") == str(cluster.work)
    cluster.run(STOKER, "release", job)


def test_a_script_may_remove_its_tmpdir(cluster, image):
    script = f"rm -r $TMPDIR; srun {image} --container-name=c touch /left; rm -r $TMPDIR; false"
    job = cluster.submit("--wrap", script)
    cluster.finish(job)
    assert shell(cluster, job, "touch $TMPDIR/a && rm -r $TMPDIR && echo host", "--step=batch") == "host"
    assert shell(cluster, job, "touch $TMPDIR/a && ls /left", "--step=0") == "/left"
    cluster.run(STOKER, "release", job)


def test_a_running_container_is_entered_on_a_terminal_with_a_shell_that_it_has(cluster, image):
    job = cluster.submit(image, "--wrap", "echo live$((1+1)) >/dev/shm/note; echo ready; sleep 600")
    wait_until(lambda: cluster.log(job))
    with Terminal(cluster, STOKER, "shell", job) as terminal:
        terminal.type("cat /dev/shm/note; exit 5\n")
        terminal.expect("live2")
        assert terminal.exit_status() == 5
    cluster.run("scancel", job)
    assert cluster.finish(job) == "CANCELLED"
    assert "CANCELLED AT" in cluster.log(job)


def test_a_bundle_brings_its_root_variables_directory_and_mounts(cluster, images):
    bundle = cluster.work / "bundle"
    (bundle / "data").mkdir(parents=True)
    (bundle / "data" / "file").write_text("bundled\n")
    mounts = [{"destination": "/proc", "type": "proc"}, {"destination": "/data", "type": "bind", "source": "data"}]
    root = {"path": str(images.folder), "readonly": True}
    config = {"root": root, "process": {"env": ["A=b=c"], "cwd": "/data"}, "mounts": mounts}
    (bundle / "config.json").write_text(json.dumps(config))
    need("runc")
    assert lines(cluster, f"--container={bundle}", "cat file; echo $A; ! touch /no") == ["bundled", "b=c"]

    (bundle / "config.json").write_text('{"root": []}')
    assert "not an OCI bundle's" in cluster.run("srun", f"--container={bundle}", "true", check=False).stderr


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--container-mounts=/no/such:/x", "cannot mount /no/such: No such file or directory"),
        ("--container-mounts=/etc:/etc/greeting", "cannot make the container"),
        ("--container-workdir=/no/such", "cannot enter the working directory /no/such"),
        ("--container-image=/no/such.sqsh", "/no/such.sqsh"),
    ],
)
def test_a_mistake_fails_the_job_with_one_line_in_its_log(cluster, image, option, cause):
    job = cluster.submit(image, option, "--wrap", "true")
    assert cluster.finish(job) == "FAILED"
    [line] = cluster.log(job).splitlines()
    assert cause in line
    assert cluster.out("sinfo", "-h", "-p", "main", "-o", "%T") == "idle"
    assert not holders(cluster)


def test_slurms_commands_need_nothing_of_the_image(cluster):
    (cluster.work / "empty" / "bin").mkdir(parents=True)
    (cluster.work / "empty" / "etc").symlink_to(cluster.work)
    empty = image_option("./empty")
    assert cluster.out("srun", empty, "srun", "--overlap", "scontrol", "show", "hostnames", "a[1-2]").split() == [
        "a1",
        "a2",
    ]
    assert [path.name for path in cluster.work.iterdir()] == ["empty"]


def test_a_step_that_waits_for_its_image_holds_up_no_other_and_can_be_interrupted(cluster):
    job = cluster.submit("-n2", "--wrap", "sleep 600")
    cluster.await_state(job, "RUNNING")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(PATIENCE_SECONDS)
        srun = ["srun", f"--jobid={job}", "-n1", "--overlap"]
        waiting = cluster.start(*srun, image_option(f"127.0.0.1:{silent.getsockname()[1]}#never"), "true")
        with silent.accept()[0]:
            assert cluster.out(*srun, "echo", "past") == "past"
            waiting.send_signal(signal.SIGTERM)
            wait_until(lambda: waiting.poll(), "srun to give up", timeout=20)
            wait_until(
                lambda: f"{job}.0" not in cluster.out("squeue", "-hs", "-o", "%i"), "its step to end", timeout=20
            )
    assert cluster.state(job) == "RUNNING"


def test_a_missing_runtime_is_named(make_cluster, image):
    cluster = make_cluster(config=ONE_NODE.format('[containers]\nruntime = "no-such-runtime"'))
    refused = cluster.run("srun", image, "true", check=False)
    assert "n1 has no container runtime: its admin must install no-such-runtime" in refused.stderr
    assert cluster.out("sinfo", "-h", "-o", "%T") == "idle"


def test_a_full_disk_fails_the_job_and_not_the_node(make_cluster, image):
    need_root()
    cluster = make_cluster(config=ONE_NODE.format(""))
    disk = cluster.layout.node("n1") / "containers"
    subprocess.run(["mount", "-t", "tmpfs", "-o", "nr_inodes=3", "full", disk], check=True)
    try:
        refused = cluster.run("srun", "--retain=0", image, "true", check=False)
        wait_until(lambda: not list(disk.iterdir()), "the job's folder to go")
    finally:
        subprocess.run(["umount", disk], check=True)
    assert "cannot make the container's writable layer: No space left on device" in refused.stderr
    assert cluster.out("sinfo", "-h", "-o", "%T") == "idle"


def test_containers_outlive_their_agent_and_leave_nothing(make_cluster, image):
    cluster = make_cluster(config=ONE_NODE.format(""))
    script = "touch /dev/shm/mine; echo ready; until [ -e /work/go ]; do sleep 0.05; done; srun ls /dev/shm; exit 1"
    job = cluster.submit(image, f"--container-mounts={cluster.work}:/work", "--wrap", script)
    wait_until(lambda: cluster.log(job))
    cluster.kill_agent()
    cluster.up()
    (cluster.work / "go").touch()
    assert (cluster.finish(job), cluster.log(job)) == ("FAILED", "ready\nmine\n")

    visitor = cluster.start(STOKER, "shell", job, "--", "sh", "-c", "echo in; read line; echo $line >/note")
    assert visitor.stdout.readline() == "in\n"
    cluster.kill_agent()
    cluster.up()
    visitor.communicate("written\n")
    wait_until(lambda: not holders(cluster), "the container to close behind the shell")
    assert shell(cluster, job, "cat /note") == "written"
    cluster.run(STOKER, "release", job)
    wait_until(lambda: not leftovers(cluster), "everything to go")


def test_a_shell_in_a_retained_job_has_a_small_share(make_cluster, image):
    version, abilities = probe()
    if not {"cpus", "memory"} <= abilities:
        pytest.skip("needs cpuset and memory cgroups to write to")
    cluster = make_cluster(config=ONE_NODE.format("enforce = true"))
    job = cluster.submit(image, "-c4", "--mem=6G", "--wrap", "false")
    cluster.finish(job)
    if version == "v2":
        limit = "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/../memory.max"
    else:
        limit = "/sys/fs/cgroup/memory$(grep :memory: /proc/self/cgroup | cut -d: -f3)/../memory.limit_in_bytes"
    assert shell(cluster, job, f"nproc; cat {limit}").split() == ["1", str(2 << 30)]
