"""`stoker tensorboard`, asked through TensorBoard's own API."""

import json
from importlib.util import find_spec
from urllib.error import HTTPError
from urllib.parse import urlencode, urljoin
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.support.cluster import STOKER, missing, wait_until
from tests.support.pages import train

WITH_EVENTS = """\
import os
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

os.makedirs("logs/train")
with open("logs/train/events.out.tfevents.1.node", "wb") as file:
    event = Event(step=7, wall_time=1, summary={"value": [{"tag": "epoch_loss", "simple_value": 0.25}]})
    RecordWriter(file).write(event.SerializeToString())
"""


def get(url):
    with build_opener(ProxyHandler({})).open(url) as reply:
        return json.load(reply)


def test_it_serves_event_files_and_follows_json_lines(cluster):
    if not find_spec("tensorboard"):
        missing("tensorboard")
    ended = train(cluster, "-J", "../events", program=WITH_EVENTS)
    running = train(cluster, "-J", "lines", "--flag=peak=0.5", f"--flag=until={cluster.work}/go")
    assert cluster.finish(ended) == "COMPLETED"
    scratch = cluster.work / "scratch"
    scratch.mkdir()
    board = cluster.start(STOKER, "tensorboard", ended, running, "--port=0", "--no-open", env={"TMPDIR": str(scratch)})
    url = board.stdout.readline().strip()
    assert url.startswith("http://127.0.0.1:"), url or board.stderr.read()

    def points(run, tag):
        scalars = url + "data/plugin/scalars"
        is_known = tag in get(f"{scalars}/tags").get(run, ())
        return is_known and [point[1:] for point in get(f"{scalars}/scalars?{urlencode({'run': run, 'tag': tag})}")]

    assert wait_until(lambda: points(f"{ended}-..-events/logs/train", "epoch_loss")) == [[7, 0.25]]
    early = [[1, 0.125], [2, 0.25], [3, 0.375], [4, 0.5]]
    wait_until(lambda: points(f"{running}-lines", "accuracy") == early)
    (cluster.work / "go").touch()
    wait_until(lambda: points(f"{running}-lines", "accuracy") == [*early, [5, 1.0]])
    with pytest.raises(HTTPError, match="404"):
        get(urljoin(url, "/data/runs"))

    board.terminate()
    assert board.wait() == 0
    assert not list(scratch.glob("stoker-*"))
