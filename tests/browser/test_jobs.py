"""The console's pages about jobs, in Chromium."""

import re

from playwright.sync_api import expect

from tests.support.cluster import is_running, need, wait_until
from tests.support.console import Console
from tests.support.containers import ONE_NODE

MARKUP = "<img src=x onerror=alert(1)>`${alert(2)}`</script>"


def click(page, name, role="button"):
    page.get_by_role(role, name=name, exact=True).click()


def fill(page, **fields):
    for label, value in fields.items():
        page.get_by_label(label.replace("_", " "), exact=True).fill(str(value))


def rows(page):
    return page.get_by_role("region", name="Jobs").locator("tbody tr")


def test_a_container_job_is_created_watched_and_debugged(cluster, page, images):
    need("runc")
    shared = cluster.work / "shared"
    shared.mkdir()
    script = (
        "#SBATCH --job-name=draft\n#SBATCH --mem=200\n"
        "cat /etc/greeting; echo clue-$((6 * 7)) > /evidence; echo 'epoch 1 loss 0.9'\n"
        "until [ -e /shared/go ]; do sleep 0.1; done\n"
        "echo 'ValueError: loss is nan'; exit 3"
    )
    page.goto("/jobs/new")
    fill(page, Name="doomed", Image=images.oci_archive, Volumes=f"{shared}:/shared", Nodes="many")
    fill(page, Retention_period="1h", Working_folder=cluster.work, **{"Start-up script": script})
    click(page, "Precheck")
    expect(page.locator(".q-field--error")).to_have_text(re.compile("Nodes.*many"))
    expect(page.get_by_label("Name", exact=True)).to_have_value("doomed")
    fill(page, Nodes=1)
    click(page, "Precheck")

    expect(page.get_by_text("--job-name=draft gives way to the form's --job-name=doomed")).to_be_visible()
    expect(page.get_by_text(re.compile("Line 3: .*--mem"))).to_be_visible()
    expect(page.get_by_text("At once")).to_be_visible()
    command = page.locator("pre").inner_text().replace("sbatch", "sbatch --test-only", 1)
    assert "to start at" in cluster.sh(command).stderr
    click(page, "Go back", "link")
    expect(page.get_by_label("Start-up script")).to_have_value(script)
    click(page, "Precheck")
    click(page, "Submit anyway")

    expect(page).to_have_url("/jobs")
    click(page, "doomed", "link")
    expect(page.get_by_role("log")).to_contain_text("epoch 1 loss 0.9")
    expect(page.locator("figure", has_text="Memory")).to_be_visible()
    (shared / "go").touch()
    expect(page.get_by_role("log")).to_contain_text("loss is nan")
    expect(page.locator(".heading")).to_contain_text("Failed")
    expect(page.get_by_label("Verdict")).to_contain_text("exited with status 3")

    click(page, "Open a terminal", "link")
    screen = page.locator(".xterm-rows")
    expect(screen).to_contain_text(re.compile("[#$]"))
    page.keyboard.type("cat /evidence\n")
    expect(screen).to_contain_text("clue-42")
    expect(page.get_by_role("timer")).to_contain_text(re.compile(r"with 5\d:\d\d left"))
    click(page, "Extend by 1 h")
    expect(page.get_by_role("timer")).to_contain_text(re.compile(r"with 1:5\d:\d\d left"))
    click(page, "Release")
    click(page, "Release job")
    expect(page.get_by_role("timer")).to_contain_text("can no longer be entered")

    click(page, "Summary", "link")
    expect(page.locator("figure", has_text="CPU")).to_be_visible()


def test_jobs_are_searched_paged_held_cancelled_and_cloned(cluster, page):
    cluster.sh("for i in $(seq 52); do sbatch --hold -J paged-$i --wrap true; done")
    job = cluster.submit(
        "-J", "needle", "--begin=now+1hour", "-c2", "--wrap", 'echo "$GREETING"', env={"GREETING": "hi"}
    )
    page.goto("/jobs?search=PAGED")
    expect(rows(page)).to_have_count(50)
    click(page, "Older", "link")
    expect(rows(page)).to_have_text([re.compile(r"paged-2\b"), re.compile(r"paged-1\b")], use_inner_text=True)
    fill(page, Search="needle")
    expect(page).to_have_url("/jobs?search=needle")
    click(page, f"Hold {job}")
    expect(rows(page)).to_contain_text(["held"])
    click(page, f"Cancel {job}")
    click(page, "Cancel job")
    expect(rows(page)).to_contain_text(["Cancelled"])

    click(page, f"Clone {job}")
    expect(page.get_by_label("More options")).to_have_value(re.compile("--cpus-per-task=2"))
    click(page, "Precheck")
    click(page, "Submit")
    expect(rows(page).first).to_contain_text("Completed")
    clone = int(job) + 1
    assert cluster.log(clone) == "hi\n"
    click(page, f"Requeue {clone}")
    click(page, "Requeue job")
    wait_until(lambda: cluster.log(clone) == "hi\nhi\n")


