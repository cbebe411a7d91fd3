import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.errors import StokerError
from stoker.indices import IndexSet, parse_array

strides = st.lists(st.tuples(st.integers(0, 120), st.integers(0, 150), st.integers(1, 6)), max_size=3)


def both_ways(parts):
    text = ",".join(f"{first}-{first + length}:{step}" for first, length, step in parts)
    members = {index for first, length, step in parts for index in range(first, first + length + 1, step)}
    return IndexSet.parse(text), members


@given(strides, strides)
def test_behaves_as_a_set(these, those):
    (one, ones), (other, others) = both_ways(these), both_ways(those)
    for indices, members in [(one, ones), (one & other, ones & others), (one - other, ones - others)]:
        assert list(indices) == sorted(members)
        assert (len(indices), bool(indices)) == (len(members), bool(members))
        assert {index for index in range(280) if index in indices} == members
        assert indices == IndexSet.of(members) == IndexSet.parse(str(indices))


@pytest.mark.parametrize(
    ("text", "spelt"),
    [("9,1,3-5,4", "1,3-5,9"), ("0-95:10", "0-90:10"), ("1-10:3", "1,4,7,10"), ("1,3,5,7,9,11,13", "1-13:2")],
)
def test_is_spelt_as_slurm_spells_it(text, spelt):
    assert str(IndexSet.parse(text)) == spelt


def test_a_vast_set_stays_short():
    indices = IndexSet.parse("0-999999999998:2,999999999999")
    rest = indices - IndexSet.of([indices.min, 6])
    assert (str(rest), len(rest), rest.max) == ("2,4,8-999999999998:2,999999999999", 499999999999, 999999999999)


def test_an_array_has_a_throttle_and_the_stride_that_was_written():
    indices, throttle = parse_array("0-6:2,15%4", 100)
    assert (list(indices), indices.step, throttle) == ([0, 2, 4, 6, 15], 2, 4)
    assert parse_array("2,5", 100)[0].step == 1


@pytest.mark.parametrize("text", ["", "abc", "5-1", "1-", "-3", "1-5:0", "1..4", "100", "1-3%x", "0-1000000000000"])
def test_refuses_a_bad_array(text):
    with pytest.raises(StokerError, match="Invalid job array specification"):
        parse_array(text, 100)


def test_refuses_to_enumerate_vast_strides_that_interleave():
    with pytest.raises(StokerError, match="may overlap only"):
        IndexSet.parse("0-999999999:2,0-999999999:3")
