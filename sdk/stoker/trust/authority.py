"""The cluster's certificate authority, which only the controller's machine has."""

import base64
import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from stoker.channels import CONTROLLER_TLS_NAME, Keys, node_tls_name
from stoker.config.model import ControllerConfig
from stoker.errors import StokerError, Untrusted
from stoker.files import locked, write_durably
from stoker.trust import signing
from stoker.trust.scope import Scope, check_node_name, serial_at
from stoker_protos.job_pb2 import Attempt, User
from stoker_protos.trust_pb2 import Admission, Credential, Invitation, Move, Permit

INVITATION_SECONDS = 24 * 3600
PERMIT_SECONDS = 600
_MOVE_SECONDS = 600
_OWN_CREDENTIAL_SECONDS = 120
# Every node has pinned it, so it is never renewed.
_AUTHORITY_LIFE = timedelta(days=36500)
_CLOCK_SKEW = timedelta(days=1)


class Authority:
    def __init__(self, key: signing.PrivateKey, certificate: x509.Certificate) -> None:
        self._key = key
        self._certificate = certificate
        self.certificate_pem = signing.certificate_pem(certificate)

    @classmethod
    def open(cls, folder: Path) -> "Authority":
        """The authority kept in `folder`, made there if there is none."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = cls.file_in(folder)
        # The controller and the first invitation may race to make it.
        with locked(folder / "authority.lock"):
            if not path.exists():
                write_durably(path, _new_authority())
        pem = path.read_bytes()
        try:
            return cls(signing.load_key(pem), x509.load_pem_x509_certificate(pem))
        except ValueError:
            raise StokerError(f"{path} is damaged: restore it from a backup") from None

    @staticmethod
    def file_in(folder: Path) -> Path:
        return folder / "authority.pem"

    def admit(self, user: User, controller_address: str) -> Admission:
        """As a trusted node's door would. No node can have the name that this goes by."""
        key, expires_at = signing.new_key(), time.time() + PERMIT_SECONDS
        pem = self._certify(key.public_key(), Scope("(controller)", trusted=True).subject(), "none.stoker", expires_at)
        credential = Credential(user=user, expires_at=time.time() + _OWN_CREDENTIAL_SECONDS)
        return Admission(
            credential=signing.sign(credential, key, x509.load_pem_x509_certificate(pem)),
            expires_at=credential.expires_at,
            controller_address=controller_address,
            authority=self.certificate_pem,
        )

    def invite(self, controller_address: str, scope: Scope) -> str:
        """A token with which one node may join, once. It also tells that node which authority to trust."""
        check_node_name(scope.node)
        invitation = Invitation(
            nonce=secrets.token_bytes(16),
            expires_at=time.time() + INVITATION_SECONDS,
            controller_address=controller_address,
            node=scope.node,
            owner=scope.owner,
            trusted=scope.trusted,
            serial=scope.serial or serial_at(time.time()),
        )
        return base64.urlsafe_b64encode(signing.sign(invitation, self._key, self._certificate)).decode().rstrip("=")

    def check_invitation(self, signed: bytes) -> Invitation:
        return signing.verify(signed, Invitation, self._certificate, time.time())

    def certify_node(
        self, public_key_pem: bytes, scope: Scope, seconds: float = ControllerConfig.certificate_seconds
    ) -> bytes:
        try:
            key = serialization.load_pem_public_key(public_key_pem)
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, ec.EllipticCurvePublicKey):
            raise StokerError("a node's key must be an elliptic-curve public key in PEM")
        return self._certify(key, scope.subject(), node_tls_name(scope.node), time.time() + seconds)

    def renew(self, certificate: x509.Certificate, seconds: float) -> bytes:
        """It never ends sooner than the old one, or a clock that is briefly set back would lock the node out."""
        key, old_end = certificate.public_key(), certificate.not_valid_after_utc.timestamp()
        if old_end < time.time() or not isinstance(key, ec.EllipticCurvePublicKey):
            raise Untrusted("the certificate has expired: the node must be invited again")
        name = node_tls_name(Scope.of(certificate).node)
        return self._certify(key, certificate.subject, name, max(old_end, time.time() + seconds))

    def controller_keys(self, seconds: Callable[[], float]) -> Keys:
        """For the controller's own TLS. They are made anew whenever they are asked for and found due."""
        keys, expires_at = (b"", b""), 0.0

        def current() -> tuple[bytes, bytes]:
            nonlocal keys, expires_at
            if signing.is_due(expires_at, seconds(), time.time()):
                key, expires_at = signing.new_key(), time.time() + seconds()
                certificate = self._certify(key.public_key(), _named("controller"), CONTROLLER_TLS_NAME, expires_at)
                keys = signing.key_pem(key), certificate
            return keys

        return current

    def sign_move(self, move: Move) -> bytes:
        move.expires_at = time.time() + _MOVE_SECONDS
        return signing.sign(move, self._key)

    def check_credential(self, signed: bytes) -> tuple[Credential, Scope]:
        """The credential, and the scope of the node that vouched."""
        certificate = signing.enclosed_certificate(signed, Credential)
        try:
            certificate.verify_directly_issued_by(self._certificate)
        except (InvalidSignature, ValueError, TypeError, UnsupportedAlgorithm):
            raise Untrusted("the credential is from a node of another cluster") from None
        if certificate.not_valid_after_utc < datetime.now(UTC):
            raise Untrusted("the certificate of this machine's node has expired: ask an admin to invite it again")
        credential = signing.verify(signed, Credential, certificate, time.time())
        scope = Scope.of(certificate)
        if not scope.covers(credential.user.name):
            raise Untrusted(f"node {scope.node} may not vouch for {credential.user.name}")
        return credential, scope

    def permit(self, attempt: Attempt, node: str, user: str, holder: str = "", token_id: str = "") -> bytes:
        """`holder` is who has asked for it, if that is not the job's own `user`."""
        permit = Permit(attempt=attempt, node=node, user=user, holder=holder or user, token_id=token_id)
        permit.issued_at = time.time()
        permit.expires_at = permit.issued_at + PERMIT_SECONDS
        return signing.sign(permit, self._key)

    def _certify(self, key: ec.EllipticCurvePublicKey, subject: x509.Name, tls_name: str, until: float) -> bytes:
        # As early as the authority's own, so that a machine whose clock is behind accepts it.
        period = self._certificate.not_valid_before_utc, datetime.fromtimestamp(until, UTC)
        draft = _draft(key, subject, self._certificate.subject, period, is_authority=False)
        draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName(tls_name)]), critical=False)
        return signing.certificate_pem(draft.sign(self._key, hashes.SHA256()))


def _new_authority() -> bytes:
    key = signing.new_key()
    name = _named(f"Stoker {secrets.token_hex(4)}")
    period = datetime.now(UTC) - _CLOCK_SKEW, datetime.now(UTC) + _AUTHORITY_LIFE
    certificate = _draft(key.public_key(), name, name, period, is_authority=True).sign(key, hashes.SHA256())
    return signing.key_pem(key) + signing.certificate_pem(certificate)


def _named(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _draft(
    key: ec.EllipticCurvePublicKey,
    subject: x509.Name,
    issuer: x509.Name,
    period: tuple[datetime, datetime],
    *,
    is_authority: bool,
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder(
            issuer_name=issuer,
            subject_name=subject,
            public_key=key,
            serial_number=x509.random_serial_number(),
        )
        .not_valid_before(period[0])
        .not_valid_after(max(period))
        .add_extension(x509.BasicConstraints(ca=is_authority, path_length=None), critical=True)
    )
