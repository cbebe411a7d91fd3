"""Output and input through the keeper: every byte once, in bounded memory."""

from hypothesis import given
from hypothesis import strategies as st

from stoker_agent.keeper.protocol import Decoder, EventKind, Resize, Stdin, Task, frame
from stoker_agent.keeper.spool import CAPACITY_BYTES, Spool


def test_a_reader_goes_on_from_where_another_left_off(keeper):
    keeper.launch("echo first; read; echo second; exit 5")
    first = keeper.attach().until(lambda reader: reader.stdout)
    first.socket.close()
    second = keeper.attach(offset=first.last.offset)
    second.send(Stdin(0, end=True))
    assert (first.stdout, second.to_the_end().stdout) == (b"first\n", b"second\n")
    assert second.events == [(0, EventKind.EXITED, 5)]
    keeper.status(condition=lambda status: status.drained)


def test_output_waits_for_its_reader_after_the_step_has_ended(keeper):
    keeper.launch("echo kept")
    keeper.outcome()
    keeper.take_over()
    assert not keeper.status().drained
    assert keeper.attach().to_the_end().stdout == b"kept\n"


def test_a_full_spool_holds_the_task_back(keeper):
    size = 2 * CAPACITY_BYTES
    keeper.launch(f"head -c {size} /dev/zero; touch done")
    stalled = keeper.attach().until(lambda reader: reader.last.offset >= CAPACITY_BYTES, acknowledge=False)
    keeper.launch("true", key="other")
    keeper.outcome("other")
    assert not (keeper.folder / "done").exists()
    stalled.socket.close()
    assert len(keeper.attach().to_the_end().stdout) == size


def test_a_line_is_held_until_it_is_whole_or_its_task_ends(keeper):
    keeper.launch("printf 'one\\ntw'; read; printf 'o\\nthr'", whole_lines=True)
    reader = keeper.attach().until(lambda reader: reader.stdout)
    assert reader.stdout == b"one\n"
    reader.send(Stdin(0, end=True))
    assert reader.until(lambda reader: reader.events).stdout == b"one\ntwo\nthr"


def test_what_a_helper_writes_just_after_its_task_is_kept(keeper):
    keeper.launch("exec > >(tac); echo a; echo b")
    assert keeper.attach().to_the_end().stdout == b"b\na\n"


def test_input_that_is_sent_again_reaches_each_task_once(keeper):
    keeper.launch("[ $RANK = 2 ] || cat", tasks=3)
    reader = keeper.attach()
    for offset, data, end in [
        (0, b"abc", False),
        (0, b"abcde", False),
        (1, b"b", False),
        (5, b"f", True),
        (6, b"", True),
    ]:
        reader.send(Stdin(offset, end), data)
    reader.to_the_end()
    assert [reader.streams[rank, EventKind.STDOUT] for rank in range(3)] == [b"abcdef", b"abcdef", b""]
    assert reader.last.stdin_offset == 6


def test_an_observer_sees_what_follows_and_takes_nothing(keeper):
    keeper.launch("echo before; head -n1")
    keeper.attach().until(lambda reader: reader.stdout, acknowledge=False)
    observer = keeper.attach(observe=True)
    observer.send(Stdin(99, end=True), b"after\n")
    assert observer.to_the_end().stdout == b"after\n"
    assert keeper.attach().to_the_end().stdout == b"before\nafter\n"


def test_a_terminal_is_resized_and_interrupted(keeper):
    # It ends in cat, whose answer shows that the shell, which may swallow a Ctrl-C, is gone.
    keeper.launch("stty -echo; stty size; read; stty size; exec cat", task={"terminal": Resize(24, 80)})
    reader = keeper.attach().until(lambda reader: reader.stdout.endswith(b"\n"))
    reader.send(Resize(50, 132))
    reader.send(Stdin(0, end=False), b"\nx\n")
    reader.until(lambda reader: reader.stdout == b"24 80\r\n50 132\r\nx\r\n")
    reader.send(Stdin(3, end=False), b"\x03")
    assert reader.to_the_end().events == [(0, EventKind.KILLED, 2)]


def test_unbuffered_output_is_a_terminal_that_changes_no_byte(keeper):
    keeper.launch("[ -t 1 ] && printf 'a\\tb\\n\\377'", unbuffered=True)
    assert keeper.attach().to_the_end().stdout == b"a\tb\n\xff"


@given(st.lists(st.tuples(st.binary(min_size=1, max_size=300), st.booleans())), st.integers(1, 1000))
def test_the_spool_gives_each_entry_once_whenever_it_is_read(additions, batch_bytes):
    spool, offset, read = Spool(), 0, b""
    for data, is_read_now in [*additions, (b".", True)]:
        spool.add(0, EventKind.STDOUT, data=data)
        while is_read_now and (entries := spool.after(offset, batch_bytes)):
            offset, read = entries[-1].end, read + b"".join(entry.data for entry in entries)
            spool.discard(offset)
    assert read == b"".join(data for data, _ in additions) + b"."
    assert spool.start == spool.end


@given(st.lists(st.tuples(st.binary(), st.binary()), max_size=4), st.integers(1, 64))
def test_frames_carry_any_bytes_however_they_are_cut(contents, piece):
    texts = [(text.decode(errors="surrogateescape"), payload) for text, payload in contents]
    sent = [(Task(0, [text], {"A": text}, terminal=Resize(1, 2)), payload) for text, payload in texts]
    stream, decoder = b"".join(frame(*pair) for pair in sent), Decoder()
    assert [pair for at in range(0, len(stream), piece) for pair in decoder.feed(stream[at : at + piece])] == sent
