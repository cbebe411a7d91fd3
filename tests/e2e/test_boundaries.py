"""One user or node is kept from another's work: the classes of fault that batch schedulers have had.

Where no command would send such a request, the test makes the call itself, to its own cluster and with its keys.
"""

import asyncio
import grp
import os
import pwd
import secrets
import subprocess
import sys
import time
from functools import partial

import grpc
import pytest

from stoker import channels
from stoker.compatibility import PROTOCOL
from stoker.config.ports import load_config
from stoker.trust import signing
from stoker.trust.authority import Authority
from stoker.trust.node import NodeIdentity
from stoker.trust.scope import Scope
from stoker_protos import controller_pb2 as api
from stoker_protos import tasks_pb2 as tasks
from stoker_protos.controller_pb2_grpc import ControllerStub
from stoker_protos.job_pb2 import Attempt, Exit, Job, JobRequest, User
from stoker_protos.node_pb2 import Hello, Report, Reports
from stoker_protos.node_pb2_grpc import NodesStub
from stoker_protos.tasks_pb2_grpc import TasksStub
from stoker_protos.trust_pb2 import Permit
from tests.support.cluster import PATIENCE_SECONDS, STOKER, Cluster, need, need_root, wait_until

Code = grpc.StatusCode
CONFIG = """
placeholders = true
enforce = false
controller = {{mail_program = "{home}/mail"}}
jobs = {{prolog = "{home}/hook", epilog = "{home}/hook", retain_failed = "0s"}}
nodes = [{{name = "n[1-2]", cpus = 4, memory = "4G"}}]
partitions = [{{name = "main", nodes = "n[1-2]", default = true}}]
"""
HOOK = """#!/bin/bash
{ env -0; printf 'umask=%s\\0files=%s\\0' $(umask) $(ulimit -n); } >"$0.$SLURM_JOB_ID.$SLURM_SCRIPT_CONTEXT"
"""
MAIL = """#!/bin/bash
printf '%s\\n' "$@" >"$0.draft.$$" && mv "$0.draft.$$" "$0.$SLURM_JOB_ID"
"""
DIRECTLY = [("grpc.enable_http_proxy", 0)]
UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"
ME = pwd.getpwuid(os.geteuid()).pw_name
# The agent has this group, and no user does.
AGENTS_GROUP = 54321


@pytest.fixture(scope="module")
def own_cluster():
    cluster = Cluster(env={"AGENTS_SECRET": "hidden"})
    try:
        for name, text in (("hook", HOOK), ("mail", MAIL)):
            (cluster.home / name).write_text(text)
            (cluster.home / name).chmod(0o755)
        cluster.layout.config.write_text(CONFIG.format(home=cluster.home))
        groups = {"extra_groups": [0, AGENTS_GROUP]} if os.geteuid() == 0 else {}
        cluster.run(STOKER, "up", cluster.root, env=cluster.daemon_env, **groups)
        yield cluster
    finally:
        cluster.destroy()


@pytest.fixture
def cluster(own_cluster):
    own_cluster.new_work_folder()
    yield own_cluster
    print(own_cluster.daemon_logs(), file=sys.stderr)
    own_cluster.empty()


def identity_of(cluster, node="n1"):
    return NodeIdentity.load(cluster.layout.node_identity(node))


def join(cluster, folder, scope):
    token = Authority.open(cluster.layout.controller).invite(load_config(cluster.layout).controller.address, scope)
    return asyncio.run(NodeIdentity.join(folder, token))


def call(authority, address, tls_name, stub, method, request, metadata=()):
    """The reply, the first if there are several, or the status of the refusal.

    Not with grpc.aio, which reports an error of its own if a refusal overtakes what it is sending.
    """
    options = [*DIRECTLY, ("grpc.ssl_target_name_override", tls_name)]
    with grpc.secure_channel(address, grpc.ssl_channel_credentials(authority), options) as channel:
        try:
            reply = getattr(stub(channel), method)(request, metadata=metadata, timeout=PATIENCE_SECONDS)
            return next(reply, None) if isinstance(reply, grpc.Call) else reply
        except grpc.RpcError as failure:
            return failure.code()


