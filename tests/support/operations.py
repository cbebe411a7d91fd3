"""For tests of what admins do."""

import json
import os
import signal
from contextlib import suppress

from tests.support.cluster import STOKER, wait_until

TWO_NODES = """\
placeholders = true
enforce = false

[[nodes]]
name = "n[1-2]"
cpus = 4
memory = "400M"
"""


def until(name):
    """A job's script, which waits for a file."""
    return f"until [ -e {name} ]; do sleep 0.05; done"


def log_entries(path):
    entries = []
    for line in path.read_text().splitlines():
        # The last may be half written.
        with suppress(ValueError):
            entries.append(json.loads(line))
    return entries


def await_entry(path, phrase):
    return wait_until(lambda: [e for e in log_entries(path) if phrase in e["message"]], f"{phrase!r} in {path}")[-1]


def audited(cluster):
    """Each action, and whether it was done."""
    return [(entry["action"], not entry["refusal"]) for entry in json.loads(cluster.out(STOKER, "audit", "--json"))]


def hang_up(pid_file):
    os.kill(int(pid_file.read_text()), signal.SIGHUP)


def await_node(cluster, name, state):
    def has_state():
        return cluster.run("sinfo", "-h", "-n", name, "-o", "%T", check=False).stdout.strip() == state

    wait_until(has_state, f"{name} to be {state}")


def assert_refused(result, phrase):
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1), result.stderr
    assert phrase in result.stderr
