"""The formatter and the field tables, on records made by hand."""

import json
from datetime import UTC

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.errors import StokerError
from stoker.options.ledger import LedgerSettings
from stoker.text import encode
from stoker_cli.format import documents, records
from stoker_cli.format.account_fields import ACCOUNT_FIELDS
from stoker_cli.format.display import Display
from stoker_cli.format.jobs import JobView, StepView
from stoker_cli.format.node_fields import NODE_FIELDS
from stoker_cli.format.nodes import NodeGroup, state_filter, state_word
from stoker_cli.format.queue_fields import JOB_FIELDS, STEP_FIELDS
from stoker_protos.cluster_pb2 import Node, Partition
from stoker_protos.job_pb2 import CANCELLED, COMPLETED, RUNNING, SUSPENDED, Gpu, Job, Share, Step, Usage

NOW = 2_000_000_000.5
DISPLAY = Display(NOW, UTC, "lab")
DAY = 86400


def job(display=DISPLAY, name=b"train", **fields):
    request = {"name": name, "partitions": ["main"], "directory": b"/home/ada"} | fields.pop("request", {})
    return JobView(Job(**{"id": 7, "user": {"name": "ada"}, "request": request} | fields), display)


def running(**fields):
    share = Share(node="n1", cpus=[0, 1], memory_mb=2048, gpus=[Gpu(index=1, type="a100")], tasks=1)
    return job(**{"state": RUNNING, "started_at": NOW - 65, "allocation": [share], "partition": "main"} | fields)


def step(owner, layout=None, **fields):
    return StepView(Step(layout=layout or owner.shares, started_at=NOW - 10, **fields), owner)


def text(table, rows, header=False):
    return "".join(table.pages(rows, header=header))


def letters(spec, *rows, catalogue=JOB_FIELDS, header=False):
    table, complaints = catalogue.by_letters(spec)
    assert not complaints
    return text(table, rows, header).removesuffix("\n")


def account(spec, *rows):
    return text(ACCOUNT_FIELDS.table(spec.split(","), LedgerSettings(parsable="between")), rows).splitlines()


def test_long_times_and_node_lists_run_over_their_column_while_names_are_cut():
    view = running(started_at=NOW - 12 * DAY)
    assert letters("%.3j|%.10M|%.1N|%1N", view, header=True) == "NAM|      TIME|NODELIST|N\ntra|12-00:00:00|n1|n"


def test_an_unknown_field_costs_only_its_own_column():
    table, complaints = JOB_FIELDS.by_letters("100%% %j %1 end")
    assert text(table, [job()]) == "100% train %1 end\n"
    assert len(complaints) == 1

    table, complaints = JOB_FIELDS.by_names("Nmae,JobID:")
    assert text(table, [job()]) == "7\n"
    assert "did you mean Name?" in complaints[0]


def test_a_name_cannot_steer_the_terminal_but_keeps_its_other_bytes():
    view = job(name=b"a\x1b[2J\nb\xff")
    assert encode(letters("%j\t%i", view)) == b"a?[2J?b\xff\t7"
    assert "JobName=a?[2J?b" in records.render(records.job(view, details=True), one_line=True)
    document = json.loads(encode("".join(documents.pages(DISPLAY, "jobs", [documents.queued_job(view)]))))
    assert document["jobs"][0]["name"] == "a\x1b[2J\nb\ufffd"


@pytest.mark.parametrize("count", [0, 1, 120])
def test_json_in_pieces_is_one_document(count):
    items = [{"n": [n]} for n in range(count)]
    printed = "".join(documents.pages(DISPLAY, "jobs", items))
    assert json.loads(printed)["jobs"] == items
    assert printed == json.dumps(json.loads(printed), indent=2) + "\n"


