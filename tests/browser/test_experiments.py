"""Reports, and the console's pages of experiments, in Chromium."""

import re
from pathlib import Path

from playwright.sync_api import expect

from tests.support.cluster import STOKER
from tests.support.pages import HOSTILE, train


def test_a_report_loads_nothing_and_gives_its_values_to_pointer_and_keys(cluster, browser):
    job = train(cluster, "--flag=peak=0.8", f"--flag=note={HOSTILE * 5}", "-J", "<i>" + "long" * 40)
    assert cluster.finish(job) == "COMPLETED"
    url = Path(cluster.out(STOKER, "view", job, "--no-open")).as_uri()
    with browser.new_context(viewport={"width": 360, "height": 700}, color_scheme="dark") as context:
        page, seen = context.new_page(), []
        page.on("request", lambda request: seen.append(request.url))
        for fault in ("pageerror", "console", "dialog"):
            page.on(fault, seen.append)
        page.goto(url)
        page.locator(".chart-plot").hover(position={"x": 1, "y": 50})
        expect(page.get_by_role("status")).to_have_text("step 1accuracy0.2")
        page.locator(".chart-plot").press("ArrowRight")
        expect(page.get_by_role("status")).to_have_text("step 2accuracy0.4")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert seen == [url]


def test_runs_are_narrowed_ticked_and_compared(cluster, page):
    low, high = (train(cluster, "--experiment=ticking", "-J", "<b>net", f"--flag=peak={peak}") for peak in (0.5, 0.9))
    assert [cluster.finish(low), cluster.finish(high)] == ["COMPLETED"] * 2
    page.goto("/experiments?runs=x,99999999999&page=7")
    page.get_by_role("link", name="ticking").click()
    rows = page.get_by_role("region", name="Runs").locator("tbody tr")
    expect(rows).to_contain_text([f"{high} <b>net", f"{low} <b>net"])
    page.get_by_role("link", name="accuracy").click()
    page.wait_for_url(re.compile("sort=-metrics"))
    page.get_by_role("link", name="accuracy").click()
    expect(rows).to_contain_text([low, high])

    conditions = page.get_by_label("Only runs where")
    conditions.fill("accuracy")
    expect(page.get_by_text("is no comparison")).to_be_visible()
    conditions.fill("accuracy>0.6")
    expect(rows).to_contain_text([high])
    expect(rows).to_have_count(1)
    page.get_by_label(f"Select {high}").press("Space")
    expect(page).to_have_url(re.compile(f"runs={high}"))
    conditions.fill("")
    page.get_by_label(f"Select {low}").press("Space")
    expect(page).to_have_url(re.compile(f"runs={high}%2C{low}"))
    page.reload()
    expect(page.locator(".chart-legend li")).to_have_text([f"{high} <b>net", f"{low} <b>net"])

    page.get_by_role("link", name="Compare 2 runs").click()
    expect(page.get_by_role("row", name="peak")).to_have_text("peak0.90.5")
    expect(page.get_by_text("They have the same code.")).to_be_visible()


def test_a_sweep_fills_its_page_as_it_goes(cluster, page):
    sweep = train(cluster, "--flag=peak=0.5,0.75", "--maximize=accuracy", "--parallel=2", command="sweep")
    page.goto(f"/experiments/sweeps/{sweep}")
    expect(page.locator(".figures")).to_contain_text("2 completed")
    expect(page.locator(".figures b").first).to_have_text("0.75")
    expect(page.get_by_role("figure").filter(has_text="accuracy by peak").locator("circle")).to_have_count(2)
    assert page.goto("/experiments/sweeps/first").status == 404
