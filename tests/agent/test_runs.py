import os
import shutil
import subprocess
import sys
from dataclasses import fields

import pytest

from stoker.errors import StokerError
from stoker_agent.runs import caches, environments, guest, results
from stoker_agent.runs.indexes import uv_settings
from stoker_agent.runs.plan import Plan
from stoker_agent.runs.recipes import named_content, read_recipe


def write(top, files):
    for name, content in files.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def plan_in(user, job="1", node_index=0):
    (user / "jobs" / job / "logs").mkdir(parents=True)
    blank = dict.fromkeys((field.name for field in fields(Plan)), "")
    own = {"top": str(user / "jobs" / job), "node_index": node_index, "worker_logs": str(user / "workers"), "logs": {}}
    return Plan(**blank | own)


@pytest.mark.parametrize(
    ("files", "lists"),
    [
        ({"pyproject.toml": "[tool.ruff]\nline-length = 1\n[project]\ndependencies = []", "uv.lock": ""}, []),
        ({"requirements.txt": "# none yet\n\n"}, []),
        ({"requirements.txt": "numpy\r\n".encode("utf-16"), "pyproject.toml": "[tool.ruff]"}, ["requirements.txt"]),
        ({"pyproject.toml": "\ufeff[project]\r\ndependencies = ['numpy']"}, ["pyproject.toml"]),
        ({"pyproject.toml": "[tool.poetry.dependencies]\npython = '3'\nnumpy = '*'"}, ["pyproject.toml"]),
        (
            {"pyproject.toml": "project.dependencies = ['numpy']", "uv.lock": "", "requirements.txt": "numpy"},
            ["pyproject.toml", "uv.lock"],
        ),
    ],
)
def test_which_files_list_packages(tmp_path, files, lists):
    write(tmp_path, files)
    assert read_recipe(tmp_path, "").package_lists == lists


@pytest.mark.parametrize(
    ("files", "is_plain"),
    [
        ({"requirements.txt": "numpy\r\nstoker\r\ntorch"}, True),
        ({"requirements.txt": "stoker @ file:///home/ada/stoker"}, True),
        ({"requirements.txt": "stoker @ git+https://git.lab.example/stoker\nstoker-plots\n# stoker"}, False),
        ({"pyproject.toml": "project.dependencies = ['Stoker>=0.1']"}, True),
        ({"pyproject.toml": "project.dependencies = ['stoker']\ntool.uv.sources.stoker.path = 'vendor'"}, False),
    ],
)
def test_stoker_is_noticed_where_no_source_is_given_for_it(tmp_path, files, is_plain):
    write(tmp_path, files)
    assert read_recipe(tmp_path, "").lists_plain_stoker == is_plain


@pytest.mark.parametrize(("text", "cause"), [("a = 1\n[project", "line 2|end of document"), ("project = 3", "tables")])
def test_a_broken_pyproject_is_named(tmp_path, text, cause):
    write(tmp_path, {"pyproject.toml": text})
    with pytest.raises(StokerError, match=f"pyproject.toml.*({cause})"):
        read_recipe(tmp_path, "")


def test_an_environment_depends_on_the_files_that_its_recipe_names(tmp_path):
    listed = {"requirements.txt": "-r deps/a.txt  # not train.py.\n", "deps/a.txt": "-rb.txt\n--find-links=wheels"}
    write(tmp_path, listed | dict.fromkeys(["deps/b.txt", "wheels/x.whl", "train.py", "install.R"], ""))
    text = read_recipe(tmp_path, "Rscript ./install.R /etc/passwd ../other").text
    before = named_content(tmp_path, text, "whole")
    assert set(before) == {*listed, "deps/b.txt", "wheels", "install.R"}
    write(tmp_path, {"wheels/x.whl": "changed"})
    assert named_content(tmp_path, text, "whole") != before
    assert named_content(tmp_path, "pip install -e .", "whole") == {".": "whole"}


def test_pips_settings_reach_uv_unless_it_has_its_own(tmp_path):
    write(tmp_path, {"pip.conf": "[global]\nindex-url = file:///\ntrusted_host = a\n  b"})
    variables = {"PIP_CONFIG_FILE": str(tmp_path / "pip.conf"), "HOME": str(tmp_path), "PIP_NO_INDEX": "true"}
    variables |= {"PIP_FIND_LINKS": f"{tmp_path} {tmp_path}/absent wheels", "UV_DEFAULT_INDEX": "mine"}
    added, options = uv_settings(variables, with_files=True)
    assert (added["UV_FIND_LINKS"], added["UV_INSECURE_HOST"]) == (f"{tmp_path},wheels", "a b")
    assert "UV_INDEX_URL" not in added and options == ["--no-index"]


def test_results_are_what_is_new_and_no_file_hides_another(tmp_path):
    plan = plan_in(tmp_path, node_index=1)
    top = tmp_path / "jobs" / "1"
    write(top / "work", {"same.py": "", "edited.py": ""})
    results.save_baseline(plan, results.stamps(plan.folder.work))
    write(top / "work", dict.fromkeys(["edited.py", "model", "plots", "__pycache__/a.pyc", "venv/pyvenv.cfg"], "new"))
    write(top, dict.fromkeys(["logs/execution.log", "output/execution.log", "output/model", "output/plots/a"], ""))
    write(tmp_path / "workers", {"stdout-0.txt": "", "stdout-1.txt": ""})
    os.mkfifo(top / "output" / "pipe")
    own = ["execution.log", "stdout-0.txt", "output/execution.log", "model", "plots/a", "edited.py"]
    own += ["working-directory/model", "working-directory/plots"]
    assert set(results.gather(plan)) == {"stdout-1.txt", *(f"node-1/{name}" for name in own)}


def test_a_full_cache_loses_the_environments_that_no_run_has(tmp_path, monkeypatch):
    monkeypatch.setattr(caches, "_SHARE_OF_DISK", 0)
    plans = [plan_in(tmp_path, job) for job in "123"]
    kept, dropped = (environments.use(plan, plan.top, lambda top: write(top, {"a": "a"})) for plan in plans[:2])
    shutil.rmtree(plans[1].top)
    newest = environments.use(plans[2], "newest", lambda top: write(top, {"a": "a"}))
    assert [environment.exists() for environment in (kept, dropped, newest)] == [True, False, True]


def test_the_least_recently_used_go_first():
    items = {"new": caches.Item(3, 10), "old": caches.Item(1, 10), "middling": caches.Item(2, 10)}
    assert (caches.least_used(items, 11), caches.least_used(items, 0)) == (["old", "middling"], [])


def test_the_guest_hurries_writers_and_lets_another_sitecustomize_run(tmp_path):
    writer = "class SummaryWriter:\n def __init__(self, logdir=None, flush_secs=120, suffix=''): print(flush_secs)"
    write(tmp_path, {"theirs/tensorboardX/writer.py": writer, "theirs/sitecustomize.py": "print('theirs')"})
    write(tmp_path, {"ours/fallback/stoker.py": ""})
    shutil.copy(guest.__file__, tmp_path / "ours" / "sitecustomize.py")
    program = "from tensorboardX.writer import SummaryWriter as W; W(); W(flush_secs=7)"
    variables = {"PYTHONPATH": f"{tmp_path}/ours:{tmp_path}/theirs"}
    assert subprocess.check_output([sys.executable, "-c", program], env=variables).split() == [b"theirs", b"1", b"7"]
