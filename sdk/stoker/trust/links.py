"""The console's sign-in links. One holds a secret that the controller trades, once, for a session's token."""

import base64

from google.protobuf.message import DecodeError

from stoker.errors import Untrusted
from stoker.trust.login import proof_of
from stoker_protos.access_pb2 import Login

PATH, PARAMETER = "/signin", "key"


def link_to(console_url: str, login: Login) -> str:
    return f"{console_url}{PATH}?{PARAMETER}={key_of(login)}"


def key_of(login: Login) -> str:
    """A word that is at home in a URL or a cookie. It does not say where the controller is, so it cannot mislead."""
    return base64.urlsafe_b64encode(proof_of(login)).decode().rstrip("=")


def login_of(key: str) -> Login:
    try:
        login = Login.FromString(base64.urlsafe_b64decode(key + "=="))
    except (ValueError, DecodeError):
        login = Login()
    if not login.token_id or not login.secret:
        raise Untrusted("that is no key")
    return Login(token_id=login.token_id, secret=login.secret)
