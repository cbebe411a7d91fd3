"""The small languages: units, dependencies, constraints, licenses and job selectors."""

import signal
from contextlib import suppress
from datetime import UTC

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker import constraints, dependencies, hostlist, licenses, selectors, times, units
from stoker.errors import StokerError
from stoker.indices import IndexSet
from stoker_protos.job_pb2 import GpuCount


@pytest.mark.parametrize(("text", "mb"), [("300", 300), ("300MB", 300), ("1g", 1024), ("1025K", 2), ("2T", 2 << 20)])
def test_memory_is_in_megabytes(text, mb):
    assert units.parse_memory_mb(text) == mb


@pytest.mark.parametrize(("mb", "text"), [(0, "0"), (512, "512M"), (1500, "1500M"), (1536, "1.50G"), (2 << 20, "2T")])
def test_memory_takes_a_larger_unit_only_for_wholes_and_halves(mb, text):
    assert units.format_memory(mb) == text


@pytest.mark.parametrize("text", ["USR1", "sigusr1", str(signal.SIGUSR1.value)])
def test_signals(text):
    assert units.parse_signal(text) == signal.SIGUSR1


@pytest.mark.parametrize(("text", "kind", "count"), [("2", "", 2), ("a100", "a100", 1), ("1g.5gb:3", "1g.5gb", 3)])
def test_gpu_counts(text, kind, count):
    assert units.parse_gpu_count(text) == GpuCount(type=kind, count=count)


@pytest.mark.parametrize(
    ("text", "described"),
    [
        ("", ""),
        ("7", "afterany:7(unfulfilled)"),
        ("afterok:7:8:7,singleton", "afterok:7(unfulfilled),afterok:8(unfulfilled),singleton(unfulfilled)"),
        ("after:7+10?AfterNotOk:8_0", "after:7+10(unfulfilled)?afternotok:8_0(unfulfilled)"),
        ("aftercorr:7_*", "aftercorr:7_*(unfulfilled)"),
    ],
)
def test_dependencies_are_described_in_a_form_that_reads_back(text, described):
    assert dependencies.describe(*dependencies.parse(text)) == described
    assert dependencies.parse(described) == dependencies.parse(text)


def test_too_many_dependencies_are_refused_against_the_limit():
    with pytest.raises(StokerError, match=f"at most {dependencies.MAX_DEPENDENCIES}"):
        dependencies.parse("afterok" + ":7" * 10_000)


@pytest.mark.parametrize(
    ("text", "matches"),
    [("", True), ("a&b", True), ("a,c", False), ("c|b", True), ("a|b&c", False), ("a|(b&c)", True), ("[c|a]", True)],
)
def test_constraints_bind_from_left_to_right(text, matches):
    assert constraints.parse(text).matches({"a", "b"}) is matches


def test_a_constraint_knows_its_features_and_can_be_a_key():
    assert constraints.parse("a&(b|c)").features == {"a", "b", "c"}
    assert len({constraints.parse("a&b"), constraints.parse("a & b")}) == 1


def test_licenses_add_up():
    assert licenses.parse("matlab:2,ansys@db,matlab") == {"matlab": 3, "ansys@db": 1}


def test_selectors_read_back():
    parsed = selectors.parse("7,8_[3,1-2%2] 9.batch,10_4.0,11_*")
    assert [selectors.describe(each) for each in parsed] == ["7", "8_[1-3]", "9.batch", "10_4.0", "11"]


@pytest.mark.parametrize(
    ("parse", "texts"),
    [
        (units.parse_memory_mb, ["", "1.5G", "16Go", "-1", "9" * 18 + "T"]),
        (units.parse_signal, ["", "0", "99", "NOPE"]),
        (units.parse_gpu_count, ["", ":1", "a:b", "a:1,b:1", "9" * 12]),
        (dependencies.parse, ["afterok", "afterok:", "afterok:7x", "afterwards:1", "1,2?3", "afterok:0"]),
        (constraints.parse, ["a&", "(a", "a)", "a b", "a*2", "(" * 99 + "a" + ")" * 99]),
        (licenses.parse, ["a:b", "a|b", ":1"]),
        (selectors.parse, ["0", "x", "7_", "7.x", "7_[", "99999999999"]),
    ],
)
def test_refusals(parse, texts):
    for text in texts:
        with pytest.raises(StokerError):
            parse(text)


FRAGMENTS = [*"0179-:,[]()%_.&|?*+ \n\udcff\u0663\u0131", "9" * 12, "after", "now", "G", "t", "2030-01-01", "pm"]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=7).map("".join))
def test_no_text_causes_anything_but_a_refusal(text):
    for parse in (
        units.parse_count,
        units.parse_memory_mb,
        units.parse_signal,
        units.parse_gpu_count,
        dependencies.parse,
        constraints.parse,
        licenses.parse,
        selectors.parse,
        hostlist.expand,
        IndexSet.parse,
        times.parse_minutes,
        times.parse_period,
        lambda text: times.parse_moment(text, 1e9, UTC),
        lambda text: times.format_moment(1e9, times.zone_of({"TZ": text}), text),
    ):
        with suppress(StokerError):
            parse(text)
