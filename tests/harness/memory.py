"""How much memory the daemon takes for one piece of work."""

import contextlib
import re
import resource
from pathlib import Path

MIB = 1 << 20


def peak(pid):
    return int(re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) << 10


@contextlib.contextmanager
def growing_by_less_than(remora, limit):
    """Runs the block under a cap of 4 GiB, so that a failure does not take the machine along."""
    pid = remora.daemon.pid
    resource.prlimit(pid, resource.RLIMIT_AS, (4 << 30, 4 << 30))
    # This sets the peak back to what is in use now.
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    before = peak(pid)
    yield
    growth = peak(pid) - before
    assert growth < limit, f"the peak grew by {growth // MIB} MiB"
