"""A real Valkey, set up as the manual says."""

import shutil
import socket
import subprocess

from .paths import program
from .process import Process, free_port
from .waiting import eventually

DURABLE = ["--appendonly", "yes", "--appendfsync", "always", "--maxmemory-policy", "noeviction"]


class Valkey:
    """`options` are the server's own. With `tls`, that is spoken on `tls_port` too."""

    def __init__(self, folder, *options, password=None, tls=None):
        self.data, self.port, self.tls_port = folder / "data", free_port(), free_port()
        self.data.mkdir()
        self._options, self._login = list(options), []
        self.url = f"redis://127.0.0.1:{self.port}"
        if password:
            self._options += ["--requirepass", password]
            self._login = ["--no-auth-warning", "--pass", password]
        for name, value in (tls and tls | {"port": self.tls_port} or {}).items():
            self._options += [f"--tls-{name}", value]
        self.start()

    def start(self):
        where = ["--bind", "127.0.0.1", "--port", self.port, "--dir", self.data, "--save", ""]
        command = [program("valkey-server"), *where, *DURABLE, *self._options]
        self.process = Process(command, stdout=subprocess.DEVNULL)

        def answers():
            assert self.process.poll() is None, self.process.log
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0 and self("PING") == "PONG"

        eventually(answers)

    def __call__(self, *command, stdin=b""):
        """Runs a command, and gives its answer as text."""
        client = [program("valkey-cli"), "-p", str(self.port), *self._login, "--raw"]
        done = subprocess.run(
            [*client, *map(str, command)], input=stdin, capture_output=True, check=True
        )
        return done.stdout.decode(errors="replace").strip()

    def names(self, pattern="*"):
        return sorted(self("KEYS", pattern).splitlines())

    def kill(self):
        self.process.kill()
        self.process.stop()

    def back_up(self):
        shutil.copytree(self.data, self.data.with_name("backup"))

    def restore(self):
        """Starts again with the data of `back_up`."""
        self.kill()
        shutil.rmtree(self.data)
        shutil.copytree(self.data.with_name("backup"), self.data)
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
