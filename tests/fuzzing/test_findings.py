"""Inputs that once brought a traceback, a hang, a memory fault or a vast allocation."""

import struct

import pytest

from stoker import hostlist
from stoker.config import slurm, toml
from stoker.errors import StokerError
from stoker.options.ledger import LedgerSettings
from stoker.options.squeue import SQUEUE
from stoker.sockets import listen_at
from stoker_agent.keeper.pmi import take_message
from stoker_cli.format.account_fields import ACCOUNT_FIELDS
from stoker_cli.format.queue_fields import JOB_FIELDS
from stoker_cli.server.protocol import HEADER, Kind
from tests.cli.stage import Stage, outcome
from tests.fuzzing.peers import command_server, frame, hello
from tests.support.cluster import PATIENCE_SECONDS


@pytest.fixture
def few_hosts(monkeypatch):
    monkeypatch.setattr(hostlist, "MAX_HOSTS", 100)
    monkeypatch.setattr(hostlist, "MAX_HOSTS_IN_ALL", 500)


@pytest.mark.parametrize(
    ("text", "refusal"),
    [
        ("NodeName=a[1-99]\nNodeName=b[1-99]\n", "at most 100 nodes"),
        ("NodeName=a[1-99]\n" + "".join(f"PartitionName=p{n} Nodes=a[1-99]\n" for n in range(5)), "500 hosts in all"),
        ("Include " + "*/" * 1000, "in 64 parts"),
        (f"ClusterName={'c' * 30_000}\nInclude {'%c' * 30_000}", "at most 4096 characters"),
    ],
    ids=["nodes", "lists", "deep include", "long include"],
)
def test_a_short_slurm_conf_cannot_ask_for_endless_work(text, refusal, few_hosts, tmp_path):
    (tmp_path / "slurm.conf").write_text(text)
    with pytest.raises(StokerError, match=refusal):
        slurm.convert(tmp_path / "slurm.conf")


@pytest.mark.parametrize(("tables", "refusal"), [(2, "at most 100 nodes"), (6, "500 hosts in all")])
def test_nor_can_our_own_configuration(tables, refusal, few_hosts):
    with pytest.raises(StokerError, match=refusal):
        toml.parse("".join(f'[[nodes]]\nname = "r{rack}n[1-99]"\n' for rack in range(tables)))


def test_nor_a_command_line_and_the_next_one_starts_afresh(few_hosts):
    with pytest.raises(StokerError, match="500 hosts in all"):
        SQUEUE.parse(6 * ["-w", "n[1-99]"], {})
    assert [len(hostlist.expand("n[1-99]")) for _ in range(6)] == 6 * [99]


@pytest.mark.parametrize(
    "read",
    [
        lambda: JOB_FIELDS.by_letters("%100000i" * 11),
        lambda: JOB_FIELDS.by_letters("%o" * 1001),
        lambda: JOB_FIELDS.by_names("name:100000," * 11),
        lambda: ACCOUNT_FIELDS.table(30_000 * ["all"], LedgerSettings()),
    ],
)
def test_a_format_cannot_ask_for_a_line_of_any_length(read):
    with pytest.raises(StokerError, match="the limit is 1000 columns"):
        read()


def test_nor_for_any_amount_of_advice():
    with pytest.raises(StokerError, match="many more such"):
        JOB_FIELDS.by_names("nome," * 10_000)


@pytest.mark.parametrize("junk", [b"a" * 60_000, b"a=" * 30_000], ids=["no value", "no end"])
def test_a_pmi2_message_is_not_searched_for_fields_beyond_junk(junk):
    body = b"cmd=kvs-get;" + junk
    assert take_message(bytearray(b"%-6d%b" % (len(body), body)), 2) == {"cmd": "kvs-get"}
    assert take_message(bytearray(b"9     a;cmd=ab;"), 2) == {}


def test_the_server_bears_a_reply_with_an_impossible_error(tmp_path):
    command_server(tmp_path)(hello([b"sbatch", b"job.sh"]) + 200 * frame(Kind.REPLY, 1, [-(2**63)]))


@pytest.mark.parametrize(
    "message",
    [
        HEADER.pack(Kind.OPEN, 1, 0, 0, 0, 2**64 - 1),
        frame(Kind.WRITE, 1, [1000], b"token"),
        frame(Kind.WRITE, 1, [-1], b"cut"),
        frame(Kind.WRITE, 1, [-1], struct.pack("=iI", 1, 1000) + b"short"),
        frame(Kind.READ, 1, [0, -(2**63)]),
        frame(Kind.SPAWN, 1, [5], b"/\0true\0"),
    ],
    ids=["size", "token", "piece's header", "piece", "offset", "arguments"],
)
def test_the_launcher_refuses_a_request_whose_counts_do_not_fit(message, tmp_path):
    stage = Stage(tmp_path, native=True)
    stage.socket.parent.mkdir(parents=True)
    with listen_at(stage.socket, 0o600) as listener:
        listener.settimeout(PATIENCE_SECONDS)
        launcher = stage.begin()
        with listener.accept()[0] as connection:
            connection.sendall(message)
            status, stdout, stderr = outcome(launcher)
    assert (status, stdout) == (1, b"")
    assert b"sent a damaged message" in stderr
