import base64
import json

import pytest

from stoker.errors import StokerError
from stoker.images import parse_image
from stoker_agent.images.credentials import find_login


def auth(words):
    return {"auth": base64.b64encode(words.encode()).decode()}


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    return write


@pytest.fixture
def login(tmp_path):
    def login(image, **environment):
        found = find_login(parse_image(image), {"XDG_RUNTIME_DIR": f"{tmp_path}/run"} | environment, str(tmp_path))
        return found and found.entry

    return login


def test_files_are_tried_in_order(write, login):
    assert login(b"depot.example#a") is None
    write(
        ".config/enroot/.credentials",
        "# machine depot.example login no password no\nmachine depot.example login $oauthtoken password $KEY",
    )
    assert login(b"depot.example:5000#a", KEY="k") == auth("$oauthtoken:k")
    for name in (".docker/config.json", ".config/containers/auth.json", "run/containers/auth.json"):
        write(name, {"auths": {"depot.example": auth(f"me:{name}")}})
        assert login(b"depot.example#a") == auth(f"me:{name}")
    chosen = write("chosen", {"auths": {"depot.example": {"username": "you", "password": "p"}}})
    assert login(b"depot.example#a", REGISTRY_AUTH_FILE=str(chosen)) == auth("you:p")
    assert login(b"me@depot.example#a", REGISTRY_AUTH_FILE=str(chosen)) == auth("me:run/containers/auth.json")


def test_a_login_goes_only_to_its_own_registry_and_namespace(write, login):
    scopes = ["https://index.docker.io/v1/", "depot.example", "depot.example/lab"]
    write(".docker/config.json", {"auths": {scope: auth(f"{index}:p") for index, scope in enumerate(scopes)}})
    assert login(b"ubuntu") == auth("0:p")
    assert login(b"depot.example#laboratory/a") == auth("1:p")
    assert login(b"depot.example#lab/a") == auth("2:p")
    assert login(b"depot.example.org#a") is login(b"depot.example:5000#a") is None


def test_a_credential_helper_is_asked(write, login, tmp_path):
    write(".docker/config.json", {"credHelpers": {"depot.example": "vault"}, "credsStore": "absent"})
    with pytest.raises(StokerError, match="docker-credential-vault, which is not on the job's PATH"):
        login(b"depot.example#a", PATH=str(tmp_path))
    write("docker-credential-vault", """#!/bin/sh\nread host; echo '{"Username": "me", "Secret": "'$host'"}'""").chmod(
        0o755
    )
    assert login(b"depot.example#a", PATH=str(tmp_path)) == auth("me:depot.example")
    assert login(b"public.example#a", PATH=str(tmp_path)) is None


@pytest.mark.parametrize("content", ["hunter2", "[]", '{"auths": 1}', '{"auths": {"depot.example": {"auth": "x"}}}'])
def test_a_spoilt_file_is_named_and_not_quoted(write, login, content):
    path = write(".docker/config.json", content)
    with pytest.raises(StokerError, match=f"^{path} is not an auth file; remove it, and log in again$"):
        login(b"depot.example#a")
