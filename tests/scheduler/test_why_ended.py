"""Verdicts, from what nodes report."""

from datetime import UTC

import pytest

from stoker.config.model import ControllerConfig, WebhookConfig
from stoker.errors import StokerError
from stoker.evidence import MOST_EXITS, MOST_LINES
from stoker.jobs import BATCH_STEP, attempt_of
from stoker.why import text
from stoker_protos.controller_pb2 import NodeUpdate
from stoker_protos.job_pb2 import Evidence, Exit, RankExit, Usage
from stoker_protos.node_pb2 import Report
from stoker_protos.why_pb2 import Explanation
from stoker_scheduler.core import listing
from stoker_scheduler.core.outcome import Verdict
from tests.scheduler.accounts import account, change
from tests.scheduler.simulation import ADA, BOB, Simulation

TRACEBACK = ["Traceback (most recent call last):", "ValueError: bad batch"]


def fail(sim, job, step, node, *exits, lines=(), memory=(0, 0), **culprit):
    """Each exit is a rank, its status and perhaps that it was stopped. The first is the node's culprit."""
    ranks = [RankExit(rank=rank, exit=Exit(code=code), at=sim.now, stopped=any(rest)) for rank, code, *rest in exits]
    evidence = Evidence(culprit=Evidence.Culprit(task=ranks[0], lines=lines, **culprit), exits=ranks)
    evidence.memory_limit_bytes, evidence.peak_memory_bytes = memory
    ended = Report.StepEnded(attempt=attempt_of(sim.job(job)), step_id=step, exit=ranks[0].exit, evidence=evidence)
    ended.ended_at, ended.out_of_memory = sim.now, evidence.culprit.out_of_memory
    sim.report(node, step_ended=ended)


def with_step(sim, options=""):
    job = sim.submit(options)
    sim.step(job)
    return job


def test_the_first_rank_to_fail_is_set_apart_from_those_that_died_in_its_wake(sim):
    job = with_step(sim, "-N2 --ntasks-per-node=2 -t 60 --gres=gpu:1")
    sim.wait(600)
    fail(sim, job, 0, "n2", (3, 1), (2, 1), lines=TRACEBACK)
    sim.wait(2)
    fail(sim, job, 0, "n1", (0, 1, "stopped"), (1, 1, "stopped"), lines=["epoch 7"])
    fail(sim, job, BATCH_STEP, "n1", (0, 1), lines=["srun: error: n2: task 3"], follows_srun=True)
    assert text.plain(sim.why(job, ADA), UTC).splitlines() == [
        "Job 1 FAILED (job)",
        "  Rank 3 on n2 exited with status 1, the first to fail.",
        "",
        "Output    | Traceback (most recent call last):",
        "          | ValueError: bad batch",
        "",
        "Others    Rank 2 exited with status 1, just after it.",
        "          Ranks 0-1 were stopped, 2 s after it.",
        "",
        "Next      Read the whole log:",
        "            stoker logs 1",
        "",
        "Timeline  13:46:40  submitted from",
        "          13:46:40  started on n[1-2]",
        "          13:56:40  failed: rank 3 on n2",
        "          13:56:42  ended FAILED",
        "",
        "Used      time  10 min 2 s of 1 h (17%)",
        "",
        "Enter     stoker shell 1 --node n2   # for 1 h more",
    ]


def test_the_order_in_which_nodes_report_does_not_decide_the_blame(sim):
    job = with_step(sim, "-N2")
    fail(sim, job, 0, "n1", (0, 1), lost_peer=True)
    sim.wait(1)
    fail(sim, job, 0, "n2", (1, 1))
    sim.end_step(job, code=1)
    answer = sim.why(job)
    assert (answer.failure.rank, answer.other_ranks[0].seconds_later) == (1, -1)


def test_a_rank_that_raised_an_error_and_hung_is_blamed_and_not_the_peer_that_gave_up_on_it(sim):
    job = with_step(sim, "-N2")
    fail(sim, job, 0, "n1", (0, 1), lost_peer=True)
    fail(sim, job, 0, "n2", (1, 143, "stopped"), raised=True)
    sim.end_step(job, code=143)
    assert sim.why(job).headline == "Rank 1 on n2 raised an error and did not exit, the first to fail."


