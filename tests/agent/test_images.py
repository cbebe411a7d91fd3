"""The image cache, with the real keeper, tools and registry."""

import base64
import hashlib
import json
import os
import shutil
import socket
import stat
import subprocess
import tarfile
import tempfile
from pathlib import Path

import psutil
import pytest

from stoker.errors import StokerError
from stoker.images import placement_key
from stoker_agent.images import cache
from stoker_agent.images.platforms import node_architecture
from tests.support.cluster import as_user, need, need_root, wait_until
from tests.support.image_cache import CacheNode, account_of
from tests.support.images import CONFIG, ENV, PASSWORD, Registry, Throttle, layer, skopeo, write_layout


@pytest.fixture
def home():
    """Unlike pytest's folders, it is open to other users."""
    folder = Path(tempfile.mkdtemp(prefix="stoker-test-"))
    folder.chmod(0o1777)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def node(home):
    for tool in ("skopeo", "umoci"):
        need(tool)
    (home / "node").mkdir(mode=0o711)
    made = CacheNode(home / "node")
    yield made
    made.close()
    assert not (home / "node/images").exists()


@pytest.fixture
def user(request):
    """An ordinary one, whoever runs the tests."""
    return request.getfixturevalue("other_user") if os.geteuid() == 0 else None


@pytest.fixture
def always_asks(monkeypatch):
    monkeypatch.setattr(cache, "TAG_FRESH_SECONDS", 0)


@pytest.fixture
def slow(registry):
    """Manifests get through, and layers stop half way."""
    with Throttle(registry, allowance=300_000) as throttle:
        yield throttle


def read(image, name):
    return Path(image.root, name).read_text()


def await_download(node, job):
    wait_until(lambda: any(pull.done_bytes for pull in node.pulls[job]), "the download to be under way")


def await_nothing_left(node):
    wait_until(lambda: not (node.unpacked() or node.fetches() or any(node.folder.glob("images/downloads/*"))))


@pytest.mark.parametrize("form", ["registry", "oci_archive", "docker_archive", "layout", "squashfs", "folder"])
def test_every_form_becomes_a_root_of_the_users(node, images, registry, user, form):
    source = registry.image if form == "registry" else images.layout() if form == "layout" else getattr(images, form)
    image, account = node.acquire(1, source, user), account_of(user)
    assert read(image, "etc/greeting") == "hello from the image\n"
    assert {(p.lstat().st_uid, p.lstat().st_gid) for p in Path(image.root).rglob("*")} == {(account.uid, account.gid)}
    assert image.environment == ENV
    if form not in ("squashfs", "folder"):
        assert [image.entrypoint, image.command, image.directory] == list(CONFIG.values())[1:]
    assert node.acquire(2, source, user) == image
    assert node.pulls[2] == []
    assert node.cache.keys() == [placement_key(os.fsencode(source), b"/")]


def test_a_users_own_folder_is_used_in_place_as_enroot_describes_it(node, home):
    (home / "root/etc").mkdir(parents=True)
    (home / "root/etc/environment").write_text('A="one two"\nB=x=y\n# C=3\n')
    (home / "root/etc/rc").write_text(
        'cd "/work dir" && unset OLDPWD || exit 1\n'
        "if [ $# -gt 0 ]; then\n    exec '/in it' \"$@\"\nelse\n    exec '/in it' 'sh'\nfi\n"
    )
    image = node.acquire(1, home / "root")
    assert vars(image) == {
        "root": str(home / "root"),
        "environment": ["A=one two", "B=x=y"],
        "entrypoint": ["/in it"],
        "command": ["sh"],
        "directory": "/work dir",
    }
    (home / "root/etc/environment").write_text("A=new\n")
    assert node.acquire(2, home / "root").environment == ["A=new"]
    node.release(1)
    wait_until(lambda: len(node.unpacked()) == 1)
    assert (home / "root/etc/rc").exists()


def test_a_file_that_changes_is_unpacked_again(node, images, home):
    path = shutil.copy(images.squashfs, home / "odd: name")
    first = node.acquire(1, path)
    shutil.copy(shutil.make_archive(home / "new", "gztar", images.layout(layer(("new", b"2")))), path)
    assert read(node.acquire(2, path), "new") == "2"
    assert node.acquire(1, path) == first
    node.release(1)
    wait_until(lambda: not Path(first.root).exists(), "the old version to go")


