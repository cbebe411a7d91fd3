"""Keys, and statements signed with them."""

from typing import TypeVar

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from google.protobuf.message import DecodeError

from stoker.errors import Untrusted
from stoker_protos.trust_pb2 import Credential, Invitation, Move, Permit, Signed

PrivateKey = ec.EllipticCurvePrivateKey
Statement = TypeVar("Statement", Credential, Invitation, Move, Permit)

_ALGORITHM = ec.ECDSA(hashes.SHA256())


def new_key() -> PrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def load_key(pem: bytes) -> PrivateKey:
    key = serialization.load_pem_private_key(pem, password=None)
    if not isinstance(key, PrivateKey):
        raise ValueError("not an elliptic-curve key")
    return key


def key_pem(key: PrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def public_pem(key: PrivateKey) -> bytes:
    return key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)


def certificate_pem(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.PEM)


def is_due(expires_at: float, life_seconds: float, now: float) -> bool:
    """A certificate is renewed when a tenth of a life has gone, so that its holder may be off for the rest."""
    return expires_at - now < 0.9 * life_seconds


def sign(statement: Statement, key: PrivateKey, enclose: x509.Certificate | None = None) -> bytes:
    content = statement.SerializeToString()
    return Signed(
        statement=content,
        signature=key.sign(_labelled(type(statement), content), _ALGORITHM),
        certificate=enclose.public_bytes(serialization.Encoding.DER) if enclose else b"",
    ).SerializeToString()


def enclosed_certificate(signed: bytes, kind: type[Statement]) -> x509.Certificate:
    """The certificate that came with a statement. Nothing about it has been checked."""
    try:
        return x509.load_der_x509_certificate(Signed.FromString(signed).certificate)
    except (DecodeError, ValueError, x509.InvalidVersion):
        raise Untrusted(f"the {kind.__name__.lower()} is damaged") from None


def verify(signed: bytes, kind: type[Statement], signer: x509.Certificate, now: float) -> Statement:
    noun = kind.__name__.lower()
    key = signer.public_key()
    try:
        envelope = Signed.FromString(signed)
        if not isinstance(key, ec.EllipticCurvePublicKey):
            raise InvalidSignature
        key.verify(envelope.signature, _labelled(kind, envelope.statement), _ALGORITHM)
        statement = kind.FromString(envelope.statement)
    except (DecodeError, InvalidSignature):
        raise Untrusted(f"the {noun} is damaged, or is from another cluster") from None
    if statement.expires_at < now:
        raise Untrusted(f"the {noun} has expired; if it is new, check that the machines' clocks agree")
    return statement


def _labelled(kind: type[Statement], content: bytes) -> bytes:
    """One key signs several kinds of statement, and none may pass for another."""
    return f"{kind.DESCRIPTOR.full_name}\n".encode() + content
