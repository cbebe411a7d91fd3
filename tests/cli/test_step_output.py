from stoker_cli.steps.output import Display, Outlet, describe_exit, label_width, name_tasks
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


def test_endings_have_slurms_words():
    assert [describe_exit(exit) for exit in (Exit(code=3), Exit(signal=9), Exit(signal=99))] == [
        "Exited with exit code 3",
        "Killed",
        "Signal 99",
    ]
    assert (name_tasks([3]), name_tasks([4, 0, 1])) == ("task 3", "tasks 0-1,4")
