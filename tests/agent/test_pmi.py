"""PMI-1 and PMI-2, spoken by tasks that are shell scripts, with the test as srun."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker_agent.core.launches import process_mapping
from stoker_agent.keeper.pmi import Malformed, encode_message, take_message
from stoker_agent.keeper.protocol import EventKind, Fence, PmiWorld
from stoker_protos.job_pb2 import Share

WORLD = PmiWorld("7.0", 3, "(vector,(0,1,2),(1,1,1))")
CLIENT = r"""
one() { echo "cmd=$1" >&$PMI_FD; read -r reply <&$PMI_FD; echo "$reply"; }
two() {
    local request="cmd=$1"
    printf '%-6d%s' ${#request} "$request" >&$PMI_FD
    read -r -N6 length <&$PMI_FD; read -r -N $length reply <&$PMI_FD; echo "$reply"
}
"""


def replies(reader, rank):
    return reader.to_the_end().streams[rank, EventKind.STDOUT].decode().splitlines()


def test_a_fence_waits_for_every_task_and_is_offered_until_it_is_answered(keeper):
    script = "one 'init pmi_version=1'; one \"put kvsname=7.0 key=k$RANK value=v $RANK\"; one barrier_in"
    keeper.launch(f"{CLIENT}{script}; one 'get key=k2'; one 'get key=k9'; one finalize", tasks=2, pmi=WORLD)
    keeper.attach().until(lambda reader: reader.last.fence, acknowledge=False).socket.close()
    reader = keeper.attach().until(lambda reader: reader.last.fence)
    assert (reader.last.fence.round, sorted(reader.last.fence.pairs)) == (1, [["k0", "v 0"], ["k1", "v 1"]])
    for _ in range(2):
        reader.send(Fence(1, [*reader.last.fence.pairs, ("k2", "far")]))
    assert replies(reader, 1) == [
        "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1",
        "cmd=put_result rc=0",
        "cmd=barrier_out rc=0",
        "cmd=get_result rc=0 value=far",
        "cmd=get_result rc=-1 msg=no_such_key",
        "cmd=finalize_ack rc=0",
    ]
    assert (reader.last.fence, reader.last.fence_answered) == (None, 1)


def test_pmi2_shares_attributes_within_the_node(keeper):
    script = """one 'init pmi_version=2' >/dev/null; two 'fullinit;' | grep -o 'rank=.;size=.'
    [ $RANK = 0 ] && two 'info-putnodeattr;key=shm;value=a;;b;'
    two 'info-getnodeattr;key=shm;wait=TRUE;'; two 'info-getjobattr;key=PMI_process_mapping;'; two 'spawn;thrid=9;'"""
    keeper.launch(CLIENT + script, tasks=2, pmi=WORLD)
    assert replies(keeper.attach(), 1) == [
        "rank=1;size=3",
        "cmd=info-getnodeattr-response;rc=0;found=TRUE;value=a;;b;",
        f"cmd=info-getjobattr-response;rc=0;found=TRUE;value={WORLD.process_mapping};",
        "cmd=spawn-response;rc=-1;thrid=9;errmsg=not supported;",
    ]


def test_an_abort_comes_once_and_before_the_exit(keeper):
    keeper.launch("printf 'cmd=abort exitcode=9\\n%.0s' 1 2 >&$PMI_FD; exit 9", pmi=WORLD)
    assert keeper.attach().to_the_end().events == [(0, EventKind.ABORTED, 9), (0, EventKind.EXITED, 9)]


def test_nonsense_closes_the_descriptor(keeper):
    keeper.launch("echo nonsense >&$PMI_FD; cat <&$PMI_FD", pmi=WORLD)
    assert keeper.outcome().exits == [[0, 0]]


@given(st.binary(), st.sampled_from([1, 2]))
def test_any_bytes_are_taken_awaited_or_refused(data, version):
    buffer = bytearray(data)
    with suppress(Malformed):
        while take_message(buffer, version) is not None:
            pass


@given(st.dictionaries(st.text("abc-", min_size=1), st.text("a;= \n")))
def test_pmi2_values_may_hold_anything(fields):
    assert take_message(bytearray(encode_message(fields, 2)), 2) == fields


@pytest.mark.parametrize(
    ("ranks", "mapping"),
    [
        ([[0], [1]], "(vector,(0,2,1))"),
        ([[0, 1], [2, 3], [4]], "(vector,(0,2,2),(2,1,1))"),
        ([[0, 2], [1, 3]], "(vector,(0,2,1),(0,2,1))"),
        ([range(0, 1000, 2), range(1, 1000, 2)], ""),
    ],
)
def test_the_process_mapping(ranks, mapping):
    assert process_mapping([Share(ranks=own) for own in ranks]) == mapping