def test_markup_stays_text_and_a_page_among_the_files_is_downloaded(cluster, page):
    page.on("dialog", lambda dialog: page.close())
    name = MARKUP.replace("/", "") + ".html"
    (cluster.work / name).write_text("<script>alert(3)</script>")
    (cluster.work / "line").write_text(f"\x1b[31m{MARKUP}\x1b[0m\n")
    job = cluster.submit("-J", f"{MARKUP}\x1b[2J", "--wrap", "cat line; seq 20000")
    cluster.finish(job)
    page.goto("/jobs")
    click(page, f"{MARKUP}?[2J", "link")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{MARKUP}?[2J")
    expect(page.get_by_role("log")).to_contain_text("20000")
    fill(page, Search_the_log="ONERROR")
    click(page, MARKUP)
    expect(page.get_by_role("log").locator("div").nth(1)).to_have_text("1")
    assert page.locator(".page img").count() == 0

    click(page, "Files", "link")
    with page.expect_download() as download:
        click(page, name, "link")
    assert download.value.path().read_text() == "<script>alert(3)</script>"
    expect(page).to_have_url(f"/jobs/{job}/files")


def test_a_form_outlasts_the_console_and_a_shell_does_not(cluster, sign_in):
    console = Console(cluster)
    page = sign_in(console, console.first_link)
    terminal = page.context.new_page()
    terminal.goto(f"/jobs/{cluster.submit('--wrap', 'sleep 600')}/terminal")
    expect(terminal.locator(".xterm-rows")).to_contain_text(re.compile("[#$]"))
    terminal.keyboard.type("echo $$ > shell.pid\n")
    shell = wait_until(lambda: cluster.read("shell.pid").strip())
    page.goto("/jobs/new")
    fill(page, More_options="x" * 1_100_000, Name="kept")
    page.keyboard.press("Enter")
    expect(page.locator(".q-field--error")).to_have_text(re.compile("More options.*characters at most"))

    console.process.terminate()
    console.process.wait()
    assert not is_running(int(shell))
    terminal.close()
    Console(cluster, f"--port={console.url.rpartition(':')[2]}")
    expect(page.locator(".q-field--error")).to_have_count(0)
    expect(page.get_by_label("Name", exact=True)).to_have_value("kept")


def test_a_page_outlasts_the_controller_and_the_agent_but_not_its_session(make_cluster, sign_in):
    cluster = make_cluster(config=ONE_NODE.format(""))
    console = Console(cluster)
    page = sign_in(console, console.first_link)
    job = cluster.submit("--wrap", "sleep 600")
    page.goto(f"/jobs/{job}/terminal")
    screen, banner = page.locator(".xterm-rows"), page.get_by_text("The controller is not answering")
    expect(screen).to_contain_text(re.compile("[#$]"))
    page.keyboard.type("kept=$((6 * 7)); echo $$ > shell.pid\n")
    shell = wait_until(lambda: cluster.read("shell.pid").strip())

    page.keyboard.type("seq 300000; echo flood-$kept\n")
    expect(screen).to_contain_text("flood-42")

    cluster.kill_controller()
    cluster.kill_agent()
    expect(banner).to_be_visible()
    latecomer = page.context.new_page()
    latecomer.goto("/jobs")
    expect(latecomer.get_by_text("Waiting for the cluster")).to_be_visible()
    cluster.up()
    expect(rows(latecomer)).to_contain_text(["Running"])
    expect(banner).to_be_hidden()
    page.keyboard.type("echo answer-$kept\n")
    expect(screen).to_contain_text("answer-42")

    latecomer.locator("header .user").click()
    latecomer.get_by_text("Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    wait_until(lambda: not is_running(int(shell)), "the shell to end")