def test_anothers_folder_is_copied_as_far_as_it_is_readable(node, home, other_user):
    (home / "root/deep").mkdir(parents=True)
    (home / "root/deep/file").write_text("1")
    (home / "root/shadow").touch(0o600)
    assert os.listdir(node.acquire(1, home / "root", other_user).root) == ["deep"]
    (home / "root/deep/file").write_text("2")
    assert read(node.acquire(2, home / "root", other_user), "deep/file") == "2"


def test_a_file_is_served_only_to_those_who_can_read_it(node, images, home, other_user):
    path = Path(shutil.copy(images.squashfs, home))
    node.acquire(1, path, other_user)
    path.chmod(0o600)
    with pytest.raises(StokerError, match="Permission denied"):
        node.acquire(2, path, other_user)


def test_a_moved_tag_is_noticed_and_only_new_layers_are_downloaded(node, registry, always_asks):
    name = registry.push("moving:v", layer(("version", b"1")))
    first, served = node.acquire(1, name), registry.downloads("moving")
    assert node.acquire(2, name) == first
    assert [pull.stage for pull in node.pulls[2]] == ["checking"]
    registry.push("moving:v", layer(("version", b"2")))
    assert read(node.acquire(3, name), "version") == "2"
    assert registry.downloads("moving") == served + 2  # The configuration and the top layer.
    assert node.acquire(1, name) == first


def test_the_agents_user_can_pull_into_a_folder_that_is_closed_to_others(node, registry):
    node.folder.chmod(0o700)
    assert read(node.acquire(1, registry.image), "etc/greeting")


def test_a_digest_needs_no_registry_once_it_is_cached(node, images, always_asks):
    registry = Registry(images)
    try:
        image = node.acquire(1, registry.image)
        facts = json.loads(skopeo("inspect", "--tls-verify=false", f"docker://{registry.address}/busybox"))
    finally:
        registry.stop()
    assert node.acquire(2, f"{registry.address}/busybox@{facts['Digest']}") == image
    with pytest.raises(StokerError, match=r"cannot reach 127\.0\.0\.1:.*connection refused"):
        node.acquire(3, registry.image)


def test_this_nodes_platform_is_chosen_from_a_list(node, registry, home):
    manifests = []
    for index, architecture in enumerate(("s390x", None)):
        layout = write_layout(home / str(index), [layer(("which", b"%d" % index))], architecture=architecture)
        manifests += json.loads((layout / "index.json").read_text())["manifests"]
        manifests[-1]["platform"] = {"os": "linux", "architecture": architecture or node_architecture()}
    shutil.copytree(home / "0/blobs", layout / "blobs", dirs_exist_ok=True)
    listing = json.dumps({"schemaVersion": 2, "manifests": manifests}).encode()
    digest = hashlib.sha256(listing).hexdigest()
    (layout / "blobs/sha256" / digest).write_bytes(listing)
    entry = {"mediaType": "application/vnd.oci.image.index.v1+json", "digest": f"sha256:{digest}", "size": len(listing)}
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [entry]}))
    skopeo("copy", "--all", "--dest-tls-verify=false", f"oci:{layout}", f"docker://{registry.address}/both")
    assert read(node.acquire(1, f"{registry.address}#both"), "which") == "1"
    with pytest.raises(StokerError, match="built for s390x"):
        node.acquire(2, home / "0")


def test_dockers_format_and_zstd_layers_are_read(node, registry, home):
    for job, option in enumerate(("--format=v2s2", "--dest-compress-format=zstd")):
        source = write_layout(home / str(job), [layer(("option", option.encode()))])
        skopeo("copy", "--dest-tls-verify=false", option, f"oci:{source}", f"docker://{registry.address}/format{job}")
        assert read(node.acquire(job, f"{registry.address}#format{job}"), "option") == option


def test_jobs_and_users_share_a_download_that_outlives_the_first_job(node, registry, slow, user):
    registry.push("shared:1")
    name = f"{slow.address}#shared:1"
    first, second, third = node.begin(1, name), node.begin(2, name), node.begin(3, name, user)
    for job in (2, 3):
        await_download(node, job)
    assert node.pulls[2][-1].done_bytes < node.pulls[2][-1].total_bytes
    first.cancel()
    slow.opened.set()
    assert read(second.result(), "etc/greeting") == read(third.result(), "etc/greeting")
    assert registry.downloads("shared") == 2


