"""Root in a container has one user id, so it is told that changes of owner and of identity succeed.

`tar`, `dpkg` and `rpm` make them as a matter of course, and give up if they fail.
"""

import os
import struct

_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET = 0, 4
_ALLOW, _SUCCEED_WITHOUT_ACTING = 0x7FFF0000, 0x00050000
# By machine: seccomp's name for it, then the numbers of the chown family, set*uid, set*gid and setgroups.
_CALLS = {
    "x86_64": (0xC000003E, (92, 93, 94, 260, 105, 106, 113, 114, 116, 117, 119)),
    "aarch64": (0xC00000B7, (54, 55, 143, 144, 145, 146, 147, 149, 159)),
}


def seccomp_filter() -> list[bytes]:
    """Its instructions; none on other machines."""
    if (machine := os.uname().machine) not in _CALLS:
        return []
    architecture, calls = _CALLS[machine]
    # An operation, how many instructions to skip if it is true and if it is false, and an operand.
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE_OFFSET),
        (_JUMP_IF_EQUAL, 0, len(calls) + 1, architecture),
        (_LOAD, 0, 0, _NUMBER_OFFSET),
        *((_JUMP_IF_EQUAL, len(calls) - position, 0, call) for position, call in enumerate(calls)),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _SUCCEED_WITHOUT_ACTING),
    ]
    return [struct.pack("HBBI", *instruction) for instruction in program]
