"""A short soak. The rest of this folder holds the checks, and runs for ten minutes by default."""

import subprocess
import sys

from harness import ROOT


def test_no_answer_is_crossed_lost_or_run_twice_while_things_break():
    options = ["--seconds=9", "--rate=150", "--streams=150", "--largest=1", "--memory=32"]
    # Time is for a release build on a quiet machine.
    options += ["--siege=0.5", "--p99=inf"]
    done = subprocess.run(
        [sys.executable, "-m", "soak", *options], cwd=ROOT / "tests", capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "memory and descriptors are flat" in done.stdout
