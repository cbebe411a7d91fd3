"""Whom a node may vouch for and run, as its certificate says."""

import re
from dataclasses import dataclass, field

from cryptography import x509
from cryptography.x509.oid import NameOID

from stoker.errors import StokerError, Untrusted

_NODE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_TRUSTED, _ORDINARY = "trusted node", "node"


@dataclass(frozen=True)
class Scope:
    node: str
    # The one user of a node that has no root.
    owner: str = ""
    # It may speak for root, and its word makes admins.
    trusted: bool = False
    # That of its invitation, by which it is revoked.
    serial: int = field(default=0, compare=False)

    def covers(self, user: str) -> bool:
        if self.owner:
            return user == self.owner
        return self.trusted or user != "root"

    def subject(self) -> x509.Name:
        parts = {
            NameOID.COMMON_NAME: self.node,
            NameOID.ORGANIZATIONAL_UNIT_NAME: _TRUSTED if self.trusted else _ORDINARY,
            NameOID.USER_ID: self.owner,
            NameOID.SERIAL_NUMBER: str(self.serial),
        }
        return x509.Name([x509.NameAttribute(oid, value) for oid, value in parts.items() if value])

    @classmethod
    def of(cls, certificate: x509.Certificate) -> "Scope":
        parts = {attribute.oid: str(attribute.value) for attribute in certificate.subject}
        role = parts.get(NameOID.ORGANIZATIONAL_UNIT_NAME)
        if role not in (_TRUSTED, _ORDINARY):
            raise Untrusted("the certificate is not a node's")
        serial = int(parts.get(NameOID.SERIAL_NUMBER, 0))
        return cls(parts[NameOID.COMMON_NAME], parts.get(NameOID.USER_ID, ""), role == _TRUSTED, serial)


def serial_at(moment: float) -> int:
    return int(moment * 1_000_000)


def check_node_name(name: str) -> None:
    if not _NODE_NAME.fullmatch(name):
        raise StokerError(f"{name!r} cannot name a node: use up to 63 letters, digits, dots, dashes and underscores")
