"""Scripts as people save them, and the directives in them."""

import codecs
from contextlib import suppress
from datetime import UTC

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker import directives, pitfalls
from stoker.errors import StokerError
from stoker.options.job import JobOptions, parse_sbatch
from stoker.options.job.summary import summarize
from stoker.script import MAX_SCRIPT_BYTES, clean
from stoker.text import encode
from stoker_protos.job_pb2 import JobRequest

SCRIPT = "#!/bin/sh\n#SBATCH -J café\necho hi\n"


def script_of(header):
    return encode(f"#!/bin/bash\n{header}\ntrue\n")


def request_of(header, **overrides):
    return directives.job_request(script_of(header), JobRequest(**overrides), 0, UTC)


@pytest.mark.parametrize(
    "saved",
    [
        SCRIPT.encode(),
        SCRIPT.encode("utf-8-sig"),
        SCRIPT.replace("\n", "\r\n").encode("utf-8-sig"),
        SCRIPT.replace("\n", "\r\r\n").encode(),
        SCRIPT.replace("\n", "\r").encode(),
        SCRIPT.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + SCRIPT.encode("utf-16-be"),
    ],
)
def test_every_way_of_saving_gives_the_same_script(saved):
    assert clean(saved) == SCRIPT.encode()


def test_other_bytes_are_left_alone():
    script = b"#!/bin/sh\nprintf 'caf\xe9\r'\n"
    assert clean(script) == script


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        pytest.param(b" \n", "Batch script is empty", id="blank"),
        pytest.param(codecs.BOM_UTF8, "Batch script is empty", id="only a mark"),
        pytest.param(b"echo hi\n", "does not look like a batch script", id="no interpreter"),
        pytest.param(b"\x7fELF\0", "it is binary", id="program"),
        pytest.param(codecs.BOM_UTF16_LE + b"#", "it is binary", id="cut UTF-16"),
        pytest.param(b"#!/bin/sh\n" + b"#" * MAX_SCRIPT_BYTES, "the limit is 4 MiB", id="oversized"),
    ],
)
def test_refuses_what_is_no_script(content, phrase):
    with pytest.raises(StokerError, match=phrase):
        clean(content)


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ("#SBATCH\t--job-name a", "a"),
        ("#STOKER -Ja", "a"),
        ("\n  # note\n#SBATCH\n#SBATCH -J a # -J b", "a"),
        ("#SBATCH -J a#b", "a"),
        ("#SBATCH -J a\\#b", "a#b"),
        ('#SBATCH -J a"b # c"\'d "\'', 'ab # cd "'),
        ("#SBATCH -J $USER~*", "$USER~*"),
        ("#SBATCH -J\n#SBATCH a", "a"),
        ("#SBATCH -J caf\udce9", "caf\udce9"),
        ("#SBATCH -J a --wrap=b --help", "a"),
        ("#SBATCH -J a\n #SBATCH -J b\n##SBATCH -J c\nset -e\n#SBATCH --junk", "a"),
    ],
)
def test_reads_directives_as_slurm_does(header, name):
    assert request_of(header) == JobRequest(name=encode(name))


@pytest.mark.parametrize(
    ("pasted", "typed"),
    [
        ("\u2013time=5 \u2014job-name a", "--time=5 --job-name a"),
        ("\u2013\u2013mem=1G -\u2013nodes 2 \u2013J a \u2212c2", "--mem=1G --nodes 2 -J a -c2"),
        ("--cpus\u2011per\u2011task=2 --array=1\u20135", "--cpus-per-task=2 --array=1-5"),
        ("-J \u201ca b\u201d --comment=\u2018c d\u2019", "-J 'a b' --comment='c d'"),
        ('-J "a b\u201d', "-J 'a b'"),
        ("\xa0-J\xa0'a\xa0b'\u200b", "-J 'a b'"),
    ],
)
def test_reads_typography_as_what_was_typed(pasted, typed):
    assert request_of(f"#SBATCH {pasted}") == request_of(f"#SBATCH {typed}")


@pytest.mark.parametrize("name", ["Bob\u2019s", "2020\u20132021", "a \u201cb\u201d"])
def test_keeps_typography_that_is_meant(name):
    assert request_of(f"#SBATCH -J '{name}'").name == name.encode()
    assert " " in name or request_of(f"#SBATCH -J{name}").name == name.encode()


@pytest.mark.parametrize(
    ("directive", "message", "status"),
    [
        ("--partiton=a", "unrecognized option '--partiton'; did you mean --partition?", 255),
        ("--time=soon", "Invalid --time specification", 255),
        ("--array=5-1", "Invalid job array specification", 1),
        ("-J two words", "Invalid directive found in batch script: 'words'", 255),
        ("-J 'open", "Unmatched `'`", 1),
        ("hetjob", "heterogeneous jobs are not supported", 1),
        pytest.param("-H " * 100_000, "the directives pass the limit of 256 KiB", 1, id="oversized"),
    ],
)
def test_a_refusal_names_its_line(directive, message, status):
    with pytest.raises(StokerError) as refusal:
        request_of(f"#SBATCH -H\n\n#SBATCH {directive}")
    assert str(refusal.value).startswith(f"line 4: {message}")
    assert refusal.value.exit_status == status


def test_the_client_and_the_controller_agree_on_precedence():
    header = "#SBATCH -J script -t1 -p script --mem=1 --mail-type=END --parsable"
    given, _ = parse_sbatch(["-t3", "--mail-type=NONE"], {"SBATCH_TIMELIMIT": "2", "SBATCH_PARTITION": "variable"}, 0)
    options = directives.with_directives(script_of(header), given)
    expected = JobRequest(
        name=b"script", time_limit_minutes=3, partitions=["variable"], memory_per_node_mb=1, mail_types=["NONE"]
    )
    assert options.parsable
    assert options.request == expected == directives.job_request(script_of(header), given.request, 0, UTC)


def test_a_placeholder_may_be_overridden():
    script = script_of("#SBATCH --array=1-$N --gres=gpu:$G -d afterok:$JOB\n#SBATCH -d singleton")
    request = directives.with_directives(script, parse_sbatch(["-a1-3", "--gres=gpu"], {}, 0)[0]).request
    assert request == JobRequest(array="1-3", gres_gpus={"count": 1}, dependency="singleton")
    assert directives.job_request(script, request, 0, UTC) == request


def test_memory_in_a_directive_and_on_the_command_line_clash():
    with pytest.raises(StokerError, match="mutually exclusive"):
        directives.with_directives(script_of("#SBATCH --mem=1"), parse_sbatch(["--mem-per-cpu=1"], {}, 0)[0])


def test_the_controller_does_not_drop_a_file_of_nodes():
    assert request_of("#SBATCH -F hosts", nodelist="n1").nodelist == "n1"
    with pytest.raises(StokerError, match="file of nodes"):
        request_of("#SBATCH -F hosts")


FRAGMENTS = [
    *" \"'\\#=-1,:\u2013\u201c\udcff",
    "\n#SBATCH ",
    " -J",
    " -a",
    " -N",
    " -m",
    " --gres=",
    " --signal=",
    "gpu",
]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join))
def test_no_header_causes_anything_but_a_refusal(text):
    script = script_of(f"#SBATCH {text}")
    with suppress(StokerError):
        pitfalls.in_layout(script)
        options = directives.with_directives(script, JobOptions())
        pitfalls.in_options(script, options)
        summarize(options)
