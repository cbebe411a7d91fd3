import math
import os
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.metrics import follower as following
from stoker.metrics.events import checksum, read_events
from stoker.metrics.follower import Follower
from stoker.metrics.lines import read_lines
from stoker.metrics.points import Point, thinned
from stoker.metrics.writer import log
from stoker_protos.tensorboard_pb2 import Event, Summary, Tensor


def record(data):
    length = struct.pack("<Q", len(data))
    return length + struct.pack("<I", checksum(length)) + data + struct.pack("<I", checksum(data))


def event(tag, step, **value):
    summary = Summary(values=[Summary.Value(tag=tag.encode(), **value)])
    return record(Event(step=step, summary=summary).SerializeToString())


def append(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "ab") as file:
        file.write(data)
    return str(path)


def seen(points):
    return [point[:3] for point in points]


def test_the_checksum_is_crc32c():
    check_value = 0xE3069283
    assert checksum(b"123456789") == ((check_value >> 15 | check_value << 17) + 0xA282EAD8) & 0xFFFFFFFF


def test_only_scalars_are_read_from_events():
    hparams = Summary.Metadata(plugin=Summary.Plugin(name=b"hparams"))
    data = [
        event("zero", 1, simple_value=0),
        event("packed", 2, tensor=Tensor(type=1, content=struct.pack("<f", 0.5))),
        event("listed", 3, tensor=Tensor(type=9, longs=[7])),
        event("histogram", 4, tensor=Tensor(type=2, doubles=[1, 2, 3])),
        event("session", 5, tensor=Tensor(type=1, floats=[0]), metadata=hparams),
        record(b"\xff" * 100_000),
        record(b"\xff"),
    ]
    points, end = read_events(b"".join(data))
    assert (seen(points), end) == ([("zero", 1, 0), ("packed", 2, 0.5), ("listed", 3, 7)], len(b"".join(data)))


@given(st.integers(0, 35), st.binary(max_size=40))
def test_a_damaged_record_costs_only_itself(kept, junk):
    first, torn, *rest = (event("loss", step, simple_value=1) for step in range(1, 6))
    points, _ = read_events(first + torn[: min(kept, len(torn) - 5)] + junk + b"".join(rest))
    assert [point.step for point in points] == [1, 3, 4, 5]


@pytest.mark.parametrize("name", ["events.out.tfevents.1", "metrics.jsonl"])
def test_a_file_that_grows_byte_by_byte_gives_each_point_once(tmp_path, name):
    lines = b'{"step": 1, "loss": 1}\n{"step": 2, "loss": 1}\n'
    data = lines if name.endswith("jsonl") else event("loss", 1, simple_value=1) + event("loss", 2, simple_value=1)
    follower, points = Follower(), []
    for byte in data:
        points += follower.read([append(tmp_path / name, bytes([byte]))])
        follower = Follower.loads(follower.dumps())
    assert seen(points) == [("loss", 1, 1), ("loss", 2, 1)]


def test_metrics_get_the_names_that_people_type(tmp_path):
    tags = [
        ("logs/fold1/train", "epoch_accuracy"),
        ("logs/fold1/validation", "epoch_accuracy"),
        ("logs/fold1/validation", "evaluation_accuracy_vs_iterations"),
        ("logs/fold2/validation", "epoch_accuracy"),
        ("runs/Dec25_host", "Loss/train"),
    ]
    paths = [append(tmp_path / folder / "events.out.tfevents.1", event(tag, 0, simple_value=1)) for folder, tag in tags]
    names = [point.name for point in Follower().read(paths)]
    assert names == ["accuracy", "val_accuracy", "fold2/val_accuracy", "Loss/train"]


def test_lines_as_people_write_them():
    lines = [
        b'\xef\xbb\xbf{"step": 3, "loss": 0.5, "note": "fine", "done": true, "wall_time": 9}\r',
        b'{"epoch": "4", "loss": "NaN"}',
        b"",
        b'{"loss": 2}',
        b'{"step": 1e99, "loss": 1}',
        b"[" * 100_000,
        b'{"loss": ',
    ]
    (first, second, third), bad_lines = read_lines(b"\n".join(lines), first_line=10)
    assert bad_lines == [15, 16]
    assert (first, third) == (("loss", 3, 0.5, 9), ("loss", 13, 2, 0))
    assert second.step == 4 and math.isnan(second.value)


@given(st.binary(max_size=200))
def test_no_bytes_make_a_reader_fail(data):
    assert read_events(data)[0] == []
    assert all(point.name.encode() for point in read_lines(b'{"%s": 1}\n%s' % (data, data), 0)[0])


def test_what_an_earlier_run_left_is_skipped_unless_it_is_written_anew(tmp_path):
    path, follower = append(tmp_path / "metrics.jsonl", b'{"old": 1}\n'), Follower()
    follower.skip([path])
    assert seen(follower.read([append(tmp_path / "metrics.jsonl", b'{"new": 1}\n')])) == [("new", 1, 1)]
    (tmp_path / "metrics.jsonl").write_text('{"anew": 1}\n{"anew": 2}\n{"anew": 3}')
    os.utime(path, (1, 1))
    assert [point.value for point in follower.read([path], finished=True)] == [1, 2, 3]


def test_the_first_bad_line_of_a_file_is_named(tmp_path):
    follower = Follower()
    follower.read([append(tmp_path / "metrics.jsonl", b'{"a": 1}\n{"a": 1,}\n[]\n')])
    assert ["line 2 of metrics.jsonl" in warning for warning in follower.warnings.values()] == [True]


def test_a_flood_is_read_in_portions_and_from_near_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(following, "_READ_BYTES", 1000)
    monkeypatch.setattr(following, "_BACKLOG_BYTES", 5000)
    path = append(tmp_path / "metrics.jsonl", b"".join(b'{"step": %d, "loss": 1}\n' % step for step in range(9000)))
    follower = Follower()
    points = follower.read([path])
    while follower.is_behind:
        points += follower.read([path])
    assert len(points) < 200 and [point.step for point in points] == list(range(9000 - len(points), 9000))


def test_thinning_keeps_the_last_and_the_extremes():
    points = [Point("loss", step, {0: math.nan, 33: -5, 77: 5}.get(step, 0), 0) for step in range(1000)]
    assert [point.step for point in thinned(points, 4)] == [0, 33, 77, 250, 500, 750, 999]


def test_log_writes_lines_inside_a_run_alone_and_never_raises(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STOKER_OUTPUT_DIR", raising=False)
    log(step=1, loss=1)
    assert not os.listdir()
    monkeypatch.setenv("STOKER_OUTPUT_DIR", str(tmp_path))
    with pytest.warns(UserWarning, match="sizes is not a single number"):
        log(step=2, loss=math.inf, sizes=[1, 2])
    assert seen(Follower().read([str(tmp_path / "metrics.jsonl")])) == [("loss", 2, math.inf)]
