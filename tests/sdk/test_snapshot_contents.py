"""What a snapshot takes from a folder. Git itself is the judge of the ignore files."""

import os
import random
import subprocess

import pytest

from stoker.artifacts import hashes, trees
from stoker.artifacts.hashes import Hashes
from stoker.artifacts.selection import Selection
from stoker.artifacts.snapshots import describe
from stoker.artifacts.uploads import Sent
from stoker.errors import StokerError
from tests.support.cluster import need


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    (tmp_path / "project").mkdir()
    return (tmp_path / "project").resolve()


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def git(folder, *words):
    command = [need("git"), "-c", "user.name=A", "-c", "user.email=a@example.org", *words]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout


def taken(folder):
    return {os.fsdecode(path) for path, child in Selection(folder) if not child.is_dir(follow_symlinks=False)}


def snapshot(folder, most_bytes=0):
    return describe(folder, most_bytes, Hashes(folder))


def test_random_ignore_files_leave_out_what_git_does(folder):
    draw = random.Random(1)
    folders = ["", "a/", "ab/", "a/b/", "a/b/a/", "ab/c d/"]
    fill(folder, {above + name: "" for above in folders for name in ("x", "b.py", "1.log", "#x", "[x", "!x", "x ")})
    git(folder, "init")
    words = ["a", "b", "ab", "x", "*", "**", "*.log", "?.py", "a*", "[a-b]", "[!a]", "[[:digit:]]*", "c d", "[]x]"]
    words += ["\\#x", "\\!x", "x\\ ", "[x", "\\[x", "#x", "[z-a]", "*b*", "x\\"]

    def line():
        glob = "/".join(draw.choices(words, k=draw.choice([1, 1, 1, 2, 2, 3])))
        return draw.choice(["", "", "!", "/", "!/"]) + glob + draw.choice(["", "", "", "/", "  "]) + "\n"

    for _ in range(80):
        rules = {
            name: "".join(line() for _ in range(4)) for name in (".git/info/exclude", ".gitignore", "a/.gitignore")
        }
        fill(folder, rules)
        listed = git(folder, "ls-files", "-z", "--others", "--exclude-standard").decode().split("\0")[:-1]
        assert taken(folder) == set(listed), rules


@pytest.mark.parametrize(
    "encoding, ending", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_an_ignore_file_reads_the_same_however_it_was_saved(folder, encoding, ending):
    rules = ending.join(["données/**", "!données/keep", "", "*.log \t", ".stokerignore"]).encode(encoding)
    fill(folder, {".stokerignore": rules, "données/big": "", "données/keep": "", "a.log": "", "a.py": ""})
    assert taken(folder) == {"données/keep", "a.py"}


def test_clutter_is_left_out_unless_stokerignore_brings_it_back(folder):
    clutter = ["runs/7/x", "env/pyvenv.cfg", "env/x", "c/conda-meta/x", "p/__pycache__/x", "lib/.git", "data/x"]
    fill(folder, dict.fromkeys([*clutter, "p/runs/x"], "") | {".gitignore": "data\n!env\n.*ignore"})
    assert taken(folder) == {"p/runs/x"}
    fill(folder, {".stokerignore": "!data\n!/runs\n!.git\np/"})
    assert taken(folder) == {"runs/7/x", "data/x"}


def test_a_subfolder_follows_its_repository_unless_that_ignores_it(folder):
    fill(
        folder, {".gitignore": "*.log\n/sub/b\nscratch", "sub/a": "", "sub/b": "", "sub/c.log": "", "scratch/d.log": ""}
    )
    assert taken(folder / "sub") == {"a", "b", "c.log"}
    git(folder, "init")
    assert taken(folder / "sub") == {"a"}
    assert taken(folder / "scratch") == {"d.log"}


def test_links_modes_empty_folders_and_odd_names_are_kept(folder):
    fill(folder, {"run.sh": "x", "d/\udcff\n -é": "y"})
    (folder / "run.sh").chmod(0o700)
    (folder / "empty").mkdir()
    os.mkfifo(folder / "pipe")
    for name, target in {"d/near": "../run.sh", "d/full": folder / "run.sh", "out": "../data", "loop": "loop"}.items():
        (folder / name).symlink_to(target)
    draft = snapshot(folder)
    assert {entry.path: (entry.kind, entry.executable, entry.link_target) for entry in draft.tree.entries} == {
        b"run.sh": (trees.FILE, True, b""),
        b"d/\xff\n -\xc3\xa9": (trees.FILE, False, b""),
        b"empty": (trees.FOLDER, False, b""),
        b"d/near": (trees.LINK, False, b"../run.sh"),
        b"d/full": (trees.LINK, False, b"../run.sh"),
        b"out": (trees.LINK, False, bytes(folder.parent / "data")),
        b"loop": (trees.LINK, False, b"loop"),
    }
    assert [warning.split()[0] for warning in draft.warnings] == ["out", "pipe"]
    assert trees.parse(draft.tree.SerializeToString()) == draft.tree


def test_the_diff_shows_only_what_the_snapshot_holds(folder, monkeypatch):
    fill(folder, {"train.py": "lr = 1\n", "key": "old secret\n", "gone": "gone secret\n", ".stokerignore": "key"})
    git(folder, "init", "-b", "work")
    assert not snapshot(folder).tree.HasField("git")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "first")
    git(folder, "worktree", "add", "--detach", "../linked")
    git(folder, "pack-refs", "--all")
    commit = git(folder, "rev-parse", "HEAD").decode().strip()
    fill(folder, {"train.py": "lr = 2\n", "key": "new secret\n"})
    (folder / "gone").unlink()
    found = snapshot(folder).tree.git
    assert (found.commit, found.branch, found.remark) == (commit, "work", "")
    assert b"-lr = 1\n+lr = 2\n" in found.diff and b"a/gone" in found.diff and b"secret" not in found.diff

    monkeypatch.setenv("PATH", "")
    found = snapshot(folder.parent / "linked").tree.git
    assert (found.commit, found.branch, found.diff) == (commit, "", b"") and "not installed" in found.remark


