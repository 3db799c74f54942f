"""A local server cannot read the gateway's variables in /proc."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import Remora, eventually, program
from harness.paths import BINARY
from harness.peers import local

NOBODY = ["--reuid=65534", "--regid=65534", "--clear-groups"]
PTRACE = ["--inh-caps=+sys_ptrace", "--ambient-caps=+sys_ptrace"]
# Reads its own variables, and those of the gateway and the gateway's other children.
SERVER = """
for status in $(grep -l "^PPid:.$PPID\\$" /proc/[0-9]*/status) /proc/$PPID/status; do
  tr '\\0' '\\n' < $(dirname $status)/environ
done > seen.draft 2>&1
true < /proc/$PPID/mem && echo MEMORY >> seen.draft
mv seen.draft seen
"""


class Lowered(Remora):
    """Started through `setpriv`, from a copy of the binary that any user can run."""

    def __init__(self, folder, flags):
        super().__init__(folder)
        # So long that the socket is reached through /proc/self.
        self.state = folder / ("state" * 20)
        self.prefix = [program("setpriv"), *flags, shutil.copy(BINARY, folder)]

    def command(self, *arguments):
        return [*self.prefix, *super().command(*arguments)[1:]]


@pytest.fixture(
    params=[[], PTRACE, NOBODY, NOBODY + PTRACE],
    ids=["own", "own-ptrace", "nobody", "nobody-ptrace"],
)
def lowered(request):
    if subprocess.run([program("setpriv"), *request.param, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot give a process those rights")
    with tempfile.TemporaryDirectory() as folder, Lowered(Path(folder), request.param) as remora:
        os.chmod(folder, 0o777)
        remora.env["GATEWAY_SECRET"] = "hunter2"
        server = local("nosy", ["sh", "-c", SERVER]) | {"env": {"OWN": "mine"}}
        remora.write({"servers": [server]})
        yield remora


def assert_nothing_seen(remora):
    seen = eventually((remora.folder / "seen").exists) and (remora.folder / "seen").read_text()
    assert "OWN=mine" in seen and "Permission denied" in seen
    assert "hunter2" not in seen and "MEMORY" not in seen


def test_a_server_of_the_daemon_reads_nothing_of_it(lowered):
    assert_nothing_seen(lowered.serve())
    assert lowered.status()["generation"] == 1 and "warning" not in lowered.log
    assert lowered.daemon.open_files() > 3 and lowered.daemon.memory() > 0


@pytest.mark.parametrize("command", ["tools", "lock"])
def test_nor_does_a_server_of_a_command(lowered, command):
    lowered.run(command, expect=None)
    assert_nothing_seen(lowered)
