"""Roles as they are typed and shown."""

from enum import StrEnum, auto

from stoker_protos.access_pb2 import Role


class RoleName(StrEnum):
    USER = auto()
    OPERATOR = auto()
    ADMIN = auto()

    @property
    def number(self) -> Role.ValueType:
        return Role.Value(self.name)


def role_word(role: Role.ValueType) -> str:
    return Role.Name(role).lower()
