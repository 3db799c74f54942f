"""The real binary, with a configuration and a state folder of its own."""

import contextlib
import json
import os
import subprocess

import yaml

from .client import MODERN
from .paths import BINARY, program
from .process import Service
from .transports import HttpClient, SseClient, StdioClient
from .waiting import PATIENCE, eventually


class Remora:
    def __init__(self, folder):
        self.binary = BINARY
        self.launcher = []
        self.folder = folder
        self.config = folder / "remora.yaml"
        self.state = folder / "state"
        self.env = {"NO_COLOR": "1"}
        self.rlimits = {}
        self.daemon = None
        self._clients = contextlib.ExitStack()

    def write(self, content, name="remora.yaml"):
        """Saves text as it is, or anything else as YAML, in one step."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, str):
            content = yaml.safe_dump(json.loads(json.dumps(content, default=str)), sort_keys=False)
        draft = path.with_name(f".{path.name}.draft")
        draft.write_text(content)
        draft.replace(path)
        return path

    def command(self, *arguments):
        files = ["--config", self.config, "--state-dir", self.state]
        return [*self.launcher, self.binary, *files, *arguments]

    def run(self, *arguments, stdin="", env=None, expect=0):
        """Runs a command to its end. `expect` is its exit status, or None for any."""
        done = subprocess.run(
            self.command(*arguments),
            input=stdin,
            env=os.environ | self.env | (env or {}),
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
        )
        assert expect in (None, done.returncode), f"{done.returncode}: {done.stdout}{done.stderr}"
        return done

    def serve(self, config=None, *, env=None, listen="127.0.0.1:0", rlimits=None):
        """Starts the daemon, after writing `config`. With `listen=None` the file says where.

        `rlimits` has prlimit's names and values, as in `{"nofile": "256:1024", "as": 4 << 30}`.
        """
        if config is not None:
            self.write(config)
        self.env |= env or {}
        flags = ["--transport", "http", "--listen", listen] if listen else []
        command = self.command("serve", *flags)
        self.rlimits |= rlimits or {}
        if self.rlimits:
            limits = [f"--{name}={value}" for name, value in self.rlimits.items()]
            command = [program("prlimit"), *limits, *command]
        self.daemon = Service(command, self.env, cwd=self.folder)
        self.url = self.daemon.url
        return self

    def restart(self):
        self.daemon.stop()
        self.serve(listen=f"127.0.0.1:{self.daemon.port}")

    @property
    def log(self):
        return self.daemon.log

    def status(self):
        return json.loads(self.run("status", "--json", expect=None).stdout)

    def server(self, name):
        """One server's entry in the status."""
        return {server["name"]: server for server in self.status()["servers"]}[name]

    def wait_for(self, name, state="ready"):
        def reached():
            server = self.server(name)
            assert server["state"] == state, server
            return server

        return eventually(reached)

    @contextlib.contextmanager
    def reloading(self):
        """Waits, after the block, until the files that it changed are live."""
        before = self.status()["config_hash"]
        yield

        def applied():
            status = self.status()
            assert status["config_hash"] != before and not status["config_error"], status
            return True

        eventually(applied)

    def reload(self, content, name="remora.yaml"):
        with self.reloading():
            self.write(content, name)

    def http(self, path="/mcp", revision=MODERN, **options):
        return self.adopt(HttpClient(self.url + path, revision, **options))

    def sse(self, path="/sse", revision="2024-11-05", **options):
        return self.adopt(SseClient(self.url + path, revision, **options))

    def stdio(self, *arguments, revision=MODERN, env=None, **options):
        """A client of a new copy that serves the same file, or runs the command given."""
        command = self.command(*(arguments or ["serve", "--transport", "stdio"]))
        env = self.env | (env or {})
        return self.adopt(StdioClient(command, revision, env, self.folder, **options))

    def connect(self, transport, revision, server=None, **options):
        """A client on "http" or "sse", of everything or of one server."""
        path = {"http": "/mcp", "sse": "/sse"}[transport] + (f"/{server}" if server else "")
        return getattr(self, transport)(path, revision, **options)

    def adopt(self, client):
        """Shakes hands, and sees that the client is closed and its messages checked."""
        return self._clients.enter_context(client).shake_hands()

    def close_clients(self):
        self._clients.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.close_clients()
        finally:
            if self.daemon:
                self.daemon.stop()
                # pytest shows this only if the test failed.
                print(self.log[-8000:])
                assert "panicked at" not in self.log