def test_a_long_table_comes_in_pages_with_one_header():
    table, _ = JOB_FIELDS.by_letters("%1000K")
    pages = list(table.pages(job(array={"job_id": 7, "tasks": "0-1999"}).each_task(), header=True))
    assert len(pages) > 1
    assert "".join(pages).split() == ["ARRAY_TASK_ID", *map(str, range(2000))]


def test_an_absurd_width_is_refused():
    with pytest.raises(StokerError, match="limit"):
        JOB_FIELDS.by_letters("%999999999999j")


def test_a_long_list_of_array_indices_is_cut_unless_the_caller_says_otherwise():
    array = {"job_id": 7, "tasks": ",".join(str(n * n) for n in range(2, 40)), "throttle": 2}
    assert letters("%K", job(array=array)) == f"{array['tasks'][:60]}...%2"
    assert letters("%K", job(Display.of({"SLURM_BITSTR_LEN": "0"}, ""), array=array)) == f"{array['tasks']}%2"


def test_sorting_goes_by_what_a_value_means():
    views = [job(id=id, time_limit_minutes=minutes) for id, minutes in [(100, 0), (9, 600), (10, 9)]]
    JOB_FIELDS.sort(views, "l")
    assert letters("%l", *views).split() == ["9:00", "10:00:00", "UNLIMITED"]
    JOB_FIELDS.sort(views, "partition,-i")
    assert letters("%i", *views).split() == ["100", "10", "9"]
    with pytest.raises(StokerError, match="Invalid sort"):
        JOB_FIELDS.sort(views, "?")


def test_a_completing_job_shows_the_nodes_that_it_has_yet_to_leave():
    shares = [Share(node=name) for name in ("n1", "n2", "n10")]
    view = running(state=CANCELLED, ended_at=NOW, allocation=shares, completing_nodes=["n10", "n2"])
    assert letters("%t %D %R", view) == "CG 2 n[2,10]"


def test_time_spent_suspended_is_neither_used_nor_taken_from_the_limit():
    view = running(state=SUSPENDED, suspended_at=NOW - 5, suspended_seconds=30, time_limit_minutes=2)
    assert letters("%M %L", view) == "0:30 1:30"


def test_output_patterns_are_filled_in_only_on_request():
    table, _ = JOB_FIELDS.by_names("StdOut:|,StdErr:")
    request = {"output": b"%x-%j.log"}
    assert text(table, [job(request=request)]) == "/home/ada/%x-%j.log|N/A\n"
    expanding = Display(NOW, UTC, expand_patterns=True)
    assert text(table, [job(expanding, request=request)]) == "/home/ada/train-7.log|N/A\n"


def test_sacct_takes_a_whole_name_before_a_longer_one():
    table = ACCOUNT_FIELDS.table(["user", "elapsed", "stat", "cputime"], LedgerSettings(parsable="between"))
    assert text(table, [], header=True) == "User|Elapsed|State|CPUTime\n"


def test_sacct_of_a_job_that_never_started():
    view = job(state=CANCELLED, ended_at=NOW, wanted={"cpus": 4, "nodes": 1}, cancelled_by={"name": "ada", "uid": 1000})
    assert account("State,Start,AllocCPUS,ReqCPUS,Timelimit", view) == ["CANCELLED by 1000|None|0|4|Partition_Limit"]


def test_sacct_says_of_single_tasks_only_what_is_known():
    owner = running()
    usage = Usage(user_seconds=61.25, system_seconds=1, peak_memory_bytes=1500 << 10, gpu_busy_seconds=5)
    lone = step(owner, state=COMPLETED, usage=usage)
    pair = step(owner, [Share(node="n1", tasks=1), Share(node="n2", tasks=1)], state=COMPLETED, usage=usage)
    assert account("TotalCPU,AveCPU,MaxRSS,MaxRSSNode,AveRSS,TRESUsageInTot", lone, pair, step(owner)) == [
        "01:02.250|00:01:02|1500K|n1|1500K|cpu=00:01:02,gres/gpumem=0,gres/gpuutil=50,mem=1500K",
        "01:02.250|00:00:31|1500K|||cpu=00:01:02",
        "00:00:00|||||",
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, ("1.50G", "2M")), ({"unit": "G"}, ("1.50G", "0.00G")), ({"convert": False}, ("1536M", "2097152"))],
)
def test_units(options, expected):
    display = Display(NOW, UTC, **options)
    assert (display.memory(1536), display.size(2 << 20)) == expected


