"""One user's part of the artifact store, in a real folder and a real bucket."""

import time
from dataclasses import replace

import pytest

from stoker.artifacts import trees
from stoker.artifacts.trees import digest_of
from stoker.config.model import ArtifactsConfig
from stoker.errors import NotFound, StokerError
from stoker_protos.artifacts_pb2 import Content, Piece, Spans, Tree
from stoker_scheduler.artifacts import buckets
from stoker_scheduler.artifacts.buckets import open_shelf
from stoker_scheduler.artifacts.space import TOP, UserSpace

CONFIG = ArtifactsConfig(quota_mb=8, max_snapshot_mb=4)


@pytest.fixture
def shelf(tmp_path):
    return open_shelf(CONFIG, tmp_path / "artifacts")


def piece(content, start=0, end=None):
    return Piece(digest=digest_of(content), size=len(content), offset=start, data=content[start:end])


def lacking(space, *contents):
    offer = [Content(digest=digest_of(content), size=len(content)) for content in contents]
    return [content.received for content in space.offer(offer, CONFIG).contents]


def manifest(*contents):
    entries = [Tree.Entry(path=b"%d" % n, size=len(data), digest=digest_of(data)) for n, data in enumerate(contents)]
    return Tree(version=trees.VERSION, entries=entries).SerializeToString()


def keep(space, *contents):
    space.put([piece(content) for content in (*contents, manifest(*contents))], CONFIG)
    assert not space.keep(digest_of(manifest(*contents)), CONFIG).contents
    return digest_of(manifest(*contents))


def read(space, content, offset=0):
    return space.read([Spans.Span(digest=digest_of(content), offset=offset)])[0].data


def test_an_upload_goes_on_after_a_restart_and_repeats_do_no_harm(shelf):
    UserSpace(shelf, "ann").put([piece(b"0123456789", 0, 4)], CONFIG)
    space = UserSpace(shelf, "ann")
    assert lacking(space, b"0123456789") == [4]
    assert space.put([piece(b"0123456789", 0, 4), piece(b"0123456789", 8)], CONFIG).contents[0].received == 4
    with pytest.raises(NotFound):
        read(space, b"0123456789")
    for _ in range(2):
        assert not space.put([piece(b"0123456789", 4)], CONFIG).contents
    assert read(UserSpace(shelf, "ann"), b"0123456789", 3) == b"3456789"


def test_false_content_is_thrown_away_and_the_rest_of_its_batch_kept(shelf):
    space, false = UserSpace(shelf, "ann"), Piece(digest=digest_of(b"true"), size=4, data=b"lies")
    assert [content.digest for content in space.put([false, piece(b"")], CONFIG).contents] == [false.digest]
    assert lacking(space, b"true", b"") == [0]
    with pytest.raises(StokerError, match="SHA-256"):
        space.put([Piece(digest="../../x")], CONFIG)


def test_a_tree_is_kept_only_when_it_is_whole_true_and_small_enough(shelf):
    space, listed = UserSpace(shelf, "ann"), manifest(b"a", b"b")
    space.put([piece(b"a"), piece(listed)], CONFIG)
    assert [content.digest for content in space.keep(digest_of(listed), CONFIG).contents] == [digest_of(b"b")]
    with pytest.raises(NotFound, match="no snapshot"):
        space.renew([digest_of(listed)], CONFIG)
    understated = Tree(version=1, entries=[Tree.Entry(path=b"a", digest=digest_of(b"a"))]).SerializeToString()
    space.put([piece(understated)], CONFIG)
    with pytest.raises(StokerError, match="wrong size"):
        space.keep(digest_of(understated), CONFIG)
    with pytest.raises(StokerError, match=r"limit is 4\.0 MB"):
        keep(space, *[bytes(1 << 20)] * 5)


