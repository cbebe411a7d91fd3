import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.errors import StokerError
from stoker_cli.steps import programs


def commands(text, tasks, extra=()):
    return programs.commands(programs.parse(text), tasks, extra)


def test_ranks_get_their_own_numbers_and_places():
    text = "# A comment.\n\n3,0-1 worker %t:%o\r\n* rest %t\n"
    assert commands(text, 4) == [["worker", "0:1"], ["worker", "1:2"], ["rest", "2"], ["worker", "3:0"]]


def test_quotes_and_backslashes_keep_text_as_it_is():
    assert commands("0 echo 'a %t'%t '' b\\ c \\\n  next", 1) == [["echo", "a %t0", "", "b c", "next"]]


def test_arguments_of_srun_go_to_every_program():
    assert commands("0 a\n1 b x", 2, ["%t"]) == [["a", "%t"], ["b", "x", "%t"]]


def test_the_highest_rank_says_how_many_tasks_are_meant():
    assert programs.tasks_named(programs.parse("0,6 a\n1-5 b\n* c")) == 7


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("0 a", "No executable program specified for task 1"),
        ("0-1 a\n1 b", "Line 2 .* task 1 already has a program"),
        ("0-999999999 a", "Line 1 .* no task 2 among 2"),
        ("1-0 a", "not a list of ranks"),
        ("first a", "not a list of ranks"),
        ("\n0-1", "Line 2 .* names no program"),
        ("* echo 'open", "unclosed quote"),
    ],
)
def test_a_faulty_file_is_refused_by_line(text, complaint):
    with pytest.raises(StokerError, match=complaint):
        commands(text, 2)


@given(st.text("01-,*# \n'\\%toa\0"))
def test_any_text_gives_a_command_for_each_rank_or_a_refusal(text):
    try:
        found = commands(text, 2)
    except StokerError:
        return
    assert len(found) == 2
    assert all(found)