def ask_controller(cluster, method, request, user=ME, credential=None):
    node = identity_of(cluster)
    metadata = [(channels.CREDENTIAL_KEY, credential or node.vouch(User(name=user)))]
    return call(
        node.authority, node.controller_address, channels.CONTROLLER_TLS_NAME, ControllerStub, method, request, metadata
    )


def ask_node(cluster, route, method, request):
    authority = identity_of(cluster).authority
    return call(authority, route.address, channels.node_tls_name(route.node), TasksStub, method, request)


def start_waiting_step(cluster, name):
    """An srun on n1 that has said "private" and copies its input, with its attempt and its route."""
    srun = cluster.start("srun", "-w", "n1", "-J", name, "sh", "-c", "echo private; cat")
    assert srun.stdout.readline() == "private\n"
    job_id = int(cluster.out("squeue", "-h", "-n", name, "-o", "%i"))
    [route] = ask_controller(cluster, "AccessJob", api.AccessRequest(job=api.JobSelector(job_id=job_id))).routes
    return srun, Attempt(job_id=job_id), route


def request_with(permit, method):
    """For any call of the Tasks service, since each has its permit in its first message, or one level down."""
    request = getattr(tasks, method.input_type.name)()
    holders = [request, *(getattr(request, field.name) for field in method.input_type.fields if field.message_type)]
    next(holder for holder in holders if hasattr(holder, "permit")).permit = permit
    if method.client_streaming:
        more = [tasks.StepInput(stdin={"data": b"intruded\n"})] if method.name == "Attach" else []
        return iter([request, *more])
    return request


def test_no_call_reaches_a_step_without_a_fresh_permit_for_its_node(cluster, tmp_path):
    srun, attempt, route = start_waiting_step(cluster, "guarded")
    key = signing.load_key((cluster.layout.controller / "authority.pem").read_bytes())
    permit = partial(Permit, attempt=attempt, node="n1", user=ME, expires_at=time.time() + 3600)
    refused = {
        "none": b"",
        "cut short": route.permit[:-1],
        "expired": signing.sign(permit(expires_at=time.time() - 3600), key),
        "for another node": signing.sign(permit(node="n2"), key),
        "from another cluster": Authority.open(tmp_path).permit(attempt, "n1", ME),
        "signed by a node": signing.sign(permit(), signing.load_key(identity_of(cluster, "n2").key)),
        "a credential": identity_of(cluster).vouch(User(name=ME)),
    }
    for method in tasks.DESCRIPTOR.services_by_name["Tasks"].methods:
        for kind, signed in refused.items():
            answer = ask_node(cluster, route, method.name, request_with(signed, method))
            assert answer == Code.UNAUTHENTICATED, (method.name, kind)
    assert srun.communicate("own\n") == ("own\n", "")


def test_a_step_is_not_served_without_tls(cluster):
    _, _, route = start_waiting_step(cluster, "in-the-clear")
    with grpc.insecure_channel(route.address, DIRECTLY) as channel, pytest.raises(grpc.RpcError) as refusal:
        TasksStub(channel).MeasureSteps(tasks.MeasureRequest(permit=route.permit))
    assert refusal.value.code() == Code.UNAVAILABLE


