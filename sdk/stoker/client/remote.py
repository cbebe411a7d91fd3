"""A caller who has logged in from a machine without the cluster's files, such as a laptop.

Their jobs start as an ssh session would: in their home on the cluster, and with its paths.
"""

import re
from collections.abc import Mapping
from contextlib import suppress

from stoker.errors import StokerError
from stoker.layout import Layout
from stoker.text import decode
from stoker.trust import login

_OF_THIS_MACHINE = re.compile(
    r"HOME|USER|LOGNAME|SHELL|(OLD)?PWD|TMPDIR|HOSTNAME|DISPLAY|MAIL|VIRTUAL_ENV|PYTHONHOME|BASH_ENV"
    r"|(MAN|INFO|PYTHON|CLASS|MODULE|C|LIBRARY_|PKG_CONFIG_)?PATH|(LD|DYLD|XDG|SSH|DBUS|CONDA)_\w*"
)


def home_on_cluster(layout: Layout) -> str:
    """Empty unless the caller is such a one."""
    # A login that cannot be read is told of by the first call.
    with suppress(StokerError):
        if (saved := login.load(layout.login)) and not saved.shares_files:
            return decode(saved.home)
    return ""


def portable(environ: Mapping[str, str]) -> dict[str, str]:
    home = f"{environ.get('HOME', '').rstrip('/') or '~'}/"
    return {
        name: value
        for name, value in environ.items()
        if not _OF_THIS_MACHINE.fullmatch(name) and not f"{value}/".startswith(home)
    }
