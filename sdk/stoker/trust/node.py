"""A node's own key and certificate, and how it comes by them."""

import base64
import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

import grpc
from cryptography import x509

from stoker import clock
from stoker.channels import CONTROLLER_TLS_NAME, error_of, open_channel
from stoker.errors import StokerError, Unavailable, Untrusted
from stoker.files import write_durably
from stoker.leadership import leader_among, on_port
from stoker.trust import signing
from stoker.trust.scope import Scope
from stoker_protos.controller_pb2 import JoinRequest
from stoker_protos.controller_pb2_grpc import ControllerStub
from stoker_protos.job_pb2 import User
from stoker_protos.node_pb2 import Renewal
from stoker_protos.node_pb2_grpc import NodesStub
from stoker_protos.trust_pb2 import Credential, Invitation, Move, Permit

CREDENTIAL_SECONDS = 300
_JOIN_SECONDS = 30
_IDENTITY_FILE, _JOINING_FILE = "identity.json", "joining.pem"


@dataclass
class NodeIdentity:
    """Only the certificate ever changes. For anything else the agent starts again."""

    # These three are in PEM.
    key: bytes
    certificate: bytes
    authority: bytes
    # Of the Controller service, for users, and of the Nodes service, for the agent. Each may be a pair.
    controller_address: str
    nodes_address: str
    # That of the last controller that it followed to a new address.
    epoch: int = 0

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / _IDENTITY_FILE).exists()

    @classmethod
    def load(cls, folder: Path) -> "NodeIdentity":
        try:
            saved = json.loads((folder / _IDENTITY_FILE).read_bytes())
            return cls(**saved | {name: saved[name].encode() for name in ("key", "certificate", "authority")})
        except FileNotFoundError:
            raise StokerError("this node has not joined a cluster: start it with --join TOKEN") from None
        except (ValueError, KeyError, TypeError):
            raise StokerError(f"{folder / _IDENTITY_FILE} is damaged: remove it and join again") from None

    @classmethod
    async def join(cls, folder: Path, token: str) -> "NodeIdentity":
        """Trade `token` for a certificate, and keep it in `folder`."""
        signed, authority, invitation = _read_token(token)
        key, address = _joining_key(folder), invitation.controller_address
        authority_pem = signing.certificate_pem(authority)
        request = JoinRequest(invitation=signed, public_key=signing.public_pem(key))
        leader = await leader_among(address, authority_pem, _JOIN_SECONDS)
        async with open_channel(leader, CONTROLLER_TLS_NAME, authority_pem) as channel:
            try:
                joined = await ControllerStub(channel).Join(request, wait_for_ready=True, timeout=_JOIN_SECONDS)
            except grpc.aio.AioRpcError as failure:
                if failure.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                    raise Unavailable(f"cannot reach the controller at {address}: is it running?") from None
                raise error_of(failure) from None
        nodes_address = on_port(address, joined.node_port)
        identity = cls(signing.key_pem(key), joined.certificate, authority_pem, address, nodes_address)
        identity.save(folder)
        (folder / _JOINING_FILE).unlink()
        return identity

    def save(self, folder: Path) -> None:
        write_durably(folder / _IDENTITY_FILE, json.dumps(asdict(self), default=bytes.decode).encode())

    def is_superseded(self, folder: Path) -> bool:
        """`folder` has been given another."""
        try:
            return replace(self.load(folder), certificate=self.certificate) != self
        except (StokerError, OSError):
            return False

    def may_be_superseded(self, folder: Path) -> bool:
        """Also while a join is under way, which the controller knows of before `folder` does."""
        with suppress(OSError):
            if abs(time.time() - (folder / _JOINING_FILE).stat().st_mtime) < 2 * _JOIN_SECONDS:
                return True
        return self.is_superseded(folder)

    @property
    def expires_at(self) -> float:
        return x509.load_pem_x509_certificate(self.certificate).not_valid_after_utc.timestamp()

    def has_expired(self) -> bool:
        return self.expires_at < clock.now()

    def is_due(self, life_seconds: float) -> bool:
        return signing.is_due(self.expires_at, life_seconds, clock.now())

    async def renew(self, folder: Path) -> None:
        """The old certificate stays good, so a reply that is lost or cannot be saved does no harm."""
        async with self.channel_to(
            await leader_among(self.controller_address, self.authority, _JOIN_SECONDS)
        ) as channel:
            try:
                renewed = await NodesStub(channel).Renew(Renewal(), timeout=_JOIN_SECONDS)
            except grpc.aio.AioRpcError as failure:
                raise error_of(failure) from None
        if not self.is_superseded(folder):
            replace(self, certificate=renewed.certificate).save(folder)
            self.certificate = renewed.certificate

    def channel_to(self, controller: str) -> grpc.aio.Channel:
        """To the Nodes service of the one that has this address for users. A channel keeps its first certificate."""
        addresses = dict(zip(self.controller_address.split(","), self.nodes_address.split(","), strict=True))
        return open_channel(addresses[controller], CONTROLLER_TLS_NAME, self.authority, self.key, self.certificate)

    def check_move(self, signed: bytes) -> Move:
        move = signing.verify(signed, Move, self._authority_certificate, clock.now())
        if move.node != self.scope.node or move.epoch < self.epoch:
            raise Untrusted("the move is for another node, or a later one has been followed")
        return move

    def moved(self, controller_address: str, nodes_address: str, epoch: int) -> "NodeIdentity":
        return replace(self, controller_address=controller_address, nodes_address=nodes_address, epoch=epoch)

    def shares_cluster_with(self, token: str) -> bool:
        return signing.certificate_pem(_read_token(token)[1]) == self.authority

    def is_older_than(self, token: str) -> bool:
        """`token` invites this node anew."""
        return _read_token(token)[2].serial > self.scope.serial

    @cached_property
    def scope(self) -> Scope:
        return Scope.of(x509.load_pem_x509_certificate(self.certificate))

    def vouch(self, user: User) -> bytes:
        """A credential for `user`, good for CREDENTIAL_SECONDS."""
        credential = Credential(user=user, expires_at=clock.now() + CREDENTIAL_SECONDS)
        return signing.sign(credential, signing.load_key(self.key), x509.load_pem_x509_certificate(self.certificate))

    def check_permit(self, signed: bytes) -> Permit:
        permit = signing.verify(signed, Permit, self._authority_certificate, clock.now())
        if permit.node != self.scope.node:
            raise Untrusted(f"the permit is for node {permit.node}, not {self.scope.node}")
        return permit

    @cached_property
    def _authority_certificate(self) -> x509.Certificate:
        return x509.load_pem_x509_certificate(self.authority)


def invited_node(token: str) -> str:
    """The name under which `token` lets a node join."""
    return _read_token(token)[2].node


def _read_token(token: str) -> tuple[bytes, x509.Certificate, Invitation]:
    try:
        signed = base64.urlsafe_b64decode("".join(token.split()) + "==")
        authority = signing.enclosed_certificate(signed, Invitation)
    except (ValueError, Untrusted):
        raise Untrusted("that is not a whole token: copy it again, or ask for another with `stoker invite`") from None
    return signed, authority, signing.verify(signed, Invitation, authority, time.time())


def _joining_key(folder: Path) -> signing.PrivateKey:
    """Kept on disk, because an invitation whose reply was lost can be used again only with the same key."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = folder / _JOINING_FILE
    if not path.exists():
        write_durably(path, signing.key_pem(signing.new_key()))
    # Its time tells a running agent that a join is under way.
    path.touch()
    return signing.load_key(path.read_bytes())
