import json
import logging

from stoker import logs


def logger_with(handler):
    logger = logging.Logger("stoker.test")
    handler.setFormatter(logs.JsonFormatter("controller"))
    logger.addHandler(handler)
    return logger


def test_whatever_is_logged_is_one_line_of_json(tmp_path):
    path, name = tmp_path / "log", 'a"\n{"level": "forged"}\x1b[2J\udcff'
    with path.open("a") as stream:
        try:
            raise ValueError(name)
        except ValueError:
            logger_with(logs.BoundedHandler(stream, path)).exception("node %s", name, extra={"node": name})
    [line] = path.read_text().splitlines()
    entry = json.loads(line)
    assert line.isprintable()
    assert (entry["level"], entry["message"], entry["node"]) == ("error", f"node {name}", name)
    assert "ValueError" in entry["traceback"]


def test_a_full_log_is_set_aside_and_its_other_writers_go_on(tmp_path):
    path = tmp_path / "agent.log"
    with path.open("a") as stream, path.open("ab", buffering=0) as keeper:
        logger = logger_with(logs.BoundedHandler(stream, path))
        for filling in (b"a", b"b"):
            keeper.write(filling * (logs.MAX_FILE_BYTES + 1))
            logger.warning("after")
        keeper.write(b"keeper\n")
    first, second = path.read_text().splitlines()
    assert (json.loads(first)["message"], second) == ("after", "keeper")
    assert (tmp_path / "agent.log.1").read_bytes().endswith(b"b")
    assert len(list(tmp_path.iterdir())) == 2


def test_a_file_that_someone_else_has_chosen_is_left_whole(tmp_path):
    theirs, ours = tmp_path / "theirs", tmp_path / "agent.log"
    ours.touch()
    theirs.write_bytes(b"a" * (logs.MAX_FILE_BYTES + 1))
    with theirs.open("a") as stream:
        logger_with(logs.BoundedHandler(stream, ours)).warning("after")
    assert theirs.stat().st_size > logs.MAX_FILE_BYTES
