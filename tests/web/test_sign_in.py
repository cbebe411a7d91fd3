"""Who is let in to a console, as seen from plain HTTP."""

import base64
import http.client
import json
import ssl
from urllib.parse import urlsplit

import pytest

from stoker.errors import Untrusted
from stoker.trust import links
from stoker_protos.access_pb2 import Login
from stoker_web.origins import refusal
from tests.support.cluster import STOKER, need, wait_until
from tests.support.console import Console

SOCKET = "/_nicegui_ws/socket.io/?EIO=4&transport=websocket"
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


def get(console, target, cookie="", **headers):
    connection = http.client.HTTPConnection(urlsplit(console.url).netloc)
    connection.request("GET", target.removeprefix(console.url), headers={"Cookie": cookie, **headers})
    response = connection.getresponse()
    response.text = "" if response.status == 101 else response.read().decode()
    connection.close()
    return response


def signed_in(console, link):
    response = get(console, link)
    assert (response.status, response.headers["Location"]) == (303, "/")
    assert "HttpOnly" in response.headers["Set-Cookie"]
    return response.headers["Set-Cookie"].partition(";")[0]


def test_a_link_works_once_and_its_session_until_it_is_revoked(cluster):
    console = Console(cluster)
    assert [get(console, "/jobs", cookie).status for cookie in ("", "stoker-session-0=x")] == [401, 401]
    cookie = signed_in(console, console.first_link)
    assert get(console, console.first_link).status == 403
    assert get(console, "/jobs", cookie).status == 200
    moved = [get(console, path, cookie).headers["Location"] for path in ("/jobs/?all=1", "/%2Fx/", "/%5Cx/")]
    assert moved == ["/jobs?all=1", "/x", "/%5Cx"]
    name = cookie.partition("=")[0]
    assert get(console, "/jobs", f"{name}={console.link().rpartition('=')[2]}").status == 401

    assert get(console, "/jobs", cookie, Origin="http://elsewhere.example").status == 403
    assert get(console, "/jobs", cookie, Host="elsewhere.example").status == 403
    assert get(console, SOCKET, cookie, Origin=console.url, **UPGRADE).status == 101
    assert get(console, SOCKET, cookie, Origin="http://127.0.0.1:1", **UPGRADE).status == 403
    assert get(console, SOCKET, Origin=console.url, **UPGRADE).status == 403

    (cluster.work / "report.html").write_text("<script>alert(1)</script>")
    cluster.finish(job := cluster.submit("--wrap", "true"))
    download = get(console, f"/jobs/{job}/download?path=report.html", cookie)
    assert download.text == "<script>alert(1)</script>"
    assert download.headers["Content-Type"] == "application/octet-stream"
    assert download.headers["Content-Disposition"].startswith("attachment")
    missing = [f"/jobs/{job}/download?path=nothing", f"/jobs/{job}/nothing", "/jobs/1", "/nothing", "/_nicegui/nothing"]
    assert {get(console, path, cookie).status for path in missing} == {404}

    cluster.run(STOKER, "token", "revoke", links.login_of(cookie.partition("=")[2]).token_id)
    wait_until(lambda: get(console, "/jobs", cookie).status == 401)


def test_a_user_has_their_own_rights_alone_and_for_as_long_as_their_token(cluster, other_user):
    console = Console(cluster)
    cluster.finish(job := cluster.submit("--wrap", "echo private"))
    (cluster.work / "secret").touch(mode=0o600)
    cluster.finish(own := cluster.submit("--wrap", "true", user=other_user))
    token = json.loads(cluster.out(STOKER, "token", "create", "--json", f"--user={other_user}"))
    laptop = cluster.work / "laptop"
    cluster.run(STOKER, "login", "--dir", laptop, input=token["token"])
    cookie = signed_in(console, console.link(env={"STOKER_DIR": str(laptop)}))

    assert get(console, f"/jobs/{own}", cookie).status == 200
    foreign = [f"/jobs/{job}{rest}" for rest in ("", "/log", "/terminal", "/download?script=1")]
    foreign += [f"/jobs/new?clone={job}", f"/jobs/{own}/download?path=secret"]
    assert {get(console, path, cookie).status for path in foreign} == {403}

    cluster.run(STOKER, "token", "revoke", token["id"])
    wait_until(lambda: get(console, "/jobs", cookie).status == 401)


def test_with_tls_the_cookie_is_for_tls_alone(cluster, tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    subject = ["-subj", "/CN=console", "-addext", "subjectAltName=IP:127.0.0.1"]
    cluster.run(
        need("openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes", "-keyout", key, "-out", certificate, *subject
    )
    console = Console(cluster, f"--tls-cert={certificate}", f"--tls-key={key}")
    link = cluster.out(STOKER, "web", "--link")
    assert link.startswith(console.url) and link.startswith("https://")
    connection = http.client.HTTPSConnection(
        urlsplit(link).netloc, context=ssl.create_default_context(cafile=certificate)
    )
    connection.request("GET", link.removeprefix(console.url))
    cookie = connection.getresponse().headers["Set-Cookie"]
    connection.close()
    assert cookie.startswith("__Host-") and "Secure" in cookie


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--host=0.0.0.0"], "give --tls-cert or --behind-proxy"),
        (["--behind-proxy"], "needs --url"),
        (["--url=https://lab.example/stoker"], "with no path"),
        (["--tls-cert=/dev/null"], "cannot use the certificate"),
    ],
)
def test_it_will_not_start_in_a_way_that_is_unsafe_or_cannot_work(cluster, options, cause):
    result = cluster.run(STOKER, "web", *options, check=False)
    assert result.returncode == 1 and cause in result.stderr and not result.stdout


@pytest.mark.parametrize(
    ("method", "headers", "is_refused"),
    [
        ("GET", {"host": "lab.example"}, False),
        ("GET", {"host": "localhost:9000", "origin": "http://localhost:9000"}, False),
        ("POST", {"host": "127.0.0.1:8470", "origin": "https://lab.example"}, False),
        ("GET", {"host": "lab.example", "sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, False),
        ("GET", {"host": "lab.example", "sec-fetch-site": "cross-site", "sec-fetch-dest": "iframe"}, True),
        ("GET", {"host": "lab.example", "sec-fetch-site": "same-site", "sec-fetch-dest": "script"}, True),
        ("GET", {"host": "lab.example", "origin": "null"}, True),
        ("GET", {"host": "lab.example", "origin": "https://lab.example:8443"}, True),
        ("POST", {"host": "lab.example"}, True),
        ("GET", {"host": "localhost.elsewhere.example"}, True),
        ("GET", {"host": "elsewhere.example@localhost"}, True),
        ("GET", {"host": "[::1"}, True),
        ("GET", {}, True),
    ],
)
def test_origins(method, headers, is_refused):
    raw = [(name.encode(), value.encode()) for name, value in headers.items()]
    assert bool(refusal({"scheme": "http", "method": method, "headers": raw}, "https://lab.example")) == is_refused


def test_a_key_cannot_name_another_controller():
    forged = Login(token_id="a", secret=b"b", controller_address="elsewhere.example:1")
    assert not links.login_of(base64.urlsafe_b64encode(forged.SerializeToString()).decode()).controller_address
    for key in ("", "é", "AAAA", "x" * 5):
        with pytest.raises(Untrusted):
            links.login_of(key)
