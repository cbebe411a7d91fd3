"""What tests of containers share, above all a search for what a node has left behind."""

import json
from pathlib import Path

import psutil

from tests.support.cluster import STOKER, need

ONE_NODE = 'placeholders = true\n{}\n[[nodes]]\nname = "n1"\ncpus = 4\nmemory = "8G"\n'


def image_option(image):
    need("runc")
    return f"--container-image={image}"


def shell(cluster, job, script, *options, **arguments):
    """What a script prints in `stoker shell`."""
    return cluster.out(STOKER, "shell", job, *options, "--", "sh", "-c", script, **arguments)


def holders(cluster):
    named = psutil.process_iter(["name", "cmdline"])
    return [
        process
        for process in named
        if process.info["name"] == "stoker-sandbox" and str(cluster.root) in " ".join(process.info["cmdline"] or ())
    ]


def leftovers(cluster):
    """The holders, mounts, cgroups and folders of jobs."""
    found = [f"holder {process.pid}" for process in holders(cluster)]
    found += [line for line in Path("/proc/self/mountinfo").read_text().splitlines() if str(cluster.root) in line]
    for node in map(cluster.layout.node, cluster.nodes):
        found += [*(node / "containers").iterdir(), *filter(Path.is_dir, (node / "jobs").iterdir())]
        for base in json.loads((node / "cgroups.json").read_text()).values():
            found += Path(base).glob("job-*")
    return found
