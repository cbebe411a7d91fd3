"""The console's pages of the cluster, in Chromium."""

import json
import re

from playwright.sync_api import expect

from tests.support.cluster import STOKER
from tests.support.console import Console
from tests.support.nvml import StandInDriver, StandInGpu
from tests.support.pages import train

NODES = """\
placeholders = true
[[nodes]]
name = "n1"
cpus = 4
"""
VOLUME = '[[volumes]]\nname = "datasets"\nuri = "/srv/datasets"\nread_only = true\n'
CLOSED_VOLUME = '[[volumes]]\nname = "patients"\nuri = "/srv/patients"\nusers = ["nobody"]\n'


def test_the_overview_shows_each_gpus_owner_load_and_health(make_cluster, sign_in, tmp_path):
    driver = StandInDriver(tmp_path, [StandInGpu(utilization=87), StandInGpu(utilization=87)])
    cluster = make_cluster(config=NODES, env=driver.env)
    job = cluster.submit("--gpus=1", "--wrap", "sleep 600")
    cluster.submit("--gpus=2", "-J", "<b>greedy", "--wrap", "true")
    page = sign_in(Console(cluster))
    page.goto("/")
    held = page.locator(".gpu", has=page.locator(f'a[href="/jobs/{job}"]'))
    expect(held).to_contain_text("87%")
    expect(page.get_by_role("region", name="Waiting jobs")).to_contain_text("<b>greedy")
    expect(page.locator(".history .chart-plot")).to_be_visible()

    held.get_by_role("link").focus()
    free = next(gpu for gpu in json.loads(cluster.out(STOKER, "gpus", "--json")) if not gpu["owners"])
    driver.raise_xid(free["index"], 48)
    expect(page.locator(".gpu", has_text="Faulty")).to_contain_text("Xid 48")
    expect(held.get_by_role("link")).to_be_focused()
    page.goto("/?show=trouble")
    expect(page.locator(".gpu")).to_have_count(1)


def test_a_thousand_gpus_are_mapped_paged_and_searched(make_cluster, sign_in):
    page = sign_in(Console(make_cluster(config=NODES + 'gpus = "h100:1000"\n')))
    page.goto("/")
    expect(page.locator(".gpu-map i")).to_have_count(1000)
    expect(page.locator(".gpu")).to_have_count(64)
    page.get_by_role("link", name="Page 16").click()
    expect(page.get_by_text("961 to 1,000 of 1,000")).to_be_visible()
    page.get_by_label("Node, type, user or job").fill("n1:777")
    expect(page.locator(".gpu")).to_have_text([re.compile("GPU 777")])
    expect(page).to_have_url(re.compile(r"/\?q=n1%3A777$"))


def test_an_admin_changes_what_a_user_may_only_look_at(make_cluster, sign_in, other_user):
    cluster = make_cluster(config=NODES + VOLUME + CLOSED_VOLUME)
    private = train(cluster, "--flag=peak=1")
    console = Console(cluster)
    admin = sign_in(console, console.first_link)
    admin.goto("/admin")
    admin.get_by_role("button", name="Drain n1").press("Enter")
    admin.get_by_label("Reason").press("Enter")
    expect(admin.get_by_text("Say why")).to_be_visible()
    assert cluster.finish(private) == "COMPLETED"
    admin.get_by_label("Reason").fill("<b>new fans")
    admin.get_by_role("dialog").get_by_role("button", name="Drain").click()
    expect(admin.get_by_role("row", name="n1")).to_contain_text(
        re.compile(r"Drained.*root@127.0.0.1.*<b>new fans", re.S)
    )
    assert cluster.out("sinfo", "-h", "-o", "%T %E") == "drained <b>new fans"

    user = sign_in(console, console.link(user=other_user))
    for tab, shown in (("nodes", "Drained"), ("volumes", "/srv/datasets"), ("users", "Only admins")):
        user.goto(f"/admin/{tab}")
        expect(user.locator(".page")).to_contain_text(shown)
        expect(user.locator(".page")).not_to_contain_text("patients")
        expect(user.locator(".page").get_by_role("button")).to_have_count(0)
    user.goto("/experiments")
    expect(user.get_by_text("No runs yet")).to_be_visible()
    assert user.goto(f"/experiments/sweeps/{private}").status in (403, 404)

    admin.get_by_role("button", name="Resume n1").click()
    expect(admin.get_by_role("row", name="n1")).to_contain_text("Idle")
    admin.goto("/admin/volumes")
    expect(admin.get_by_role("row", name="patients")).to_contain_text("nobody")
    admin.goto("/admin/usage")
    expect(admin.get_by_role("region", name="Usage")).to_contain_text("root")
    admin.goto("/admin/users")
    name = admin.get_by_label("Login name")
    name.fill("no good")
    name.press("Enter")
    expect(admin.locator(".q-field--error")).to_be_visible()
    expect(name).to_have_value("no good")
    name.fill(other_user)
    name.press("Enter")
    admin.get_by_role("button", name=f"Make operator {other_user}").click()
    expect(admin.get_by_role("row", name=other_user)).to_contain_text("Operator")
    admin.get_by_role("button", name=f"Remove {other_user}").click()
    admin.get_by_role("dialog").get_by_role("button", name="Remove").click()
    expect(admin.get_by_role("row", name=other_user)).to_contain_text("Removed")