def test_a_permit_serves_one_attempt_of_one_users_job(cluster):
    _, mine, route = start_waiting_step(cluster, "mine")
    _, other, _ = start_waiting_step(cluster, "other")
    authority = Authority.open(cluster.layout.controller)

    def open_shell(permit, **more):
        return ask_node(cluster, route, "OpenShell", tasks.ShellRequest(permit=permit, arguments=[b"true"], **more))

    altered = route.permit.replace(*(Permit(attempt=each).SerializeToString() for each in (mine, other)))
    assert altered != route.permit and open_shell(altered) == Code.UNAUTHENTICATED
    assert open_shell(authority.permit(Attempt(job_id=mine.job_id, number=1), "n1", ME)) == Code.NOT_FOUND
    # As when a store was restored from a backup, and the id of this user's job has been given out again.
    strangers = authority.permit(other, "n1", "stranger")
    assert open_shell(strangers) == open_shell(route.permit, lender_permit=strangers) == Code.PERMISSION_DENIED
    attach = iter([tasks.StepInput(open={"permit": strangers, "observe": True})])
    assert ask_node(cluster, route, "Attach", attach) == Code.PERMISSION_DENIED

    assert isinstance(open_shell(route.permit), tasks.ShellOpened)
    cluster.run("scancel", mine.job_id)
    cluster.finish(mine.job_id)
    assert open_shell(route.permit) == Code.NOT_FOUND
    assert (
        ask_controller(cluster, "DescribeCluster", api.ClusterQuery(), credential=route.permit) == Code.UNAUTHENTICATED
    )


def submission(**fields):
    defaults = {"script": b"#!/bin/sh\n", "default_name": b"job", "submit_directory": b"/"}
    return api.Submission(kind=Job.BATCH, **defaults | fields)


def test_a_replayed_submission_makes_no_second_job_and_shows_nobody_elses(cluster):
    # An ordinary user's nodes vouch for nobody else.
    need_root()
    asked = submission(request_id=secrets.token_bytes(16), overrides=JobRequest(hold=True))
    first, again, strangers = (ask_controller(cluster, "Submit", asked, user).job for user in (ME, ME, "stranger"))
    assert first.id == again.id != strangers.id
    assert strangers.user.name == "stranger"


def test_a_node_is_not_believed_about_anothers_job_nor_told_of_it(cluster, tmp_path):
    srun, attempt, _ = start_waiting_step(cluster, "elsewhere")
    guest = join(cluster, tmp_path, Scope("guest", owner="stranger"))
    hello = Hello(protocol=PROTOCOL, address="127.0.0.1:1", inventory={"hostname": "n1"}, active=[attempt])
    reports = [
        Report(step_ended={"attempt": attempt, "exit": Exit(code=9)}),
        Report(job_failed={"attempt": attempt, "cause": "untrue", "node_fault": True, "drain": True}),
        Report(job_gone={"attempt": attempt}),
    ]

    async def report():
        keys, orders = (guest.authority, guest.key, guest.certificate), []
        async with channels.open_channel(guest.nodes_address, channels.CONTROLLER_TLS_NAME, *keys) as channel:
            stream = NodesStub(channel).Connect()
            await stream.write(Reports(sequence=1, hello=hello, reports=reports))
            await stream.write(Reports(sequence=2, reports=reports))
            async for message in stream:
                orders += message.orders
                if message.acknowledged == 2:
                    return orders
        raise AssertionError("the reports were not acknowledged")

    assert {order.WhichOneof("order") for order in asyncio.run(report())} <= {"end_job"}
    assert cluster.out("sinfo", "-h", "-n", "n1", "-o", "%T") == "mixed"
    assert srun.communicate("unharmed\n") == ("unharmed\n", "")
    assert cluster.finish(attempt.job_id) == "COMPLETED"


@pytest.mark.parametrize(("name", "expected"), [("gpu-1", True), ("gpu-2", False), ("GPU-1", False), ("gpu_1", False)])
def test_a_node_cannot_pass_for_one_of_a_similar_name(tmp_path, name, expected):
    authority, key = Authority.open(tmp_path), signing.new_key()
    certificate = authority.certify_node(signing.public_pem(key), Scope(name))

    async def is_taken_for(node):
        server = channels.new_server()
        address = f"127.0.0.1:{channels.listen(server, '127.0.0.1:0', lambda: (signing.key_pem(key), certificate))}"
        await server.start()
        async with channels.open_channel(address, channels.node_tls_name(node), authority.certificate_pem) as channel:
            status = await TasksStub(channel).MeasureSteps(tasks.MeasureRequest()).code()
        await server.stop(None)
        return status == Code.UNIMPLEMENTED

    assert asyncio.run(is_taken_for("gpu-1")) == expected


