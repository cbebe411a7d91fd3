"""A `command` pool whose "machines" are folders here, started by the boot script that a cloud would run."""

import getpass
import json

from tests.support.cluster import STOKER, wait_until

JOB = """[[ $SLURM_RESTART_COUNT ]] && exit
trap 'echo checkpointed; exit' USR1
echo started
sleep 600 & wait"""


def test_a_notice_on_the_machine_gets_its_job_the_checkpoint_signal_and_another_machine(make_cluster):
    cluster = make_cluster()
    work = cluster.work
    cluster.script(f'sh "$STOKER_BOOT_SCRIPT" && echo "$(cat)" >>{work}/tokens', "create")
    cluster.script(
        f"cd {work}; [[ -d stoker-$1 ]] || exit 0; rm -r stoker-$1/pool; stoker down stoker-$1; rm -r stoker-$1",
        "delete",
    )
    cluster.script(f"ls {work} | sed -n 's/^stoker-//p'", "list")
    notice = cluster.script(f"if rm {work}/reclaim-$STOKER_NODE; then echo 120; fi", "notice")
    options = [
        f"--option={each}" for each in (f"scripts={work}", f"dir={work}", f"stoker={STOKER}", f"notice={notice}")
    ]
    owner = ["--owner", getpass.getuser(), "--trusted"]
    cluster.run("stoker", "pool", "create", "spot", "--provider=command", "--max=1", *owner, *options)
    try:
        job = cluster.submit("-p", "spot", "--checkpoint-signal=USR1", "--open-mode=append", cluster.script(JOB))
        wait_until(lambda: "started" in cluster.log(job))
        (work / "reclaim-spot-1").touch()
        wait_until(lambda: "checkpointed" in cluster.log(job))
        wait_until(lambda: cluster.state(job) == "COMPLETED")
        assert "took it back" in cluster.out("stoker", "why", job)
        tokens = cluster.read("tokens").split()
        logs = "".join(path.read_text() for path in (*cluster.root.glob("*.log"), *work.glob("stoker-*/*.log")))
        assert len(set(tokens)) == 2 and not any(token in logs for token in tokens)
    finally:
        print(cluster.out("stoker", "pool", "show", "spot"))
        cluster.run("stoker", "pool", "delete", "spot", "--yes")
        wait_until(lambda: not json.loads(cluster.out("stoker", "pool", "list", "--json")))
    assert not list(work.glob("stoker-*"))