def test_one_that_is_too_large_is_refused_with_its_largest_files(folder, monkeypatch):
    fill(folder, {"small": "x", "data/huge": bytes(5000), "data/large": bytes(3000)})
    with pytest.raises(
        StokerError, match=r"7\.8 KB.*limit is 4\.0 KB.* data/huge \(4\.9 KB\), data/large .*stokerignore"
    ):
        snapshot(folder, most_bytes=4096)
    monkeypatch.setattr(trees, "MAX_ENTRIES", 2)
    with pytest.raises(StokerError, match=r"over 2 files.*most are in data"):
        snapshot(folder)


def test_only_changed_files_are_read_again_even_if_size_and_time_are_as_before(folder, monkeypatch):
    monkeypatch.setattr(hashes, "_SETTLING_SECONDS", -1)
    fill(folder, {"a": "1", "b": "2"})
    snapshot(folder)
    before = (folder / "b").stat()
    while (folder / "b").stat().st_ctime_ns == before.st_ctime_ns:
        fill(folder, {"b": "3"})
    os.utime(folder / "b", ns=(before.st_atime_ns, before.st_mtime_ns))
    opened, real = [], hashes.open_regular
    monkeypatch.setattr(hashes, "open_regular", lambda location: opened.append(location) or real(location))
    assert [entry.digest for entry in snapshot(folder).tree.entries] == [trees.digest_of(b"1"), trees.digest_of(b"3")]
    assert opened == [bytes(folder / "b")]


@pytest.mark.parametrize("junk", [b"", b"[1]", b'{"a": 1}', b"\xff{"])
def test_a_damaged_cache_is_passed_over(folder, junk):
    fill(folder, {"a": "1"})
    tree = snapshot(folder).tree
    (cache,) = hashes.cache_folder().iterdir()
    cache.write_bytes(junk)
    assert snapshot(folder).tree == tree


@pytest.mark.parametrize(
    ("files", "sent", "ending"),
    [(1, 0, "the cluster has it already"), (2, 0, "the cluster has them already"), (2, 1, "sent 1 file (5 B)")],
)
def test_the_summary_says_what_had_to_be_sent(files, sent, ending):
    assert Sent("digest", files, 5 * files, sent, 5 * sent, ()).summary().endswith(ending)