@pytest.fixture
def vault(cluster):
    """A folder with a secret, which is open to root and to the agent's group alone."""
    need_root()
    folder = cluster.work / "vault"
    folder.mkdir()
    (folder / "secret").write_text("root's")
    for path in (folder, folder / "secret"):
        os.chown(path, 0, AGENTS_GROUP)
        path.chmod(0o770)
    yield folder
    assert {path.name: (path.read_text(), path.stat().st_uid) for path in folder.iterdir()} == {"secret": ("root's", 0)}


@pytest.mark.parametrize(
    ("option", "swapped", "target"),
    [
        ("--output=own/log", "own/log", "secret"),
        ("--error=own/log", "own/log", "new"),
        ("--output=own/secret", "own", ""),
        ("--output=own/new/log", "own", ""),
        ("--input=own/in", "own/in", "secret"),
    ],
)
def test_a_path_swapped_for_a_link_while_the_job_waits_is_opened_as_its_user(
    cluster, vault, other_user, option, swapped, target
):
    cluster.sh("mkdir own; touch own/in", user=other_user)
    job = cluster.submit("--hold", option, "--wrap", "cat; echo written", user=other_user)
    cluster.sh(f"rm -rf {swapped}; ln -s {vault / target} {swapped}; scontrol release {job}", user=other_user)
    assert cluster.finish(job) == "FAILED"
    assert "root's" not in cluster.log(job)


def test_links_made_by_a_running_job_lead_nowhere_that_its_user_cannot_go(cluster, vault, other_user):
    script = f"""
        ln -s {vault} way; ln -s {vault} $TMPDIR/way; ln -s {vault}/secret $TMPDIR/link; ln -sf {vault}/secret log
        srun -o way/task-%t true; echo $? >>refused
        sbcast -f $0 $PWD/way/secret; echo $? >>refused
        touch ready; sleep 600"""
    job = cluster.submit("-o", "log", cluster.script(script), user=other_user)
    wait_until((cluster.work / "ready").exists)
    assert [status != "0" for status in cluster.read("refused").split()] == [True, True]
    # An admin, too, reads a job's files as its owner.
    for reader in (other_user, None):
        shown = cluster.run(STOKER, "logs", job, user=reader, check=False)
        assert "root's" not in shown.stdout
    # The notice of this goes to the log, and TMPDIR is removed.
    cluster.run("scancel", job)
    assert cluster.finish(job) == "CANCELLED"


def test_a_user_has_their_own_groups_and_nothing_of_the_agents(cluster, other_user):
    group = f"stoker-{secrets.token_hex(3)}"
    subprocess.run([need("groupadd"), "--users", other_user, group], check=True)
    try:
        expected = {pwd.getpwnam(other_user).pw_gid, grp.getgrnam(group).gr_gid}
        # A node remembers an account for a moment.
        wait_until(lambda: group in cluster.out("srun", "-w", "n1", "id", "-Gn", user=other_user))
        look = (
            "grep -E '^(Uid|Gid|Groups|CapEff|CapPrm|CapAmb):' /proc/self/status; echo Open: $(ls /proc/self/fd); env"
        )
        script = f"{look}; srun sh -c '{look.replace(chr(39), chr(34))}'; touch ready; {UNTIL_GO}"
        job = cluster.submit("-w", "n1", "--wrap", script, user=other_user)
        wait_until((cluster.work / "ready").exists)
        # An admin's shell in the job is its owner's.
        seen = cluster.log(job) + cluster.out(STOKER, "shell", job, "--", "sh", "-c", look)
    finally:
        subprocess.run([need("groupdel"), group], check=True)

    def values(name, base=10):
        rows = [line.split()[1:] for line in seen.splitlines() if line.startswith(f"{name}:")]
        assert len(rows) == 3
        return {int(word, base) for row in rows for word in row}

    entry = pwd.getpwnam(other_user)
    assert (values("Uid"), values("Gid"), values("Groups")) == ({entry.pw_uid}, {entry.pw_gid}, expected)
    assert values("CapEff", 16) == values("CapPrm", 16) == values("CapAmb", 16) == {0}
    # The last is the folder that ls reads.
    assert values("Open") == {0, 1, 2, 3}
    assert "AGENTS_SECRET" not in seen


