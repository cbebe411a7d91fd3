import json
from pathlib import Path

import pytest

from stoker.volumes import parse_volume
from stoker_agent.accounts import own_account
from stoker_agent.core.state import JobRecord
from stoker_agent.volumes import exports, planning
from stoker_agent.volumes.cache import Cache, State
from stoker_agent.volumes.session import Session
from stoker_protos.job_pb2 import Inheritance, Job, JobRequest, Volume
from stoker_protos.node_pb2 import NodeSettings


@pytest.mark.parametrize(
    ("note", "state"),
    [
        ({"Dirty": True, "Fingerprint": "", "Rs": None}, State.WAITING),
        ({"Dirty": True, "Fingerprint": "4", "Rs": [{"Pos": 0, "Size": 4}]}, State.WAITING),
        ({"Dirty": True, "Fingerprint": "4", "Rs": [{"Pos": 2, "Size": 2}]}, State.PARTIAL),
        ({"Dirty": True, "Fingerprint": "4", "Rs": None}, State.PARTIAL),
        ({"another": "format"}, State.UNKNOWN),
        (None, State.UNKNOWN),
    ],
)
def test_a_file_counts_as_stored_only_if_rclone_says_so(tmp_path, note, state):
    files, notes = (tmp_path / tree / "remote" / "bucket" for tree in ("vfs", "vfsMeta"))
    for folder in (files, notes):
        folder.mkdir(parents=True)
    assert (cache := Cache(tmp_path)).note_top()
    for name, its_note in (("doubtful", note), ("stored", {"Dirty": False})):
        (files / name).write_text("data")
        (notes / name).write_text(json.dumps(its_note) if its_note else "")
    assert cache.unstored() == {"doubtful": state}


def test_root_mounts_only_the_exports_that_the_admin_chose():
    asked = [parse_volume("named:/a"), parse_volume("nfs://filer/own:/b")]
    volumes = [
        Volume(source="named", target=b"/a", uri="nfs://filer:2050/named?version=4.1", read_only=True),
        Volume(source="nfs://filer/own", target=b"/b", uri="nfs://filer/own"),
        Volume(source="nfs://filer/partitions", target=b"/c", uri="nfs://filer/partitions"),
    ]
    record = JobRecord(Job(request=JobRequest(volumes=asked), volumes=volumes), Inheritance(), NodeSettings(), "", "")
    mounts = planning.plan(record, own_account(), Session(Path("/session")), Path("/caches"), "", "node").mounts
    assert [mount.trusted for mount in mounts] == [True, False, True]
    options = "ro,nosuid,nodev,retry=0,port=2050,vers=4.1"
    assert exports.kernel_arguments(mounts[0]) == ["filer:/named", "/session/0", "-n", "-o", options]
