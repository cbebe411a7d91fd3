import csv
import getpass
import json

from tests.support.cluster import wait_until

CONFIG = """
placeholders = true
enforce = false
[prices]
currency = "EUR"
gpu_hour = 3600
[[nodes]]
name = "node1"
cpus = 4
memory = "4G"
gpus = 2
"""


def test_accounts_from_their_making_to_the_bill(make_cluster):
    cluster, user = make_cluster(config=CONFIG), getpass.getuser()
    cluster.finish(cluster.submit("--account==1+1", "--wrap=true"))
    assert "first come, first served" in cluster.run("sprio", check=False).stderr
    assert cluster.run("sacctmgr", "add", "account", "lab", input="", check=False).stdout.endswith("Discarded\n")
    cluster.run("sacctmgr", "add", "account", "lab", "fairshare=3", input="y\n")
    commands = f"add qos urgent priority=9 preempt=normal\nadd user {user} account=lab qos+=urgent\n"
    cluster.run("sacctmgr", "-i", input=commands)
    cycle = cluster.run("sacctmgr", "-i", "modify", "account", "lab", "set", "fairshare=9", "parent=lab", check=False)
    assert (cycle.returncode, cycle.stdout, "cycle" in cycle.stderr) == (1, "", True)

    low = cluster.submit("-A", "lab", "--gres=gpu:2", "--wrap=touch began; sleep 600")
    wait_until((cluster.work / "began").exists)
    high = cluster.submit("-A", "lab", "-q", "urgent", "--gres=gpu:2", "-t", "10", "--wrap=sleep 600")
    cluster.await_state(high, "RUNNING")
    assert cluster.out("sacct", "-nPX", "-D", "-j", low, "-o", "State").split() == ["PREEMPTED", "PENDING"]
    assert "DUE TO PREEMPTION" in cluster.log(low)
    assert cluster.out("squeue", "--start", "-h", "-o", "%i %Y").split() == [str(low), "node1"]
    (waiting,) = json.loads(cluster.out("sprio", "--json"))
    assert abs(int(waiting["priority"]) - int(waiting["fairshare"])) <= 2 < int(waiting["fairshare"])

    cluster.kill_controller()
    cluster.up()
    assert cluster.out("sshare", "-nP", "-A", "lab", "-o", "User,RawShares").split() == ["|3", f"{user}|1"]
    cluster.run("sacctmgr", "dump", "file=site.cfg")
    assert "Account - 'lab':Fairshare='3'" in cluster.read("site.cfg")
    cluster.run("sacctmgr", "-i", "load", "site.cfg")
    cluster.empty()
    early, lab = csv.DictReader(cluster.out("stoker", "usage", "--csv", "--since=now-1day").splitlines())
    assert (early["account"], early["gpu_hours"]) == ("'=1+1", "0.0")
    assert (lab["account"], lab["user"], lab["currency"]) == ("lab", user, "EUR")
    assert abs(float(lab["cost"]) - 3600 * float(lab["gpu_hours"])) < 0.01 < float(lab["cost"])
    assert "total" in cluster.out("stoker", "usage", "--by=day,account", "--since=now-1day")
