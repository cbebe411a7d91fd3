"""Hosts made of namespaces, on a network of their own.

Each has its own address, name, processes, cgroups, boot id, /etc, /opt, /usr/local, /run, /tmp and /var/lib.
They share /home, as if over NFS. Nothing is added to the machine's network, files or users.
"""

import contextlib
import os
import shlex
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from stoker_agent.cgroups.homes import find_homes
from tests.support.cluster import PATIENCE_SECONDS, STOKER, kill, missing, need, need_root, wait_until

CHECKOUT = Path(__file__).parents[2]
USERS = {"ada": 61001, "bob": 61002}
_PARTS = Path(__file__).with_name("host")
_ENVIRONMENT = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "TZ": "UTC",
    "LANG": "C.UTF-8",
    "STOKER_PATIENCE": "100",
}


class Lab:
    """`disk` makes each host's /var/lib a tmpfs of that size."""

    def __init__(self, *names, disk="", settable_clocks=False):
        need_root()
        for tool in ("ip", "nsenter", "setpriv", "unshare"):
            need(tool)
        self._disk = disk
        self.hosts = {name: Host(self, name, number) for number, name in enumerate(names, 1)}
        self._settable_clocks = settable_clocks

    def __enter__(self):
        # pytest's own folders are closed to other users.
        self.folder = Path(tempfile.mkdtemp(prefix="stoker-lab-"))
        self.home = self.folder / "home"
        for folder in (self.home, self.folder / "layers"):
            folder.mkdir()
        self.cgroups = [own / self.folder.name for own in find_homes().values()]
        self.switch = _hold("unshare", "--net", "--mount", _PARTS / "switch", self.folder, *self.cgroups)
        with contextlib.ExitStack() as on_failure:
            on_failure.push(self)
            if not self.switch.stdout.readline():
                missing("network and mount namespaces, and bridges")
            self.cgroups = [cgroup for cgroup in self.cgroups if _make_cgroup(cgroup)]
            for name, uid in USERS.items():
                (self.home / name).mkdir()
                os.chown(self.home / name, uid, uid)
            self.on_each(self._install)
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        for host in self.hosts.values():
            host.power_off()
        self.switch.communicate()

    def __getitem__(self, name):
        return self.hosts[name]

    def on_each(self, act, hosts=None):
        with ThreadPoolExecutor() as threads:
            return list(threads.map(act, hosts or self.hosts.values()))

    def ip(self, arguments, check=True):
        command = ["nsenter", f"--target={self.switch.pid}", "--net", "ip", *arguments.split()]
        subprocess.run(command, check=check, stderr=None if check else subprocess.DEVNULL)

    def logs(self, last_characters=4000):
        paths = sorted(self.folder.glob("hosts/*/log/*.log"))
        return "".join(f"--- {path.parts[-3]} {path.name}\n{path.read_text()[-last_characters:]}" for path in paths)

    def _install(self, host):
        if self._disk:
            tmpfs = ["--mkdir", "-t", "tmpfs", "-o", f"size={self._disk},mode=755", "none"]
            mount = ["nsenter", f"--target={self.switch.pid}", "--mount", "mount", *tmpfs]
            subprocess.run([*mount, self.folder / "layers" / host.name / "disk"], check=True)
        host.power_on()
        names = "".join(f"{other.address} {other.name}\n" for other in self.hosts.values())
        host.write("/etc/hosts", f"127.0.0.1 localhost\n{names}")
        host.sh(f"install {shlex.quote(str(_PARTS / 'systemctl'))} /usr/local/sbin/ && mkdir -p /etc/systemd/system")
        for name, uid in USERS.items():
            host.sh(
                f"echo {name}:x:{uid}:{uid}::/home/{name}:/bin/bash >>/etc/passwd; echo {name}:x:{uid}: >>/etc/group"
            )
        if host.sh(f"{shlex.quote(sys.executable)} -c 'import stoker'", user="ada", check=False).returncode:
            missing("a Python and a checkout that other users can read")
        if self._settable_clocks:
            host.set_clock(0)
            host.sh(f"{need('cc')} -O -shared -fPIC -o /opt/clock.so {shlex.quote(str(_PARTS / 'clock.c'))} -ldl")
            host.write("/etc/ld.so.preload", "/opt/clock.so\n")


