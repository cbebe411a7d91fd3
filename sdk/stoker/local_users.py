"""This machine's accounts, as the cluster names them."""

import grp
import pwd

from stoker.text import legible
from stoker_protos.job_pb2 import User


def user_of(account: pwd.struct_passwd) -> User:
    """This may wait for a directory service."""
    try:
        group = legible(grp.getgrgid(account.pw_gid).gr_name)
    except KeyError:
        group = str(account.pw_gid)
    return User(name=legible(account.pw_name), uid=account.pw_uid, group=group, gid=account.pw_gid)
