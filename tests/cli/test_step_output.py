from stoker_cli.steps.output import Display, Outlet, failure_reports, label_width
from stoker_protos.job_pb2 import Exit
from stoker_protos.tasks_pb2 import TaskEvent


def test_labels_line_up_and_finish_an_open_line():
    events = [TaskEvent(rank=3, stdout=b"a\n\nb\n"), TaskEvent(rank=10, stderr=b"open")]
    assert list(Display(label_width=label_width(11)).pieces(events)) == [
        (1, b" 3: a\n 3: \n 3: b\n"),
        (2, b"10: open\n"),
    ]


def test_an_outlet_may_take_one_task_or_none():
    events = [TaskEvent(rank=0, stdout=b"0"), TaskEvent(rank=1, stdout=b"1"), TaskEvent(rank=1, stderr=b"e")]
    assert list(Display(stdout=Outlet(7, rank=1), stderr=Outlet(None)).pieces(events)) == [(7, b"1")]


def test_tasks_that_failed_alike_share_a_line():
    exits = [Exit(code=3), Exit(code=3), Exit(), Exit(signal=9), Exit(code=3), Exit(signal=99)]
    assert failure_reports("n1", [TaskEvent(rank=rank, exit=exit) for rank, exit in enumerate(exits)]) == [
        "n1: tasks 0-1,4: Exited with exit code 3",
        "n1: task 3: Killed",
        "n1: task 5: Signal 99",
    ]
