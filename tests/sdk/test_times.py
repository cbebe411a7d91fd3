from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker import times
from stoker.errors import StokerError

NOW = datetime(2030, 6, 14, 13, 30, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("90", 90), ("5:01", 6), ("1:02:03", 63), ("2-12", 3600), ("1-2:30", 1590), ("1-", 1440), ("UNLIMITED", 0)],
)
def test_time_limits_round_up_to_minutes(text, minutes):
    assert times.parse_minutes(text) == minutes


@pytest.mark.parametrize("text", ["", "soon", "2h", "5:", "1:2:3:4", "-5", "99999-0"])
def test_refuses_a_bad_time_limit(text):
    with pytest.raises(StokerError):
        times.parse_minutes(text)


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("1h30m", 5400), ("2D", 172800), ("5", 300), ("0:10", 10)])
def test_a_period_may_have_units(text, seconds):
    assert times.parse_period(text) == seconds


@pytest.mark.parametrize(
    ("seconds", "short", "long"),
    [(65, "1:05", "00:01:05"), (7265, "2:01:05", "02:01:05"), (93600, "1-02:00:00", "1-02:00:00")],
)
def test_formats_lengths_of_time(seconds, short, long):
    assert (times.format_duration(seconds), times.format_clock(seconds)) == (short, long)


@given(st.integers(0, times.MAX_SECONDS))
def test_reads_back_what_it_formats(seconds):
    assert times.parse_seconds(times.format_duration(seconds)) == seconds
    assert times.parse_seconds(times.format_clock(seconds)) == seconds


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("now+90", "2030-06-14T13:31:30"),
        ("now+1hour", "2030-06-14T14:30:00"),
        ("NOW-2days", "2030-06-12T13:30:00"),
        ("16:00", "2030-06-14T16:00:00"),
        ("12:05am", "2030-06-15T00:05:00"),
        ("noon", "2030-06-15T12:00:00"),
        ("teatime tomorrow", "2030-06-15T16:00:00"),
        ("tomorrow", "2030-06-15T00:00:00"),
        ("01/02", "2031-01-02T00:00:00"),
        ("070431", "2031-07-04T00:00:00"),
        ("12/31/30-08:15", "2030-12-31T08:15:00"),
        ("2035-03-04T05:06:07", "2035-03-04T05:06:07"),
        ("uts86400", "1970-01-02T00:00:00"),
    ],
)
def test_reads_moments(text, moment):
    assert times.format_moment(times.parse_moment(text, NOW, UTC), UTC) == moment


@pytest.mark.parametrize(("text", "moment"), [("noon", "2030-06-14T12:00:00"), ("12/31", "2029-12-31T00:00:00")])
def test_looks_back_for_history(text, moment):
    assert times.format_moment(times.parse_moment(text, NOW, UTC, past=True), UTC) == moment


@pytest.mark.parametrize("text", ["", "junk", "25:00", "2030-02-30", "now+1fortnight", "now+9999999999weeks"])
def test_refuses_a_bad_moment(text):
    with pytest.raises(StokerError, match="Invalid time specification"):
        times.parse_moment(text, NOW, UTC)


@pytest.mark.parametrize(
    ("name", "clock"),
    [
        ("", "13:30"),
        ("JST-9", "22:30"),
        ("CET-1CEST,M3.5.0,M10.5.0/3", "15:30"),
        ("AAA5BBB", "09:30"),
        ("../x", "13:30"),
    ],
)
def test_follows_the_callers_zone(name, clock):
    zone = times.zone_of({"TZ": name})
    assert times.format_moment(NOW, zone, "%H:%M %s") == f"{clock} {NOW:.0f}"


@pytest.mark.parametrize(
    ("days", "text"),
    [(0, "13:30:00"), (-1, "Ystday 13:30"), (3, "Mon 13:30"), (-9, "5 Jun 13:30"), (400, "19 Jul 2031")],
)
def test_relative_style(days, text):
    assert times.format_moment(NOW + days * 86400, UTC, "relative", now=NOW) == text
