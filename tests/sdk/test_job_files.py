"""Stoker's own job files, as people save them, and the schema that is published for them."""

import json
import re
from contextlib import suppress
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stoker.errors import StokerError
from stoker.training.files import load, native
from stoker.training.script import render
from stoker.training.spec import RunSpec
from stoker.tuning.plan import MAX_TRIALS, SAMPLERS, Tuning
from stoker.tuning.space import Choice, Range

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "docs" / "job.schema.json").read_text())
FULL = """\
$schema: job.schema.json
version: 1
name: digits
workspace: vision
experiment: dropout
command: [train.py, --verbose]
flags:
  epochs: 5
environment:
  NCCL_DEBUG: INFO
setup:
  - make
  - make install
machine: standard_gpu
nodes: 2
image: python:3.12
volumes:
  - datasets:/data:ro
retention: 2h
options:
  mem: 8G
  exclusive: true
tuning:
  maximize: val_accuracy
  flags:
    lr: log(1e-4,1e-1)
    units: [64, 128]
  trials: 8
  parallel: 2
  sampler: random
  seed: 0
  early_stopping: false
"""
SPACE = {"lr": Range(1e-4, 1e-1, log=True), "units": Choice(("64", "128"))}
SPEC = RunSpec(
    command=("train.py", "--verbose"),
    flags={"epochs": "5"},
    name="digits",
    workspace="vision",
    experiment="dropout",
    machine="standard_gpu",
    nodes=2,
    image="python:3.12",
    volumes=("datasets:/data:ro",),
    setup="make\nmake install",
    retention="2h",
    environment={"NCCL_DEBUG": "INFO"},
    options=("--mem=8G", "--exclusive"),
    tuning=Tuning("val_accuracy", True, SPACE, 8, 2, "random", 0, False),
)


