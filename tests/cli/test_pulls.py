"""Pulls in words."""

import pytest

from stoker_cli.format.pulls import describe_pulls
from stoker_protos.job_pb2 import Pull


@pytest.mark.parametrize(
    ("stages", "text"),
    [
        ([], ""),
        ([("checking", 0, 0)], "checking on n1: ubuntu"),
        ([("downloading", 1023, 0)], "downloading 1.0 KB on n1: ubuntu"),
        ([("unpacking", 0, 0), ("downloading", 1 << 30, 4 << 30)], "downloading 25% of 4.0 GB on n[1-2]: ubuntu"),
    ],
)
def test_the_node_that_is_furthest_behind_speaks_for_all(stages, text):
    pulls = [
        Pull(node=f"n{number}", image=b"ubuntu", stage=stage, done_bytes=done, total_bytes=total)
        for number, (stage, done, total) in enumerate(stages, start=1)
    ]
    assert describe_pulls(pulls) == text
