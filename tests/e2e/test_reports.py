"""`stoker view` and `stoker compare`, on real runs."""

import json
from pathlib import Path

from tests.support.cluster import STOKER, wait_until
from tests.support.pages import TRAINING, Page, train

NO_DISPLAY = {"DISPLAY": None, "WAYLAND_DISPLAY": None, "BROWSER": None}


def test_runs_are_viewed_and_compared(cluster):
    first = train(cluster, "--flag=peak=0.8", "--flag=same=1")
    second = train(cluster, "--flag=peak=0.9", "--flag=same=1", program=TRAINING + "# edited\n")
    assert [cluster.finish(first), cluster.finish(second)] == ["COMPLETED"] * 2

    browser = cluster.script('echo "$1" > opened', "browser")
    path = Path(cluster.out(STOKER, "view", env={"BROWSER": str(browser)}))
    assert path == cluster.work / "runs" / f"view-{second}.html"
    assert wait_until(lambda: cluster.read("opened").strip()) == path.as_uri()
    report = Page(path.read_text())
    assert len(report.all("polyline")) == 1
    for shown in ("accuracy0.9", "peak0.9", "# edited", "<b>done</b>", "metrics.jsonl"):
        assert shown in report.text

    found = json.loads(cluster.out(STOKER, "compare", first, second, "--json"))
    assert found["flags"] == {"peak": ["0.8", "0.9"]}
    assert [run["curves"]["accuracy"]["values"][-1] for run in found["runs"]] == [0.8, 0.9]
    ((changed,),) = [change["files"] for change in found["code"]]
    assert (changed["path"], changed["diff"].splitlines()[-1]) == ("train.py", "+# edited")

    lines = cluster.out(STOKER, "compare", first, second, env=NO_DISPLAY).splitlines()
    assert ["accuracy", first, "0.8", "4", "▁▃▅▇"] in [line.split() for line in lines]
    assert "+# edited" in lines
    assert len(Page(Path(lines[-1].removeprefix("Report: ")).read_text()).all("polyline")) == 2

    refusal = cluster.run(STOKER, "compare", first, first, check=False)
    assert (refusal.returncode, refusal.stdout) == (1, "")
    assert "from 2 to 21 different runs" in refusal.stderr
