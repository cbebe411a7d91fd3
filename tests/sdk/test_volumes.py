import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker import rclone
from stoker.errors import StokerError
from stoker.volumes import Bucket, Export, Folder, Remote, parse_uri, parse_volume, volume_holding, writes_to_store
from stoker_protos.job_pb2 import Job, Volume
from tests.support.cluster import need


@pytest.mark.parametrize(
    ("text", "source", "target", "read_only"),
    [
        ("datasets:/data/:ro", "datasets", b"/data", True),
        ("/srv/a:b:/mnt/x:rw", "/srv/a:b", b"/mnt/x", False),
        ("s3://b/p?endpoint=http://minio:9000:/mnt", "s3://b/p?endpoint=http://minio:9000", b"/mnt", False),
        ("filer:/home/ada:/mnt", "filer:/home/ada", b"/mnt", False),
        ("drive::/mnt", "drive:", b"/mnt", False),
    ],
)
def test_a_volume_and_its_target(text, source, target, read_only):
    assert parse_volume(text) == Volume(source=source, target=target, read_only=read_only)


@pytest.mark.parametrize(
    ("uri", "place"),
    [
        ("/srv/data", Folder("/srv/data")),
        ("nfs://filer/vol/a", Export("filer", "/vol/a")),
        ("nfs://[::1]:2050/a?version=3&mountport=20048", Export("[::1]", "/a", 2050, 20048, "3")),
        ("s3://bucket/runs/a@b/", Bucket("bucket", "runs/a@b")),
        ("oss://b?endpoint=oss.lab.example", Bucket("b", "", {"provider": "Alibaba", "endpoint": "oss.lab.example"})),
        ("my drive:a,b", Remote("my drive", "a,b")),
    ],
)
def test_every_kind_of_uri(uri, place):
    assert parse_uri(uri) == place


@pytest.mark.parametrize(
    "uri",
    [
        "s3://key:hunter2@bucket",
        "s3://key:hun/ter2@bucket/path",
        "s3://bucket?secret_access_key=hunter2",
        "s3://bucket?hunter2",
        "s3://bucket?endpoint=https://key:hunter2@minio",
        ":s3,secret_access_key=hunter2:bucket",
        "mine,pass=hunter2:folder",
    ],
)
def test_a_credential_is_refused_and_not_repeated(uri):
    with pytest.raises(StokerError, match="may not hold a credential") as refusal:
        parse_volume(f"{uri}:/mnt")
    assert "ter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("s3://bucket", "NAME_OR_URI:/path"),
        ("data:mnt", "NAME_OR_URI:/path"),
        ("./data:/mnt", "is not a volume's name"),
        ("gs://bucket:/mnt", "'gs://' is no kind of volume"),
        ("s3://bucket/../other:/mnt", "may not have .."),
        ("nfs://filer:/mnt", "nfs://HOST/PATH"),
        ("nfs://-o/x:/mnt", "nfs://HOST/PATH"),
        ("nfs://filer/x?version=3,suid:/mnt", "as in version=4.1"),
        ("--config:x:/mnt", "is not a volume's name"),
        ("/a\nb:/mnt", "printable"),
        ("data:/mnt/..", "cannot be mounted at '/'"),
        ("data:/proc/1", "cannot be mounted at"),
    ],
)
def test_a_mistake_says_what_would_work(text, message):
    with pytest.raises(StokerError, match=message):
        parse_volume(text)


@given(st.lists(st.sampled_from(["s3://", "nfs://", "a", "1", "\udcff", *":/?=&@,[]", ":/m", "version", "mountport"])))
def test_anything_is_read_or_refused(words):
    with contextlib.suppress(StokerError):
        parse_volume("".join(words))


def test_only_a_writable_store_has_to_be_flushed():
    quiet = [Volume(uri="/srv"), Volume(uri="nfs://filer/x"), Volume(uri="s3://b", read_only=True)]
    assert not writes_to_store(Job(volumes=quiet))
    assert writes_to_store(Job(volumes=[*quiet, Volume(uri="drive:")]))


def test_a_path_lies_in_the_innermost_volume():
    job = Job(volumes=[Volume(target=b"/mnt"), inner := Volume(target=b"/mnt/in")])
    assert volume_holding(job, b"/mnt/in//logs/7.out") == (inner, b"logs/7.out")
    assert volume_holding(job, b"/mnt/../mntx/log") is None


def test_a_buckets_settings_come_from_its_uri_and_then_the_variables():
    need("rclone")
    environ = {"AWS_ENDPOINT_URL": "http://all", "AWS_ENDPOINT_URL_S3": "http://s3", "AWS_REGION": "near"}
    access = rclone.as_user(parse_uri("s3://b/p?region=far"), environ)
    settings = {name: value for name, value in access.environment.items() if name.startswith("RCLONE_S3_")}
    assert (access.top, access.environment["AWS_EC2_METADATA_DISABLED"]) == (":s3:b/p", "true")
    assert settings == {
        "RCLONE_S3_ENDPOINT": "http://s3",
        "RCLONE_S3_REGION": "far",
        "RCLONE_S3_PROVIDER": "Other",
        "RCLONE_S3_ENV_AUTH": "true",
    }


def test_an_oss_bucket_is_never_looked_for_at_amazon():
    with pytest.raises(StokerError, match="its server is not named"):
        rclone.as_user(parse_uri("oss://b"), {})


def test_a_complaint_is_one_line_without_secrets():
    access = rclone.Access("rclone", "r:", {"RCLONE_CONFIG_R_PASS": "hunter2"})
    log = b"""2030/01/01 00:00:00 NOTICE: earlier
2030/01/01 00:00:01 Failed to lsf with 2 errors: last error was: Get "https://me:pw@host/c?sig=abc":
\thunter2 is wrong
"""
    assert access.complaint(log, 1) == 'Get "https://host/c": $RCLONE_CONFIG_R_PASS is wrong'
