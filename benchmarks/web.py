"""Time the console's pages in Chromium, with a long history, a long queue and a large log.

Run it from the repository's root, as `python -m benchmarks.web`. Prints one JSON object of medians. Each is the time
from asking for a page to its being painted with its rows or lines, in a browser that has been to the console before.
"""

import argparse
import asyncio
import getpass
import json
import os
import statistics
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from playwright.sync_api import Page, sync_playwright

from benchmarks.scale import history
from stoker import client
from stoker_protos.controller_pb2 import Submission
from tests.support.cluster import Cluster, need
from tests.support.console import CHROMIUM_ARGUMENTS, Console
from tests.support.containers import ONE_NODE

LAST_LINE = "the last line"
SUBMISSIONS_AT_ONCE = 10_000
# By the page's own clock, the first frame after the last element of a kind has come to hold a text.
STOPWATCH = """
window.opened = (selector, text) => new Promise((resolve) => {
  const look = () => [...document.querySelectorAll(selector)].at(-1)?.textContent.includes(text)
    ? requestAnimationFrame(() => resolve(performance.now()))
    : requestAnimationFrame(look);
  look();
});
"""


def opening_ms(page: Page, path: str, selector: str, text: str, turns: int) -> float:
    samples = []
    for _ in range(turns):
        page.goto(path, wait_until="commit")
        samples.append(page.evaluate("(sought) => opened(...sought)", [selector, text]))
    return statistics.median(samples)


def list_times(page: Page, name: str, word: str, turns: int) -> dict[str, float]:
    """The search is for what no job has, so every job is looked at."""
    return {
        f"{name}_list_ms": opening_ms(page, "/jobs", "tbody tr", word, turns),
        f"{name}_last_page_ms": opening_ms(page, "/jobs?before=51", "tbody tr", "train", turns),
        f"{name}_search_ms": opening_ms(page, "/jobs?search=nothing", ".empty", "No job matches", turns),
    }


async def queue(cluster: Cluster, count: int) -> None:
    def submission() -> Submission:
        script = b"#!/bin/sh\n#SBATCH --job-name=waiting --begin=now+1day\ntrue\n"
        return Submission(request_id=os.urandom(16), script=script, submit_directory=bytes(cluster.work))

    async with client.Cluster.at(cluster.layout, patience=60) as controller:
        for start in range(0, count, SUBMISSIONS_AT_ONCE):
            receipts = await controller.submit_many(
                submission() for _ in range(min(SUBMISSIONS_AT_ONCE, count - start))
            )
            assert all(receipt.job_id for receipt in receipts), receipts[0].refusal


def job_with_log(cluster: Cluster, size: int) -> str:
    line = "epoch 12  step 34500  loss 0.4821  accuracy 0.871  lr 3.0e-04  1843 images/s"
    job = cluster.submit("--wrap", f"yes '{line}' | head -c {size}; echo; echo {LAST_LINE}")
    assert cluster.finish(job, timeout=600) == "COMPLETED"
    return job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000, help="that have ended, and then as many that are pending")
    parser.add_argument("--log-mb", type=int, default=1024)
    parser.add_argument("--turns", type=int, default=7, help="of each timing")
    args = parser.parse_args()
    with ExitStack() as cleanup:
        cluster = Cluster(config=ONE_NODE.format(""))
        cleanup.callback(cluster.destroy)
        cluster.layout.controller.mkdir(mode=0o700)
        # All are the viewer's, which is the most work for their own list.
        history.write(cluster.layout.store, args.jobs, [getpass.getuser()])
        cluster.up()
        console = Console(cluster)
        browser = cleanup.enter_context(sync_playwright()).chromium.launch(
            executable_path=need("chromium"), args=CHROMIUM_ARGUMENTS
        )
        page = browser.new_page(base_url=console.url)
        page.add_init_script(STOPWATCH)
        page.goto(console.first_link)

        figures = list_times(page, "ended", "Completed", args.turns)
        job = job_with_log(cluster, args.log_mb << 20)
        figures["log_end_ms"] = opening_ms(page, f"/jobs/{job}/log", ".lines > *", LAST_LINE, args.turns)
        figures["job_page_ms"] = opening_ms(page, f"/jobs/{job}", ".lines > *", LAST_LINE, args.turns)
        figures["log_search_ms"] = opening_ms(page, f"/jobs/{job}/log?find=last", ".lines > *", LAST_LINE, 1)
        # Playwright has this thread's event loop.
        with ThreadPoolExecutor() as threads:
            threads.submit(asyncio.run, queue(cluster, args.jobs)).result()
        figures |= list_times(page, "pending", "Pending", args.turns)
    print(json.dumps({name: round(value) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
