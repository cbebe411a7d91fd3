"""A cluster on three hosts, each of which is a node. `head` also has the controller."""

from tests.support.cluster import wait_until

NAMES = ("head", "n1", "n2")
CONTROLLER, AGENT, KEEPER, COMMAND_SERVER = (
    "stoker_scheduler",
    "stoker_agent",
    "stoker_agent.keeper",
    "stoker_cli.server",
)
FILLER = "/var/lib/filler"
_CONFIG = """\
placeholders = true

[controller]
listen = "0.0.0.0"
host = "head"
node_timeout = "{node_timeout}"

[jobs]
kill_wait = "1s"
unkillable_timeout = "{unkillable_timeout}"

[[nodes]]
name = "head,n[1-2]"
cpus = 8
memory = "2G"
"""
_LIVE_STATES = {"PENDING", "RUNNING", "COMPLETING"}
# Scripts for jobs, which go on until the test makes the file `stop`.
WAIT = 'echo "attempt ${SLURM_RESTART_COUNT:-0}"; until [[ -e stop ]]; do sleep 0.1; done'
COUNT = """srun -l bash -c '
    n=0; until [[ -e stop ]]; do seq $((n + 1)) $((n += 50)); sleep 0.05; done; echo $n >count.$SLURM_PROCID'
exit 3"""


class Deployment:
    def __init__(self, lab, **timeouts):
        self.lab = lab
        self.head, self.n1, self.n2 = (lab[name] for name in NAMES)
        lab.on_each(self._install)
        self._write_config(**timeouts)
        self.head.sh("systemctl enable --now stoker-controller")
        wait_until(lambda: self.head.out("ss -Hltn sport = 7817"), "the controller")
        lab.on_each(self._join)
        self.await_nodes("idle", *NAMES)

    def configure(self, **timeouts):
        """Those that are not given go back to lengths that no slow machine reaches."""
        self._write_config(**timeouts)
        self.head.sh("systemctl restart stoker-controller")
        self.await_nodes("idle", *NAMES)

    def mend(self):
        """Undo whatever a test has done."""
        for host in self.lab.hosts.values():
            host.end_started()
            if not host.is_on:
                host.power_on()
            host.reconnect()
            host.set_clock(0)
            host.sh(f"rm -f {FILLER}; systemctl default")
        self.ask("scancel --user=ada")
        wait_until(lambda: not self.ask("squeue -h"), "the queue to empty")
        if self._timeouts:
            self.configure()
        self.await_nodes("idle", *NAMES)
        self.head.sh("find . -mindepth 1 -maxdepth 1 -type f -delete", user="ada")

    def ask(self, command):
        """As the admin."""
        return self.head.out(command)

    def submit(self, options, script, host=None):
        """As ada. Returns the job's id."""
        return (host or self.head).out(f"sbatch --parsable {options}", user="ada", input=f"#!/bin/bash\n{script}\n")

    def state(self, job):
        return self.ask(f"squeue -h -t all -j {job} -o %T")

    def await_state(self, job, state):
        wait_until(lambda: self.state(job) == state, f"job {job} to be {state}")

    def finish(self, job):
        wait_until(lambda: self.state(job) not in _LIVE_STATES, f"job {job} to end")
        return self.state(job)

    def attempts(self, job):
        """The state, exit code and nodes of each."""
        return self.ask(f"sacct -DnPX -j {job} -o State,ExitCode,NodeList").splitlines()

    def node(self, name):
        """Its state and reason."""
        return self.ask(f"sinfo -h -n {name} -o '%T %E'").removesuffix(" none")

    def await_nodes(self, state, *names):
        for name in names:
            wait_until(lambda name=name: self.node(name).split()[0] == state, f"{name} to be {state}")

    def path(self, name):
        """Of a file in ada's home."""
        return self.lab.home / "ada" / name

    def read(self, name):
        return self.path(name).read_text() if self.path(name).exists() else ""

    def await_text(self, name, text):
        wait_until(lambda: text in self.read(name), f"{text!r} in {name}")

    def await_growth(self, name):
        size = len(self.read(name))
        wait_until(lambda: len(self.read(name)) > size, f"{name} to grow")

    def check_count(self, job, tasks):
        """A job that runs COUNT has ended once, with its own status, and has lost and repeated nothing."""
        assert self.finish(job) == "FAILED"
        assert [attempt.split("|")[1] for attempt in self.attempts(job)] == ["3:0"]
        counts = [int(self.read(f"count.{rank}")) for rank in range(tasks)]
        expected = [f"{rank}: {n + 1}\n" for rank, count in enumerate(counts) for n in range(count)]
        lines = self.read(f"slurm-{job}.out").splitlines(keepends=True)
        assert sorted(lines, key=lambda line: line[0]) == expected

    def _install(self, host):
        host.provide_stoker()
        host.sh("ln -sf /opt/stoker/bin/stoker /usr/local/bin/; cp deploy/systemd/*.service /etc/systemd/system/")

    def _write_config(self, **timeouts):
        self._timeouts = timeouts
        config = _CONFIG.format(**{"node_timeout": "1h", "unkillable_timeout": "1h"} | timeouts)
        self.head.write("/var/lib/stoker/stoker.toml", config)

    def _join(self, host):
        line = self.head.out(f"stoker invite {host.name} {'--trusted' if host is self.head else ''}")
        host.sh(f"{line} --join-only; systemctl enable --now stoker-agent; stoker link --force")
        wait_until(lambda: host.out("compgen -G '/var/lib/stoker/run/door-*' || true"), "the agent")
