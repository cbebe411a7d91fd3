"""`stoker check`."""

import json
import os
from pathlib import Path

import pytest
from typer.testing import CliRunner

from stoker_cli.admin.app import build_app
from stoker_cli.admin.check import examine


def check(*arguments, script=None):
    return CliRunner().invoke(build_app(["check"]), ["check", *arguments], input=script)


def warnings_of(lines):
    result = check("--json", "-", script=f"#!/bin/bash\n{lines}\n")
    assert result.exit_code == 0, result.output
    return [(warning["line"], warning["text"]) for warning in json.loads(result.output)[0]["warnings"]]


def test_prints_the_request_and_the_warnings():
    script = "#!/bin/sh\n#SBATCH -J train -N2 --gres=gpu:a100:2\n#SBATCH --mem=16 -t 1-12 -a 0-9%2\ntrue\n"
    result = check("-", script=script)
    assert result.exit_code == 0
    assert result.output.splitlines() == [
        "- asks for:",
        "  name             train",
        "  nodes            2",
        "  memory per node  16M",
        "  GPUs per node    2 of type a100",
        "  array            10 tasks (0-9), 2 at a time",
        "  time limit       1 day 12 hours",
        "-: warning: line 3: --mem=16 means 16 MB; write 16G for gigabytes, or 16M to confirm it",
    ]


@pytest.mark.parametrize(
    ("lines", "line", "phrase"),
    [
        ("set -e\n#SBATCH -t5", 3, "first command, on line 2"),
        ("  #SBATCH -t5", 2, "very start"),
        ("#SBTACH -t5", 2, "exactly #SBATCH"),
        ("#sbatch -t5", 2, "exactly #SBATCH"),
        ("# SBATCH -t5", 2, "exactly #SBATCH"),
        ("SBATCH -t5", 2, "exactly #SBATCH"),
        ("#PBS -l walltime=5", 2, "not read"),
        ("#SBATCH -o ${HOME}/log", 2, "stays as it is"),
        ("#SBATCH -o ~/log", 2, "~ is not expanded"),
        ("#SBATCH -J run#2", 2, "starts a comment"),
        ("#SBATCH -t5\n#SBATCH --time=6", 2, "again on line 3"),
        ("#SBATCH --comment\n#SBATCH --hold", 2, "no value of its own"),
        ("#SBATCH --contiguous", 2, "no effect"),
        ("#SBATCH --wrap=true", 2, "ignored in a directive"),
        ("#SBATCH -a 1-3 -o log", 2, "one file"),
        ("#SBATCH --signal=USR1\npython train.py  # no srun", 2, "only programs that srun starts"),
        ("#SBATCH --signal=B:USR1\npython train.py", 2, "no trap"),
        ("#SBATCH --signal=B:USR1\ntrap save USR1\npython train.py", 2, "only between commands"),
        ("#SBATCH -n1\n#SBATCH hetjob\n#SBATCH -n2", 3, "heterogeneous"),
        ("#SBATCH -t5\r", 1, "line endings"),
        ("#SBATCH -N2 -n1", None, "setting nnodes to 1"),
    ],
)
def test_warns_by_line(lines, line, phrase):
    [(number, text)] = warnings_of(lines)
    assert number == line
    assert phrase in text


@pytest.mark.parametrize(
    "lines",
    [
        "##SBATCH -t5\n# Batch size - see below\n#SBATCH --mem=16G # note\nsbatch -t5 next.sh",
        "#SBATCH --mail-type=END\n#SBATCH --mail-type=FAIL\n#SBATCH -a 1-3 -o %A_%a.log",
        "#SBATCH --signal=USR1\nsrun python train.py",
        "#SBATCH --signal=B:USR1\nexec python train.py",
        "#SBATCH --signal=B:USR1\ntrap save USR1\npython train.py &\nwait",
        "sbatch <<END\n#!/bin/sh\n#SBATCH -t5\nEND",
        "#SBATCH -p anywhere -A anyone --gres=gpu:h100:64,nvme:10",
    ],
)
def test_is_silent_about_sound_scripts(lines):
    assert warnings_of(lines) == []


def test_fails_for_what_sbatch_would_refuse_and_goes_on_to_the_next(tmp_path):
    (tmp_path / "bad").write_text("#!/bin/sh\n#SBATCH --tiem=5\n")
    (tmp_path / "good").write_text("#!/bin/sh\n")
    result = check(*(str(tmp_path / name) for name in ("bad", "missing", "good")))
    assert result.exit_code == 1
    assert result.output.replace(f"{tmp_path}/", "").split("\n\n") == [
        "bad: error: line 2: unrecognized option '--tiem'; did you mean --time?",
        "missing: error: Unable to open file: No such file or directory",
        "good asks for nothing, so it gets the defaults.\n",
    ]


def test_agrees_with_slurm_on_real_headers(tmp_path):
    """Each line of the file has a `header`, its `syntax` ("accepted" or "refused") and what `slurm_said`."""
    if "STOKER_TEST_HEADERS" not in os.environ:
        pytest.skip("STOKER_TEST_HEADERS names no file of headers")
    script = tmp_path / "job.sh"
    for case in map(json.loads, Path(os.environ["STOKER_TEST_HEADERS"]).read_text().splitlines()):
        script.write_text(f"#!/bin/bash\n{case['header']}true\n")
        error = examine(script).error
        assert error is None if case["syntax"] == "accepted" else case["slurm_said"] in str(error), case
