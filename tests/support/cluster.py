"""A real cluster for end-to-end tests, driven by what a user would type."""

import contextlib
import os
import pwd
import shutil
import signal
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from stoker.layout import Layout
from stoker_cli.admin.processes import command_servers
from stoker_cli.links import has_native_launcher

# Two nodes of 4 CPUs, 8000 MB and two placeholder a100 GPUs; partitions `main` and `debug`; ids from 70001.
REFERENCE_SLURM_CONF = Path(__file__).parents[1] / "conformance" / "slurm.conf"
STOKER = Path(sysconfig.get_path("scripts")) / "stoker"
# An emulated machine needs more.
PATIENCE_SECONDS = int(os.environ.get("STOKER_TEST_PATIENCE", 60))

# On a slow machine, asking often would starve what is awaited.
_POLL_SECONDS = 0.02 if PATIENCE_SECONDS <= 60 else 0.5
_FOREIGN_PREFIXES = ("SLURM", "SBATCH_", "SRUN_", "SALLOC_", "SQUEUE_", "SINFO_", "SACCT_", "SCANCEL_", "STOKER_")
_LIVE_STATES = {"PENDING", "RUNNING", "SUSPENDED", "COMPLETING"}


def missing(what):
    """Skip the test, except in CI, where nothing may go untested in silence."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def need(tool):
    """The path of a system tool."""
    return shutil.which(tool) or missing(tool)


def need_launcher():
    if not has_native_launcher():
        missing("the compiled launcher")


def need_root():
    if os.geteuid() != 0:
        pytest.skip("needs root")


def wait_until(condition, what="", timeout=PATIENCE_SECONDS):
    """Poll `condition` and return its first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(_POLL_SECONDS)
    return value


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill(pid):
    """kill -9, and return once the process has let go of its locks and sockets."""
    process = psutil.Process(pid)
    process.kill()

    def is_gone():
        try:
            return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
        except psutil.NoSuchProcess:
            return True

    wait_until(is_gone, f"process {pid} to die")


