"""The node's core, as short stories of events and their effects."""

from signal import SIGKILL, SIGSTOP, SIGTERM, SIGUSR1

import pytest

from stoker_agent.core import events, reactor
from stoker_agent.core.containers import Venue
from stoker_agent.core.events import (
    Clean,
    Discard,
    LaunchStep,
    OpenSandbox,
    Prepare,
    ReleaseStep,
    Save,
    Send,
    TellKeeper,
)
from stoker_agent.core.state import JobKey, Node, StepKey
from stoker_agent.core.steps import READER_PATIENCE_SECONDS
from stoker_agent.keeper.protocol import Abort, Account, Forget, Outcome, Signal, Status, Stop
from stoker_protos.job_pb2 import Attempt, Exit, Gpu, Job, Pull, Share, Step, Usage
from stoker_protos.node_pb2 import Order, Report
from stoker_protos.tasks_pb2 import ShellRequest

JOB, ATTEMPT = JobKey(7, 0), Attempt(job_id=7)
BATCH, STEP, SHELL = StepKey(JOB, -1), StepKey(JOB, 0), StepKey(JOB, -5)
ACCOUNT = Account("ada", 1000, 1000, [], "/home/ada", "/bin/sh")
SHARE = Share(node="n1", ranks=[0], gpus=[Gpu(uuid="GPU-a")])
START_JOB = Order(start_job=Order.StartJob(job=Job(id=7, allocation=[SHARE])))
READY = Send(Report(job_ready=Report.JobReady(attempt=ATTEMPT)), can_wait=True)
GONE = Report(job_gone=Report.JobGone(attempt=ATTEMPT, usage=Usage()))


def start(key):
    return Order(start_step=Order.StartStep(step=Step(attempt=ATTEMPT, id=key.step_id, layout=[SHARE])))


def end(retain_until=0):
    return Order(end_job=Order.EndJob(attempt=ATTEMPT, notice="WHY", retain_until=retain_until))


def status(key, code=None, drained=False):
    outcome = None if code is None else Outcome([[code, 0]], ended_at=1)
    return events.StepChanged(key, Status(str(key), 99, key != BATCH, outcome, drained))


def ended(key, **exit):
    report = Report.StepEnded(attempt=ATTEMPT, step_id=key.step_id, exit=Exit(**exit), usage=Usage(), ended_at=1)
    return Report(step_ended=report)


def kinds(effects):
    return [type(effect) for effect in effects]


def told(*messages):
    return [TellKeeper("k1", message) for message in messages]


class Story:
    def __init__(self):
        self.node, self.now = Node("n1", "k1", "/tmp"), 1

    def __call__(self, *happenings):
        """The effects of the last."""
        return [reactor.apply(self.node, event, self.now) for event in happenings][-1]

    @property
    def record(self):
        return self.node.jobs[JOB].record


@pytest.fixture
def story():
    return Story()


@pytest.fixture
def running(story):
    story(START_JOB, events.Prepared(JOB, ACCOUNT))
    return story


def test_a_step_waits_for_the_hooks_and_repeated_orders_do_nothing(story):
    assert story(START_JOB) == [Prepare(story.record)]
    assert story(start(BATCH)) == story(START_JOB) == story(start(BATCH)) == []
    assert kinds(story(events.Prepared(JOB, ACCOUNT))) == [Save, LaunchStep, Send]
    assert story(start(BATCH)) == []


def succeed(story, **fields):
    job = Job(**{"id": 7, "kind": Job.BATCH, "allocation": [Share(node="n1", ranks=[0])]} | fields)
    story(Order(start_job=Order.StartJob(job=job)), events.Prepared(JOB, ACCOUNT), start(BATCH))
    return story(status(BATCH, 0, drained=True))


def test_a_job_with_nothing_to_keep_leaves_with_no_round_trip_and_can_still_be_retained(story):
    assert kinds(succeed(story)) == [Send, ReleaseStep, events.Inspect]
    assert story(events.FoundEmpty(JOB)) == [Clean(story.record)]
    assert story(events.Cleaned(JOB)) == [Send(GONE)]
    assert story(start(STEP)) == told(Abort("7.0.0", [0], True, "", SIGKILL))
    assert Send not in kinds(story(end(retain_until=60)))
    assert story(events.Acknowledged(GONE)) == [Save(story.record)]


@pytest.mark.parametrize(("others", "started_at", "can_wait"), [(5, 0, True), (5, 1, False), (1, 0, False)])
def test_ends_gather_only_in_a_stream_of_jobs_that_never_queued(story, others, started_at, can_wait):
    for number in range(others):
        story(Order(start_job=Order.StartJob(job=Job(id=8 + number, allocation=[SHARE]))))
    assert succeed(story, started_at=started_at)[0].can_wait == can_wait
    assert story(events.FoundEmpty(JOB), events.Cleaned(JOB)) == [Send(GONE, can_wait)]


