"""The work that `tune` takes a profile of. What never runs here is built small, not fast."""

import contextlib
import itertools
import sys
import tempfile
from pathlib import Path

from bench import KINDS, save_to_live, wait_for_servers
from rig import LEGACY, MEASURED, MODERN, Rig


def calls(rig, upstream):
    config = rig.config(upstream)
    url = f"http://127.0.0.1:{upstream.port}/events"
    config["servers"].append({"name": "events", "type": "remote", "url": url})
    config["roles"][0]["allow"].append("events/*")
    tools = [*KINDS.values(), "events__echo"]
    # Remora has one scheduler for a single core, and another for several.
    for cores in (MEASURED, []):
        with rig.remora("calls", config, cores) as remora:
            wait_for_servers(remora)
            for tool, era, connections in itertools.product(tools, (MODERN, LEGACY), (1, 32)):
                remora.load(tool, era, 1, connections)
            for path in ("/api/logs", "/api/stats?by=name", "/api/stats?by=user"):
                assert remora.http("GET", path)[0].status == 200, path


def large_things(rig, upstream):
    """Only a little of each, so that calls stay the hottest part."""
    config = rig.config(upstream, users=100)
    with rig.remora("large", config) as remora:
        wait_for_servers(remora)
        config["tools"] = [config["tools"][0] | {"name": f"rest_{n}"} for n in range(1000)]
        save_to_live(remora, Path("large/remora.yaml"), config)
        query = {"name": "search_tools", "arguments": {"query": "the state of a backup rule"}}
        for _ in range(100):
            assert b"rest_999" in remora.ask("tools/list", {})
            assert b"get_backup" in remora.ask("tools/call", query, "/mcp/_search")
        for server in ("http", "stdio"):
            assert len(remora.ask("tools/call", {"name": f"{server}__big"})) > 32 << 20


def main():
    rig = Rig(built=Path(sys.argv[1]), peers=Path(sys.argv[2]))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        with rig.http_upstream() as upstream:
            calls(rig, upstream)
        with rig.http_upstream(1000) as upstream:
            large_things(rig, upstream)


if __name__ == "__main__":
    main()