def test_a_pull_that_nobody_waits_for_is_stopped(node, registry, slow):
    waiting = node.begin(1, registry.image.replace(registry.address, slow.address))
    await_download(node, 1)
    waiting.cancel()
    await_nothing_left(node)


def test_a_pull_and_the_holds_outlive_the_agent(node, registry, images, slow):
    held, orphaned = node.acquire(1, images.squashfs), node.acquire(2, images.oci_archive)
    registry.push("lasting:1")
    node.begin(3, f"{slow.address}#lasting:1")
    await_download(node, 3)
    node.restart(jobs=[1, 3])
    node.settings.image_cache_mb = 0
    again = node.begin(3, f"{slow.address}#lasting:1")
    slow.opened.set()
    assert read(again.result(), "etc/greeting")
    assert registry.downloads("lasting") == 2
    wait_until(lambda: not Path(orphaned.root).exists())
    assert read(held, "etc/greeting")


def test_eviction_takes_the_oldest_that_no_job_holds(node, home):
    node.settings.image_cache_mb = 7
    sources = [write_layout(home / str(job), [layer(("ballast", bytes(2 << 20)))]) for job in range(4)]
    roots = [Path(node.acquire(job, sources[job]).root) for job in range(3)]
    node.release(1, 2)
    node.acquire(3, sources[3])
    wait_until(lambda: len(node.unpacked()) == 3)
    assert [root.exists() for root in roots] == [True, False, True]
    assert placement_key(bytes(sources[1]), b"/") not in node.cache.keys()  # noqa: SIM118


def test_an_image_that_its_user_has_deleted_is_fetched_again(node, images):
    shutil.rmtree(Path(node.acquire(1, images.squashfs).root).parent)
    assert read(node.acquire(2, images.squashfs), "etc/greeting")


def test_a_private_image_is_served_only_after_each_users_own_login(
    node, private_registry, home, other_user, third_user
):
    registry, name = private_registry, private_registry.push("secret:1")
    good, bad = registry.auth_file(home / "good.json"), registry.auth_file(home / "bad.json", "wrong")
    theirs = node.acquire(1, name, other_user, REGISTRY_AUTH_FILE=good)
    with pytest.raises(StokerError, match=f"refused: .* `skopeo login {registry.address}`"):
        node.acquire(2, name, third_user)
    with pytest.raises(StokerError, match=f"refused the credentials from {bad}"):
        node.acquire(2, name, third_user, REGISTRY_AUTH_FILE=bad)
    os.chmod(good, 0o600)
    with pytest.raises(StokerError, match="Permission denied"):
        node.acquire(2, name, third_user, REGISTRY_AUTH_FILE=good)
    for path in (theirs.root, *node.folder.glob("images/downloads/*/index.json")):
        assert subprocess.run(["test", "-e", path], **as_user(third_user)).returncode
    shutil.chown(good, third_user)
    assert node.acquire(2, name, third_user, REGISTRY_AUTH_FILE=good).root != theirs.root
    assert registry.downloads("secret") == 2


def test_a_login_is_in_no_command_line_variable_or_file(node, private_registry, home, user):
    with Throttle(private_registry, allowance=300_000) as slow:
        (home / ".credentials").write_text(f"machine 127.0.0.1 login alice password {PASSWORD}\n")
        name = private_registry.image.replace(private_registry.address, slow.address)
        waiting = node.begin(1, name, user, ENROOT_CONFIG_PATH=str(home))
        await_download(node, 1)
        tools = [child for child in psutil.Process().children(recursive=True) if child.name() == "skopeo"]
        seen = repr([(tool.cmdline(), tool.environ()) for tool in tools])
        seen += repr([path.read_bytes() for path in node.fetches()[0].glob("[!.]*")])
        assert tools and all(tool.uids().real != 0 for tool in tools)
        assert not user or all(tool.username() != user for tool in tools)
        slow.opened.set()
        waiting.result()
    assert PASSWORD not in seen
    assert base64.b64encode(f"alice:{PASSWORD}".encode()).decode() not in seen


