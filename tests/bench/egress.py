"""Measures what `egress` costs: start time, a helper's memory, and throughput.

It needs a Docker engine and the tests' environment:

    REMORA_BIN=target/release/remora tests/.venv/bin/python tests/bench/egress.py
"""

import contextlib
import socket
import sys
import tempfile
import threading
import time
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "peers"))
from harness import Remora, eventually
from harness.docker import SHELL_SERVER, containers, python_image, remove_images, unique
from harness.egress import helpers, python_in

ROUNDS = 7
MEGABYTES = 1000
# Prints the seconds that it took to send or to receive.
TRANSFER_SCRIPT = """
import socket, sys, time
port, megabytes, direction = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3].encode()
block, began = bytearray(10**6), time.perf_counter()
with socket.create_connection(("host.test", port)) as connection:
    connection.sendall(direction[:1])
    if direction == b"out":
        for _ in range(megabytes):
            connection.sendall(block)
        connection.shutdown(socket.SHUT_WR)
    received = 0
    while length := connection.recv_into(block):
        received += length
assert received == (megabytes * 10**6 if direction == b"in" else 0)
print(time.perf_counter() - began)
"""


def send_or_swallow(listener: socket.socket) -> None:
    block = bytearray(10**6)
    with contextlib.suppress(OSError):
        while True:
            with listener.accept()[0] as connection:
                if connection.recv(1) == b"i":
                    for _ in range(MEGABYTES):
                        connection.sendall(block)
                else:
                    while connection.recv_into(block):
                        pass


def start_seconds(remora: Remora, name: str) -> float:
    """From a call to a server that is asleep until its answer."""
    remora.wait_for(name, "idle")
    eventually(lambda: not containers(name))
    client = remora.http(f"/mcp/{name}")
    began = time.perf_counter()
    client.ask("version")
    return time.perf_counter() - began


def helper_memory(name: str) -> str:
    status = Path(f"/proc/{helpers(name)[0]['State']['Pid']}/status").read_text()
    fields = dict(line.split(":") for line in status.splitlines())
    resident, own = (int(fields[field].split()[0]) / 1024 for field in ("VmRSS", "RssAnon"))
    return f"{resident:.1f} MiB resident, of which {own:.1f} MiB are not shared"


def measure(remora: Remora, image: str, port: int) -> None:
    plain, confined = unique("plain"), unique("confined")
    server = {"type": "stdio", "image": image, "command": ["sh", "-c", SHELL_SERVER]}
    egress = {"name": confined, "egress": [f"host.test:{port}"]}
    egress["extra_hosts"] = ["host.test:127.0.0.1"]
    sleepy = server | {"idle_timeout": "1s"}
    remora.serve({"servers": [sleepy | {"name": plain}, sleepy | egress]})
    rounds = [[start_seconds(remora, name) for name in (plain, confined)] for _ in range(ROUNDS)]
    without, with_egress = (median(times) for times in zip(*rounds, strict=True))
    print(f"start: {without:.2f} s without, {with_egress:.2f} s with")

    remora.reload({"servers": [server | egress]})
    remora.http(f"/mcp/{confined}").ask("version")
    eventually(lambda: len(containers(confined)) == 2 and not remora.server(confined)["replacing"])
    print(f"a helper at rest: {helper_memory(confined)}")
    for direction in ("in", "out"):
        times = [python_in(confined, TRANSFER_SCRIPT, port, MEGABYTES, direction) for _ in range(3)]
        print(f"{direction}: {MEGABYTES / median(map(float, times)):.0f} MB/s")
    print(f"a helper afterwards: {helper_memory(confined)}")


def main() -> None:
    image = python_image(unique("remora-bench"))
    try:
        with (
            socket.create_server(("127.0.0.1", 0)) as listener,
            tempfile.TemporaryDirectory() as folder,
            Remora(Path(folder)) as remora,
        ):
            threading.Thread(target=send_or_swallow, args=[listener], daemon=True).start()
            measure(remora, image, listener.getsockname()[1])
    finally:
        remove_images(image)


if __name__ == "__main__":
    main()