@pytest.mark.parametrize("other", ["bob", "..", "Ann", "ann/content/.."])
def test_another_user_can_neither_read_content_nor_learn_of_it(shelf, other):
    tree, space = keep(UserSpace(shelf, "ann"), b"secret"), UserSpace(shelf, other)
    assert lacking(space, b"secret") == [0] and space.keep(tree, CONFIG).contents and not space.used_bytes
    with pytest.raises(NotFound):
        read(space, b"secret")


def test_the_quota_counts_unfinished_uploads_and_dropping_makes_room(shelf):
    space, large = UserSpace(shelf, "ann"), bytes(6 << 20)
    space.put([piece(large, 0, 5 << 20)], CONFIG)
    assert lacking(space, large) == [5 << 20]
    for attempt in (lambda: lacking(space, b"x" * (4 << 20)), lambda: keep(space, b"x" * (4 << 20))):
        with pytest.raises(StokerError, match=r"quota exceeded.* 5\.0 MB of 8\.0 MB.*stoker storage"):
            attempt()
    space.drop([], loose_before=time.time() - 100)
    assert space.used_bytes == 5 << 20
    space.drop([], loose_before=time.time() + 1)
    keep(space, b"x" * (4 << 20))


def test_dropping_a_tree_keeps_what_others_share(shelf):
    space = UserSpace(shelf, "ann")
    old, new = keep(space, b"shared", b"old"), keep(space, b"shared", b"new")
    assert space.drop([old], loose_before=time.time() + 1) == 1
    for seen in (space, UserSpace(shelf, "ann")):
        assert lacking(seen, b"shared", b"new") == [] and lacking(seen, b"old") == [0]
        assert [kept.digest for kept in seen.kept()] == [new] and seen.used_bytes == 3 * 4096


def test_a_damaged_manifest_does_not_make_garbage_of_its_files(shelf):
    tree = keep(UserSpace(shelf, "ann"), b"precious")
    (shelf.local / TOP / "ann/content" / tree).write_bytes(b"")
    space = UserSpace(shelf, "ann")
    with pytest.raises(StokerError, match="damaged"):
        space.drop([], loose_before=time.time() + 1)
    assert read(space, b"precious") == b"precious"


def test_use_puts_off_expiry(shelf):
    space = UserSpace(shelf, "ann")
    used, unused = keep(space, b"used"), keep(space, b"unused")
    moment = time.time()
    space.renew([used], replace(CONFIG, expiry_seconds=1e-9))
    assert space.unused_since(moment) == {unused}


def test_a_bucket_serves_as_a_folder_does_and_a_failure_loses_nothing(tmp_path, s3, monkeypatch):
    monkeypatch.setattr(buckets, "_BLOCK_BYTES", 2 << 20)
    (tmp_path / "rclone.conf").write_text(s3.rclone_section("artifacts"))
    bucket, large = s3.bucket(), bytes(range(256)) * (3 << 12)
    s3.stop()
    s3.start(cache="5m")
    config = replace(CONFIG, uri=f"s3://{bucket.name}/lab", credentials_file=str(tmp_path / "rclone.conf"))
    shelf = open_shelf(config, tmp_path / "local")
    tree = keep(UserSpace(shelf, "a.b"), b"small", b"", large)
    assert not [path for path in (tmp_path / "local").rglob("*") if path.is_file()]

    space = UserSpace(shelf, "a.b")
    assert shelf.folders(TOP) == ["a%2Eb"] and [kept.files for kept in space.kept()] == [3]
    assert read(space, b"small", 1) == b"mall" and read(space, large, (1 << 20) + 7) == large[(1 << 20) + 7 :]
    space.drop([tree], loose_before=time.time() + 5)
    assert not [path for path in bucket.rglob("*") if path.is_file()]

    (tmp_path / "rclone.conf").write_text("")
    with pytest.raises(OSError, match="artifacts"):
        space.put([piece(b"late")], CONFIG)
    assert lacking(space, b"late") == [4]
