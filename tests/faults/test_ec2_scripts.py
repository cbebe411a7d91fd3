"""deploy/ec2 against moto and a stand-in for the metadata service, both on loopback."""

import asyncio
import base64
import gzip
import json
import os
import subprocess
import sys
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import boto3
import pytest
from moto.server import ThreadedMotoServer

from stoker.errors import StokerError
from stoker.layout import Layout
from stoker_protos.pools_pb2 import PoolSpec
from stoker_scheduler.providers.command import CommandProvider
from stoker_scheduler.providers.interface import Site

SCRIPTS = Path(__file__).parents[2] / "deploy" / "ec2"
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAdaAdaAda ada"


@pytest.fixture
def ec2(monkeypatch):
    """Neither this process nor a script can find a real endpoint, or anyone's credentials."""
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = "http://{}:{}".format(*server.get_host_and_port())
    variables = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_REGION": "eu-west-1",
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "PATH": f"{Path(sys.executable).parent}:{os.defpath}",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    yield boto3.Session("testing", "testing", region_name="eu-west-1").client("ec2", endpoint_url=endpoint)
    server.stop()


def test_instances_are_made_once_listed_by_cluster_and_pool_and_terminated(tmp_path, ec2):
    image = ec2.describe_images()["Images"][0]["ImageId"]
    ec2.create_launch_template(LaunchTemplateName="gpu", LaunchTemplateData={"ImageId": image})

    def provider(cluster="ours", pool="burst", **variables):
        options = {"scripts": str(SCRIPTS), "EC2_INSTANCE_TYPE": "g5.xlarge", **variables}
        spec = PoolSpec(name=pool, options=options, ssh_keys=[KEY], setup_script=b"echo set up")
        return CommandProvider(spec, Site("lab", Layout(tmp_path / cluster)))

    def running():
        found = ec2.describe_instances(Filters=[{"Name": "instance-state-name", "Values": ["running"]}])
        return [instance for reservation in found["Reservations"] for instance in reservation["Instances"]]

    async def story():
        ours = provider(EC2_LAUNCH_TEMPLATE="gpu", EC2_SPOT="yes", notice=str(SCRIPTS / "notice"))
        await ours.create("burst-1", "first-token")
        await ours.create("burst-1", "first-token")
        [first] = running()
        tags = {tag["Key"]: tag["Value"] for tag in first["Tags"]}
        assert (tags["stoker:cluster"], tags["stoker:pool"], tags["Name"]) == ("lab", "burst", "burst-1")
        assert (first["InstanceType"], first["ImageId"], first["InstanceLifecycle"]) == ("g5.xlarge", image, "spot")
        assert "first-token" not in str(first)
        data = ec2.describe_instance_attribute(InstanceId=first["InstanceId"], Attribute="userData")["UserData"]
        boot = gzip.decompress(base64.b64decode(data["Value"])).decode()
        assert boot.startswith("#!/bin/sh\n") and "token=first-token\n" in boot and KEY in boot

        strangers = provider(cluster="theirs", EC2_IMAGE=image), provider(pool="other", EC2_IMAGE=image)
        await asyncio.gather(ours.create("burst-1", "second-token"), *(it.create("burst-1", "x") for it in strangers))
        assert len(running()) == 3 and first["InstanceId"] not in str(running())
        assert await ours.list() == {"burst-1": None}
        await asyncio.gather(ours.delete("burst-1"), ours.delete("burst-2"))
        assert (await ours.list(), len(running())) == ({}, 2)
        with pytest.raises(StokerError, match=r"status 1: An error occurred \(InvalidSubnetID.NotFound\)"):
            await provider(EC2_IMAGE=image, EC2_SUBNET="subnet-0").create("burst-1", "third-token")

    asyncio.run(story())


class Metadata(BaseHTTPRequestHandler):
    """As version 2 of the service, it answers only those who have fetched a token."""

    def do_PUT(self):
        self.answer(200 if self.headers["X-aws-ec2-metadata-token-ttl-seconds"] else 400, "session")

    def do_GET(self):
        if self.headers["X-aws-ec2-metadata-token"] != "session":
            self.answer(401, "")
        else:
            is_found = self.path == "/latest/meta-data/spot/instance-action" and self.server.action
            self.answer(200 if is_found else 404, self.server.action)

    def answer(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())


def test_the_notice_script_prints_the_seconds_that_are_left_once_there_is_a_notice():
    def asked(action):
        server.action = action
        environ = {"AWS_EC2_METADATA_SERVICE_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        result = subprocess.run([sys.executable, SCRIPTS / "notice"], env=environ, capture_output=True, text=True)
        return result.returncode, result.stdout

    with HTTPServer(("127.0.0.1", 0), Metadata) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        due = f"{datetime.now(UTC) + timedelta(seconds=120):%Y-%m-%dT%H:%M:%SZ}"
        quiet, warned, confused = asked(""), asked(json.dumps({"action": "terminate", "time": due})), asked("<html>")
        server.shutdown()
    assert (quiet, confused) == ((0, ""), (1, ""))
    assert 0 < int(warned[1]) <= 120
