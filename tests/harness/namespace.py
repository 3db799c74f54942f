"""A network with nothing but loopback, for programs that would otherwise call their makers."""

import socket
import subprocess
import sys
import threading

import pytest

from .paths import program
from .process import Process

# Keeps the namespaces alive, and makes a socket in them for each family and type that it is sent.
HOLDER = """
import socket
channel = socket.socket(fileno=0)
channel.send(b"ready")
while request := channel.recv(2):
    with socket.socket(*request) as made:
        socket.send_fds(channel, [b"made"], [made.fileno()])
"""


class Namespace:
    """Network, mount and user namespaces, which need no privileges."""

    def __init__(self, folder):
        self._hosts = folder / "hosts"
        self._hosts.write_text("127.0.0.1 localhost\n")
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        unshare = [program("unshare"), "--map-root-user", "--net", "--mount"]
        with theirs:
            self._holder = Process([*unshare, sys.executable, "-Sc", HOLDER], stdin=theirs)
        if not self._channel.recv(16):
            self.close()
            pytest.skip(f"this machine cannot make a namespace: {self._holder.log.strip()}")

        enter = f"{program('nsenter')} --target={self._holder.pid} --user --net --mount"
        # Entering a mount namespace changes the folder, so `env` changes it back.
        script = f'exec {enter} --preserve-credentials env --chdir="$PWD" "$@"'
        # The words that run a command inside.
        self.launcher = ["sh", "-c", script, "sh"]
        self._set_up(program("ip"), "link", "set", "lo", "up")
        self._set_up(program("mount"), "--bind", self._hosts, "/etc/hosts")

    def _set_up(self, *command):
        done = subprocess.run([*self.launcher, *command], capture_output=True, text=True)
        if done.returncode != 0:
            self.close()
            pytest.skip(f"this machine cannot set up a namespace: {done.stderr.strip()}")

    def add_host(self, name):
        """Makes the name lead to loopback, for the programs inside."""
        with self._hosts.open("a") as hosts:
            hosts.write(f"127.0.0.1 {name}\n")

    def take_sockets(self, monkeypatch):
        """From now on this process listens and connects inside too.

        A process with threads cannot enter a user namespace, but a socket stays in the network
        where it was made.
        """
        initialize, turn = socket.socket.__init__, threading.Lock()

        def inside(new, family=-1, type=-1, proto=-1, fileno=None):
            if fileno is None and family != socket.AF_UNIX:
                family = socket.AF_INET if family == -1 else family
                type = socket.SOCK_STREAM if type == -1 else type
                with turn:
                    self._channel.send(bytes([family, type]))
                    _, [fileno], *_ = socket.recv_fds(self._channel, 16, 1)
            initialize(new, family, type, proto, fileno)

        monkeypatch.setattr(socket.socket, "__init__", inside)

    def start(self, command, home, env=None, **options):
        """Starts a program that knows `home` and `env`, and nothing of our environment."""
        env = {"HOME": home, "PATH": "/usr/bin:/bin"} | (env or {})
        emptied = ["env", "--ignore-environment", *(f"{name}={env[name]}" for name in env)]
        return Process([*self.launcher, *emptied, *command], cwd=home, **options)

    def close(self):
        self._channel.close()
        self._holder.stop()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
