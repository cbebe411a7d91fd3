import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker import hostlist
from stoker.errors import StokerError


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", ""),
        ("gpu[08-11]", "gpu08 gpu09 gpu10 gpu11"),
        ("a[1,3-4],b7,login", "a1 a3 a4 b7 login"),
        ("rack[1-2]-n[01-02]", "rack1-n01 rack1-n02 rack2-n01 rack2-n02"),
        ("c[9-11].ib", "c9.ib c10.ib c11.ib"),
        ("n3, n1\nn3", "n3 n1 n3"),
    ],
)
def test_expands_in_the_order_written(text, names):
    assert hostlist.expand(text) == names.split()


@pytest.mark.parametrize(
    ("names", "text"),
    [
        ("n3 n1 n2", "n[3,1-2]"),
        ("gpu08 gpu09 gpu10", "gpu[08-10]"),
        ("a1 b1 a2", "a1,b1,a2"),
        ("n9 n10 n011", "n[9-10,011]"),
        ("r1n1 r1n2 r2n1 login login", "r1n[1-2],r2n1,login,login"),
    ],
)
def test_folds_only_the_last_number_of_neighbours(names, text):
    assert hostlist.fold(names.split()) == text


@pytest.mark.parametrize("text", ["n[1", "n1]", "n[]", "n[2-1]", "n[a]", "n[[1]]", "n" * 300])
def test_refuses_what_is_malformed(text):
    with pytest.raises(StokerError, match="Invalid hostlist"):
        hostlist.expand(text)


@pytest.mark.parametrize("text", ["n[1-999999999999]", "a[1-9999]b[1-9999]", "n[1-200000]," * 2])
def test_refuses_a_huge_list_against_its_limit(text):
    with pytest.raises(StokerError, match=str(hostlist.MAX_HOSTS)):
        hostlist.expand(text)


def test_sorts_numbers_by_value():
    assert sorted(["n10", "login", "n2", "1"], key=hostlist.sort_key) == ["1", "login", "n2", "n10"]


@given(st.lists(st.text("ab019-", min_size=1, max_size=4)))
def test_expanding_undoes_folding(names):
    assert hostlist.expand(hostlist.fold(names)) == names
