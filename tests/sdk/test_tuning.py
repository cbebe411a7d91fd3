"""Search spaces, samplers and the stopping rule."""

import math
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.errors import StokerError
from stoker.tuning import stored
from stoker.tuning.__main__ import main
from stoker.tuning.plan import Tuning, split_flags
from stoker.tuning.search import next_flags
from stoker.tuning.space import Choice, Range, literal, parse_dimension
from stoker.tuning.standings import standings
from stoker.tuning.stopping import poor_trials
from stoker.tuning.trials import Trial, best_of
from stoker_protos.controller_pb2 import Submission


def tuning_of(flags, **settings):
    return Tuning("score", True, split_flags(flags)[1], **{"seed": 1} | settings)


def trial(number, *values, state="COMPLETED", flags=None, first=1, every=1):
    curve = tuple((first + every * index, value) for index, value in enumerate(values))
    score = values[-1] if values and math.isfinite(values[-1]) else None
    return Trial(number, number, flags or {}, state, state != "RUNNING", score, curve)


def search(tuning, objective=lambda flags: 0):
    trials = []
    for number in range(1, tuning.trial_count + 1):
        flags = next_flags(tuning, number, trials)
        score = objective(flags)
        trials.append(
            trial(number, state="FAILED", flags=flags) if score is None else trial(number, score, flags=flags)
        )
    return [each.flags for each in trials]


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("log(1e-4,1e-1)", Range(1e-4, 0.1, log=True)),
        (" Uniform( -1, .5 ) ", Range(-1, 0.5)),
        ("uniform(0,1,0.25)", Range(0, 1, step=0.25)),
        ("int(2,10,4)", Range(2, 10, integer=True, step=4)),
        ("logint(16,1024)", Range(16, 1024, log=True, integer=True)),
        ("64, 128", Choice(("64", "128"))),
        (r"64\,32,128\,64", Choice(("64,32", "128,64"))),
        (r"64\,32", "64,32"),
        (r"C:\data", r"C:\data"),
        ("log(x)", "log(x)"),
        (r"log\(2)", "log(2)"),
        ("", ""),
    ],
)
def test_reading_a_flag(text, meaning):
    assert parse_dimension(text) == meaning


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("log(0,1)", "above 0"),
        ("log(1,2,1)", "no step"),
        ("uniform(2,1)", "not below"),
        ("uniform(0,inf)", "finite"),
        ("uniform(0,1,2)", "no wider"),
        ("int(0,2.5)", "whole numbers"),
        ("log(1e-4,1e-1", "cannot read"),
        ("log(1e-4)", "cannot read"),
        ("loguniform(1e-4,1e-1)", "not a range"),
        ("1,,2", "empty choice"),
        ("a,b,a", "twice"),
    ],
)
def test_a_bad_flag_is_named(text, complaint):
    with pytest.raises(StokerError, match=f"flag lr: .*{complaint}"):
        split_flags({"lr": text})


@given(st.lists(st.sampled_from(["log", "int", "f", "(", ")", ",", "\\", "1", "-", " ", "é"])).map("".join))
def test_any_value_can_be_written_and_any_text_is_read_or_refused(text):
    assert parse_dimension(literal(text)) == text
    try:
        meaning = parse_dimension(text)
    except StokerError:
        return
    assert isinstance(meaning, str) or parse_dimension(str(meaning)) == meaning


@pytest.mark.parametrize(
    ("flags", "settings", "complaint"),
    [
        ({"lr": "0.1"}, {}, "a flag that varies"),
        ({"lr": "log(1,2)"}, {"sampler": "grid"}, "give it a step"),
        ({"a": "int(1,999)", "b": "int(1,999)"}, {"sampler": "grid"}, "not 998001"),
        ({"a": "1,2"}, {"trials": 0}, "not 0"),
        ({"a": "1,2"}, {"parallel": 0}, "at a time"),
        ({"a": "1,2"}, {"sampler": "bayes"}, "tpe, random, grid"),
    ],
)
def test_a_bad_plan(flags, settings, complaint):
    with pytest.raises(StokerError, match=complaint):
        tuning_of(flags, **settings)


def test_a_plan_survives_its_script():
    tuning, template = tuning_of({"b": "PLAN,$(x)\nPLAN\n`y`", "a": "logint(1,9)"}), Submission(script=b"\xff")
    plan = stored.script_of(tuning, template).decode().partition("<<'PLAN'\n")[2].partition("\nPLAN\n")[0]
    assert stored.read_plan(plan) == (tuning, template)
    assert list(stored.read_plan(plan)[0].space) == ["b", "a"]


def test_a_node_without_optuna_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    monkeypatch.setenv("SLURMD_NODENAME", "gpu7")
    with pytest.raises(SystemExit, match=r"needs Optuna, which gpu7 lacks: .*pip install '\.\[tune\]"):
        main()


def test_a_grid_is_walked_in_order():
    found = search(tuning_of({"a": "x,y", "b": "uniform(0.1,0.35,0.1)"}, sampler="grid"))
    assert found == [{"a": a, "b": b} for a in "xy" for b in ("0.1", "0.2", "0.3")]


@pytest.mark.parametrize("sampler", ["auto", "grid", "random", "tpe"])
def test_no_trial_is_run_twice(sampler):
    found = search(tuning_of({"a": "x,y,z", "b": "int(1,8,2)"}, sampler=sampler, trials=40))
    assert sorted(tuple(flags.values()) for flags in found) == [(a, b) for a in "xyz" for b in "1357"]


def test_part_of_a_huge_grid_is_spread_over_it():
    found = search(tuning_of(dict.fromkeys("abcdefgh", "int(1,1000000)"), sampler="grid", trials=5))
    assert len({flags["a"] for flags in found}) == 5


