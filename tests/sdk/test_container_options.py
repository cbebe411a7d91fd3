"""The options for containers and volumes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stoker import pitfalls
from stoker.directives import job_request, with_directives
from stoker.errors import StokerError
from stoker.options.job import parse_sbatch, parse_srun
from stoker.options.job.summary import summarize
from stoker.text import encode
from stoker_protos.job_pb2 import JobRequest

IMAGE = "--container-image=busybox"


def header(*lines):
    return encode("#!/bin/sh\n" + "".join(f"#SBATCH {line}\n" for line in lines))


def sbatch(line, *directives, **environ):
    return with_directives(header(*directives), parse_sbatch(line.split(), environ, 0)[0])


def step(line, **environ):
    return parse_srun([*line.split(), "true"], {"SLURM_JOB_ID": "7"} | environ, 0)[0]


def mounts(options):
    return [(mount.source, mount.target, *mount.flags) for mount in options.request.container_mounts]


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        (
            "--container-name=train:exec --container-workdir=/w/",
            {"container_name": "train", "container_workdir": b"/w"},
        ),
        ("--container-env=A,B --container-env=B,C", {"container_env": ["A", "B", "C"]}),
        ("--container-mount-home --container-remap-root", {"container_mount_home": True, "container_remap_root": True}),
        ("--container-entrypoint --no-container-entrypoint", {"container_entrypoint": False}),
        ("--container-readonly", {"container_writable": False}),
        ("--retain-allocation --container-id=x", {"retain_allocation": True}),
        ("--volume data:/d:ro", {"volumes": [{"source": "data", "target": b"/d", "read_only": True}]}),
    ],
)
def test_options_fill_the_request(line, fields):
    assert sbatch(f"{IMAGE} {line}").request == JobRequest(container_image=b"busybox", **fields)


@pytest.mark.parametrize(
    ("line", "phrase"),
    [
        ("--container-image=", "Invalid --container-image"),
        ("--container-image=Ubuntu", "lower case"),
        ("--container=ubuntu:22.04", "use --container-image"),
        (f"--container=/bundle {IMAGE}", "mutually exclusive"),
        ("--container-mounts=data:/data", "begins with / or ./"),
        ("--container-mounts=/a:b", "not an absolute path"),
        ("--container-mounts=/a:/b/..", "container's root"),
        ("--container-mounts=/a:/b:suid", "not one of ro, rw"),
        ("--container-mounts=tmpfs:/b", "not supported as a source"),
        ("--container-mounts=" + ",".join(f"/{number}" for number in range(300)), "at most 256"),
        ("--container-env=A=1", "with --export"),
        ("--container-name=../x", "not a name"),
        ("--container-save=x.sqsh", "--container-save is not supported"),
        ("--container-unshare=net", "--container-unshare is not supported"),
        ("--volume=data", "Invalid --volume"),
    ],
    ids=lambda value: value[:40],
)
def test_refusals_say_what_would_work(line, phrase):
    with pytest.raises(StokerError, match=phrase):
        sbatch(line)


def test_mounts_add_up_and_the_command_line_wins_a_target():
    options = sbatch("--container-mounts=/new:/data,/same", IMAGE, "--container-mounts=/old:/data,./x:/x:ro+rprivate")
    assert mounts(options) == [(b"./x", b"/x", "ro", "rprivate"), (b"/new", b"/data"), (b"/same", b"/same")]


def test_the_controller_does_not_add_a_directives_mounts_again():
    directives = IMAGE, "--container-mounts=/a:/a", "--volume=data:/d"
    options = sbatch("--volume=more:/m", *directives)
    assert job_request(header(*directives), options.request, 0, options.zone) == options.request


def test_a_registrys_mark_is_escaped_in_a_directive():
    assert sbatch("", r"--container-image=reg.example\#a/b # why").request.container_image == b"reg.example#a/b"
    assert sbatch("", f"{IMAGE}#why").request.container_image == b"busybox"
    for registry in ("reg.example", "localhost:5000"):
        with pytest.raises(StokerError, match=r"line 2: .* write \\#"):
            sbatch("", f"--container-image={registry}#a/b")


def test_pyxiss_variables_are_read_either_way():
    environ = {"PYXIS_CONTAINER_IMAGE": "a", "PYXIS_CONTAINER_WRITABLE": "0", "PYXIS_CONTAINER_MOUNT_HOME": "no"}
    expected = JobRequest(container_image=b"a", container_writable=False, container_mount_home=False)
    assert sbatch("", "--container-mount-home", **environ).request == expected
    typed = sbatch("--container=/bundle --container-writable", **environ).request
    assert typed == JobRequest(container_bundle=b"/bundle", container_writable=True, container_mount_home=False)


def test_adjusting_no_container_is_warned_of_only_if_it_was_typed():
    options = sbatch("--container-workdir=/w", PYXIS_CONTAINER_MOUNTS="/a")
    assert options.request == JobRequest()
    assert options.warnings == ["--container-workdir has no effect without --container-image or --container-name"]


def test_a_step_in_its_jobs_container_has_only_what_is_typed():
    assert step("--container-workdir=/w", PYXIS_CONTAINER_MOUNTS="/a").request == JobRequest(container_workdir=b"/w")
    assert mounts(step(IMAGE, PYXIS_CONTAINER_MOUNTS="/a")) == [(b"/a", b"/a")]


def test_volumes_and_retention_are_the_jobs():
    with pytest.raises(StokerError, match="give it to sbatch or salloc"):
        step("--volume=data:/d")
    assert "has no effect on a step" in step("--retain=1h").warnings[0]


def test_check_spells_the_image_out_and_lets_mounts_repeat():
    directives = IMAGE, "--volume=a:/a:ro", "--volume=b:/b", "--retain-allocation"
    options = sbatch("", *directives)
    assert summarize(options) == {
        "retain GPUs": "yes",
        "container image": "docker.io/library/busybox:latest",
        "volumes": "a at /a (read-only), b at /b",
    }
    assert [pitfall.line for pitfall in pitfalls.in_options(header(*directives), options)] == [5]


def test_check_warns_of_a_log_that_is_named_as_the_container_sees_it():
    directives = IMAGE, "--container-mounts=/scratch/me:/work,/data", "-o /work/log", "-e /data/log"
    (pitfall,) = pitfalls.in_options(header(*directives), sbatch("", *directives))
    assert (pitfall.line, pitfall.text.split()[-1]) == (4, "'/scratch/me/log'")


@given(
    st.sampled_from(["", "-image", "-mounts", "-workdir", "-name", "-env"]),
    st.text("/.:,+#@=ro \0\udce9é", max_size=12),
)
def test_any_value_is_taken_or_refused(suffix, value):
    try:
        options, _ = parse_sbatch([f"--container{suffix}={value}"], {}, 0)
    except StokerError:
        return
    summarize(options)