@pytest.mark.parametrize(
    ("script", "lines", "headline"),
    [
        (1, [], "Step 0 on n1 exited with status 1."),
        (0, [], "It completed in 0 s, although step 0 on n1 exited with status 1."),
        (3, [], "The script exited with status 3."),
        (1, TRACEBACK, "The script exited with status 1."),
    ],
)
def test_a_script_is_blamed_only_for_a_failure_of_its_own(sim, script, lines, headline):
    job = with_step(sim)
    fail(sim, job, 0, "n1", (0, 1))
    fail(sim, job, BATCH_STEP, "n1", (0, script), lines=lines)
    assert sim.why(job).headline == headline


def test_a_failure_that_the_script_got_over_is_not_the_cause(sim):
    job = with_step(sim)
    fail(sim, job, 0, "n1", (0, 1))
    for step, code in ((1, 0), (2, 1), (3, 1)):
        sim.wait(1)
        sim.step(job)
        sim.wait(1)
        fail(sim, job, step, "n1", (0, code)) if code else sim.end_step(job, step, ended_at=sim.now)
    sim.end_step(job, code=1)
    assert sim.why(job).failure.step == "2"


@pytest.mark.parametrize(("code", "headline"), [(0, "It completed in 0 s."), (137, "Step 0 was cancelled by ada.")])
def test_a_cancelled_step_matters_only_if_the_script_fails_of_it(sim, code, headline):
    job = with_step(sim)
    sim.cancel(f"{job}.0")
    fail(sim, job, 0, "n1", (0, 137, "stopped"))
    sim.end_step(job, code=code)
    assert sim.why(job).headline == headline


def test_a_time_limit_tells_of_the_rank_that_had_failed_long_before(sim):
    job = with_step(sim, "-N2 -t 60")
    sim.wait(600)
    fail(sim, job, 0, "n2", (1, 1), lines=TRACEBACK)
    sim.nodes_answer = False
    sim.wait(3000)
    fail(sim, job, 0, "n1", (0, 143, "stopped"))
    answer = sim.why(job)
    assert (answer.verdict, answer.failure.lines) == (Explanation.TIME_LIMIT, TRACEBACK)
    assert answer.evidence == ["50 min before that, rank 1 on n2 exited with status 1, and the others sat waiting."]
    assert "--kill-on-bad-exit" in answer.advice[0].text


@pytest.mark.parametrize(
    ("options", "peak_mb", "advice"),
    [
        ("--mem=1000", 1000, "Ask for more, as with --mem=2000M."),
        ("--mem-per-cpu=500 -c2", 1000, "Ask for more, as with --mem-per-cpu=1000M."),
        ("--mem=4000", 1000, "Give that srun more: it had only a part of the job's 4000M."),
        ("--mem=1000", 10, "Tell an admin: the node gave out more memory than it had."),
    ],
)
def test_the_advice_on_memory_suits_the_limit_that_was_met(sim, options, peak_mb, advice):
    job = with_step(sim, options)
    fail(sim, job, 0, "n1", (0, 137), out_of_memory=True, memory=(1000 << 20, peak_mb << 20))
    sim.end_step(job, code=137)
    answer = sim.why(job)
    assert (answer.verdict, answer.advice[0].text) == (Explanation.OUT_OF_MEMORY, advice)


@pytest.mark.parametrize(
    ("options", "exit", "verdict"),
    [
        ("-G1", (0, 1), Explanation.OUT_OF_GPU_MEMORY),
        ("", (0, 1), Explanation.FAILED),
        ("-G1", (0, 0), Explanation.COMPLETED),
        ("-G1", (0, 1, "stopped"), Explanation.FAILED),
    ],
)
def test_a_jobs_word_on_gpu_memory_counts_only_if_it_had_a_gpu_and_failed(sim, options, exit, verdict):
    job = sim.submit(options)
    fail(sim, job, BATCH_STEP, "n1", exit, out_of_gpu_memory=True)
    assert sim.why(job).verdict == verdict


def test_a_requeued_job_still_tells_how_its_last_run_ended(sim):
    job = sim.submit()
    sim.wait(60)
    sim.set_node("n1", NodeUpdate.DOWN, "smoke")
    answer = sim.why(job)
    assert (answer.verdict, answer.previous.verdict) == (Explanation.RUNNING, Explanation.NODE_LOST)
    assert answer.previous.evidence == ["Node n1 went down: smoke.", "It was requeued."]


