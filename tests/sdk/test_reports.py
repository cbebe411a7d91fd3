"""Reports drawn from records, with files and names that could do harm."""

import hashlib
import math

from stoker.reports.comparison import comparison_report
from stoker.reports.contents import Code, Output
from stoker.reports.differences import SCRIPT, Comparison, FileChange, code_change
from stoker.reports.excerpts import MOST_FILE_BYTES, MOST_SOURCES, as_last_seen, worth_reading
from stoker.reports.run import run_report
from stoker.reports.sweep import SweepRuns, sweep_report
from stoker.runs import STOPPED_EARLY
from stoker_protos.artifacts_pb2 import Tree
from stoker_protos.job_pb2 import CANCELLED, COMPLETED, FAILED, RUNNING, Job, JobRequest
from stoker_protos.runs_pb2 import Run
from tests.support.pages import HOSTILE, Page


def run_of(job_id, flags=(), metrics=(), state=COMPLETED, name=b"train", **request):
    flags = [{"name": name, "value": value} for name, value in dict(flags).items()]
    run = Run(job=Job(id=job_id, state=state, request=JobRequest(name=name, flags=flags, **request)))
    for name, values in dict(metrics).items():
        run.curves.add(name=name, steps=range(len(values)), values=values)
        run.metrics.add(name=name, last={"step": len(values) - 1, "value": values[-1]})
    return run


def code_of(files, script=b"python train.py", **git):
    entries = [
        Tree.Entry(path=path, size=len(content), digest=hashlib.sha256(content).hexdigest())
        for path, content in files.items()
    ]
    read = {entry.path: files[entry.path] for entry in worth_reading(entries)}
    return Code(Tree(entries=entries, git=git), script=script, files=read)


def assert_harmless(html):
    page = Page(html)
    assert (len(page.all("script")), page.all("img")) == (1, [])
    assert [each for _, each in page.elements if "href" in each or "src" in each] == [{"rel": "icon", "href": "data:,"}]
    assert b"\x1b" not in html.encode()
    assert "<img src=x onerror=alert(1)>" in page.text


def test_whatever_users_wrote_stays_text_in_every_report():
    raw = HOSTILE.encode() + b"\xff"
    goal = {"metric": HOSTILE, "varied_flags": [HOSTILE], "trials": 2}
    runs = [run_of(n, {HOSTILE: f"{HOSTILE}{n}"}, {HOSTILE: [1, n]}, name=raw, sweep=goal) for n in (1, 2)]
    runs[0].packages.append(f"{HOSTILE}=={HOSTILE}")
    code = code_of({raw: raw}, raw, commit=HOSTILE, branch=HOSTILE, diff=raw, remark=HOSTILE)
    output = Output({raw: Tree.Entry(path=raw)}, HOSTILE, {raw: HOSTILE})

    assert_harmless(run_report(runs[0], code, output))
    assert_harmless(sweep_report(SweepRuns(runs[0], runs), runs[0], code))
    assert_harmless(comparison_report(Comparison(runs, [code_change(2, code, code_of({raw: b"other"}))])))


def test_a_report_lists_what_it_cannot_or_should_not_show():
    files = {
        b"train.py": b"print('shown')",
        b"weights.bin": b"\0\1\2",
        b"corpus.txt": b"word " * MOST_FILE_BYTES,
        b".env": b"TOKEN=hunter2",
        b"deploy/Server.PEM": b"hunter2",
    }
    diff = b"diff --git a/.env b/.env\n+hunter2\ndiff --git a/train.py b/train.py\n+an edit\n"
    text = Page(run_report(run_of(1), code_of(files, commit="abc", diff=diff), Output())).text
    assert "+an edit" in text
    assert "print('shown')" in text
    assert "hunter2" not in text
    for listed in ("weights.bin binary", "corpus.txt too large to show", ".env may be private"):
        assert listed in text


def test_the_program_is_shown_among_thousands_of_files():
    code = code_of({**{b"a%d.txt" % n: b"x" for n in range(2000)}, b"z/train.py": b"the program"})
    assert len(code.files) == MOST_SOURCES
    assert code.files[b"z/train.py"] == b"the program"


def test_a_log_reads_as_it_did_in_a_terminal():
    written = b"\x1b]0;title\x07Epoch 1\r\n 1/9\b\b\b\b\r\x1b[1m9/9\x1b[0m done\n\xff\n"
    assert as_last_seen(written) == "Epoch 1\n9/9 done\n\ufffd"


def test_only_what_differs_is_compared():
    first, second = (
        run_of(1, {"lr": "0.1", "same": "x"}),
        run_of(2, {"lr": "0.2", "same": "x", "new": ""}, machine="gpu"),
    )
    first.packages[:], second.packages[:] = ["numpy==2.0", "six==1"], ["numpy==2.1", "six==1"]
    comparison = Comparison([first, second], [])
    assert comparison.flags == {"lr": ["0.1", "0.2"], "new": [None, ""]}
    assert comparison.packages == {"numpy": ["2.0", "2.1"]}
    assert Comparison([first, run_of(3)], []).packages == {}
    assert comparison.settings == {"machine": [None, "gpu"]}


def test_each_kind_of_change_to_code_is_named():
    before = {b"same.py": b"1\n", b"edit.py": b"a\nb\n", b"gone.py": b"x\n", b"ends.py": b"a\n", b"m.bin": b"\0a"}
    after = {b"same.py": b"1\n", b"edit.py": b"a\nc\n", b"new.py": b"y\n", b"ends.py": b"a\r\n", b"m.bin": b"\0b"}
    scripts = b"#SBATCH -J one\npython a.py", b"#SBATCH -J two\npython b.py"
    assert code_change(2, code_of(before, scripts[0]), code_of(after, scripts[1])).files == [
        FileChange("edit.py", "changed", "@@ -1,2 +1,2 @@\n a\n-b\n+c"),
        FileChange("ends.py", "changed", remark="only its encoding or line ends"),
        FileChange("gone.py", "removed", "@@ -1 +0,0 @@\n-x"),
        FileChange("new.py", "added", "@@ -0,0 +1 @@\n+y"),
        FileChange("m.bin", "changed", remark="binary"),
        FileChange(SCRIPT, "changed", "@@ -1 +1 @@\n-python a.py\n+python b.py"),
    ]


def test_a_sweep_ranks_its_trials_whatever_became_of_them():
    own = run_of(1, state=RUNNING, sweep={"metric": "loss", "varied_flags": ["lr"], "trials": 5})
    ends = [(COMPLETED, [0.5]), (COMPLETED, [0.4, math.nan]), (CANCELLED, [0.1]), (COMPLETED, [0.3]), (FAILED, [])]
    trials = [
        run_of(10 + n, {"lr": f"1e-{n}"}, {"loss": values} if values else {}, state, trial={"number": n})
        for n, (state, values) in enumerate(ends, 1)
    ]
    trials[2].job.reason = STOPPED_EARLY
    sweep = SweepRuns(own, trials)
    assert [trial.number for trial in sweep.ranked] == [4, 1, 3, 2, 5]
    text = Page(sweep_report(sweep, own, Code())).text
    for told in ("Trial 4 is job 14", "3 completed, 1 stopped early, 1 failed", "lr, log scale"):
        assert told in text
    assert "running" not in text.lower()
    assert "No trial has ended" in Page(sweep_report(SweepRuns(own, []), own, Code())).text
