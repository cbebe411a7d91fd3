"""Scripts from Windows editors and web pages run as their authors meant."""

import pytest

PASTED = '#!/bin/bash\n#SBATCH\xa0\u2013job-name=\u201cmy run\u201d\n#STOKER \u2013o run.log\necho "$SLURM_JOB_NAME"\n'


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_pasted_script_saved_on_windows_runs(cluster, encoding):
    (cluster.work / "job.sh").write_bytes(PASTED.replace("\n", "\r\n").encode(encoding))
    cluster.run("sbatch", "--wait", "job.sh")
    assert (cluster.work / "run.log").read_bytes() == b"my run\n"


def test_the_command_line_overrides_a_placeholder_in_the_header(cluster):
    (cluster.work / "job.sh").write_text("#!/bin/sh\n#SBATCH --array=1-$COUNT -o %a.log\n")
    refusal = cluster.run("sbatch", "job.sh", check=False)
    assert refusal.returncode == 1
    assert "line 2: Invalid job array specification" in refusal.stderr
    cluster.run("sbatch", "--wait", "--array=1-2", "job.sh")
    assert sorted(path.name for path in cluster.work.glob("*.log")) == ["1.log", "2.log"]
