"""`stoker train` and `stoker rerun`, as they are typed."""

import json
import re
import signal

SHOW = """\
import json, os, sys
print(json.dumps([sys.argv[1:], os.environ["NOTE"]]))
open("model.txt", "w").write("weights")
sys.exit(3)
"""
ODD = " a 'b' \"c\" $d \\ # \u2013\xa0\n"


def job_of(output):
    return re.match(r"Submitted batch job (\d+)", output)[1]


def test_a_run_is_followed_collected_and_repeated_and_its_script_does_the_same(cluster):
    (cluster.work / "show.py").write_text(SHOW)
    train = "stoker", "train", "show.py", "--flag", f"odd={ODD}", "--flag=lr=1e-4", "--machine", "standard_gpu"
    result = cluster.run(*train, "--", "-x", env={"NOTE": "first"}, check=False)
    job = job_of(result.stdout)
    assert result.returncode == 3
    assert json.loads(result.stdout.splitlines()[1]) == [["-x", f"--odd={ODD}", "--lr=1e-4"], "first"]
    assert cluster.read(f"runs/{job}/model.txt") == "weights"
    assert f"stoker why {job}" in result.stderr

    script = cluster.out(*train, "--dry-run", env={"STOKER_DIR": "/nowhere"})
    by_sbatch = cluster.submit(input=script, env={"NOTE": "script"})
    cluster.finish(by_sbatch)
    assert json.loads(cluster.run("stoker", "logs", by_sbatch).stdout) == [[f"--odd={ODD}", "--lr=1e-4"], "script"]

    (cluster.work / "show.py").write_text("raise SystemExit('edited')")
    again = cluster.run("stoker", "rerun", job, "--flag", "lr=2", env={"NOTE": "later"}, check=False)
    assert json.loads(again.stdout.splitlines()[1]) == [["-x", f"--odd={ODD}", "--lr=2"], "first"]
    assert "gres/gpu=1" in cluster.out("scontrol", "show", "job", job_of(again.stdout))


def test_a_waiting_run_says_why_and_outlives_ctrl_c(cluster):
    cluster.script('echo "$RANK/$WORLD_SIZE $TF_CONFIG"', "peers.sh")
    process = cluster.start("stoker", "train", "peers.sh", "--nodes=2", "--hold")
    job = job_of(process.stdout.readline())
    assert "JobHeldUser" in next(line for line in process.stderr if "is waiting" in line)
    process.send_signal(signal.SIGINT)
    assert process.wait() == -signal.SIGINT
    assert f"stoker logs -f {job}" in process.stderr.read()

    cluster.run("scontrol", "release", job)
    lines = sorted(line.split(" ", 1) for line in cluster.out("stoker", "logs", "-f", job).splitlines())
    assert [place for place, _ in lines] == ["0/2", "1/2"]
    first, second = (json.loads(config)["cluster"]["worker"] for _, config in lines)
    assert first == second and len(set(first)) == 2
