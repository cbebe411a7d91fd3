"""The sbatch script of a run: what its directives come to, and what its body does when it is run."""

import json
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.directives import with_directives
from stoker.errors import StokerError
from stoker.options.job import JobOptions
from stoker.runs import flags_of
from stoker.training.programs import located
from stoker.training.script import render
from stoker.training.spec import RunSpec

TEXT = st.text("a '\"\\#$\n\r\t\x1b\x85\xa0\xe9\u2013\u2018\u201c\u201d\u200b\u2028\ufeff\U0001f600\U000e0001=u0")
SHOW_ARGUMENTS = "import json, sys; print(json.dumps(sys.argv[1:]))"


def request_of(spec):
    return with_directives(render(spec).encode(), JobOptions()).request


def output_of(spec, folder, *arguments):
    (folder / "job").write_text(render(located(spec, folder)[0]))
    environ = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    return subprocess.check_output(["bash", "job", *arguments], cwd=folder, env=environ, text=True)


def test_a_script_says_all_that_the_run_asks_for():
    spec = RunSpec(("train.py", "two words"), {"dropout": "0.3"}, machine="gpu", retention="1h", options=("-t10",))
    assert render(spec) == (
        "#!/bin/bash\n"
        "#SBATCH --job-name=train.py\n"
        "#STOKER --machine=gpu\n"
        "#STOKER --retain=1h\n"
        "#STOKER --snapshot\n"
        "#STOKER --flag=dropout=0.3\n"
        "#SBATCH --time=10\n"
        "\n"
        '# "$@" holds the flags: --dropout=0.3\n'
        "exec python3 train.py 'two words' \"$@\"\n"
    )


@given(TEXT, TEXT.filter(bool))
def test_any_text_comes_back_from_the_directives(value, name):
    spec = RunSpec(("true",), {"note": value}, name=name)
    request = request_of(spec)
    assert (flags_of(request), request.name.decode()) == ({"note": value}, name)
    assert [line for line in render(spec).split("\n") if line and line[0] != "#"] == ['exec true "$@"']


def test_options_beat_fields_and_add_to_volumes():
    spec = RunSpec(("true",), nodes=4, volumes=("a:/a", "b:/b"), options=("-N1", "--volume=c:/b"))
    request = request_of(spec)
    assert (request.max_nodes, request.rendezvous) == (1, False)
    assert [volume.source for volume in request.volumes] == ["a", "c"]


@pytest.mark.parametrize("shape", [{"nodes": 2}, {"options": ("--ntasks-per-node=2",)}])
def test_several_tasks_get_srun_and_rendezvous(shape):
    spec = RunSpec(("train.py",), **shape)
    assert request_of(spec).rendezvous
    assert render(spec).splitlines()[-1].startswith("exec srun ")


@pytest.mark.parametrize("command", ["srun train.sh", "cd src && srun python train.py"])
def test_a_command_with_its_own_srun_gets_no_other(command):
    assert render(RunSpec(command, name="n", nodes=2)).count("srun") == 1


@pytest.mark.parametrize(
    "command",
    [
        ("show.py",),
        ("python3", "show.py"),
        "show.py",
        "show.py $NOTHING",
        "true || false && python3 show.py",
        "cd .\npython3 show.py\n",
        "finish() { :; }\nfinish && python3 show.py $(true | true) ${NOTHING}",
        'python3 show.py "$@" | cat',
        ("show.sh",),
        ("windows.sh",),
        ("./bare",),
    ],
)
def test_flags_reach_every_kind_of_program(tmp_path, command):
    (tmp_path / "show.py").write_text(SHOW_ARGUMENTS)
    (tmp_path / "bare").write_text(f"#!/usr/bin/env python3\n{SHOW_ARGUMENTS}")
    (tmp_path / "show.sh").write_text('[[ -n $1 ]] && python3 show.py "$@"\n')
    (tmp_path / "windows.sh").write_bytes(b'\xef\xbb\xbf#!/bin/sh\r\nset -e\r\npython3 show.py "$@"\r\n')
    flag = "--note=a 'b' $(c)\n"
    assert json.loads(output_of(RunSpec(command, {"note": ""}), tmp_path, flag)) == [flag]


