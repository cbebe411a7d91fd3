"""Building launcher.c, and the conversations that it starts from."""

import subprocess
from pathlib import Path

from stoker_cli.server.protocol import Kind, pack_pieces
from tests.fuzzing.peers import frame

_SOURCES = Path(__file__).parents[2] / "cli/stoker_cli/launcher"

EXAMPLES = [
    frame(Kind.WRITE, 1, [2], b"".join([b"ab", *pack_pieces([(1, b"out"), (2, b"error"), (1, b""), (9, b"x")])])) * 2,
    frame(Kind.READ, 1, [0, 0, 0]) + frame(Kind.READ, 2, [0, 5, 1]) + frame(Kind.READ, 3, [0, 1, 1]),
    *(
        frame(Kind.OPEN, 1, [mode], path)
        + b"".join(frame(kind, 2, [fd, 1]) for kind in (Kind.READ, Kind.FILE_STATUS, Kind.CLOSE) for fd in (5, 6))
        for mode, path in ((0, b"file\0"), (0, b"|stream\0"), (1, b"?/missing/log\0"))
    ),
    frame(Kind.CATCH, 1, [], b"\x01\x02\x0f") + frame(Kind.TERMINAL_SIZE, 2, []) + frame(Kind.SET_RAW, 3, [1]),
    frame(Kind.SIGNAL_CHILD, 1, [15]) + frame(Kind.SPAWN, 2, [2], b"/\0sh\0-c\0A=b\0"),
    frame(Kind.UNREPEATABLE, 0, []) + frame(Kind.EXIT, 0, [1], b"last words"),
]


def build(folder):
    program = folder / "launcher"
    checks = ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["clang", "-std=gnu11", "-g", "-O1", *checks, f"-I{_SOURCES}", source, "-o", program], check=True)
    return program