@pytest.fixture
def read(tmp_path):
    def read(content, name="job.yml"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load(tmp_path / name).spec

    return read


@pytest.mark.parametrize(
    "saved",
    [
        FULL,
        FULL.encode("utf-8-sig"),
        FULL.encode("utf-16"),
        FULL.replace("\n", "\r\n"),
        FULL.replace("  ", "\t"),
        FULL.replace(": ", ":\t").replace("\n", "\t\n"),
        FULL.replace(": ", ":\xa0"),
        FULL.replace("nodes: 2", 'NODES: " 2"').replace("early_stopping: false", "EarlyStopping: 'No'"),
        FULL.replace("name: digits", "name: \u201cdigits\u201d"),
        f"---\n{FULL}...\n",
    ],
    ids=range(10),
)
def test_yaml_reads_the_same_however_it_was_saved(read, saved):
    assert read(saved) == SPEC


@pytest.mark.parametrize("indent", [None, 2, "\t"])
def test_json_reads_the_same(read, indent):
    assert read(json.dumps(yaml.safe_load(FULL), indent=indent), "job.json") == SPEC


def test_flags_stay_as_they_are_written(read):
    values = ["1e-4", "no", "010", "1:30:00", "0.10", "1_000", "null", "~", ".inf", "2030-01-02", "True", ""]
    text = "flags:\n" + "".join(f"  f{index}: {value}\n" for index, value in enumerate(values)) + "  No: 1\n  no: 2\n"
    assert list(read(text).flags.items())[-2:] == [("No", "1"), ("no", "2")]
    assert list(read(text).flags.values())[:-2] == values
    assert read('{"flags": {"a": 1E-4, "b": 0.10, "c": "\\ud83d\\ude00"}}', "job.json").flags == {
        "a": "1E-4",
        "b": "0.10",
        "c": "\U0001f600",
    }


def test_anchors_and_merges_work(read):
    spec = read("environment: &usual {a: 1, b: 2}\nflags:\n  <<: *usual\n  b: 3\n")
    assert spec.flags == {"a": "1", "b": "3"}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("name: a\nmachien: gpu", "line 2: machien is an unknown key; did you mean machine?"),
        ("name: a\ngpus: 1", "line 2: gpus is an option of sbatch; put it under `options:`"),
        ("nodes: 1\nNodes: 2", "line 2: Nodes is given twice, first on line 1"),
        ("flags:\n  a: 1\n  a: 2", "line 3: flags.a is given twice"),
        ("flags:\n  a: [1, 2]", "line 2: flags.a is a list"),
        ("flags: [a=1]", "line 1: flags must hold keys"),
        ("flags:\n  a: !x", "line 2: YAML takes '!x' for a tag"),
        ("flags:\n  a: *.png", "line 2: "),
        ("flags:\n  a: 1\n\tb: 2", "line 3: YAML allows no tab here"),
        ("nodes: two", "line 1: nodes must be a number, not 'two'"),
        ("nodes: 1.5", "line 1: nodes must be a whole number"),
        ("\nretention: soon", "line 2: retention: Invalid --retain"),
        ("volumes:\n- a:/a\n- b", "line 3: volumes[1]: "),
        ("options:\n  tmie: 1", "line 2: options.tmie is no option of sbatch; did you mean time?"),
        ("options:\n  array: 1-3", "line 2: options.array: --array is not for a training run"),
        ("tuning:\n  maximise: a", "line 2: tuning.maximise is an unknown key; did you mean maximize?"),
        ("tuning: {maximize: a, flags: {lr: log(1,2)}}", "line 1: tuning.flags.lr is cut off"),
        ("tuning:\n  maximize: a\n  flags:\n    lr: log(0,1)", "line 4: tuning.flags.lr: a logarithmic range"),
        ("version: 2", "line 1: version is newer"),
        ("name: a\n---\nname: b", "line 3: a second document"),
        ("# nothing", "it is empty"),
        (b"name: a\nsetup: caf\xe9", "line 2: this is not UTF-8"),
        ("a: " + "[" * 5000, "nested at most"),
        (BOMB, "counting what aliases stand for"),
        ("#" * 300_000, "at most 256 KiB"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_mistake_is_named_with_its_line(read, text, complaint):
    with pytest.raises(StokerError, match=f"job.yml: .*{re.escape(complaint)}"):
        read(text)


def test_a_mistake_in_json_is_named_with_its_line(read):
    with pytest.raises(StokerError, match="line 3: this is not JSON"):
        read('{\n"name": "a"\n"nodes": 1}', "job.json")
    with pytest.raises(StokerError, match="line 3: name is given twice, first on line 2"):
        read('{\n"name": "a",\n"name": "b"}', "job.json")


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(st.integers(0, len(FULL)), st.integers(0, 12), st.text("\t\n :-[]{}&*!|>'\"#%<?,\\a1\x01", max_size=4))
def test_damage_gives_a_run_or_a_refusal(read, start, length, inserted):
    with suppress(StokerError):
        assert render(read(FULL[:start] + inserted + FULL[start + length :])).startswith("#!/bin/")


def test_the_schema_has_the_keys_and_bounds_that_are_read():
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    tuning = SCHEMA["properties"]["tuning"]["properties"]
    assert (tuple(SCHEMA["properties"]), tuple(tuning)) == (native.KEYS, native.TUNING_KEYS)
    assert (tuple(tuning["sampler"]["enum"]), tuning["trials"]["maximum"]) == (SAMPLERS, MAX_TRIALS)
    assert set(yaml.safe_load(FULL)) == set(native.KEYS)


def test_the_schema_and_the_reader_accept_the_examples_and_the_manual(read):
    manual = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "training.md").read_text(), re.DOTALL)
    examples = [path.read_text() for path in ROOT.glob("examples/training/*/job.yml")]
    assert manual and examples
    for text in [FULL, *manual, *examples]:
        jsonschema.validate(yaml.safe_load(text), SCHEMA)
        assert read(text).command


@pytest.mark.parametrize(
    "document",
    [
        {"nodes": 0},
        {"experiment": "a b"},
        {"flags": {"a b": 1}},
        {"flags": {"a": [1]}},
        {"volumes": ["data"]},
        {"environment": {"a-b": 1}},
        {"other": 1},
        {"tuning": {"flags": {"a": [1, 2]}}},
        {"tuning": {"maximize": "a", "minimize": "b", "flags": {"a": [1, 2]}}},
        {"tuning": {"maximize": "a"}},
    ],
)
def test_the_schema_and_the_reader_refuse_the_same(read, document):
    assert not jsonschema.Draft202012Validator(SCHEMA).is_valid(document)
    with pytest.raises(StokerError):
        read(json.dumps(document), "job.json")
