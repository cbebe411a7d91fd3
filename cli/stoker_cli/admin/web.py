"""stoker web: serve the console, or get a link to one that is being served."""

import asyncio
import importlib.util
import ipaddress
import os
import socket
import ssl
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NoReturn
from urllib.parse import urlsplit

import psutil
import typer

from stoker.client import Cluster
from stoker.errors import StokerError
from stoker.extras import advice_for
from stoker.layout import Layout
from stoker.spelling import quoted
from stoker.trust import links
from stoker_cli.admin import folders
from stoker_cli.admin.folders import ClusterOption
from stoker_cli.admin.messages import note
from stoker_protos.access_pb2 import TokenIssued, TokenRequest

_USUAL_PORT = 8470


def web(
    link: Annotated[
        bool | None,
        typer.Option(help="Only print a sign-in link to a console that is running; or only serve.", show_default=False),
    ] = None,
    host: Annotated[str | None, typer.Option(help="The address to listen on. Default: 127.0.0.1.")] = None,
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help=f"Default: {_USUAL_PORT}, or any if that is taken.")
    ] = None,
    url: Annotated[str | None, typer.Option(help="Where browsers find it, as in https://stoker.example.org.")] = None,
    tls_cert: Annotated[Path | None, typer.Option(metavar="FILE", help="A certificate chain, in PEM.")] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="Its key, if that is not in the chain.")] = None,
    behind_proxy: Annotated[bool, typer.Option("--behind-proxy", help="A proxy at --url does the TLS.")] = False,
    directory: ClusterOption = None,
) -> None:
    """Serve the web console, and print a link that signs you in once."""
    layout, url = folders.named_or_current(directory), None if url is None else _origin(url)
    if link:
        if host or port is not None or tls_cert or tls_key or behind_proxy:
            raise StokerError("--link serves nothing, so it takes only --url and --dir")
        issued = asyncio.run(_ask_link(layout))
        _print_link(url or _running_console(layout, issued), issued)
        return
    if not importlib.util.find_spec("nicegui"):
        raise StokerError(f"the console needs the web extra: {advice_for('web')}")
    if behind_proxy and not url:
        raise StokerError("--behind-proxy needs --url, the address at which browsers reach the proxy")
    tls = _checked_tls(tls_cert, tls_key)
    listener = _listen(host or "127.0.0.1", port, is_protected=bool(tls) or behind_proxy)
    url = url or _own_url(host or "127.0.0.1", listener, bool(tls))
    if link is None:
        _print_link(url, asyncio.run(_ask_link(layout)))
    note(f"serving the console at {url}; stop it with Ctrl-C")
    _serve(layout, listener, url, tls)


async def _ask_link(layout: Layout) -> TokenIssued:
    async with Cluster.at(layout) as cluster:
        return await cluster.create_token(TokenRequest(label="web console", as_link=True))


def _print_link(url: str, issued: TokenIssued) -> None:
    print(links.link_to(url, issued.login), flush=True)
    minutes = round((issued.token.expires_at - issued.token.created_at) / 60)
    note(
        f"this link signs in {issued.token.user.name} once, within {minutes} minutes; `stoker web --link` makes another"
    )


def _record_of(layout: Layout) -> Path:
    return layout.root / "console.url"


def _running_console(layout: Layout, issued: TokenIssued) -> str:
    if issued.console_url:
        return _origin(issued.console_url)
    with suppress(OSError, ValueError):
        url, pid = _record_of(layout).read_text().split()
        # Anyone may have taken the port of one that has ended.
        if psutil.pid_exists(int(pid)):
            return _origin(url)
    raise StokerError("no console is known to be running: start one with `stoker web`, or give its --url")


def _origin(url: str) -> str:
    """As a browser writes it in the Origin header."""
    with suppress(ValueError):
        parts = urlsplit(url.lower())
        usual_port = {"http": 80, "https": 443}.get(parts.scheme)
        has_more = parts.path.strip("/") or parts.query or parts.fragment or "@" in parts.netloc
        if usual_port and parts.hostname and not has_more and url.isascii():
            netloc = parts.netloc.rpartition(":")[0] if parts.port == usual_port else parts.netloc
            return f"{parts.scheme}://{netloc}"
    raise StokerError(f"{quoted(url)} will not do for the console: write it as https://HOST[:PORT], with no path")


def _checked_tls(certificate: Path | None, key: Path | None) -> list[str]:
    if certificate is None:
        if key:
            raise StokerError("--tls-key needs --tls-cert")
        return []
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as error:
        cause = "they must be a pair, in PEM, with no passphrase" if isinstance(error, ssl.SSLError) else error.strerror
        raise StokerError(f"cannot use the certificate {certificate} and the key {key or 'in it'}: {cause}") from None
    return [str(certificate), str(key or certificate)]


def _listen(host: str, port: int | None, *, is_protected: bool) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)[0]
        if not is_protected and not ipaddress.ip_address(address[0]).is_loopback:
            raise StokerError(
                f"sessions would cross the network in the clear: for {host}, give --tls-cert or --behind-proxy"
            )
        if port is None:
            with suppress(OSError):
                return socket.create_server((address[0], _USUAL_PORT), family=family)
        return socket.create_server((address[0], port or 0), family=family)
    except (OSError, UnicodeError) as error:
        raise StokerError(f"cannot listen on {host}{f', port {port}' if port else ''}: {error}") from None


def _own_url(host: str, listener: socket.socket, has_tls: bool) -> str:
    address, port, *_ = listener.getsockname()
    name = socket.getfqdn() if ipaddress.ip_address(address).is_unspecified else f"[{host}]" if ":" in host else host
    return _origin(f"{'https' if has_tls else 'http'}://{name}:{port}")


def _serve(layout: Layout, listener: socket.socket, url: str, tls: list[str]) -> NoReturn:
    # Only the folder's owner can leave word, and so nobody else can have users send their links to them.
    with suppress(OSError):
        _record_of(layout).write_text(f"{url} {os.getpid()}\n")
    listener.set_inheritable(True)
    arguments = [str(layout.root), str(listener.fileno()), url, *(["--tls", *tls] if tls else [])]
    os.execv(sys.executable, [sys.executable, "-P", "-m", "stoker_web", *arguments])
