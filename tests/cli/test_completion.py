"""`stoker completion`, in the real shells."""

import shutil
import subprocess

import pytest
from typer.testing import CliRunner

from stoker_cli.admin.app import build_app

# Each prints what the shell would offer for the line in its first argument. `sinfo` stands for a cluster.
PRESS_TAB = {
    "bash": """sinfo() { echo main; echo debug; }; source /dev/stdin
        COMP_LINE=$1 COMP_POINT=${#1}; _stoker; printf '%s\\n' "${COMPREPLY[@]}" """,
    "fish": """function sinfo; echo main; echo debug; end; source
        complete -C $argv[2] | string replace -r '\\t.*' '' | string replace -r '^--.*=(.)' '$1'; true""",
}


@pytest.fixture(scope="module")
def scripts():
    app = build_app(["completion"])
    return {shell: CliRunner().invoke(app, ["completion", shell]).output for shell in ("bash", "zsh", "fish")}


def run(shell, *arguments, script):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    return subprocess.run([shell, *arguments], input=script, text=True, capture_output=True, check=True).stdout


@pytest.mark.parametrize("shell", PRESS_TAB)
@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("sbatch --job-n", ["--job-name"]),
        ("srun -n1 --open-mode=a", ["append"]),
        ("salloc -p ", ["debug", "main"]),
        ("squeue --nohead", ["--noheader"]),
        ("stoker che", ["check"]),
        ("stoker check --js", ["--json"]),
    ],
)
def test_offers_options_and_values(scripts, shell, line, offered):
    output = run(shell, "-c", PRESS_TAB[shell], shell, line, script=scripts[shell])
    assert sorted(word.removesuffix("=") for word in output.split()) == offered


def test_zsh_finds_the_same_offers(scripts):
    ask = "command=sbatch previous=--open-mode word=; _stoker_offers; echo $offers"
    output = run("zsh", "-f", script=f"autoload compinit; compinit -Du\n{scripts['zsh']}\n{ask}")
    assert output == "append truncate\n"