@pytest.mark.parametrize(
    "fields",
    [
        {"allocation": [SHARE]},
        {"allocation": [Share(node="n1"), Share(node="n2")]},
        {"request": {"retain_seconds": 60}},
        {"volumes": [{}]},
        {"kind": Job.ALLOCATION},
    ],
)
def test_any_other_job_waits_to_be_ended(story, fields):
    assert kinds(succeed(story, **fields)) == [Send, ReleaseStep]


def test_a_job_that_ends_while_it_is_prepared_starts_nothing(story):
    assert story(START_JOB, start(BATCH), end()) == [
        Save(story.record),
        *told(Abort("7.0.-1", [0], False, "", SIGTERM)),
    ]
    assert kinds(story(status(BATCH, 0))) == [Send, ReleaseStep]
    assert kinds(story(events.Prepared(JOB, ACCOUNT))) == [Save, Clean]


def test_a_failed_hook_is_reported_and_still_cleaned_up_after(story):
    failed = Report.JobFailed(attempt=ATTEMPT, cause="prolog", node_fault=True, drain=True)
    assert story(START_JOB, events.PreparationFailed(JOB, "prolog", True)) == [Send(Report(job_failed=failed))]
    assert story(start(STEP)) == told(Abort("7.0.0", [0], True, "", SIGKILL))
    assert kinds(story(status(STEP, 0), end())) == [Save, Clean]


def test_a_job_is_gone_only_after_its_last_process(running):
    running(start(BATCH), start(STEP))
    assert running(end())[1:] == told(Stop("7.0.0", False, "WHY"), Stop("7.0.-1", False, "WHY"))
    assert kinds(running(end())) == [Save]
    assert running(status(BATCH, 3)) == [Send(ended(BATCH, code=3)), ReleaseStep(BATCH)]
    assert kinds(running(status(STEP, 0))) == [Send, ReleaseStep, Clean]
    assert running(events.Cleaned(JOB)) == [Send(GONE)]
    assert kinds(running(events.Acknowledged(GONE))) == [Save, Discard]


def test_orders_for_what_the_node_never_had_are_answered(story):
    assert kinds(story(end())) == [Send]
    assert kinds(story(Order(stop_step=Order.StopStep(attempt=ATTEMPT)))) == [Send]
    assert story(start(STEP)) == told(Abort("7.0.0", [0], True, "job 7 is not running on n1"))


def test_a_step_is_forgotten_once_the_controller_and_srun_both_have_its_end(running):
    assert running(start(STEP), status(STEP, 0), events.Acknowledged(ended(STEP))) == []
    assert running(status(STEP, 0, drained=True)) == [*told(Forget("7.0.0")), Save(running.record)]
    assert list(running.node.all_steps()) == []


def test_a_step_that_nobody_reads_is_given_up(running):
    patience = events.Tick(READER_PATIENCE_SECONDS)
    assert (
        running(start(BATCH), status(BATCH), start(STEP), status(STEP), events.ReadersChanged(STEP, 1), patience) == []
    )
    assert running(events.ReadersChanged(STEP, -1), patience) == told(Stop("7.0.0", False, "DUE TO THE LOSS OF SRUN"))
    assert running(status(STEP, 0), events.Acknowledged(ended(STEP)))[:1] == told(Forget("7.0.0"))


@pytest.mark.parametrize(
    ("key", "number", "everyone"), [(BATCH, SIGTERM, False), (STEP, SIGTERM, True), (STEP, SIGUSR1, False)]
)
def test_whom_a_signal_reaches(running, key, number, everyone):
    order = Order(signal_step=Order.SignalStep(attempt=ATTEMPT, step_id=key.step_id, signal=number))
    assert running(start(key), order) == told(Signal(str(key), number, everyone))


def test_a_step_that_starts_in_a_suspended_job_is_suspended(running):
    running(Order(suspend_job=Order.SuspendJob(attempt=ATTEMPT, suspended=True)))
    assert running(start(STEP))[1:] == told(Signal("7.0.0", SIGSTOP, everyone=True))


def test_retention_ends_its_shells_before_its_files(running):
    running(end(retain_until=100), events.Cleaned(JOB), events.Acknowledged(GONE))
    assert running.node.jobs[JOB].can_be_entered()
    assert running(events.ShellRequested(SHELL, ShellRequest()), status(SHELL), events.Tick(1)) == []
    running.now = 1000
    assert running(events.Tick(1)) == []
    assert running(end())[-1:] == told(Stop("7.0.-5", True, "WHY"))
    assert kinds(running(status(SHELL, 0))) == [ReleaseStep, Discard]


def test_a_lost_keeper_is_reported_before_the_deaths_that_it_caused(running):
    failed, *rest = running(start(BATCH), status(BATCH), events.KeeperLost("k1", "k2"))
    assert (failed.report.job_failed.node_fault, failed.report.job_failed.drain) == (True, False)
    assert rest == [Send(ended(BATCH, signal=SIGKILL)), ReleaseStep(BATCH)]


