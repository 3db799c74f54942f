"""What the kernel knows of the TCP connections to a port, on both of their ends."""

from pathlib import Path

ESTABLISHED, SYN_SENT, CLOSE_WAIT = "01", "02", "08"


def _states(port):
    for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
        _, local, remote, state, *_ = line.split()
        if local.endswith(f":{port:04X}") or remote.endswith(f":{port:04X}"):
            yield state


def is_connecting(port):
    return SYN_SENT in _states(port)


def has_open_end(port):
    return any(state in (ESTABLISHED, CLOSE_WAIT) for state in _states(port))
