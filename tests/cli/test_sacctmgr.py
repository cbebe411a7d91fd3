"""sacctmgr's words and files, against the real core."""

import contextlib
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stoker.errors import StokerError
from stoker_cli.commands.sacctmgr import files, words
from stoker_cli.commands.sacctmgr.edits import EDITS, Edit
from stoker_scheduler.core.sharing.changes import AccountsChanged
from tests.scheduler.simulation import Simulation

SITE = """\
# As Slurm's sacctmgr dumps it.
Cluster - 'old':Fairshare=1:QOS='normal'
QOS - 'long':MaxWall=2-00:00:00:Preempt='normal':GraceTime=30
Parent - 'root'
User - 'root':DefaultAccount='root':AdminLevel='Administrator':Fairshare=1
Account - 'lab':Description='a: the lab':Organization='uni':Fairshare=30:GrpTRES=gres/gpu=8,mem=2G:QOS='long,normal'
Parent - 'lab'
User - 'ada':DefaultAccount='lab':Fairshare=2147483647:MaxWallDurationPerJob=90
"""


def do(sim, work_out):
    work_out(edit := Edit(sim.cluster.books.tree, "here"))
    sim.apply(AccountsChanged(edit.change))
    return list(files.dump(sim.cluster.books.tree, "here"))


def loaded(text):
    return do(Simulation(), lambda edit: files.load(edit, text))


def test_a_dump_loads_as_it_was():
    lines = loaded(SITE)
    assert lines[-1] == "User - 'ada':DefaultAccount='lab':Fairshare='parent':MaxWall='01:30:00'"
    assert "Description='a: the lab':Organization='uni':GrpTRES='gres/gpu=8,mem=2G'" in lines[-3]
    assert loaded("\n".join(lines[1:])) == loaded("\ufeff" + SITE.replace("\n", " \r\n\t")) == lines


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("lab set fairshare=-5", "cannot be negative"),
        ("lab set fairshare=1e3", "Bad Fairshare"),
        ("lab set GrpJobs=-2", "whole number"),
        ("lab set GrpTRES=gpu=2", "gres/gpu=4"),
        ("lab set MaxJobs+=2", "after ="),
        ("lab set fareshare=2", "did you mean Fairshare"),
        ("lab fairshare=2", "after `set`"),
        ("lab set qos-=long,normal", "no QOS"),
        ("set fairshare=2", "Need name"),
        ("name= set fairshare=2", "Need name"),
        ("lab set RawUsage=5", "only be set to 0"),
    ],
)
def test_a_bad_value_is_refused_with_its_cause(command, complaint):
    do(sim := Simulation(), lambda edit: files.load(edit, SITE))
    with pytest.raises(StokerError, match=complaint):
        do(sim, lambda edit: EDITS["modify"]["accounts"](edit, words.read(shlex.split(command))))


KEYS = "name account parent fairshare qos defaultqos defaultaccount grptres maxwall preempt flags grace usagef prio"
VALUES = st.sampled_from(["lab", "ada", "root", "long", "", "-1", "9" * 30, "nan", "mem=1T", "1:2:3"]) | st.text(
    max_size=5
)
TERMS = st.builds("{}{}{}".format, st.sampled_from(KEYS.split()), st.sampled_from(["=", "+=", "-="]), VALUES)
COMMANDS = [command for by_entity in EDITS.values() for command in by_entity.values()]


@settings(max_examples=40)
@given(st.sampled_from(COMMANDS), st.lists(st.sampled_from(["set", "where"]) | VALUES | TERMS, max_size=4))
def test_any_words_are_refused_or_leave_a_tree_that_can_be_dumped(command, typed):
    before = do(sim := Simulation(nodes=()), lambda edit: files.load(edit, SITE))
    after = before
    with contextlib.suppress(StokerError):
        after = do(sim, lambda edit: command(edit, words.read(typed)))
    assert list(files.dump(sim.cluster.books.tree, "here")) == after
