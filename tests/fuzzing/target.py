"""What can be fuzzed, and what may not come of it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from stoker.errors import StokerError

TARGETS = {}


@dataclass(frozen=True)
class Target:
    # Given a folder of its own, it returns the function that takes each input.
    prepare: Callable[[Path], Callable[[bytes], object]]
    examples: list[bytes]
    # What a mutation may put in whole.
    words: list[bytes]

    def reader(self, folder):
        """Any input may be refused. Any other exception is a finding."""
        read = self.prepare(folder)

        def read_or_refuse(data):
            with suppress(StokerError):
                read(data)

        return read_or_refuse

    def mutant(self, chance, inputs):
        data = chance.choice(inputs)
        for _ in range(chance.randint(1, 3)):
            start = chance.randint(0, len(data))
            piece = chance.choice([chance.choice(self.words), chance.randbytes(1), b""])
            data = data[:start] + piece + data[start + chance.choice([0, 0, 1, 4]) :]
        return data


# Where numbers and text go wrong.
_AWKWARD = [
    *(b"%d" % number for number in (0, -1, 2**31, 2**32, 2**63, 2**64, 10**30)),
    *(text.encode() for text in ("\N{SUPERSCRIPT TWO}", "\N{ARABIC-INDIC DIGIT THREE}", "\u0130", "\xa0", "\u2014")),
    *(b"nan", b"inf", b"1e999", b"\xff", b"\0", b"\x1b", b"\r\n", b"\\", b'"', b"%", b",", b"=", b":", b"[", b"]"),
]


def target(examples, words=()):
    def register(prepare):
        TARGETS[prepare.__name__] = Target(prepare, list(examples), [*words, *_AWKWARD])
        return prepare

    return register