def clean_environment():
    """Ours, without what would point commands at another cluster or change their output."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN_PREFIXES)}
    for name in ("TMPDIR", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "FORCE_COLOR"):
        kept.pop(name, None)
    if "STOKER_TEST_PATIENCE" in os.environ:
        kept["STOKER_PATIENCE"] = str(PATIENCE_SECONDS)
    return kept | {"TZ": "UTC", "PATH": f"{STOKER.parent}:{os.environ['PATH']}"}


def as_user(name):
    """The arguments that make `subprocess` run something as that user."""
    entry = pwd.getpwnam(name)
    return {"user": entry.pw_uid, "group": entry.pw_gid, "extra_groups": os.getgrouplist(name, entry.pw_gid)}


class Cluster:
    """Commands run in `work`, a folder that every user may write to, with this cluster first on PATH.

    `config` is the text of stoker.toml, and `slurm_conf` a path; with neither it has no configuration.
    `env` is added for the daemons alone. `user` owns the cluster and runs its commands.
    """

    def __init__(self, *, config=None, slurm_conf=None, env=None, user=None):
        # pytest's own folders are closed to other users.
        self.home = Path(tempfile.mkdtemp(prefix="stoker-test-")).resolve()
        self.home.chmod(0o755)
        self.root = self.home / "cluster"
        self.layout = Layout(self.root)
        self.user = user
        self.daemon_env = env or {}
        self.environ = clean_environment()
        self.environ |= {"STOKER_DIR": str(self.root), "PATH": f"{self.layout.bin}:{self.environ['PATH']}"}
        self._up_options = ["--slurm-conf", shutil.copy(slurm_conf, self.home)] if slurm_conf else []
        self._started = []
        self.new_work_folder()
        self.root.mkdir()
        self._caches = self.home / "caches"
        self._caches.mkdir()
        self._caches.chmod(0o1777)
        if config is not None:
            self.layout.config.write_text(config)
        if user:
            for path in [self.root, *self.root.iterdir()]:
                shutil.chown(path, user)

    def new_work_folder(self):
        self.work = Path(tempfile.mkdtemp(prefix="work-", dir=self.home))
        self.work.chmod(0o1777)

    def run(self, *arguments, check=True, input=None, timeout=PATIENCE_SECONDS, **options):
        """Run a command to its end. Takes `env` (added; None unsets), `cwd`, `user`, `text` and Popen's options."""
        stdin = {"stdin": subprocess.DEVNULL} if input is None else {"input": input}
        result = subprocess.run(_words(arguments), timeout=timeout, **stdin | self._process_options(**options))
        assert not check or result.returncode == 0, (
            f"{result.args} exited with {result.returncode}\n{result.stdout}{result.stderr}"
        )
        return result

    def out(self, *arguments, **options):
        """The stripped output of a command that must succeed."""
        return self.run(*arguments, **options).stdout.strip()

    def sh(self, commands, **options):
        return self.run("bash", "-c", commands, **options)

    def start(self, *arguments, **options):
        """A Popen with three pipes, in a session of its own, which is killed when the test ends."""
        defaults = {"stdin": subprocess.PIPE, "start_new_session": True}
        process = subprocess.Popen(_words(arguments), **defaults | self._process_options(**options))
        self._started.append(process)
        return process

    def script(self, body, name="job.sh"):
        """An executable file in `work`; bash, unless `body` has a shebang."""
        path = self.work / name
        path.write_text(body if body.startswith("#!") else f"#!/bin/bash\n{body}\n")
        path.chmod(0o755)
        return path

    def submit(self, *arguments, **options):
        """sbatch; returns the job's id as text."""
        return self.out("sbatch", "--parsable", *arguments, **options)

    def state(self, job):
        return self.out("squeue", "-h", "-t", "all", "-j", job, "-o", "%T")

    def await_state(self, job, state):
        wait_until(lambda: self.state(job) == state, f"job {job} to be {state}")

    def finish(self, job, timeout=PATIENCE_SECONDS):
        """Wait until the job has ended and left its nodes, and return its state."""
        wait_until(lambda: not _LIVE_STATES & set(self.state(job).split()), f"job {job} to end", timeout)
        return self.state(job)

    def read(self, name):
        """The text of a file in `work`; empty while there is none."""
        path = self.work / name
        return path.read_text(errors="surrogateescape") if path.exists() else ""

    def log(self, job):
        return self.read(f"slurm-{job}.out")

    def up(self):
        """Start whichever daemons are not running."""
        return self.run(STOKER, "up", self.root, *self._up_options, env=self.daemon_env)

    def down(self):
        return self.run(STOKER, "down", self.root, env=self.daemon_env)

    @property
    def nodes(self):
        return sorted(path.name for path in (self.root / "nodes").iterdir())

    def kill_controller(self):
        kill(int(self.layout.controller_pid.read_text()))

    def kill_agent(self, node=None):
        """Every agent, unless one is named."""
        for name in [node] if node else self.nodes:
            kill(int(self.layout.agent_pid(name).read_text()))

    def kill_command_server(self):
        servers = command_servers(self.layout)
        # Without the launcher each command serves itself.
        assert servers or not has_native_launcher(), "no command server is running"
        for pid in servers:
            kill(pid)

    def empty(self):
        """End what the last test left running."""
        self._kill_started()

        def cancel_all():
            jobs = set(self.out("squeue", "-h", "-o", "%F").split())
            if jobs:
                self.run("scancel", "--signal=KILL", *jobs, check=False)
            return not jobs

        wait_until(cancel_all, "the queue to empty")

    def daemon_logs(self):
        return "".join(f"--- {path.name}\n{path.read_text()[-4000:]}" for path in sorted(self.root.glob("*.log")))

    def destroy(self):
        self._kill_started()
        self.down()
        shutil.rmtree(self.home, ignore_errors=True)

    def _kill_started(self):
        while self._started:
            with self._started.pop() as process, contextlib.suppress(ProcessLookupError):
                if process.poll() is None:
                    process.kill()
                    os.killpg(process.pid, signal.SIGKILL)

    def _process_options(self, env=None, user=None, text=True, **options):
        environ = dict(self.environ)
        if user := user or self.user:
            options |= as_user(user)
            environ |= {"USER": user, "LOGNAME": user, "HOME": pwd.getpwnam(user).pw_dir}
        environ["XDG_CACHE_HOME"] = str(self._caches / (user or "own"))
        environ = {name: value for name, value in (environ | (env or {})).items() if value is not None}
        decoding = {"encoding": "utf-8", "errors": "surrogateescape"} if text else {}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return {"cwd": self.work, "env": environ} | pipes | decoding | options


def _words(arguments):
    return [word if isinstance(word, bytes) else str(word) for word in arguments]
