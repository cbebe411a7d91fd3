"""gRPC as every Stoker program uses it: TLS, keep-alive, and errors that cross the wire."""

import hashlib
import re
from collections.abc import Callable

import grpc

from stoker.errors import NotFound, NotPermitted, StokerError, Unavailable, Untrusted
from stoker.text import legible

CREDENTIAL_KEY = "stoker-credential-bin"
# How the refusal begins that a caller may overcome with a new one.
CREDENTIAL_EXPIRED = "the credential has expired"
TOKEN_KEY = "stoker-token-bin"
# Peers are checked by who they are in the cluster, not by the address that happens to reach them.
CONTROLLER_TLS_NAME = "controller.stoker"

# Gives a server's present key and certificate, in PEM. gRPC calls it from threads of its own, before each handshake.
Keys = Callable[[], tuple[bytes, bytes]]

MAX_MESSAGE_BYTES = 64 << 20
# gRPC drops a reply whose metadata, the error's text among it, passes 8 KiB.
_MAX_ERROR_CHARACTERS = 600

_COMMON_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 20_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    # Without this, a silent peer goes unnoticed for a minute whatever the keep-alive timeout is.
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]
_CLIENT_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Otherwise a new channel inherits the back-off of an old one to the same address.
    ("grpc.use_local_subchannel_pool", 1),
]
_SERVER_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.so_reuseport", 0),
    # From 1,000 calls that wait to be handed over, gRPC would drop anyone's at random for one user's burst.
    ("grpc.server.max_pending_requests", 100_000),
    ("grpc.server.max_pending_requests_hard_limit", 200_000),
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
]
# A node's stream has a fixed window. gRPC would size it by answering messages with pings, most often on a new
# connection, which is when thousands of nodes want the controller at once.
_NODE_STREAM_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 << 20),
]

_ERRORS: dict[grpc.StatusCode, type[StokerError]] = {
    grpc.StatusCode.NOT_FOUND: NotFound,
    grpc.StatusCode.PERMISSION_DENIED: NotPermitted,
    grpc.StatusCode.UNAUTHENTICATED: Untrusted,
    grpc.StatusCode.UNAVAILABLE: Unavailable,
}


def node_tls_name(node: str) -> str:
    """TLS ignores case and knows no underscore, so names with those are hashed: no node may pass for another.

    Every release must agree on it, since it is in certificates.
    """
    if re.fullmatch(r"[a-z0-9-]+(\.[a-z0-9-]+)*", node):
        return f"{node}.node.stoker"
    return f"{hashlib.sha256(node.encode()).hexdigest()[:32]}.hashed.stoker"


def open_channel(
    address: str, tls_name: str, authority: bytes, key: bytes | None = None, certificate: bytes | None = None
) -> grpc.aio.Channel:
    """A channel to the peer that `authority` certified as `tls_name`. Keys and certificates are in PEM.

    Only a node has a certificate to show, on its way to the controller.
    """
    options = [*_COMMON_OPTIONS, *_CLIENT_OPTIONS, ("grpc.ssl_target_name_override", tls_name)]
    options += _NODE_STREAM_OPTIONS if certificate else []
    return grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(authority, key, certificate), options)


def new_server(*, for_nodes: bool = False) -> grpc.aio.Server:
    return grpc.aio.server(options=[*_COMMON_OPTIONS, *_SERVER_OPTIONS, *(_NODE_STREAM_OPTIONS if for_nodes else [])])


def listen(server: grpc.aio.Server, address: str, keys: Keys, clients_of: bytes | None = None) -> int:
    """Serve TLS at `address` and return its port. With `clients_of`, clients need that authority's certificate."""
    served = keys()

    def if_renewed() -> grpc.ServerCertificateConfiguration | None:
        nonlocal served
        former, served = served, keys()
        return None if served == former else grpc.ssl_server_certificate_configuration([served], clients_of)

    first = grpc.ssl_server_certificate_configuration([served], clients_of)
    # The stubs do not know that None means "as before".
    credentials = grpc.dynamic_ssl_server_credentials(first, if_renewed, bool(clients_of))  # type: ignore[arg-type]
    try:
        return server.add_secure_port(address, credentials)
    except RuntimeError:
        raise StokerError(
            f"cannot listen on {address}: the port is taken, or the address is not this machine's"
        ) from None


def status_of(error: StokerError) -> tuple[grpc.StatusCode, str]:
    """The arguments of `context.abort` for this error."""
    codes = (code for code, kind in _ERRORS.items() if isinstance(error, kind))
    return next(codes, grpc.StatusCode.FAILED_PRECONDITION), legible(str(error))[:_MAX_ERROR_CHARACTERS]


def error_of(failure: grpc.aio.AioRpcError) -> StokerError:
    """The reverse of `status_of`."""
    return _ERRORS.get(failure.code(), StokerError)(failure.details() or failure.code().name)
