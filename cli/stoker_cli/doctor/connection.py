"""What it takes to reach the controller: certificates, an open way, and a clock that is near enough."""

import asyncio
import ctypes
import os
import socket
import ssl
import time
from collections.abc import Iterator
from dataclasses import dataclass

from cryptography import x509

from stoker import clock
from stoker.channels import CONTROLLER_TLS_NAME
from stoker.errors import StokerError
from stoker.findings import Finding, Verdict, fault, limited, sound
from stoker.layout import Layout
from stoker.times import format_duration, format_moment, zone_of
from stoker.trust import login, signing
from stoker.trust.node import NodeIdentity

_DIAL_SECONDS = 3
_NEAR_ENOUGH_SECONDS = 5
# What adjtimex returns while nothing keeps the clock, and more room than its argument takes.
_TIME_ERROR, _TIMEX_BYTES = 5, 512
_SET_CLOCK = "Run `timedatectl set-ntp true`, or install chrony."
_ONLY_A_LEADER = "One that stands by, or waits for its database, keeps it closed."


@dataclass(frozen=True)
class _Way:
    """A standby controller makes each address two, with a comma between."""

    authority: bytes
    controller_address: str
    nodes_address: str = ""


def local_nodes(layout: Layout) -> list[str]:
    """Also for a user who may not read their identities."""
    names = (folder.name for folder in layout.node("any").parent.glob("*"))
    return sorted(name for name in names if os.path.isdir(layout.node_identity(name)))


def certificates(layout: Layout) -> Iterator[Finding]:
    """Of the nodes that are well, only the first is shown."""
    findings = [_certificate(layout, node) for node in local_nodes(layout)]
    yield from [finding for finding in findings if finding.verdict is not Verdict.OK] or findings[:1]
    if os.path.exists(layout.controller) and layout.controller.stat().st_mode & 0o077:
        detail = f"other users may enter {layout.controller}, which holds the cluster's key"
        yield fault("certificates", detail, f"Run `chmod 700 {layout.controller}`.")


async def network(layout: Layout) -> list[Finding]:
    if not (way := _way(layout)):
        return []
    ports = {way.controller_address: _trusting(way.authority), way.nodes_address: None}
    return list(await asyncio.gather(*(_reach(address, tls) for address, tls in ports.items() if address)))


def clock_of_machine() -> Finding:
    """Ask it after a call to the controller, which tells the cluster's time."""
    if abs(ahead := time.time() - clock.now()) > _NEAR_ENOUGH_SECONDS:
        detail = f"it is {format_duration(abs(ahead))} {'ahead of' if ahead > 0 else 'behind'} the controller's"
        return limited("clock", f"{detail}, so logs and listings show wrong times", _SET_CLOCK)
    if ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(_TIMEX_BYTES)) == _TIME_ERROR:
        return limited("clock", "no time server keeps it", _SET_CLOCK)
    return sound("clock", "a time server keeps it")


def _certificate(layout: Layout, node: str) -> Finding:
    invite = f"Run `stoker invite {node}` on the controller's machine, and here the line that it prints."
    try:
        identity = NodeIdentity.load(layout.node_identity(node))
        certificate = x509.load_pem_x509_certificate(identity.certificate)
        is_its_key = signing.load_key(identity.key).public_key() == certificate.public_key()
    except PermissionError:
        return limited("certificates", f"only its agent's user may read that of {node}", "Run this as that user.")
    except (StokerError, ValueError, OSError):
        is_its_key = False
    if not is_its_key:
        remove = f"Remove {layout.node_identity(node)}."
        return fault("certificates", f"the identity of {node} is missing or damaged", f"{remove} {invite}")
    start = certificate.not_valid_before_utc.timestamp()
    if time.time() < start:
        return fault("certificates", f"by this clock, that of {node} is not valid until {_when(start)}", _SET_CLOCK)
    if identity.has_expired():
        return fault("certificates", f"that of {node} expired at {_when(identity.expires_at)}", invite)
    return sound("certificates", f"that of {node} is good until {_when(identity.expires_at)}, and renews itself")


def _when(moment: float) -> str:
    return format_moment(moment, zone_of(os.environ))


def _way(layout: Layout) -> _Way | None:
    """None if this user cannot know it, or it is damaged. Other checks say so."""
    try:
        if saved := login.load(layout.login):
            return _Way(login.authority_of(saved), saved.controller_address)
        if nodes := local_nodes(layout):
            identity = NodeIdentity.load(layout.node_identity(nodes[0]))
            x509.load_pem_x509_certificate(identity.authority)
            return _Way(identity.authority, identity.controller_address, identity.nodes_address)
    except (StokerError, ValueError, OSError):
        pass
    return None


def _trusting(authority: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=authority.decode())
    context.set_alpn_protocols(["h2"])
    return context


async def _reach(addresses: str, tls: ssl.SSLContext | None) -> Finding:
    """One of a pair is enough: a standby does not listen for nodes."""
    findings = await asyncio.gather(*(_dial(address, tls) for address in addresses.split(",")))
    return min(findings, key=lambda finding: finding.verdict is not Verdict.OK)


async def _dial(address: str, tls: ssl.SSLContext | None) -> Finding:
    host, _, port = address.rpartition(":")
    try:
        async with asyncio.timeout(_DIAL_SECONDS):
            name = CONTROLLER_TLS_NAME if tls else None
            _, writer = await asyncio.open_connection(host.strip("[]"), int(port), ssl=tls, server_hostname=name)
    except socket.gaierror:
        fix = "Put it in DNS or /etc/hosts, or give another with `stoker agent --controller HOST`."
        return fault("network", f"the name {host} does not resolve", fix)
    except ConnectionRefusedError:
        fix = "Start the controller, and see that its port is this."
        return fault("network", f"nothing listens at {address}", fix if tls else f"{fix} {_ONLY_A_LEADER}")
    except ssl.SSLError as error:
        cause = getattr(error, "verify_message", None) or error.reason
        fix = "Check both machines' clocks. If the cluster has been set up anew, join it again."
        return fault("network", f"what answers at {address} is not trusted: {cause}", fix)
    except OSError as error:
        fix = f"See that its machine is up, and that routes and firewalls let this one reach port {port}."
        return fault("network", f"{address} does not answer: {error.strerror or 'timed out'}", fix)
    writer.transport.abort()
    return sound("network", f"{address} has this cluster's certificate" if tls else f"{address} is open for the agent")