def seen_by_hooks(cluster, job):
    texts = [path.read_text(errors="surrogateescape") for path in cluster.home.glob(f"hook.{job}.*")]
    assert len(texts) == 2
    return [dict(entry.split("=", 1) for entry in text.split("\0")[:-1]) for text in texts]


def test_nothing_of_a_users_environment_reaches_the_prolog_or_the_epilog(cluster):
    names = ("BASH_ENV", "LD_LIBRARY_PATH", "PYTHONPATH", "IFS", "SLURM_JOB_USER", "SLURM_ANYTHING", "SPANK_OPTION")
    variables = " ".join(f"{name}=/from-the-user" for name in names)
    sbatch = "sbatch --parsable --export=ALL,EXPORTED=/from-the-user,HOME=/from-the-user --wrap true"
    job = cluster.sh(f"umask 0; ulimit -Sn 77; PATH=$PATH:/from-the-user {variables} {sbatch}").stdout.strip()
    assert cluster.finish(job) == "COMPLETED"
    for seen in seen_by_hooks(cluster, job):
        assert [name for name, value in seen.items() if "from-the-user" in value] == []
        assert (seen["SLURM_JOB_USER"], seen["umask"], seen["PWD"]) == (ME, "0022", "/")
        assert seen["files"] != "77"


@pytest.mark.parametrize(
    "fields",
    [{"submit_host": "a\0b"}, {"submit_directory": b"/" + b"long" * 50_000}],
    ids=["a NUL byte", "too long for a variable"],
)
def test_no_text_of_a_users_makes_a_hook_fail_and_so_drains_a_node(cluster, fields):
    request = JobRequest(directory=bytes(cluster.work), nodelist="n2")
    job = ask_controller(cluster, "Submit", submission(overrides=request, **fields)).job.id
    cluster.finish(job)
    assert cluster.out("sinfo", "-h", "-R", "-n", "n2") == ""
    assert all(seen["SLURM_JOB_ID"] == str(job) for seen in seen_by_hooks(cluster, job))


def test_text_stays_text_in_queries_hooks_and_mail(cluster):
    mark = cluster.work / "ran"
    text = f"x'); DELETE FROM jobs; -- \" OR 1=1 %_ $(touch {mark}) `touch {mark}`; touch {mark} #"
    options = [f"--{name}={text}" for name in ("job-name", "comment", "wckey")]
    mail = ["--mail-type=END", f"--mail-user=ada@example.org,-oQ,|touch,{mark}"]
    bystander = cluster.submit("--wrap", "true")
    job = cluster.submit(*options, *mail, cluster.script('printf %s "$1"'), text)
    assert (cluster.finish(job), cluster.finish(bystander), cluster.log(job)) == ("COMPLETED", "COMPLETED", text)

    assert cluster.out("sacct", "-nXP", f"--name={text}", "-o", "JobID,Comment") == f"{job}|{text}"
    for field in ("users", "accounts", "partitions"):
        for pattern in (text, "' OR ''='", "%"):
            query = api.JobQuery(include_ended=True, **{field: [pattern]})
            assert not getattr(ask_controller(cluster, "ListJobs", query), "jobs", query.jobs), field
    assert cluster.out("sacct", "-nXP", "-j", bystander, "-o", "State") == "COMPLETED"

    assert all(seen["SLURM_JOB_NAME"] == seen["SLURM_JOB_COMMENT"] == text for seen in seen_by_hooks(cluster, job))
    wait_until((sent := cluster.home / f"mail.{job}").exists, "the mail")
    option, subject, recipient = sent.read_text().splitlines()
    assert (option, text in subject, recipient) == ("-s", True, "ada@example.org")
    assert not mark.exists()
