"""The agent's process, which `stoker agent`, `stoker up` and `stoker down` start."""

import argparse
import asyncio
import logging
import os
import sys
from pathlib import Path

from stoker.daemons import as_daemon
from stoker.layout import Layout
from stoker.logs import FORMAT_VARIABLE
from stoker.trust.node import NodeIdentity
from stoker_agent import daemon


def main() -> None:
    arguments = _parser().parse_args()
    arguments.act(arguments)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m stoker_agent", description=__doc__)
    actions = parser.add_subparsers(required=True)

    run = actions.add_parser("run", help="serve one node until SIGTERM")
    run.add_argument("layout", type=_layout)
    run.add_argument("node")
    run.add_argument("--listen", default="127.0.0.1")
    run.add_argument("--join-from-stdin", action="store_true")
    run.set_defaults(act=_run)

    dismantle = actions.add_parser("dismantle", help="end and remove all that stopped agents have left")
    dismantle.add_argument("layout", type=_layout)
    dismantle.add_argument("nodes", nargs="+")
    dismantle.set_defaults(act=_dismantle)
    return parser


def _layout(directory: str) -> Layout:
    return Layout(Path(directory).resolve())


def _run(arguments: argparse.Namespace) -> None:
    layout, node = arguments.layout, arguments.node
    with as_daemon(layout.agent_pid(node), f"the agent of {node}"):
        layout.node(node).mkdir(parents=True, exist_ok=True)
        layout.node(node).chmod(0o711)
        if arguments.join_from_stdin:
            asyncio.run(NodeIdentity.join(layout.node_identity(node), sys.stdin.read()))
        if daemon.run(layout, node, arguments.listen):
            os.execv(sys.executable, [word for word in sys.orig_argv if word != "--join-from-stdin"])


def _dismantle(arguments: argparse.Namespace) -> None:
    # Here the log is the terminal of `stoker down`.
    logging.disable(logging.INFO)
    os.environ[FORMAT_VARIABLE] = "text"
    for node in arguments.nodes:
        # The pid file keeps an agent from starting meanwhile.
        with as_daemon(arguments.layout.agent_pid(node), f"the agent of {node}"):
            daemon.dismantle(arguments.layout, node)


if __name__ == "__main__":
    main()
