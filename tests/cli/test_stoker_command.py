"""What the `stoker` command does with no cluster running."""

import subprocess

import pytest

from stoker import __version__
from stoker.config import toml
from stoker_cli.admin.app import SUBCOMMANDS
from tests.support.cluster import STOKER, clean_environment


@pytest.fixture
def stoker(tmp_path):
    def run(*arguments):
        environ = clean_environment() | {"STOKER_DIR": str(tmp_path / "cluster")}
        return subprocess.run([STOKER, *arguments], cwd=tmp_path, env=environ, capture_output=True, text=True)

    return run


def test_version(stoker):
    assert stoker("--version").stdout == f"stoker {__version__}\n"


def test_help_lists_every_subcommand(stoker):
    words = stoker("--help").stdout.split()
    assert [name for names in SUBCOMMANDS.values() for name in names if name.removesuffix("_") not in words] == []


def test_import_prints_a_configuration_that_ends_with_what_was_left_behind(stoker, tmp_path):
    (tmp_path / "slurm.conf").write_text("NodeName=n[1-2] CPUs=2\nTreeWidth=50")
    result = stoker("import", "slurm.conf")
    assert [node.name for node in toml.parse(result.stdout).nodes] == ["n1", "n2"]
    assert result.stdout.endswith("#   slurm.conf:2: TreeWidth=50: Stoker has no such setting\n")
    assert "1 setting not carried over" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "files", "complaint"),
    [
        ("up .", {"stoker.toml": "nmae = 'x'"}, "unknown key nmae; did you mean name?"),
        ("up .", {"env": "mine"}, "env is in the way"),
        ("up .", {"stoker.toml": "[controller]\nlisten = 'head'"}, "is for many machines"),
        ("up file", {"file": ""}, "is not a folder"),
        ("up file/cluster", {"file": ""}, "Not a directory"),
        ("up a:b", {}, "cannot go on PATH"),
        ("up --slurm-conf none.conf", {}, "cannot read none.conf: No such file"),
        ("up --slurm-conf big.conf", {"big.conf": "NodeName=n[1-1000]"}, "runs at most 64"),
        ("down", {}, "there is no cluster in"),
        ("status", {}, "start it with `stoker up`"),
        ("link bin", {}, "there is no cluster in"),
        ("invite n1", {}, "no cluster is running in"),
        ("agent", {}, "give --join TOKEN"),
        ("agent --join abc", {}, "not a whole token"),
    ],
)
def test_a_refusal_is_one_line_and_changes_nothing(stoker, tmp_path, arguments, files, complaint):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    result = stoker(*arguments.split())
    (line,) = result.stderr.splitlines()
    assert (result.returncode, line.startswith("stoker: error: "), complaint in line) == (1, True, True), line
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files
