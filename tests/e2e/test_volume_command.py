"""`stoker volume ls` and `cp`, which mean the same for every kind of volume."""

import json

import pytest


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("kind", ["bucket", "folder"])
def test_files_go_in_and_come_out(make_cluster, s3, kind):
    store = s3.bucket()
    cluster = make_cluster(start=kind == "folder", config=f'volumes = [{{name = "v", uri = "{store}"}}]')
    top = f"s3://{store.name}/" if kind == "bucket" else "v:"
    (cluster.work / "tree" / "sub").mkdir(parents=True)
    (cluster.work / "tree" / "sub" / "a b").write_text("deep")
    (cluster.work / "one").write_text("1")

    def volume(*arguments, **options):
        return cluster.run("stoker", "volume", *arguments, env=s3.env, **options)

    for source, destination in (("tree", "t"), ("one", ""), ("one", "t/renamed")):
        volume("cp", source, top + destination)
    assert files_in(store) == {"t/sub/a b": "deep", "one": "1", "t/renamed": "1"}
    listed = json.loads(volume("ls", "-R", "--json", f"{top}t").stdout)
    assert [(each["name"], each["is_folder"], each["size"]) for each in listed] == [
        ("renamed", False, 1),
        ("sub", True, 0),
        ("sub/a b", False, 4),
    ]
    for source, destination in (("t", "back"), ("one", "back/new/")):
        volume("cp", top + source, destination)
    assert files_in(cluster.work / "back") == {"sub/a b": "deep", "renamed": "1", "new/one": "1"}
    missing = volume("cp", f"{top}typo", "nothing", check=False)
    assert (missing.returncode, missing.stderr) == (1, f"stoker: error: {top}typo: no such file or folder\n")
    assert not (cluster.work / "nothing").exists()
    if kind == "folder":
        for arguments in (("one", "v:"), ("v:one", "."), ("t/renamed", "v:t")):
            assert "are the same" in volume("cp", *arguments, cwd=store, check=False).stderr
        assert (store / "one").read_text() == "1"


def test_a_users_own_remote_needs_no_cluster(make_cluster, s3):
    cluster, bucket = make_cluster(start=False), s3.bucket()
    (conf := cluster.work / "rclone.conf").write_text(s3.rclone_section("mine"))
    env = {"RCLONE_CONFIG": conf, "AWS_CA_BUNDLE": None}
    cluster.run("stoker", "volume", "cp", cluster.script("true"), f"mine:{bucket.name}/", env=env)
    assert list(files_in(bucket)) == ["job.sh"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["cp", "a", "b"], "give one path on this machine, and one in a volume"),
        (["cp", "absent", "s3://b"], "absent: No such file or directory"),
        (["ls", "datasets"], "there is no volume 'datasets'"),
        (["ls", "s3://key:hunter2@b"], "may not hold a credential"),
    ],
)
def test_a_mistake_is_named(cluster, s3, arguments, message):
    failed = cluster.run("stoker", "volume", *arguments, check=False, env=s3.env)
    assert failed.returncode == 1 and message in failed.stderr and failed.stderr.count("\n") == 1