def test_every_field_has_a_value_for_every_kind_of_row():
    jobs = [job(), running(), job(array={"job_id": 7, "tasks": "1-9"}), job(kind=Job.ALLOCATION)]
    steps = [step(jobs[1], id=-1), step(jobs[1], usage=Usage())]
    groups = [NodeGroup(Partition(name="main"), 0, nodes, DISPLAY) for nodes in ([], [Node(name="n1")])]
    for catalogue, rows in [(JOB_FIELDS, jobs), (STEP_FIELDS, steps), (NODE_FIELDS, groups)]:
        names = ",".join(catalogue.listing("fields").split())
        table, complaints = catalogue.by_names(names)
        assert not complaints
        assert text(table, rows).count("\n") == len(rows)
        catalogue.sort(list(rows), names)
    assert len(account("ALL", *jobs, *steps)) == 6


@pytest.mark.parametrize(
    ("fields", "long", "short"),
    [
        ({"responding": False}, "idle*", "idle*"),
        ({"responding": False, "connected_at": 0}, "unknown*", "unk*"),
        ({"responding": False, "down": True}, "down*", "down*"),
        ({"allocated_cpus": 4, "completing": True}, "allocated+", "alloc+"),
        ({"completing": True}, "completing", "comp"),
        ({"completing": True, "drain": True}, "draining", "drng"),
        ({"down": True, "drain": True}, "drained", "drain"),
        ({"reservation": "r", "maintenance": True}, "maint", "maint"),
        ({"reservation": "r", "maintenance": True, "allocated_cpus": 1}, "mixed$", "mix$"),
    ],
)
def test_node_states(fields, long, short):
    node = Node(**{"cpus": 4, "responding": True, "connected_at": NOW} | fields)
    assert (state_word(node), state_word(node, short=True)) == (long, short)


@pytest.mark.parametrize(
    ("spec", "expected"),
    [("idle", "ab"), ("idle&drain", "b"), ("idle&~drain", "a"), ("~idle", "c"), ("MIX,fail", "c"), ("", "abc")],
)
def test_node_state_filters(spec, expected):
    nodes = {"a": {}, "b": {"drain": True}, "c": {"allocated_cpus": 1}}
    admit = state_filter(spec)
    assert "".join(name for name, own in nodes.items() if admit(Node(cpus=4, responding=True, **own))) == expected


def test_figures_that_differ_show_as_a_range():
    nodes = [Node(name="n1", cpus=4), Node(name="n2", cpus=8)]
    groups = [NodeGroup(Partition(), 0, nodes, DISPLAY, full_ranges=full) for full in (False, True)]
    assert letters("%c %z", *groups, catalogue=NODE_FIELDS) == "4+ 4+:1:1\n4-8 4-8:1:1"


@given(st.lists(st.sampled_from([*"%%%.-+#:,| 09jiP\n\udcff²", "Name", "all", "JobID"])).map("".join))
def test_any_format_is_printed_or_refused(spec):
    attempts = [
        lambda: text(JOB_FIELDS.by_letters(spec)[0], [job()], header=True),
        lambda: text(JOB_FIELDS.by_names(spec)[0], [job()], header=True),
        lambda: JOB_FIELDS.sort([job(), running()], spec),
        lambda: account(spec, job()),
        lambda: state_filter(spec),
    ]
    for attempt in attempts:
        try:
            attempt()
        except StokerError as error:
            assert "\n" not in str(error)
