"""Reading a document's keys, in any letter case, while keeping track of those that nothing has read."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from stoker.errors import StokerError
from stoker.options.command import Use
from stoker.options.job import SBATCH, JobOptions
from stoker.spelling import nearest, quoted
from stoker.training.files.document import Value

_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def folded(key: str) -> str:
    """nodeCount, NodeCount, node_count and node-count are one key."""
    return re.sub(r"[-_\s]", "", key).lower()


@dataclass
class Entry:
    """A value with the name that messages give it. It is false if the key is absent or null."""

    path: str
    value: Value
    line: int
    _asked: list[str] = field(default_factory=list)
    _children: dict[str, "Entry"] | None = None
    _items: list["Entry"] | None = None

    def __bool__(self) -> bool:
        return not self.value.is_null

    def __getitem__(self, key: str) -> "Entry":
        self._asked.append(key)
        if self._children is None:
            self._children = {}
            for name, child in self.members().items():
                if (first := self._children.setdefault(folded(name), child)) is not child:
                    raise child.error(f"is given twice, first on line {first.line}; take one out")
        absent = Entry(self._path_of(key), Value(self.line, "", is_null=True), self.line)
        return self._children.get(folded(key), absent)

    def has(self, key: str) -> bool:
        """Looking is not reading."""
        return any(folded(str(name.text)) == folded(key) for name, _ in self.value.pairs or ())

    def members(self) -> dict[str, "Entry"]:
        """For a mapping whose keys are the user's own, and so are kept as they are written."""
        if self.value.pairs is None and self:
            raise self.error("must hold keys with values, as in `name: value`")
        members: dict[str, Entry] = {}
        for key, value in self.value.pairs or ():
            entry = Entry(self._path_of(str(key.text)), value, key.line)
            if (first := members.setdefault(str(key.text), entry)) is not entry:
                raise entry.error(f"is given twice, first on line {first.line}; take one out")
        return members

    def items(self) -> list["Entry"]:
        """A lone value counts as a list of one."""
        if self._items is None:
            values = self.value.items if self.value.items is not None else [self.value] if self else []
            self._items = [Entry(f"{self.path}[{index}]", value, value.line) for index, value in enumerate(values)]
        return self._items

    @property
    def is_list(self) -> bool:
        return self.value.items is not None

    def written(self) -> str:
        """Even null is a word here."""
        if self.value.text is None:
            raise self.error("must be a single value; if it has brackets, braces or a colon, put it in quotes")
        return self.value.text

    def text(self) -> str:
        return self.written().strip() if self else ""

    def number(self) -> float:
        try:
            if math.isfinite(number := float(self.text())):
                return number
        except ValueError:
            pass
        raise self.error(f"must be a number, not {quoted(self.text())}" if self else "is missing; it is a number")

    def count(self, least: int = 1) -> int | None:
        if not self:
            return None
        if (number := self.number()) % 1 or not least <= number < 2**32:
            raise self.error(f"must be a whole number from {least} to {2**32 - 1}, not {quoted(self.text())}")
        return int(number)

    def truth(self, default: bool) -> bool:
        return _TRUTH[self.choice(*_TRUTH)] if self else default

    def choice(self, *choices: str) -> str:
        """The first is the default."""
        by_folded = {folded(choice): choice for choice in choices} | {"": choices[0]}
        if folded(self.text()) not in by_folded:
            raise self.error(f"is {quoted(self.text())}, which is not one of {', '.join(choices)}")
        return by_folded[folded(self.text())]

    def for_option(self, name: str, text: str | None = None) -> str:
        """Its text, or `text`, once sbatch's option of that name has found it good."""
        text = self.text() if text is None else text
        if text:
            with self.blamed():
                SBATCH.apply(JobOptions(), [Use(SBATCH.by_name[name], text)])
        return text

    def unread(self) -> Iterator[tuple["Entry", str | None]]:
        """The keys here and below that nothing asked for, each with the key that it may have been meant as."""
        asked = set(map(folded, self._asked))
        for key, child in (self._children or {}).items():
            if key in asked:
                yield from child.unread()
            else:
                unused = [name for name in self._asked if folded(name) not in (self._children or {})]
                yield child, nearest(key, unused)
        for item in self._items or ():
            yield from item.unread()

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except StokerError as error:
            raise StokerError(f"line {self.line}: {self.path}: {error}") from None

    def error(self, complaint: str) -> StokerError:
        return StokerError(self.remark(complaint))

    def remark(self, text: str) -> str:
        return f"line {self.line}: {self.path[:200] or 'the file'} {text}"

    def _path_of(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key


def meaningless(root: Entry) -> list[str]:
    """A remark for each key of a foreign format that was not translated."""
    return [
        entry.remark("has no meaning here" + (f"; did you mean {guess}?" if guess else ""))
        for entry, guess in root.unread()
    ]
