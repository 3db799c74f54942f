"""The hostile server of `peers/hostile_server.py`, on each transport and as a REST API."""

import sys

from .paths import PEERS
from .process import Service

COMMAND = [sys.executable, "-S", PEERS / "hostile_server.py"]
SERVERS = ["shared", "isolated", "json", "chunked", "events"]


def hostile_service():
    return Service([*COMMAND, "http"])


def hostile_config(service):
    """Each of `SERVERS` has the tool `send`, and `rest` takes `size` and `byte`."""
    params = {"size": "$.input.size", "byte": "$.input.byte"}
    backend = {"type": "rest", "url": service.url + "/rest", "params": params}
    numbers = {name: {"type": "integer"} for name in params}
    return {
        "servers": [
            {"name": "shared", "type": "stdio", "command": COMMAND, "isolation": "shared"},
            {"name": "isolated", "type": "stdio", "command": COMMAND},
            *(
                {"name": name, "type": "remote", "url": f"{service.url}/{name}"}
                for name in SERVERS[2:]
            ),
        ],
        "tools": [{"name": "rest", "description": "Bytes.", "input": numbers, "backend": backend}],
    }


def send(server, what, size=0, count=1, id=1, **more):
    """A request for that server's `send`, or for the tool `rest`."""
    if server == "rest":
        params = {"name": "rest", "arguments": {"size": size, **more}}
    else:
        arguments = {"what": what, "size": size, "count": count, **more}
        params = {"name": f"{server}__send", "arguments": arguments}
    return {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}
