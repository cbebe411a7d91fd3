"""What runs are filtered and listed by, and the flags that they are given."""

import csv
import json
from contextlib import suppress
from math import inf, nan

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.errors import StokerError
from stoker.runs import table
from stoker.runs.columns import meets, rank_of, value_of
from stoker.runs.names import parse_flag
from stoker.runs.queries import parse_condition, parse_order
from stoker_protos.runs_pb2 import Run


def run_with(flags, **metrics):
    run = Run(gpu_seconds=1800)
    run.job.id, run.job.request.name = 7, b"train"
    for name, value in flags.items():
        run.job.request.flags.add(name=name, value=value)
    for name, value in metrics.items():
        run.metrics.add(name=name).last.value = value
    return run


RUN = run_with({"lr": "1e-3", "optimizer": "adam", "name": "x", "loss": "mse", "tag": "1_0"}, loss=0.25, norm=nan)


@pytest.mark.parametrize(
    ("column", "value"),
    [("name", "train"), ("flags.name", "x"), ("loss", 0.25), ("flags.loss", "mse"), ("gpu_hours", 0.5), ("no", None)],
)
def test_a_bare_name_is_a_fact_or_else_a_metric_or_else_a_flag(column, value):
    assert value_of(RUN, column) == value


@pytest.mark.parametrize("text", ["lr=0.001", "lr == .001", "loss<=0.25", "optimizer!=a", "norm=nan", "state=pending"])
def test_conditions_that_are_met(text):
    assert meets(RUN, parse_condition(text))


@pytest.mark.parametrize("text", ["lr>0.001", "absent!=1", "norm<1", "norm>1", "optimizer>1", "loss=nan", "tag=10"])
def test_conditions_that_are_not_met(text):
    assert not meets(RUN, parse_condition(text))


@given(st.text(st.sampled_from("lr=<>!-+ .1e(nax)\udc80"), max_size=12))
def test_any_text_is_a_term_or_a_clear_refusal(text):
    with suppress(StokerError):
        assert meets(RUN, parse_condition(text)) in (True, False)
    with suppress(StokerError):
        assert len(rank_of(RUN, parse_order(text))) == 2
    with suppress(StokerError):
        flag = parse_flag(text)
        assert f"{flag.name}={flag.value}" == text.removeprefix("--")


def test_csv_holds_no_formula_and_keeps_negative_numbers():
    runs = [run_with({"a": "=1+1", "b": " @x", "c": "-3", "d": "-2+cmd", "e": 'x,"y"\n'}, **{"=m": -1.5})]
    columns = [*table.columns_of(runs)[-6:], "=m"]
    assert list(csv.reader(table.as_csv(runs, columns).splitlines())) == [
        ["flags.a", "flags.b", "flags.c", "flags.d", "flags.e", "metrics.=m", "'=m"],
        ["'=1+1", "' @x", "-3", "'-2+cmd", 'x,"y"?', "-1.5", "-1.5"],
    ]


def test_json_is_valid_whatever_the_metrics():
    document = json.loads(json.dumps(table.as_document(run_with({}, a=nan, b=-inf, c=1)), allow_nan=False))
    assert document["metrics"] == {"a": "nan", "b": "-inf", "c": 1}
