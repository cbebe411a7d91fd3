"""The server, which `stoker web` turns into once it has a socket to listen on."""

import argparse
import socket
from contextlib import suppress
from pathlib import Path

import uvicorn

from stoker.layout import Layout
from stoker_web.server import build

_SHUTDOWN_SECONDS = 2


def main() -> None:
    parser = argparse.ArgumentParser(prog="stoker_web", description="Start this with `stoker web`.")
    parser.add_argument("directory", type=Path)
    parser.add_argument("descriptor", type=int)
    parser.add_argument("url")
    parser.add_argument("--tls", nargs=2, default=(None, None), metavar=("CERTIFICATE", "KEY"))
    options = parser.parse_args()
    config = uvicorn.Config(
        build(Layout(options.directory), options.url),
        ssl_certfile=options.tls[0],
        ssl_keyfile=options.tls[1],
        # A log of requests would hold sign-in links.
        access_log=False,
        log_level="warning",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([socket.socket(fileno=options.descriptor)])


main()
