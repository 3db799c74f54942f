"""What the kernel knows of the TCP connections to a port, on both of their ends."""

from pathlib import Path

ESTABLISHED, SYN_SENT, CLOSE_WAIT = "01", "02", "08"


def _sockets(port):
    """The state of each, and its bytes that are waiting to be sent and to be read."""
    for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
        _, local, remote, state, queues, *_ = line.split()
        if local.endswith(f":{port:04X}") or remote.endswith(f":{port:04X}"):
            yield state, queues


def is_connecting(port):
    return any(state == SYN_SENT for state, _ in _sockets(port))


def has_open_end(port):
    return any(state in (ESTABLISHED, CLOSE_WAIT) for state, _ in _sockets(port))
