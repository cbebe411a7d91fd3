"""Telling whose a TCP socket is."""

import os
import socket
from ipaddress import ip_address

import pytest

from stoker import tcp

LOOPBACK = ip_address("127.0.0.1")


@pytest.mark.parametrize("host", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_a_connection_has_an_owner_while_it_is_open(host):
    with socket.create_server((str(LOOPBACK), 0)) as server:
        port = server.getsockname()[1]
        assert [(each.local, each.uid) for each in tcp.listeners_on(port)] == [((LOOPBACK, port), os.geteuid())]
        try:
            client = socket.create_connection((host, port))
        except OSError:
            pytest.skip("needs IPv6")
        with client:
            ends = (LOOPBACK, client.getsockname()[1]), (LOOPBACK, port)
            assert tcp.owner_of(*ends) == os.geteuid()
        assert tcp.owner_of(*ends) is None
    assert tcp.listeners_on(port) == []
