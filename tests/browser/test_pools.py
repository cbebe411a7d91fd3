"""The console's page of pools."""

from playwright.sync_api import expect


def test_an_admin_creates_resizes_and_deletes_a_pool(cluster, page):
    page.goto("/admin/pools")
    dialog, pools = page.get_by_role("dialog"), page.get_by_role("region", name="Pools")
    page.get_by_role("button", name="Create a pool").click()
    dialog.get_by_label("Name", exact=True).fill("<b>burst")
    dialog.get_by_role("button", name="Create").click()
    expect(dialog).to_contain_text("cannot name a pool")
    expect(dialog).to_contain_text("<b>burst")
    dialog.get_by_label("Name", exact=True).fill("burst")
    dialog.get_by_role("button", name="Create").click()
    expect(pools).to_contain_text("0 to 2")

    job = cluster.submit("-p", "burst", "--wrap", "sleep 600")
    expect(page.get_by_role("region", name="Nodes of burst")).to_contain_text("Running")
    pools.get_by_role("button", name="Resize").click()
    dialog.get_by_label("Most nodes").fill("3")
    dialog.get_by_role("button", name="Resize").click()
    expect(pools).to_contain_text("0 to 3")

    pools.get_by_role("button", name="Delete").click()
    dialog.get_by_role("button", name="Delete", exact=True).click()
    expect(page.get_by_text("has 1 running job")).to_be_visible()
    dialog.get_by_role("button", name="End them and delete").click()
    expect(page.get_by_text("There are no pools")).to_be_visible()
    assert cluster.finish(job) == "CANCELLED"
