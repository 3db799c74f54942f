"""Processes that tests start."""

import contextlib
import os
import re
import socket
import subprocess
import threading
from pathlib import Path

from .waiting import PATIENCE, eventually


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def alive(pid):
    """Whether a process still runs. A zombie does not."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


class ClosedPort(socket.socket):
    """A port that refuses connections, and that nobody else can take until this is closed."""

    def __init__(self):
        super().__init__()
        self.bind(("127.0.0.1", 0))
        self.port = self.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"


class Process(subprocess.Popen):
    """A child whose stderr is gathered in `log`."""

    def __init__(self, command, env=None, **options):
        super().__init__(
            [str(word) for word in command],
            env=os.environ | {name: str(value) for name, value in (env or {}).items()},
            stderr=subprocess.PIPE,
            **options,
        )
        self._lines = []
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.stderr:
            self._lines.append(line.decode(errors="replace"))

    @property
    def log(self):
        return "".join(self._lines)

    def memory(self):
        """The bytes that it has allocated and touched."""
        return self._size("RssAnon")

    def rss(self):
        """The same, and the pages of its program."""
        return self._size("VmRSS")

    def peak_rss(self):
        return self._size("VmHWM")

    def address_space(self):
        return self._size("VmSize")

    def _size(self, field):
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.search(rf"{field}:\s+(\d+)", status)[1]) * 1024

    def open_files(self):
        # Remora is not dumpable, so only root may list them. From Linux 6.2, the size counts them.
        folder = f"/proc/{self.pid}/fd"
        return os.stat(folder).st_size or len(os.listdir(folder))

    def children(self):
        """Their ids, zombies included."""
        found = []
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError):
                if int(stat.read_text().rpartition(") ")[2].split()[1]) == self.pid:
                    found.append(int(stat.parent.name))
        return found

    def stop(self):
        """Sends SIGTERM and returns the exit status."""
        self.terminate()
        try:
            return self.wait(PATIENCE)
        finally:
            self.kill()
            self._reader.join(1)

    def __exit__(self, *_):
        self.stop()


class Service(Process):
    """A server that names its address on stderr, as Remora and uvicorn do."""

    ADDRESS = re.compile(r"(?:listening|running) on (https?://[\d.]+:(\d+))")

    def __init__(self, command, env=None, **options):
        super().__init__(command, env, stdin=subprocess.DEVNULL, **options)
        try:
            eventually(lambda: self.ADDRESS.search(self.log) or self.poll() is not None)
        finally:
            found = self.ADDRESS.search(self.log)
            if not found:
                self.stop()
        assert found, f"{command[0]} did not start:\n{self.log}"
        self.url, self.port = found[1], int(found[2])
