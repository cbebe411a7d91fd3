"""Putting results into runs/, whatever they and the folder hold."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.artifacts import trees
from stoker.artifacts.destinations import Destination
from stoker.artifacts.downloads import Part
from stoker.artifacts.ledgers import ledger_of
from stoker.artifacts.placing import opened_folder, opened_top
from stoker.errors import StokerError
from stoker_protos.artifacts_pb2 import Tree
from stoker_protos.job_pb2 import Job

CONTENT = {}


@pytest.fixture
def runs(tmp_path):
    (tmp_path / "outside").mkdir()
    yield tmp_path / "runs"
    assert sorted(os.listdir(tmp_path)) == ["outside", "runs"] and not os.listdir(tmp_path / "outside")


def file(path, content=b"x"):
    CONTENT[trees.digest_of(content)] = content
    return Tree.Entry(path=path, size=len(content), digest=trees.digest_of(content))


def link(path, target):
    return Tree.Entry(path=path, kind=trees.LINK, link_target=target)


def collect(runs, *entries, submitted_at=1, cut_at=None, meanwhile=lambda: None):
    """Returns where each file was fetched from, and the paths that it warned of."""
    job = Job(id=7, submitted_at=submitted_at)
    with opened_top(runs) as top, ledger_of(top, job) as ledger, opened_folder(top, ledger.name.encode()) as folder:
        assert ledger.try_to_open()
        destination = Destination(folder, ledger)
        wanted = destination.wanted(entries)
        meanwhile()
        destination.take(Part(entry, at, CONTENT[entry.digest][at:cut_at], cut_at is None) for entry, at in wanted)
    return {entry.path: at for entry, at in wanted}, [warning.split(" was not")[0] for warning in destination.warnings]


def test_old_versions_are_replaced_and_edits_are_not(runs):
    collect(runs, file(b"a", b"1"), file(b"b", b"1"), file(b"same"), link(b"last", b"a"))
    (runs / "7/b").write_text("edited")
    (runs / "7/mine").write_text("mine")
    newer = file(b"a", b"2"), file(b"b", b"2"), file(b"same"), file(b"mine"), link(b"last", b"b")
    assert collect(runs, *newer) == ({b"a": 0}, ["b", "mine"])
    assert [(runs / "7" / name).read_text() for name in ("a", "b", "mine", "last")] == ["2", "edited", "mine", "edited"]


def test_an_edit_during_the_download_is_kept(runs):
    collect(runs, file(b"a", b"1"))
    assert collect(runs, file(b"a", b"2"), meanwhile=lambda: (runs / "7/a").write_text("edited"))[1] == ["a"]
    assert (runs / "7/a").read_text() == "edited"


def test_a_download_goes_on_from_where_it_was_cut_off(runs):
    collect(runs, file(b"d/model", b"0123456789"), cut_at=4)
    assert not (runs / "7/d/model").exists()
    assert collect(runs, file(b"d/model", b"0123456789")) == ({b"d/model": 4}, [])
    assert (runs / "7/d/model").read_text() == "0123456789"


def test_a_spoilt_beginning_is_not_put_in_place_and_is_fetched_again(runs):
    collect(runs, file(b"model", b"0123456789"), cut_at=4)
    next(runs.glob(".stoker/7/*.part")).write_text("junk")
    with pytest.raises(StokerError, match="model"):
        collect(runs, file(b"model", b"0123456789"))
    assert collect(runs, file(b"model", b"0123456789")) == ({b"model": 0}, [])


def test_another_clusters_job_of_the_same_id_gets_another_folder(runs):
    collect(runs, file(b"a", b"1"))
    collect(runs, file(b"a", b"2"), submitted_at=2)
    assert [(runs / name / "a").read_text() for name in ("7", "7.2")] == ["1", "2"]
    assert collect(runs, file(b"a", b"2"), submitted_at=2) == ({}, [])


def test_no_path_or_link_in_the_results_leads_outside(runs):
    outside = bytes(runs.parent / "outside")
    entries = [file(path) for path in (b"../../outside/a", outside + b"/a", b"", b"a\0", b"x" * 300)]
    entries += [
        link(b"abs", outside),
        link(b"up", b"../../outside"),
        link(b"d/chain", b"../here/../.."),
        file(b"here/a"),
    ]
    _, warned = collect(runs, link(b"here", b"."), *entries, link(b"d/fine", b"../here"))
    assert len(warned) == len(entries)
    assert sorted(os.listdir(runs / "7")) == ["d", "here"] and os.listdir(runs / "7/d") == ["fine"]


def test_no_link_in_the_destination_is_followed(runs):
    (runs / "7").mkdir(parents=True)
    (runs / "7/d").symlink_to(runs.parent / "outside")
    (runs / "7/f").symlink_to(runs.parent / "outside/f")
    assert collect(runs, file(b"d/a"), file(b"f"), link(b"f", b"d")) == ({}, ["d/a", "f", "f"])
    (runs / "7").rename(runs / "moved")
    (runs / "7").symlink_to(runs.parent / "outside")
    with pytest.raises(OSError, match="7 is a link"):
        collect(runs, file(b"a"))


@given(st.lists(st.sampled_from([b"a", b".", b"..", b"/", b"\0", b"\xff"]), max_size=6).map(b"".join))
def test_a_manifest_is_read_only_if_its_paths_are_plain(path):
    try:
        trees.parse(Tree(version=trees.VERSION, entries=[file(path)]).SerializeToString())
    except StokerError:
        assert not path or b"\0" in path or path.startswith((b".", b"/")) or os.path.normpath(path) != path
    else:
        assert os.path.normpath(b"/top/" + path) == b"/top/" + path


@given(st.binary(max_size=40))
def test_junk_is_no_manifest(junk):
    with pytest.raises(StokerError):
        trees.parse(b"\x08\x01\x1a\x00" + junk)
