import subprocess
import sys
from pathlib import Path

from benchmarks.compare import Target


def test_a_figure_is_held_against_its_peers_and_not_judged_without_it():
    half = Target("Slurm", most=0.5)
    assert half.verdict({"Stoker": 20, "Slurm": 40}) == "0.5 of Slurm; at most 0.5: met"
    assert half.verdict({"Stoker": 21, "Slurm": 40}).endswith("MISSED")
    assert half.verdict({"Stoker": 21}) == ""
    assert Target(least=200).verdict({"Stoker": 199}) == "at least 200: MISSED"


def test_an_array_is_timed_beside_the_floor_on_a_cluster_of_its_own():
    command = [sys.executable, "-m", "benchmarks.compare", "array_per_s", "--alone", "--rounds=1", "--tasks=10"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [line.split()[0] for line in done.stdout.splitlines()[:3]] == ["array_per_s", "Stoker", "xargs"]
