"""Comparing and reporting the ways in which processes end."""

from stoker_protos.job_pb2 import Exit


def shell_status(exit: Exit) -> int:
    return 128 + exit.signal if exit.signal else exit.code


def worst(*exits: Exit) -> Exit:
    return max(exits, key=shell_status, default=Exit())