def test_a_new_agent_reports_again_and_starts_nothing_again(running):
    successor = Story()
    recovered = events.Recovered([running.record], {"k1": [status(BATCH).status, status(STEP, 3).status]})
    assert successor(recovered) == [READY, Send(ended(STEP, code=3)), ReleaseStep(STEP)]
    assert successor(START_JOB) == successor(start(BATCH)) == successor(start(STEP)) == []


def test_a_new_agent_does_not_run_again_what_died_with_the_keeper(running):
    successor = Story()
    [failed] = successor(events.Recovered([running.record], {}))
    assert failed.report.HasField("job_failed")
    assert successor(start(BATCH)) == told(Abort("7.0.-1", [0], False, "", SIGKILL))


def test_an_old_keeper_is_needed_until_its_jobs_have_gone(running):
    running.node.keeper = "k2"
    assert running(start(STEP))[0].step.keeper == "k1"
    running(status(STEP, 0, drained=True), events.Acknowledged(ended(STEP)), end(100), events.Cleaned(JOB))
    assert running.node.needs_keeper("k1")
    running(events.Acknowledged(GONE))
    assert not running.node.needs_keeper("k1")


def test_steps_that_run_together_add_their_memory_but_share_their_gpu(running):
    loads = {BATCH: events.StepLoad(1, 0, 100), STEP: events.StepLoad(2, 0, 300)}
    running(start(BATCH), start(STEP), events.Sampled(loads, {"GPU-a": events.GpuLoad(50, 1.5)}))
    [gone] = running(end(), status(BATCH, 0), status(STEP, 0), events.Cleaned(JOB))
    expected = Usage(user_seconds=3, peak_memory_bytes=400, peak_gpu_memory_bytes=50, gpu_busy_seconds=1.5)
    assert gone.report.job_gone.usage == expected


def start_in_container(key):
    order = start(key)
    order.start_step.step.request.container_image = b"image"
    return order


def pulling(*pulls):
    return Send(Report(pulling=Report.Pulling(attempt=ATTEMPT, pulls=pulls)))


def test_a_step_waits_for_its_image_and_holds_up_no_other(running):
    pull = Pull(image=b"image", stage="downloading")
    assert kinds(running(start_in_container(STEP))) == [OpenSandbox]
    assert kinds(running(start(StepKey(JOB, 1)))) == [LaunchStep]
    assert running(events.PullProgressed(STEP, pull)) == []
    assert running(events.Tick(1)) == running(events.Connected()) == [pulling(pull)]
    assert running(events.Tick(1)) == []
    launch, report = running(events.SandboxOpened(STEP, Venue()))
    assert (type(launch), report) == (LaunchStep, pulling())


def test_a_step_that_is_stopped_while_it_waits_never_starts(running):
    running(start_in_container(STEP), events.PullProgressed(STEP, Pull(image=b"image")), events.Tick(1))
    signal = Order(signal_step=Order.SignalStep(attempt=ATTEMPT, step_id=0, signal=SIGTERM))
    assert running(signal) == told(Abort("7.0.0", [0], True, "", SIGTERM))
    assert running(events.SandboxOpened(STEP, Venue())) == [pulling()]


def test_a_step_with_no_container_fails_alone(running):
    refused = events.SandboxOpened(STEP, Venue(refusal="no image"))
    assert running(start_in_container(STEP), refused) == told(Abort("7.0.0", [0], True, "no image"))
    running(status(STEP, 1), start(BATCH), status(BATCH, 1))
    assert running.record.failed_step == 0


def test_a_script_that_waited_for_its_image_does_not_go_to_a_lost_keeper(running):
    running(start_in_container(BATCH), events.KeeperLost("k1", "k2"))
    assert running(events.SandboxOpened(BATCH, Venue())) == [TellKeeper("k2", Abort("7.0.-1", [0], False, "", SIGKILL))]


def test_a_shell_ends_with_the_job_that_lends_it_gpus(running):
    lender = JobKey(8, 0)
    running(end(retain_until=100), events.Cleaned(JOB), events.Acknowledged(GONE))
    running(Order(start_job=Order.StartJob(job=Job(id=8, allocation=[SHARE]))), events.Prepared(lender, ACCOUNT))
    running(events.ShellRequested(SHELL, ShellRequest(), lender=lender), status(SHELL))
    assert told(Stop("7.0.-5", True, ""))[0] in running(Order(end_job=Order.EndJob(attempt=lender.message())))
    assert running(status(SHELL, 0)) == [ReleaseStep(SHELL, lender)]


def test_a_failed_upload_is_told_with_the_jobs_going(running):
    [gone] = running(end(), events.Cleaned(JOB, failure="no upload"))
    assert (gone.report.job_gone.failure, gone.report.job_gone.drain_reason) == ("no upload", "")
