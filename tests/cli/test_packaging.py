"""Wheels and their installs, with and without a C compiler. Nothing is downloaded."""

import os
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest

from stoker.layout import Layout
from stoker_cli.commands import NAMES
from stoker_cli.links import install_commands
from tests.support.cluster import clean_environment, need

ROOT = Path(__file__).parents[2]
LAUNCHER = "stoker_cli/launcher/stoker-launcher"
STARTER = "stoker_agent/keeper/native/stoker-starter"
INSTALL_COMMANDS = """
import pathlib, sys, stoker.layout, stoker_cli.links
stoker_cli.links.install_commands(stoker.layout.Layout(pathlib.Path(sys.argv[1])))
"""


def run(*words, env=None, cwd="/"):
    result = subprocess.run(words, env=clean_environment() | (env or {}), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def build(source, kind, folder, **env):
    """As pip does, through the standard hook."""
    script = f"import hatchling.build as backend; backend.build_{kind}({str(folder)!r})"
    warnings = run(sys.executable, "-c", script, cwd=source, env=env).stderr
    [built] = folder.iterdir()
    return built, warnings


def install(wheel, folder):
    """The Python of a new environment that has this wheel, and borrows our dependencies but not our checkout."""
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/python*/site-packages")
    zipfile.ZipFile(wheel).extractall(packages)
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    return folder / "bin" / "python"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The unpacked sdist, so that whatever it lacks fails the other builds."""
    sdist, _ = build(ROOT, "sdist", tmp_path_factory.mktemp("sdist"))
    folder = tmp_path_factory.mktemp("source")
    run(need("tar"), "-xf", sdist, "--strip-components=1", cwd=folder)
    assert not (folder / "cli" / LAUNCHER).exists()
    return folder


def test_with_a_compiler_the_wheel_carries_both_programs(source, tmp_path):
    need("cc")
    wheel, _ = build(source, "wheel", tmp_path)
    assert "-py3-none-linux_" in wheel.name
    archive = zipfile.ZipFile(wheel)
    assert [name for name in archive.namelist() if "/launcher/" in name] == [LAUNCHER]
    assert {archive.read(program)[:4] for program in (LAUNCHER, STARTER)} == {b"\x7fELF"}


def test_an_editable_install_compiles_in_place_and_dynamically_if_it_must(source, tmp_path):
    checkout = shutil.copytree(source, tmp_path / "checkout")
    compiler = tmp_path / "cc"
    compiler.write_text(f'#!/bin/sh\ncase "$*" in *-static*) exit 1; esac\nexec {need("cc")} "$@" -Werror\n')
    compiler.chmod(0o755)
    build(checkout, "editable", tmp_path / "dist", CC=str(compiler))
    assert os.access(checkout / "cli" / LAUNCHER, os.X_OK)


@pytest.mark.parametrize("place", ["plain", "with space"])
def test_without_a_compiler_the_commands_are_scripts(source, cluster, tmp_path, place):
    wheel, warnings = build(source, "wheel", tmp_path / "dist", CC="no-such-compiler")
    assert wheel.name.endswith("-py3-none-any.whl")
    assert "stoker-launcher was not built" in warnings

    layout = Layout(tmp_path / "cluster")
    run(install(wheel, tmp_path / place), "-c", INSTALL_COMMANDS, layout.root)
    layout.run.symlink_to(cluster.layout.run)
    assert (layout.bin / "srun").read_bytes().startswith(b"#!")

    (tmp_path / "asyncio.py").write_text("raise SystemExit('the PYTHONPATH of a job must not reach us')")
    srun = ["env", "-i", f"PYTHONPATH={tmp_path}", layout.bin / "srun"]
    result = cluster.run(*srun, "/bin/sh", "-c", 'cat; echo "[$LC_CTYPE]"; exit 3', input="in", check=False)
    assert (result.returncode, result.stdout) == (3, "in[]\n")


def test_installing_again_changes_nothing_unless_a_command_is_missing(tmp_path):
    layout = Layout(tmp_path)
    install_commands(layout)
    assert sorted(path.name for path in layout.bin.glob("[!.]*")) == sorted(NAMES)
    with (layout.bin / "sbatch").open("rb") as before:
        install_commands(layout)
        assert os.path.samestat(os.fstat(before.fileno()), (layout.bin / "sbatch").stat())
    (layout.bin / "srun").unlink()
    install_commands(layout)
    assert os.access(layout.bin / "srun", os.X_OK)
