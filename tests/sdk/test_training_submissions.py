"""What a run takes along from its submitter."""

import asyncio
from pathlib import Path

from stoker.environment import from_entries
from stoker.runs import flags_of
from stoker.training.origin import Origin
from stoker.training.spec import RunSpec
from stoker.training.submitting import prepare, with_flags

FOLDER = Path("/home/ada/digits")
ENVIRON = {
    "HOME": "/home/ada",
    "PATH": "/home/ada/venv/bin",
    "PYTHONPATH": "/home/ada/digits/src:/home/ada/digits2",
    "HF_HOME": "/home/ada/cache",
    "HF_TOKEN": "a long secret",
    "DATA": "/data",
}


def prepared(origin, *options, **fields):
    """With an earlier snapshot, so that no cluster is asked."""
    spec = RunSpec(("train.py",), options=(f"--snapshot={'0' * 64}", *options), **fields)
    return asyncio.run(prepare(None, spec, origin))


def variables(submission):
    return from_entries(submission.inheritance.environment)


def test_on_the_cluster_all_variables_travel_and_imports_come_from_the_copy():
    submission = prepared(Origin(FOLDER, ENVIRON, words=("train", "a long secret")))
    assert variables(submission) == ENVIRON | {"PYTHONPATH": "src:/home/ada/digits2"}
    assert submission.submit_line == b"train $HF_TOKEN"


def test_from_afar_none_that_describe_the_client_travel():
    submission = prepared(Origin(FOLDER, ENVIRON, remote_home="/users/ada"))
    assert variables(submission) == {"HF_TOKEN": "a long secret", "DATA": "/data"}
    assert submission.inheritance.login_defaults and submission.overrides.directory == b"/users/ada"
    assert "HF_TOKEN" not in variables(prepared(Origin(FOLDER, ENVIRON), "--export=DATA"))


def test_sbatchs_variables_count_only_where_the_run_is_silent():
    environ = {"SBATCH_ACCOUNT": "usual", "SBATCH_TIMELIMIT": "5", "SBATCH_PARTITION": "a", "SBATCH_ARRAY_INX": "1-9"}
    request = prepared(Origin(FOLDER, environ), "-pb", workspace="vision").overrides
    assert (request.account, request.time_limit_minutes, request.partitions, request.array) == ("vision", 5, ["b"], "")


def test_flags_are_changed_in_place_and_in_a_copy():
    first = prepared(Origin(FOLDER), flags={"a": "1", "b": "2"})
    changed = with_flags(first, {"c": "3", "a": "4"})
    assert list(flags_of(changed.overrides).items()) == [("a", "4"), ("b", "2"), ("c", "3")]
    assert flags_of(first.overrides) == {"a": "1", "b": "2"}
