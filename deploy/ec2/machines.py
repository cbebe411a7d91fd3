"""A pool's EC2 instances, for the `command` provider. docs/providers.md has the variables."""

import gzip
import hashlib
import os
import sys
from pathlib import Path

try:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
except ImportError:
    sys.exit(f"{sys.executable} has no boto3: install python3-boto3, or give the pool a PATH whose python3 has it")

NODE_TAG = "stoker:node"
# One that is stopped still pays for its disks.
ALIVE = ["pending", "running", "stopping", "stopped"]
MAX_USER_DATA_BYTES = 16 << 10


def create(ec2, node):
    """Asked twice with one join token, it makes one instance. Any other of that name can no longer join, and goes."""
    request = hashlib.sha256(sys.stdin.buffer.read()).hexdigest()
    found = instances(ec2, node)
    terminate(ec2, [instance for instance in found if tags_of(instance).get("stoker:request") != request])
    if any(tags_of(instance).get("stoker:request") == request for instance in found):
        return
    tags = pool_tags() | {NODE_TAG: node, "Name": node, "stoker:cluster": setting("STOKER_CLUSTER")}
    tagging = [{"Key": key, "Value": value} for key, value in (tags | {"stoker:request": request}).items()]
    ec2.run_instances(
        MinCount=1,
        MaxCount=1,
        # For the seconds in which a new instance is not listed yet.
        ClientToken=request,
        UserData=user_data(),
        # Tagged as it is made, so that no crash leaves one that `list` cannot find.
        TagSpecifications=[{"ResourceType": kind, "Tags": tagging} for kind in ("instance", "volume")],
        InstanceInitiatedShutdownBehavior="terminate",
        **hardware(),
    )


def delete(ec2, node):
    terminate(ec2, instances(ec2, node))


def list_nodes(ec2):
    for node in sorted({tags_of(instance).get(NODE_TAG, "") for instance in instances(ec2)} - {""}):
        print(node)


def hardware():
    settings = {}
    if template := os.environ.get("EC2_LAUNCH_TEMPLATE"):
        settings["LaunchTemplate"] = {
            "LaunchTemplateId" if template.startswith("lt-") else "LaunchTemplateName": template
        }
    for variable, key in (("EC2_IMAGE", "ImageId"), ("EC2_INSTANCE_TYPE", "InstanceType")):
        if not template or os.environ.get(variable):
            settings[key] = setting(variable)
    if subnet := os.environ.get("EC2_SUBNET"):
        settings["SubnetId"] = subnet
    if groups := os.environ.get("EC2_SECURITY_GROUPS"):
        settings["SecurityGroupIds"] = [group.strip() for group in groups.split(",")]
    spot = os.environ.get("EC2_SPOT", "no").lower()
    if spot not in ("yes", "true", "1", "no", "false", "0"):
        sys.exit("EC2_SPOT must be yes or no")
    if spot in ("yes", "true", "1"):
        # A request that persists would start machines which the pool has not asked for.
        once = {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"}
        settings["InstanceMarketOptions"] = {"MarketType": "spot", "SpotOptions": once}
    return settings


def user_data():
    """cloud-init unpacks it, and runs it as root at the first boot."""
    packed = gzip.compress(Path(setting("STOKER_BOOT_SCRIPT")).read_bytes(), mtime=0)
    if len(packed) > MAX_USER_DATA_BYTES:
        sys.exit("the set-up script is too long for EC2's 16 KB of user data: have it fetch the rest")
    return packed


def instances(ec2, node=None):
    tags = pool_tags() | ({NODE_TAG: node} if node else {})
    filters = [{"Name": f"tag:{key}", "Values": [value]} for key, value in tags.items()]
    filters.append({"Name": "instance-state-name", "Values": ALIVE})
    pages = ec2.get_paginator("describe_instances").paginate(Filters=filters)
    return list(pages.search("Reservations[].Instances[]"))


def terminate(ec2, doomed):
    if doomed:
        ec2.terminate_instances(InstanceIds=[instance["InstanceId"] for instance in doomed])


def pool_tags():
    return {"stoker:cluster-id": setting("STOKER_CLUSTER_ID"), "stoker:pool": setting("STOKER_POOL")}


def tags_of(instance):
    return {tag["Key"]: tag["Value"] for tag in instance.get("Tags", ())}


def setting(variable):
    return os.environ.get(variable) or sys.exit(f"{variable} is not set: see docs/providers.md")


def main(action):
    region = os.environ.get("AWS_REGION") or None
    config = Config(connect_timeout=10, read_timeout=30, retries={"mode": "standard"})
    try:
        # Debian's boto3 is older than these two variables.
        ec2 = boto3.client("ec2", region, endpoint_url=os.environ.get("AWS_ENDPOINT_URL") or None, config=config)
        action(ec2, *sys.argv[1:])
    except (BotoCoreError, ClientError) as error:
        sys.exit(" ".join(str(error).split()))
