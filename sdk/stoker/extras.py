"""How to get a part of Stoker that was not installed."""

import shlex
import sys


def advice_for(extra: str) -> str:
    """By path, since Stoker is on no package index."""
    return f"in Stoker's checkout, run `{shlex.quote(sys.executable)} -m pip install '.[{extra}]'`"