class Host:
    def __init__(self, lab, name, number):
        self.name = name
        self.address = f"192.0.2.{number}"
        self._lab = lab
        self._port = f"port{number}"
        self._hardware_address = f"02:00:00:00:00:{number:02x}"
        self._power = None
        self._started = []

    @property
    def is_on(self):
        return self._power is not None

    @property
    def _folder(self):
        return self._lab.folder / "hosts" / self.name

    def power_on(self):
        lab = self._lab
        self._cgroups = [cgroup / self.name for cgroup in lab.cgroups if _make_cgroup(cgroup / self.name)]
        self._power = _hold(
            *("nsenter", f"--target={lab.switch.pid}", "--mount"),
            *("unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"),
            *(_PARTS / "boot", self.name, lab.folder, *_code_folders()),
        )
        if not self._power.stdout.readline():
            missing("namespaces and overlay mounts")
        [self._init] = psutil.Process(self._power.pid).children()
        peer = f"peer eth0 address {self._hardware_address} netns {self._init.pid}"
        lab.ip(f"link add {self._port} up master bridge type veth {peer}")
        self.sh(f"ip address add {self.address}/24 dev eth0 && ip link set eth0 up")
        self.sh("[[ ! -d /etc/systemd/enabled ]] || systemctl default")

    def power_off(self):
        """Its cable goes first, so that no peer is told."""
        if self.is_on:
            self._lab.ip(f"link delete {self._port}", check=False)
            self._power.stdin.close()
            self.end_started()
            self._power.wait()
            self._power.stdout.close()
            self._power = None

    def cut_off(self):
        """Its packets vanish, and no error tells of it."""
        self._lab.ip(f"link set {self._port} nomaster")

    def isolate(self):
        """Hosts that are isolated reach all but each other."""
        self._lab.ip(f"link set {self._port} type bridge_slave isolated on")

    def reconnect(self):
        self._lab.ip(f"link set {self._port} master bridge")
        self._lab.ip(f"link set {self._port} type bridge_slave isolated off")

    def set_clock(self, seconds_ahead):
        """For all its processes at once, in a lab with `settable_clocks`."""
        with open(os.open(self._folder / "run" / "clock-offset", os.O_WRONLY | os.O_CREAT, 0o644), "wb") as file:
            file.write(struct.pack("q", seconds_ahead))

    def sh(self, commands, *, user="root", check=True, input="", timeout=2 * PATIENCE_SECONDS):
        """Run shell commands to their end, in the user's home or, for root, in the checkout."""
        options = {"capture_output": True, "text": True, "env": _ENVIRONMENT}
        result = subprocess.run(self._entering(commands, user), input=input, timeout=timeout, **options)
        assert not check or result.returncode == 0, (
            f"on {self.name}, `{commands}` exited with {result.returncode}\n{result.stdout}{result.stderr}"
        )
        return result

    def out(self, commands, **options):
        return self.sh(commands, **options).stdout.strip()

    def start(self, commands, *, user="root", text=True):
        """A Popen with three pipes, which lasts until `end_started` at most."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(self._entering(commands, user), text=text, env=_ENVIRONMENT, **pipes)
        self._started.append(process)
        return process

    def end_started(self):
        while self._started:
            with contextlib.suppress(BrokenPipeError, psutil.NoSuchProcess), self._started.pop() as process:
                for child in psutil.Process(process.pid).children(recursive=True) if process.poll() is None else ():
                    with contextlib.suppress(psutil.NoSuchProcess):
                        child.kill()

    def write(self, path, text):
        self.sh(f"install -D -m 644 /dev/stdin {path}", input=text)

    def provide_stoker(self):
        """Put this checkout's `stoker` in /opt/stoker, beside a pip that does nothing: no index is in reach."""
        self.sh(f"mkdir -p /opt/stoker/bin && ln -sf {shlex.quote(str(STOKER))} /opt/stoker/bin/")
        self.sh("ln -sf /bin/true /opt/stoker/bin/pip")

    def processes(self, module):
        """Those of this host that run a Python module, without their forks."""

        def runs_it(process):
            with contextlib.suppress(psutil.Error):
                return module in process.cmdline() and module not in process.parent().cmdline()

        return list(filter(runs_it, self._init.children(recursive=True)))

    def kill(self, module):
        """kill -9, as soon as there is such a process."""
        for process in wait_until(lambda: self.processes(module), f"{module} on {self.name}"):
            with contextlib.suppress(psutil.NoSuchProcess):
                kill(process.pid)

    def keep_down(self, unit):
        """It is not restarted until `systemctl start`."""
        (self._folder / "run" / "units" / f"{unit}.wanted").unlink()

    def _entering(self, commands, user):
        entrances = (next(filter(Path.exists, (each / "tasks", each / "cgroup.procs"))) for each in self._cgroups)
        join = "".join(f"echo 0 >{shlex.quote(str(entrance))} && " for entrance in entrances)
        enter = ["nsenter", f"--target={self._init.pid}", "--mount", "--uts", "--ipc", "--net", "--pid"]
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        home = CHECKOUT if user == "root" else f"/home/{user}"
        shell = ["env", f"--chdir={home}", f"HOME={home}", f"USER={user}", "bash", "-ec", commands]
        return ["sh", "-c", f'{join}exec "$@"', "sh", *enter, *become, *shell]


def _hold(*command):
    """A process that ends when its stdin does. In a session of its own, it outlives a signal to the test's group."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=_ENVIRONMENT, start_new_session=True, umask=0o022, **pipes)


def _make_cgroup(folder):
    """False where this process may make none."""
    try:
        folder.mkdir(exist_ok=True)
        for name in ("cpuset.cpus", "cpuset.mems"):
            if (folder / "tasks").exists() and (folder / name).exists():
                (folder / name).write_text((folder.parent / name).read_text())
    except OSError:
        return False
    return True


def _code_folders():
    paths = {Path(path).resolve() for path in (CHECKOUT, sys.prefix, sys.base_prefix, *sys.path) if os.path.isdir(path)}
    return sorted(path for path in paths if not paths.intersection(path.parents))
