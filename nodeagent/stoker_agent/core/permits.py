"""The permits that the controller has taken back."""

from dataclasses import dataclass, field

from stoker_protos.access_pb2 import Revocation
from stoker_protos.trust_pb2 import Permit


@dataclass
class Revocations:
    # Rises with each one.
    count: int = 0
    _users: dict[str, float] = field(default_factory=dict)
    _tokens: set[str] = field(default_factory=set)

    def add(self, revocation: Revocation) -> None:
        self.count += 1
        if revocation.token_id:
            self._tokens.add(revocation.token_id)
        else:
            self._users[revocation.user] = revocation.at

    def cover(self, permit: Permit) -> bool:
        return permit.token_id in self._tokens or permit.issued_at <= self._users.get(permit.holder, -1)
