import subprocess
from datetime import UTC

import pytest

from stoker_protos.controller_pb2 import Script
from stoker_protos.job_pb2 import Job
from stoker_web.jobs.cloning import clone
from stoker_web.jobs.drafts import Draft, FormErrors
from stoker_web.jobs.precheck import examine


def draft(**values):
    return Draft(Draft().values | {"script": "true", "folder": "/work"} | values)


def errors(**values):
    with pytest.raises(FormErrors) as raised:
        examine(draft(**values), UTC)
    return raised.value.by_field


@pytest.mark.parametrize(("typed", "minutes"), [("4h", 240), ("1h30m", 90), ("90", 90), ("1-12", 2160)])
def test_a_time_limit_may_have_units(typed, minutes):
    assert examine(draft(time=typed), UTC).submission.overrides.time_limit_minutes == minutes


def test_every_mistake_is_told_at_once_and_by_its_field():
    found = errors(nodes="many", retention="soon", volumes="nowhere", time="1:2:3:4", options="'open", script=" ")
    assert found.keys() == {"nodes", "retention", "volumes", "time", "options", "script"}


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("folder", "work", "full path"),
        ("options", "train.sh", "is no option"),
        ("options", "--help", "in a shell"),
        ("options", "--wrap=true", "only in a shell"),
        ("options", "--nodefile=/etc/hosts", "only in a shell"),
        ("script", "#SBATCH --snapshot\ntrue", "only in a shell"),
        ("script", "#SBATCH --nodes=many\ntrue", "line 2"),
    ],
)
def test_what_the_console_cannot_do_is_refused(field, value, cause):
    assert cause in errors(**{field: value})[field]


def test_the_command_hands_sbatch_the_very_words_and_script():
    form = draft(name="it's $HOME `x`", script="#!/bin/sh\r\ncat <<END\r\n$USER\r\nEND", options='--comment "a b"')
    printed = subprocess.check_output(["sh", "-c", f'sbatch() {{ printf "%s|" "$@"; cat; }}; {form.command()}'])
    assert printed == b"--job-name=it's $HOME `x`|--chdir=/work|--comment|a b|#!/bin/sh\ncat <<END\n$USER\nEND\n"


def test_only_directives_that_lose_something_count_as_overridden():
    script = "#SBATCH -J same -N 2\n#SBATCH --volume=/a:/a --mem=4G\n#SBATCH --container-image=old\ntrue"
    check = examine(draft(script=script, name="same", nodes="3", volumes="/b:/b", machine="gpu", image="alpine"), UTC)
    assert check.overridden == [
        "Line 2: --nodes=2 gives way to the form's --nodes=3",
        "Line 3: --mem=4G stands, whatever the machine type gpu has",
        "Line 4: --container-image=old gives way to the form's --container-image=alpine",
    ]


def test_a_job_has_none_of_the_consoles_variables():
    inheritance = examine(draft(options="--export=ALL,SEED=1"), UTC).submission.inheritance
    assert sorted(inheritance.environment) == [b"SEED=1", b"SLURM_EXPORT_ENV=ALL,SEED=1"] and inheritance.login_defaults


def test_a_clone_asks_for_what_its_original_did():
    options = (
        "-p a,b -A lab -n4 -c2 --mem-per-cpu=1G --gres=gpu:a100:2 --exclusive --no-requeue -o 'my %j.log' -a 1-9%2 "
        "--container-mounts=/x:/y:ro --mail-type=END,FAIL --retain-on=failure --flag lr=0.1 --setup 'make all'"
    )
    values = {"nodes": "2-4", "time": "90", "retention": "90s", "image": "alpine", "volumes": "data:/data:ro"}
    original = examine(draft(script="#SBATCH --qos=high\ntrue", name="a b", options=options, **values), UTC).submission
    copy = clone(Job(request=original.overrides), Script(content=original.script))
    assert examine(copy, UTC).submission.overrides == original.overrides
    assert "qos" not in copy.values["options"] and len(copy.notes) == 1


def test_a_clone_names_what_it_leaves_out():
    original = examine(draft(options="--signal=USR1@60 --hold"), UTC).submission
    note = clone(Job(request=original.overrides), Script(content=original.script)).notes[1]
    assert "SIGUSR1" in note and "hold" not in note
