"""The command line of `stoker train`, and how it lies over a job file."""

import pytest

from stoker.errors import StokerError
from stoker_cli.admin.run_options import read_run


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def spec_of(*words):
    return read_run(words, "stoker train", "").spec


def test_options_may_follow_the_program_and_its_own_words_follow_two_dashes():
    spec = spec_of("train.py", "--flag", "a=--b=c", "-N2", "--mem", "8G", "--env", "A=b=c", "--", "--mem", "--")
    assert (spec.command, spec.options) == (("train.py", "--mem", "--"), ("--nodes=2", "--mem=8G"))
    assert (spec.flags, spec.environment) == ({"a": "--b=c"}, {"A": "b=c"})


def test_the_command_line_beats_the_file(folder):
    (folder / "job.yml").write_text("command: a.py\nflags: {a: 1, b: 2}\noptions: {mem: 1G}")
    spec = spec_of("b.py", "--config", "job.yml", "--flag", "a=3", "--mem=2G")
    assert (spec.command, spec.flags, spec.options) == (("b.py",), {"a": "3", "b": "2"}, ("--mem=1G", "--mem=2G"))
    assert spec_of("job.yml").command == "a.py"


def test_a_cloudml_file_is_picked_up_and_that_is_said(folder, capsys):
    (folder / "cloudml.yml").write_text("trainingInput: {scaleTier: BASIC_GPU}")
    assert spec_of("train.R").machine == "standard_gpu"
    assert "reading cloudml.yml" in capsys.readouterr().err
    assert spec_of("train.R", "--no-config").machine == ""


@pytest.mark.parametrize(
    ("word", "complaint"),
    [
        ("--epochs=3", "for the program, write --flag epochs=VALUE"),
        ("--mach=gpu", "did you mean --machine"),
        ("--flag=dropout", "has no value"),
        ("--config=absent.yml", "cannot read absent.yml"),
    ],
)
def test_a_mistake_is_named_with_its_fix(word, complaint):
    with pytest.raises(StokerError, match=complaint):
        spec_of("train.py", word)
