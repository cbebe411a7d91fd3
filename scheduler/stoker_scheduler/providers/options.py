"""A pool's `--option KEY=VALUE`s."""

import os
from collections.abc import Collection, Mapping

from stoker.errors import StokerError
from stoker.spelling import nearest, quoted


def check_keys(provider: str, options: Mapping[str, str], known: Collection[str]) -> None:
    for key, value in sorted(options.items()):
        if key not in known:
            match = nearest(key, known)
            advice = f"did you mean {match}?" if match else f"it has {', '.join(sorted(known))}"
            raise StokerError(f"the {provider} provider has no option {quoted(key)}; {advice}")
        if not value or not value.isprintable():
            raise StokerError(f"the option {key} needs a value of one line")


def path(options: Mapping[str, str], key: str) -> str:
    """Empty if it is not given. A relative one would depend on where the controller was started."""
    if (value := options.get(key, "")) and not os.path.isabs(value):
        raise StokerError(f"the option {key} needs an absolute path, not {quoted(value)}")
    return value


def check_readable(options: Mapping[str, str], *keys: str) -> None:
    for key in keys:
        if (value := path(options, key)) and not os.access(value, os.R_OK):
            fault = "may not read it" if os.path.exists(value) else "finds no such file on its machine"
            raise StokerError(f"the option {key} names {value}, and the controller {fault}")


def check_runnable(what: str, program: str) -> None:
    if not os.path.isfile(program):
        raise StokerError(f"{what} is to be {program}, and the controller finds no such file on its machine")
    if not os.access(program, os.X_OK):
        raise StokerError(f"{what} is to be {program}, and the controller may not run it: see `chmod +x`")