def test_a_long_job_is_told_what_it_need_not_ask_for(sim):
    job = sim.submit("--mem=8000 -t 24:00:00")
    sim.wait(3600)
    sim.nodes_answer = False
    sim.end_step(job)
    sim.report("n1", job_gone=Report.JobGone(attempt=attempt_of(sim.job(job)), usage=Usage(peak_memory_bytes=1 << 30)))
    assert [note.split()[0] for note in sim.why(job).usage_notes] == ["It", "--time=2:00:00", "--mem=2G"]


def test_an_arrays_example_is_its_commonest_failure(sim):
    array = sim.submit("-a 0-3")
    sim.end_step(f"{array}_0", code=2)
    for task in (1, 2):
        fail(sim, f"{array}_{task}", BATCH_STEP, "n1", (0, 137), out_of_memory=True, memory=(9, 9))
    answer = sim.why(array)
    assert (answer.headline, answer.example.job) == ("3 of 4 tasks have failed.", "1_1")
    assert [group.summary for group in answer.tasks] == ["ran out of memory", "exited with status 2", "running"]


def test_evidence_is_bounded_whatever_a_node_sends_and_is_in_no_listing(sim):
    job = with_step(sim, "-N2")
    fail(sim, job, 0, "n1", *((rank, 1) for rank in range(2 * MOST_EXITS)), lines=["\x1b[2J\n" + "x" * 9999] * 99)
    (step,) = (step for step in sim.cluster.steps_of(sim.job(job)) if step.id == 0)
    assert (len(step.evidence.exits), len(step.evidence.culprit.lines)) == (MOST_EXITS, MOST_LINES)
    assert all(line.isprintable() and len(line) < 999 for line in step.evidence.culprit.lines)
    assert not listing.page_for(BOB, [sim.job(job)], [step]).steps[0].HasField("evidence")


def test_mail_of_an_end_has_the_verdict_and_mail_of_a_start_has_none():
    sim = Simulation(controller=ControllerConfig(mail_program="mail"))
    sim.end_step(job := sim.submit("--mail-type=ALL"))
    assert [mail.verdict for mail in sim.mails] == [None, Verdict(job, 0)]


@pytest.fixture
def hooked():
    return Simulation(webhooks=(WebhookConfig("lab", "http://127.0.0.1:9/secret", users=("ada",)),))


def test_a_webhook_hears_of_a_job_as_asked_and_of_an_array_once(hooked):
    for options, code in (("", 0), ("--notify-on=failure", 0), ("--notify-on=failure", 1)):
        hooked.end_step(hooked.submit(f"--notify=lab {options}"), code=code)
    array = hooked.submit("--notify=lab --notify-on=failure -a 0-1")
    hooked.end_step(f"{array}_0", code=1)
    hooked.end_step(f"{array}_1")
    assert [post.verdict for post in hooked.posts] == [Verdict(1, 0), Verdict(3, 0), Verdict(array, 0, True)]


@pytest.mark.parametrize(
    ("options", "caller", "refusal"),
    [
        ("--notify=lab", BOB, "the webhook lab is not for bob"),
        ("--notify=labs", ADA, "there is no webhook .labs.; there are: lab$"),
        ("--notify=http://127.0.0.1:9/x", ADA, "name, not a URL; there are: lab$"),
        ("--notify-on=failure", ADA, "name one with --notify"),
    ],
)
def test_a_job_can_name_only_a_webhook_that_is_open_to_its_user(hooked, options, caller, refusal):
    with pytest.raises(StokerError, match=refusal):
        hooked.submit(options, caller)


@pytest.mark.parametrize(
    ("minutes", "advice"), [(40, "Ask for more, as with --time=01:00:00."), (60, "Account lab allows no more.")]
)
def test_more_time_is_advised_only_as_far_as_limits_allow(sim, minutes, advice):
    change(sim, *account("lab", "ada", limits={"MaxWall": 60}))
    job = sim.submit(f"-t{minutes}")
    sim.wait(3700)
    assert sim.why(job).advice[0].text == advice