@pytest.mark.parametrize("sampler", ["auto", "random", "tpe"])
def test_the_seed_decides(sampler):
    flags = {"lr": "log(1e-4,1e-1)", "narrow": "log(0.99999,1)", "n": "logint(1,100)"}
    first, again, other = (search(tuning_of(flags, sampler=sampler, trials=10, seed=seed)) for seed in (1, 1, 2))
    assert first == again != other
    assert all(1e-4 <= float(each["lr"]) <= 0.1 and 1 <= int(each["n"]) <= 100 for each in first)
    assert len({each["narrow"] for each in first}) == 10


def test_by_default_the_first_trials_cover_each_flag_evenly_whatever_they_score():
    tuning = tuning_of({"lr": "log(1e-10,1)", "x": "uniform(0,1000)", "n": "int(1,10)", "c": "a,b"}, trials=10)
    found = search(tuning)
    assert found == search(tuning, lambda flags: float(flags["x"]))
    assert sorted(math.floor(math.log10(float(each["lr"]))) for each in found) == list(range(-10, 0))
    assert sorted(float(each["x"]) // 100 for each in found) == list(range(10))
    assert sorted(int(each["n"]) for each in found) == list(range(1, 11))
    assert sorted(each["c"] for each in found) == list("aaaaabbbbb")


@pytest.mark.parametrize("learner", ["auto", "tpe"])
def test_tpe_closes_in_on_the_best_and_avoids_crashes(learner):
    def objective(flags):
        return None if float(flags["x"]) < 0 else -abs(float(flags["x"]) - 5)

    def late_draws(sampler):
        found = search(tuning_of({"x": "uniform(-10,10)"}, trials=40, sampler=sampler), objective)
        return [float(flags["x"]) for flags in found[20:]]

    learnt, blind = late_draws(learner), late_draws("random")
    assert sum(abs(x - 5) < 2 for x in learnt) > 1.5 * sum(abs(x - 5) < 2 for x in blind)
    assert sum(x < 0 for x in learnt) < sum(x < 0 for x in blind) / 2


@pytest.mark.parametrize("sign", [1, -1])
def test_trials_are_ranked_at_the_step_that_both_have_reached(sign):
    curves = [
        ((5, 6, 7), "RUNNING"),
        ((9, 9, 9, 9, 9, 8), "COMPLETED"),
        ((1, 2, 3, 4), "STOPPED"),
        ((9, 9), "FAILED"),
        ((9, 9), "RUNNING"),
        ((9, 9, 9), "CANCELLED"),
        ((3, 4, 5, 6, 7, 7.5), "COMPLETED"),
    ]
    trials = [trial(n, *(sign * v for v in values), state=state) for n, (values, state) in enumerate(curves, 1)]
    assert [each.number for each in standings(trials, maximize=sign > 0)] == [4, 3, 7, 1, 2]


def test_tpe_follows_a_good_trial_that_is_still_running():
    stopped = [trial(n, 0, 0, -n, state="STOPPED", flags={"x": str(n)}) for n in range(1, 10)]
    trials = [*stopped, trial(10, 5, 6, 7, state="RUNNING", flags={"x": "90"})]
    draws = [next_flags(tuning_of({"x": "uniform(0,100)"}, seed=seed), 21, trials)["x"] for seed in range(9)]
    assert sum(float(x) > 60 for x in draws) > 6


def test_a_trial_from_outside_the_space_teaches_nothing():
    strays = [trial(1, 1, flags={"x": "99"}), trial(2, 1, flags={"x": "text"}), trial(3, 1)]
    assert 0 <= float(next_flags(tuning_of({"x": "uniform(0,1)"}), 4, strays)["x"]) <= 1


GOOD = [trial(1, 5, 6, 7, 8, 9, 9), trial(2, 4, 6, 7, 8, 8, 8)]


@pytest.mark.parametrize(
    ("values", "is_poor"),
    [
        ((1, 2, 3), True),
        ((1, 2), False),
        ((1, 2, 7), False),
        ((1, 9, 0), False),
        ((math.nan,) * 3, True),
        ((8, math.nan, math.inf), False),
    ],
)
@pytest.mark.parametrize("sign", [1, -1])
def test_stopping(values, is_poor, sign):
    others = [trial(each.number, *(sign * value for _, value in each.curve)) for each in GOOD]
    running = trial(3, *(sign * value for value in values), state="RUNNING")
    assert poor_trials([*others, running], maximize=sign > 0) == [running] * is_poor


def test_one_better_trial_is_not_enough():
    assert not poor_trials([GOOD[0], trial(3, 1, 1, 1, state="RUNNING")], True)


def test_a_long_trial_has_a_long_warm_up():
    others = [trial(number, *range(10, 110), every=50) for number in (1, 2)]
    early, later = (trial(3, *[0] * points, state="RUNNING", every=50) for points in (10, 20))
    assert (poor_trials([*others, early], True), poor_trials([*others, later], True)) == ([], [later])


def test_before_any_has_completed_only_clear_losers_are_stopped():
    ahead = [trial(number, 2, 4, 6, 8, state="RUNNING") for number in (1, 2)]
    close, far = trial(3, 2, 3, 5, 7, state="RUNNING"), trial(4, 1, 1, 2, 3, state="RUNNING")
    assert poor_trials([*ahead, close, far], True) == [far]


def test_the_best_has_completed_with_a_number():
    trials = [
        trial(1, 9, state="FAILED"),
        trial(2, 9, math.nan),
        trial(3, 8, state="STOPPED"),
        trial(4, 2),
        trial(5, 3),
    ]
    assert [best_of(trials, maximize).number for maximize in (True, False)] == [5, 4]
    assert (best_of(trials[:3], True).number, best_of(trials[:2], True)) == (3, None)
