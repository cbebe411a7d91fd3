"""`become.py USER PROGRAM ARGUMENT...` runs a program as a user.

`subprocess` could do that only by a real fork, which is unsafe in a process that uses gRPC.
"""

import os
import pwd
import sys


def main(user: str, program: str, *arguments: str) -> None:
    account = pwd.getpwnam(user)
    os.initgroups(user, account.pw_gid)
    os.setgid(account.pw_gid)
    os.setuid(account.pw_uid)
    os.execv(program, [program, *arguments])


if __name__ == "__main__":
    main(*sys.argv[1:])
