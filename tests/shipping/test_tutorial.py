"""The tutorial and the README's first steps, run line by line as a reader would."""

import os
import re
import subprocess
from functools import partial

import pytest
import yaml

from harness import ROOT, Service, eventually, free_port
from harness.transports import StdioClient
from harness.waiting import PATIENCE

BLOCK = re.compile(r"^```(console|yaml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
STARTER_PORT = "8090"
# A command whose output on the page has one of these is meant to fail.
REFUSALS = re.compile("Unknown tool|no: deny|has not run")
# These may be ahead of a server that is starting, or of the log's writer.
LAGGING = ("remora tools", "remora logs")


class Reader:
    """Somebody at a terminal, in an empty folder. Their gateway gets a free port."""

    def __init__(self, remora):
        self.remora = remora
        self.port = str(free_port())
        self.printed = ""
        remora.env["PATH"] = f"{os.path.dirname(remora.binary)}:{remora.env['PATH']}"
        remora.env["REMORA_STATE_DIR"] = str(remora.state)

    def follow(self, page):
        for kind, block in BLOCK.findall(page.replace(STARTER_PORT, self.port)):
            if kind == "yaml":
                self.edit(yaml.safe_load(block))
                continue
            for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                command, *shown = step.splitlines()
                self.wait_for_reload()
                if command.startswith(LAGGING):
                    eventually(partial(self.run, command, shown))
                else:
                    self.run(command, shown)

    def run(self, command, shown):
        """In the lines that the page shows, `…` and `ID` stand for any text."""
        self.type(command, fails=any(map(REFUSALS.search, shown)))
        for line in shown:
            pattern = ".*".join(map(re.escape, re.split(r"…|\bID\b", line)))
            found = re.search(f"^{pattern}$", self.printed, re.MULTILINE)
            assert found, f"`{command}` printed no `{line}`:\n{self.printed}"
        return True

    def edit(self, keys):
        """A block replaces the keys that it has, and leaves the rest of the file."""
        self.remora.write(yaml.safe_load(self.remora.config.read_text()) | keys)

    def wait_for_reload(self):
        if self.remora.daemon:
            saved = self.remora.run("validate", "--hash").stdout.strip()
            eventually(lambda: self.remora.status()["config_hash"] == saved)

    def type(self, line, fails):
        remora = self.remora
        command = line.partition("  #")[0].strip()
        if command == "remora serve":
            remora.daemon = Service(command.split(), remora.env, cwd=remora.folder)
            remora.url, self.printed = remora.daemon.url, remora.log
            remora.wait_for("time")
        elif exported := re.fullmatch(r"export (\w+)=\$\((.*)\)", command):
            remora.env[exported[1]] = self.shell(exported[2], fails).strip()
        elif command.endswith(" ID"):
            self.printed = self.shell(command.removesuffix("ID") + self.printed.split()[0], fails)
        else:
            self.printed = self.shell(f"{{ {command}; }} 2>&1", fails)
        if command == "remora init":
            remora.write(remora.config.read_text().replace(STARTER_PORT, self.port))

    def shell(self, command, fails):
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            env=os.environ | self.remora.env,
            cwd=self.remora.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=4 * PATIENCE,
        )
        assert done.returncode == int(fails), f"{command}\n{done.stdout}{done.stderr}"
        return done.stdout

    def client_entry(self):
        return yaml.safe_load((self.remora.folder / ".mcp.json").read_text())["mcpServers"][
            "remora"
        ]


@pytest.fixture
def reader(remora, registries):
    return Reader(remora)


def test_the_tutorial_works_as_written(remora, reader):
    reader.follow((ROOT / "docs/tutorial.md").read_text())

    assert reader.client_entry()["headers"] == {"Authorization": "Bearer ${REMORA_KEY}"}
    remora.run("validate", "--strict")


def test_the_readmes_first_steps_lead_to_a_tool(remora, reader):
    reader.follow((ROOT / "README.md").read_text().partition("\n## ")[0])

    entry = reader.client_entry()
    command = [entry["command"], *entry["args"]]
    client = remora.adopt(StdioClient(command, env=remora.env, cwd=remora.folder))
    eventually(lambda: "time__get_current_time" in client.names())
    assert "Asia/Tokyo" in str(client.call("time__get_current_time", {"timezone": "Asia/Tokyo"}))
