"""A job's record on disk, cut short at any byte."""

from dataclasses import replace

from stoker_agent.accounts import own_account
from stoker_agent.core.state import JobRecord
from stoker_agent.records import Records
from stoker_protos.job_pb2 import Inheritance, Job
from stoker_protos.node_pb2 import NodeSettings, Order

NEW = JobRecord(Job(id=7), Inheritance(environment=[b"A=\xff"]), NodeSettings(enforce=True), "keeper", "/tmp/s")
PREPARED = replace(NEW, account=own_account(), gpus_confined=True)
ENDED = replace(PREPARED, end=Order.EndJob(), gone=True)


def test_a_write_that_was_cut_short_leaves_the_stage_before(tmp_path):
    records = Records(tmp_path)
    records.create(NEW)
    records.save(PREPARED)
    path = tmp_path / "jobs" / "7.0" / "record"
    whole = path.read_bytes()
    first_line = whole.rindex(b"\n")
    for size in range(len(whole) + 1):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(whole[:size])
        assert records.load() == ([] if size < first_line else [NEW] if size < len(whole) else [PREPARED])
    path.write_bytes(whole[:-9])
    records.save(ENDED)
    assert records.load() == [ENDED]


def test_the_incarnation_lasts_as_long_as_the_records(tmp_path):
    first = Records(tmp_path).incarnation()
    assert Records(tmp_path).incarnation() == first
    Records(tmp_path).remove_all()
    assert Records(tmp_path).incarnation() != first
