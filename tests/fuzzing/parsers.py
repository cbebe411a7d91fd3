"""The parsers of what people write, each with the code that then acts on it."""

import glob
import re
from pathlib import Path
from unittest.mock import patch

from stoker import hostlist, patterns, pitfalls, script
from stoker.config import slurm, toml
from stoker.options.job import SBATCH
from stoker.options.ledger import LedgerSettings
from stoker.text import decode
from stoker_cli.format.account_fields import ACCOUNT_FIELDS
from stoker_cli.format.node_fields import NODE_FIELDS
from stoker_cli.format.nodes import NodeGroup
from stoker_cli.format.queue_fields import JOB_FIELDS, STEP_FIELDS
from stoker_protos.cluster_pb2 import Node, Partition
from stoker_protos.controller_pb2 import Submission
from stoker_scheduler.core import events, listing, machine
from tests.cli.test_format import DISPLAY, job, running, step
from tests.fuzzing.target import target
from tests.scheduler.simulation import ADA, Simulation

_REPOSITORY = Path(__file__).parents[2]
OPTION_NAMES = [name.encode() for name in SBATCH.by_name]
_HEADERS = [
    b"-N2 -n4 -c1 --mem=1G -t 1-02:03:04 --gres=gpu:a100:1 -p main,debug -J 'a b' -o %x-%4j.out",
    b"--array=1-9:2,20%2 --dependency=afterany:1+5?singleton --signal=B:USR1@60 --mail-type=ALL --nice=5",
    b"--gpus-per-task=1 --ntasks-per-node=2 --mem-per-gpu=100M --cpus-per-gpu=1 -m plane=2 -w n[1-2] -x n3",
    b"--begin=2030-01-02T03:04:05 --deadline=now+99weeks --time-min=5 -L solver:2 -C 'a&(b|c)' --export=ALL,A=b",
    b"--container-image=docker://host:5000\\#a/b:c --container-mounts=/a:/b:ro --volume=s3://b/p:/data:ro --retain=2h",
    b"--checkpoint-signal=USR1@120 --retries=3 --exclusive=user --gpus=2 --ntasks-per-gpu=1 --requeue -D a/../b",
]
_HEADERS += [b"%b=1" % name for name in OPTION_NAMES if name.startswith(b"--")]


@target([b"#!/bin/sh\n#SBATCH %b\ntrue\n" % header for header in _HEADERS], [b"\n#SBATCH ", *OPTION_NAMES])
def directives(_):
    """As far as a place on a node, since that is what the controller does with them."""
    sim = Simulation()

    def read(content):
        nonlocal sim
        if len(sim.cluster.jobs) > 3:
            sim = Simulation()
        pitfalls.in_layout(script.clean(content))
        submission = Submission(script=content, default_name=b"job", submit_directory=b"/work")
        accepted = machine.apply(sim.cluster, events.JobSubmitted(ADA, submission), sim.now)
        sim.store.commit(machine.settle(sim.cluster, sim.now).changes)
        patterns.batch_streams(listing.explained(sim.cluster, accepted.job))

    return read


@target([b"gpu[08-11,20],login", b"rack[1-2]n[001-003] a,b", b"n1,n2,n03,n4x"])
def host_lists(_):
    def read(data):
        names = hostlist.expand(decode(data))
        assert hostlist.expand(hostlist.fold(names[:100])) == names[:100]
        names[:100].sort(key=hostlist.sort_key)

    return read


@target(
    [
        *(b"%.18i %9P %j %% %-5T|%R", b"%all", b"JobID:.30|,Name:,tres-alloc,NodeList", b"P,-p,+#i", b"-jobid,name"),
        b"JobName%-30,maxr,ALL%5",
    ],
    [name.encode() for fields in (JOB_FIELDS, NODE_FIELDS) for name in fields.listing("fields").split()],
)
def formats(_):
    jobs = [job(), running()]
    groups = [NodeGroup(Partition(name="main"), 0, nodes, DISPLAY) for nodes in ([], [Node(name="n1")])]

    def listed(fields, rows):
        def show(read):
            return lambda text: list(read(text)[0].pages(rows, header=True))

        return [show(fields.by_letters), show(fields.by_names), lambda text: fields.sort(list(rows), text)]

    def ledger(**settings):
        return lambda text: list(
            ACCOUNT_FIELDS.table(text.split(","), LedgerSettings(**settings)).pages([], header=True)
        )

    uses = [*listed(JOB_FIELDS, jobs), *listed(STEP_FIELDS, [step(jobs[1])]), *listed(NODE_FIELDS, groups)]
    uses += [ledger(), ledger(parsable="between")]
    return lambda data: uses[sum(data) % len(uses)](decode(data))


def _keys_in(*folders):
    sources = (path.read_bytes() for folder in folders for path in sorted((_REPOSITORY / folder).glob("*.py")))
    return sorted(
        {key + b"=" for source in sources for key in re.findall(rb'["|]([A-Z][a-z]+[A-Za-z]*)(?=["|])', source)}
    )


@target(
    [
        (_REPOSITORY / "tests/conformance/slurm.conf").read_bytes(),
        b"NodeName=DEFAULT Sockets=2 CoresPerSocket=4 RealMemory=900 MemSpecLimit=9\nInclude other.conf\n"
        b"NodeSet=s Feature=a\nPartitionName=p Nodes=s,n1 \\\n MaxTime=1-0 Default=YES\nLicenses=a:2\n"
        b'\fNodeName=n[1-2] Gres=gpu:2(S:0) Feature="a,b" Weight=3\n'
        b"\fNodeName=n[1-2] Name=gpu Type=a100 File=/dev/nvidia[0-1]\n",
    ],
    [b"\nInclude ", *_keys_in("sdk/stoker/config/slurm")],
)
def slurm_conf(folder):
    """Form feeds part the input into files. An Include finds nothing outside their folder."""

    def glob_inside(pattern, real=glob.glob, **options):
        return [] if pattern.startswith("/") or ".." in pattern else real(pattern, **options)

    def read(data):
        for name, content in zip(("slurm", "other", "gres"), [*data.split(b"\f"), b"", b""], strict=False):
            (folder / f"{name}.conf").write_bytes(content)
        with patch.object(glob, "glob", glob_inside):
            conversion = slurm.convert(folder / "slurm.conf")
        assert toml.parse(conversion.text().encode().decode()) == conversion.config

    return read
