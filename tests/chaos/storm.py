"""Submitting a plan's jobs while its faults strike, and gathering what they leave."""

import shutil
import threading
import time
from collections import defaultdict
from pathlib import Path

from tests.chaos.plan import LONG_PARTITION_SECONDS, PARTITION
from tests.chaos.verdict import Attempt, Blow, Evidence
from tests.faults.deployment import AGENT, COMMAND_SERVER, CONTROLLER, KEEPER, NAMES
from tests.support.cluster import wait_until

_UNITS = {CONTROLLER: "stoker-controller", AGENT: "stoker-agent"}
_PATIENCE_SECONDS = 600
# Faults keep pace with the jobs, so that on any machine each finds some at work.
_MOST_JOBS_WAITING = 60
_SUBMITTER = """
export STOKER_PATIENCE={patience}
while read -r name command; do echo "$name $($command 2>&1 </dev/null | tr '\\n' ' ')" >>answers; done
"""


class Storm:
    def __init__(self, site, tell=lambda line: None):
        self._site = site
        self._tell = tell
        self._blows = []
        self._healing = {}

    def run(self, jobs, faults):
        site = self._site
        site.head.sh("mkdir ledger out; : >answers", user="ada")
        shutil.copy(Path(__file__).with_name("job.sh"), site.path("job.sh"))
        submitter = _SUBMITTER.format(patience=_PATIENCE_SECONDS)
        submitters = {name: site.lab[name].start(submitter, user="ada") for name in NAMES}
        for number, fault in enumerate(faults):
            first, last = (len(jobs) * each // len(faults) for each in (number, number + 1))
            self._await_calm(fault, first)
            for place, job in enumerate(jobs[first:last]):
                if place == (last - first) // 2:
                    self._strike(fault)
                    self._tell(f"fault {number + 1}: {fault}; {self._begun()} jobs have begun")
                print(job.name, job.command(), file=submitters[self._submitter_of(job)].stdin, flush=True)
                time.sleep(0.05)
        for timer in self._healing.values():
            timer.join()
        for process in submitters.values():
            process.communicate()
        _wait(lambda: not site.ask("squeue -h"), "every job to end")
        site.await_nodes("idle", *NAMES)
        return self._evidence(jobs)

    def _submitter_of(self, job):
        """Jobs go on coming during a long partition, or no other fault would fall within it."""
        long = {name for name in self._cut_off() if self._healing[name].interval >= LONG_PARTITION_SECONDS}
        return "head" if long & {"head", job.submitted_on} else job.submitted_on

    def _cut_off(self):
        return {name for name, timer in self._healing.items() if timer.is_alive()}

    def _connected(self, preferred):
        return next((name for name in (preferred, *NAMES) if name not in self._cut_off()), None)

    def _begun(self):
        return len(list(self._site.path("ledger").iterdir()))

    def _await_calm(self, fault, submitted):
        _wait(lambda: submitted - self._begun() <= _MOST_JOBS_WAITING, "the queue to shorten")
        if not fault.hasty:
            _wait(self._has_recovered, "the cluster to recover")

    def _has_recovered(self):
        cut_off = self._cut_off()
        answering = set(self._site.ask("sinfo -h -N --responding -o %N").split())
        return "head" in cut_off or answering | cut_off == set(NAMES)

    def _strike(self, fault):
        host, began = self._site.lab[fault.host], time.time()
        if fault.kind == PARTITION:
            # A host that is cut off already cannot be cut off again, so the blow falls on another.
            host = self._site.lab[wait_until(lambda: self._connected(fault.host), "a host", _PATIENCE_SECONDS)]
            began = time.time()
            host.cut_off()
            self._healing[host.name] = threading.Timer(fault.seconds, host.reconnect)
            self._healing[host.name].start()
        elif fault.seconds:
            wait_until(lambda: host.processes(fault.kind), "the daemon")
            host.keep_down(_UNITS[fault.kind])
            host.kill(fault.kind)
            time.sleep(fault.seconds)
            host.sh("systemctl default")
        else:
            if fault.kind == COMMAND_SERVER and not host.processes(COMMAND_SERVER):
                host.start("squeue", user="ada")
            host.kill(fault.kind)
        if fault.kind == KEEPER:
            wait_until(lambda: host.processes(KEEPER), "its loss to be noticed", _PATIENCE_SECONDS)
        self._blows.append(Blow(fault.kind, host.name, began, max(time.time(), began + fault.seconds)))

    def _evidence(self, jobs):
        site, attempts = self._site, defaultdict(list)
        fields = "JobName,JobID,State,ExitCode,NodeList,Start,End"
        listing = site.ask(f"env SLURM_TIME_FORMAT=%s sacct -aDnPX -S now-1days --user=ada -o {fields}")
        for name, job_id, state, exit_code, nodes, start, end in (line.split("|") for line in listing.splitlines()):
            attempts[name].append(Attempt(job_id, state, exit_code, nodes, _moment(start), _moment(end)))
        return Evidence(
            blows=self._blows,
            answers=dict(line.strip().partition(" ")[::2] for line in site.read("answers").splitlines()),
            attempts=attempts,
            ledgers={job.name: site.read(f"ledger/{job.name}") for job in jobs},
            outputs={job.name: site.read(f"out/{job.name}") for job in jobs},
        )


def _moment(text):
    return int(text) if text.isdigit() else 0


def _wait(condition, what):
    wait_until(lambda: condition() or time.sleep(0.2), what, _PATIENCE_SECONDS)