def test_a_layer_cannot_leave_its_root_or_keep_a_privilege(node, home, user):
    outside = home / "outside"
    outside.mkdir()
    outside.chmod(0o777)
    (outside / "kept").write_text("mine")
    hostile = layer(
        (f"{'../' * 12}{outside}/dots", b"x"),
        ("link", b"", {"type": tarfile.SYMTYPE, "linkname": str(outside)}),
        ("link/through", b"x"),
        ("link/.wh.kept", b""),
        ("setuid", b"x", {"mode": 0o6755}),
        ("device", b"", {"type": tarfile.CHRTYPE, "devmajor": 1, "devminor": 3}),
        ("closed", b"", {"type": tarfile.DIRTYPE, "mode": 0}),
    )
    hard_link = layer(("hard", b"", {"type": tarfile.LNKTYPE, "linkname": f"{'../' * 12}{outside}/kept"}))
    for job, who in enumerate({user, None}):
        root = Path(node.acquire(job, write_layout(home / f"a{job}", [hostile]), who).root)
        assert not (root / "setuid").stat().st_mode & (stat.S_ISUID | stat.S_ISGID)
        assert not (root / "device").is_char_device()
        with pytest.raises(StokerError, match="hard"):
            node.acquire(job, write_layout(home / f"b{job}", [hard_link]), who)
    assert [(path.name, path.stat().st_nlink) for path in outside.iterdir()] == [("kept", 1)]


def test_a_squashfs_file_keeps_no_device_owner_or_setuid(node, home, user):
    (home / "root").mkdir()
    extras = ["-p", "device c 666 0 0 1 3", "-p", "setuid f 4755 7 7 echo x"]
    subprocess.run([need("mksquashfs"), home / "root", home / "a.sqsh", "-quiet", "-no-progress", *extras], check=True)
    for job, who in enumerate({user, None}):
        [file] = Path(node.acquire(job, home / "a.sqsh", who).root).iterdir()
        assert (stat.filemode(file.stat().st_mode), file.stat().st_uid) == ("-rwxr-xr-x", account_of(who).uid)


def test_bad_sources_fail_with_their_cause_and_leave_nothing(node, images, registry, home, user):
    (home / "text").write_text("no image\n")
    (home / "cut.sqsh").write_bytes(images.squashfs.read_bytes()[:100_000])
    (home / "cut.tar").write_bytes(images.oci_archive.read_bytes()[:100_000])
    os.mkfifo(home / "pipe")
    tampered = images.layout()
    max(tampered.glob("blobs/*/*"), key=os.path.getsize).write_bytes(b"something else")
    for source, cause in {
        home / "missing": "No such file or directory",
        home / "text": "is not a squashfs file",
        home / "cut.sqsh": "corrupt",
        home / "cut.tar": "damaged",
        home / "pipe": "Not a file or a folder",
        tampered: "digest|size",
        f"docker-archive:{images.docker_archive}:other:1": "other:1",
        f"{registry.address}#nothing:here": "has no such image",
        f"bob@{registry.address}#busybox": "no credentials of bob",
    }.items():
        with pytest.raises(StokerError, match=f"^cannot get the image .*: .*(?i:{cause}).*$"):
            node.acquire(1, source, user)
    await_nothing_left(node)


def test_a_registry_that_hangs_meets_the_pull_timeout(node):
    node.settings.pull_timeout_seconds = 1
    with (
        socket.create_server(("127.0.0.1", 0)) as mute,
        pytest.raises(StokerError, match="after 1 s, the pull timeout"),
    ):
        node.acquire(1, f"127.0.0.1:{mute.getsockname()[1]}#busybox")
    await_nothing_left(node)


def test_a_missing_tool_is_named(node, images, monkeypatch):
    source = images.squashfs
    monkeypatch.setenv("PATH", "/nonexistent")
    with pytest.raises(StokerError, match=r"unsquashfs is not installed on this node.*squashfs-tools"):
        node.acquire(1, source)


def test_a_full_disk_evicts_what_is_idle_and_otherwise_says_so(home, registry):
    need_root()
    small = home / "small"
    small.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=5m,mode=711", "stoker-test", small]).returncode:
        pytest.skip("needs the right to mount")
    node = CacheNode(small)
    try:
        one, other = (write_layout(home / name, [layer((name, b"x" * (3 << 20)))]) for name in ("one", "other"))
        node.acquire(1, one)
        for source in (other, registry.push("big:1", layer(("noise", os.urandom(3 << 20))))):
            with pytest.raises(StokerError, match="No space left on device"):
                node.acquire(2, source)
        node.release(1)
        assert read(node.acquire(2, other), "other")
    finally:
        node.close()
        subprocess.run(["umount", small], check=True)
