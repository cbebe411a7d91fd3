"""Keeping credentials out of a command line that goes on record."""

import re
from collections.abc import Mapping

# As in AWS_SECRET_ACCESS_KEY and HF_TOKEN, and not in MAX_TOKENS or SSH_KEY_PATH.
_ENDINGS = ("SECRET", "TOKEN", "PASSWORD", "_PASS", "_KEY", "_SAS_URL")
_ASSIGNMENT = re.compile(rf"""({"|".join(_ENDINGS)})=(?!"?\$)(?:"[^"]*"|'[^']*'|[^\s,;"']+)""")
# A shorter value could stand in the line by chance.
_SHORTEST_SECRET = 8


def without_credentials(line: str, environ: Mapping[str, str]) -> str:
    """Hide what is assigned to a variable that is named like a credential, and the caller's values of any such."""
    line = _ASSIGNMENT.sub(r"\1=...", line)
    for name in environ:
        if name.endswith(_ENDINGS) and len(environ[name]) >= _SHORTEST_SECRET:
            line = line.replace(environ[name], f"${name}")
    return line