@pytest.mark.parametrize("command", ["train | tee log", "train # note", "for x in a; do train; done", "train &"])
def test_flags_are_not_handed_to_the_wrong_part_of_a_command(tmp_path, command):
    with pytest.raises(StokerError, match='put "\\$@" where they belong'):
        render(RunSpec(command, {"lr": "1"}))
    assert render(RunSpec(command)).endswith(f"{command}\n")
    with pytest.raises(subprocess.CalledProcessError, match="exit status 2"):
        output_of(RunSpec(command), tmp_path, "--lr=1")


def test_an_escape_in_a_directive_makes_nothing_that_cannot_be_passed_on():
    script = rb"#!/bin/sh" + b"\n" + rb"#STOKER --comment=$'\u000a\udce9\u0000\ud800\udd00'"
    assert with_directives(script, JobOptions()).request.comment == b"\n\xe9" + rb"\u0000\ud800\udd00"


def test_variables_stay_text(tmp_path):
    spec = RunSpec(("printenv", "NOTE"), environment={"NOTE": "$(false) 'a'"})
    assert output_of(spec, tmp_path) == "$(false) 'a'\n"


@pytest.mark.parametrize("command", [("go.sh",), ("bash", "go.sh"), "go.sh > log"])
def test_a_script_with_its_own_srun_gets_no_other(tmp_path, command):
    def script_for(text):
        (tmp_path / "go.sh").write_text(text)
        return render(located(RunSpec(command, nodes=2), tmp_path)[0])

    assert "srun" not in script_for("cd .\n  srun python train.py\n")
    assert "srun" in script_for("# Started by srun on each node.\npython train.py\n")


def test_a_program_that_the_snapshot_lacks_is_not_sought_there(tmp_path):
    (tmp_path / "old").mkdir()
    (program := tmp_path / "old" / "train.py").touch()
    (tmp_path / ".gitignore").write_text("old/\n")
    with pytest.raises(StokerError, match="left out of the snapshot"):
        located(RunSpec(("old/train.py",)), tmp_path)
    assert located(RunSpec((str(program),)), tmp_path)[0].command == (str(program),)
    (tmp_path / ".stokerignore").write_text("!old/\n")
    assert located(RunSpec((str(program),)), tmp_path)[0].command == ("old/train.py",)


def test_a_program_is_named_from_the_folder_so_that_its_copy_runs(tmp_path):
    program = tmp_path / "train.py"
    program.write_text("#SBATCH --gpus=1\n")
    spec, notes = located(RunSpec((str(program),)), tmp_path)
    assert spec.command == ("train.py",)
    assert "the #SBATCH lines of train.py are not read" in notes[0]
    assert located(RunSpec(("python", str(program))), tmp_path)[0].command == ("python", "train.py")
    with pytest.raises(StokerError, match=r"did you mean train\.py"):
        located(RunSpec(("trian.py",)), tmp_path)
    (tmp_path / "inner").mkdir()
    with pytest.raises(StokerError, match="outside the folder"):
        located(RunSpec(("../train.py",)), tmp_path / "inner")


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        (RunSpec(), "nothing to run"),
        (RunSpec(("a",), options=("--array=1-3",)), "use `stoker sweep`"),
        (RunSpec(("a",), options=("--mem=lots",)), "Invalid --mem"),
        (RunSpec(("a",), {"a=b": "c"}), "not a flag's name"),
        (RunSpec(("a",), environment={"A;B": "c"}), "not a variable's name"),
    ],
)
def test_what_cannot_be_run_is_refused(spec, complaint):
    with pytest.raises(StokerError, match=complaint):
        render(spec)
