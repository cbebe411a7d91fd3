import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker.errors import StokerError
from stoker.images import LocalImage, parse_image, placement_key

DIGEST = "sha256:" + "0a" * 32


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("ubuntu", "docker.io/library/ubuntu:latest"),
        ("oci:latest", "docker.io/library/oci:latest"),
        ("docker://pytorch/pytorch:2.9", "docker.io/pytorch/pytorch:2.9"),
        ("registry-1.docker.io#ubuntu:24.04", "docker.io/library/ubuntu:24.04"),
        ("registry.example#lab/torch:25.01-py3", "registry.example/lab/torch:25.01-py3"),
        (r"registry.example\#lab/torch", "registry.example/lab/torch:latest"),
        ("Registry.Example:5000/lab/torch", "registry.example:5000/lab/torch:latest"),
        ("localhost/torch", "localhost/torch:latest"),
        ("depot#torch", "depot/torch:latest"),
        ("me@lab.example@[::1]:5000#torch:v1", "[::1]:5000/torch:v1"),
        (f"registry.example/torch:v1@{DIGEST}", f"registry.example/torch@{DIGEST}"),
        (f"me@registry.example#torch:{DIGEST}", f"registry.example/torch@{DIGEST}"),
    ],
)
def test_names_in_a_registry(text, name):
    assert parse_image(text.encode()).name == name


@pytest.mark.parametrize(
    ("text", "image"),
    [
        (b"./a.sqsh", LocalImage("/work/a.sqsh")),
        (b"images/a.sqsh", LocalImage("/work/images/a.sqsh")),
        (b"../root//fs/", LocalImage("/work/../root/fs")),
        (b"/data/nvidia+pytorch:25.01#1.sqsh", LocalImage("/data/nvidia+pytorch:25.01#1.sqsh")),
        (b"/caf\xe9", LocalImage("/caf\udce9")),
        (b"docker-archive:a.tar:torch:v1", LocalImage("/work/a.tar", "torch:v1")),
        (b"oci-archive:/a", LocalImage("/a")),
        (b"oci:./layout:v1", LocalImage("/work/layout", "v1")),
    ],
)
def test_paths(text, image):
    assert parse_image(text, b"/work") == image


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "is not an image"),
        ("Ubuntu", "lower case"),
        ("ubuntu:", "a tag is"),
        ("--tls-verify=false", "is not an image"),
        ("registry.example#a/../b", "is not an image"),
        ("registry.example:99999#a", "HOST:PORT"),
        ("ubuntu@sha256:abc", "not a digest"),
        ("dockerd://ubuntu", "not supported"),
        ("https://registry.example/a", "is not an image"),
        ("a" * 300, "at most 255"),
        ("oci-archive:", "not the path"),
    ],
)
def test_refusals(text, complaint):
    with pytest.raises(StokerError, match=complaint):
        parse_image(text.encode())


def test_a_password_is_refused_and_not_repeated():
    with pytest.raises(StokerError, match="cannot hold a password") as refusal:
        parse_image(b"docker://me:hunter2@registry.example#torch")
    assert "hunter2" not in str(refusal.value)


def test_only_this_machine_is_loopback():
    hosts = ["localhost", "127.0.0.2:5000", "[::1]", "[::1]:5000", "127.0.0.1.example", "localhost.example", "10.0.0.1"]
    assert [host for host in hosts if parse_image(f"{host}#a".encode()).on_loopback] == hosts[:4]


def test_spellings_of_one_image_share_a_placement_key():
    assert placement_key(b"me@docker.io#library/ubuntu:latest", b"/a") == placement_key(b"ubuntu", b"/b")
    assert placement_key(b"./x", b"/a") == placement_key(b"/a/x", b"/b") != placement_key(b"./x", b"/b")
    assert placement_key(b"Not An Image", b"/") == ""


@given(st.binary() | st.text("ab0.:/#@-_[]\\\n", max_size=20).map(str.encode))
def test_anything_is_an_image_or_is_refused_in_one_line(text):
    try:
        assert parse_image(text).name
    except StokerError as refusal:
        assert "\n" not in str(refusal)
