"""The user whom a siege must not hurt. It runs in a process of its own."""

import itertools
import time

from harness import fetch, text
from harness.users import key_of

from .calls import TOOLS
from .clients import rpc
from .scene import BYSTANDER

PAUSE = 0.005


def time_small_calls(port, end):
    """Calls each server in turn, on a new connection each time. Returns the seconds of each."""
    url, waits = f"http://127.0.0.1:{port}", []
    for tool in itertools.cycle(TOOLS.values()):
        message = rpc("tools/call", {"name": tool, "arguments": {"tag": ""}}, id=1)
        began = time.monotonic()
        response = fetch(
            url + "/mcp", message, key=key_of(BYSTANDER), headers={"Accept": "application/json"}
        ).read()
        waits.append(time.monotonic() - began)
        assert response.status == 200 and text(response.json()["result"]) == ";", response.text
        assert fetch(url + "/healthz").read().status == 200
        if time.monotonic() > end and len(waits) >= len(TOOLS):
            break
        time.sleep(PAUSE)
    return waits
