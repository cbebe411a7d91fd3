"""Taking the settings that we understand, and keeping count of the rest, so that none is dropped in silence."""

import re
from collections.abc import Callable, Iterable
from difflib import SequenceMatcher
from typing import Any

from stoker.config.keys import Table
from stoker.config.slurm.syntax import Setting
from stoker.errors import StokerError
from stoker.spelling import nearest
from stoker.text import legible
from stoker.times import parse_seconds
from stoker.units import parse_count, parse_memory_mb

# From Slurm's key to ours, and from its text to what stoker.toml would say.
Translations = dict[str, tuple[str, Callable[[str], object]]]

# Slurm has hundreds of keys that look somewhat alike.
_TYPO_LIKENESS = 0.87

_NOT_NEEDED = {
    "Stoker has its own certificates and needs no MUNGE": "auth.*|cred.*|cryptotype",
    "the daemons run as whoever starts them, in the cluster's folder": (
        "slurmd?user|.*pidfile|.*logfile|slurmdspooldir|statesavelocation|plugindir|slurm(ctl)?d(syslog)?debug"
    ),
    "the controller keeps every job's record": "accountingstor(?!ageenforce).*|jobacctgather.*|jobcomp.*|minjobage",
    "agents dial the controller, so a node needs no address": "nodeaddr|nodehostname|port|slurmdport|bcastaddr",
    "Stoker has ports of its own, so that it can run beside Slurm": "slurmctldport",
    "Stoker uses cgroups wherever it can": "proctracktype",
    "a node returns by itself unless an admin took it out": "returntoservice",
    "agents find their GPUs through the driver": "autodetect|flags|multiplefiles",
}


class Omissions:
    """The settings that were not carried over, each with the reason."""

    def __init__(self) -> None:
        self._reasons: dict[Setting, str] = {}

    def add(self, setting: Setting, reason: str) -> None:
        self._reasons.setdefault(setting, reason)

    def lines(self) -> list[str]:
        ordered = sorted(self._reasons, key=lambda setting: (setting.path, setting.line))
        return [legible(f"{s.path.name}:{s.line}: {_shown(s)}: {self._reasons[s]}") for s in ordered]


class Entry:
    """The settings of the cluster, a node or a partition. Of two with one key, the later wins."""

    def __init__(self, settings: Iterable[Setting], omissions: Omissions) -> None:
        self._settings = {setting.name: setting for setting in settings}
        self._asked_for: list[str] = []
        self._omissions = omissions

    def take(self, *spellings: str) -> Setting | None:
        self._asked_for += spellings
        found = [self._settings.pop(name.lower()) for name in spellings if name.lower() in self._settings]
        return found[0] if found else None

    def translate(self, translations: Translations, table: Table) -> dict[str, Any]:
        """Fields of the model, held to the same limits as in stoker.toml."""
        fields = {}
        for spellings, (key, rewrite) in translations.items():
            if setting := self.take(*spellings.split("|")):
                field, kind = table[key]
                try:
                    fields[field] = kind.read(rewrite(setting.value))
                except StokerError as error:
                    raise setting.refusal(str(error)) from None
        return fields

    def omit_the_rest(self) -> None:
        for setting in self._settings.values():
            self._omissions.add(setting, self._reason(setting))

    def _reason(self, setting: Setting) -> str:
        for reason, keys in _NOT_NEEDED.items():
            if re.fullmatch(keys, setting.name):
                return f"not needed; {reason}"
        match = nearest(setting.key, self._asked_for)
        if match and SequenceMatcher(None, setting.name, match.lower()).ratio() >= _TYPO_LIKENESS:
            return f"did you mean {match}?"
        return "Stoker has no such setting"


def yes_or_no(text: str) -> bool:
    if text.lower() not in ("yes", "no", "true", "false", "1", "0"):
        raise StokerError("give YES or NO")
    return text.lower() in ("yes", "true", "1")


def count_or_unlimited(text: str) -> int:
    return 0 if text.lower() in ("unlimited", "infinite", "-1") else parse_count(text)


def megabytes(text: str) -> str:
    return "0M" if text.lower() in ("unlimited", "infinite") else f"{parse_memory_mb(text)}M"


def seconds(text: str) -> str:
    return f"{parse_count(text)}s"


def time_limit(text: str) -> str:
    return "0" if text.lower() == "none" else f"{parse_seconds(text)}s"


def _shown(setting: Setting) -> str:
    return setting.key if "pass" in setting.name else f"{setting.key}={setting.value}"
