"""The gateway, the servers behind it, and the ways to upset them."""

import asyncio
import contextlib
import socket
import subprocess
import sys
import time

from harness import PEERS, Remora
from harness.hostile import hostile_config, hostile_service
from harness.users import user
from harness.waiting import PATIENCE

from .calls import TOOLS, Call, Ledger
from .clients import Modern, rpc

USERS = ["ann", "bob", "cat"]
# Neither has idle streams, of which each of the others holds a third.
GREEDY, BYSTANDER = "gus", "bea"
ADDRESS_SPACE = 4 << 30
LABELS_ARE_WORDS = r'!has(args.labels) || args.labels.all(label, label.matches("^\\w+$"))'
SERVERS = [name for name in TOOLS if name != "rest"]


async def until(check, what):
    deadline = time.monotonic() + PATIENCE
    while not await check():
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        await asyncio.sleep(0.05)


class Scene(contextlib.ExitStack):
    def __init__(self, folder, memory):
        super().__init__()
        self.memory = memory
        self.remora, self.journal, self.ledger = Remora(folder), folder / "journal", Ledger()
        self.ports, self.processes = {}, {}
        # A new edition of a server is a restart, and one of the REST tool is a changed list.
        self.editions = dict.fromkeys(TOOLS, 0)

    def start(self):
        for name in ("http-modern", "http-legacy", "rest"):
            # Bound throughout, so that nobody else gets the port while its server is dead.
            holder = self.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
            self.ports[name] = holder.getsockname()[1]
            self.launch(name)
            self.callback(self.bury, name)
        self.hostile = hostile_config(self.enter_context(hostile_service()))
        self.remora.serve(self.config(), rlimits={"as": ADDRESS_SPACE})
        self.daemon, self.port = self.remora.daemon, self.remora.daemon.port
        self.callback(self.daemon.stop)
        self.memory_at_start = self.daemon.peak_rss()

    def command(self, name):
        era = "legacy" if name.endswith("legacy") else "modern"
        return [sys.executable, "-S", str(PEERS / "soak_server.py"), str(self.journal), era]

    def launch(self, name):
        command = [*self.command(name), str(self.ports[name])]
        self.processes[name] = subprocess.Popen(command, stdin=subprocess.PIPE)

    def bury(self, name):
        self.processes[name].kill()
        self.processes[name].communicate()

    def config(self):
        def server(name):
            edition = {"EDITION": self.editions[name]}
            if name in self.ports:
                url = f"http://127.0.0.1:{self.ports[name]}/mcp"
                return {"name": name, "type": "remote", "url": url, "headers": edition}
            return {"name": name, "type": "stdio", "command": self.command(name), "env": edition}

        url = f"http://127.0.0.1:{self.ports['rest']}/work"
        rest = {"type": "rest", "http_method": "POST", "url": url}
        description = f"Edition {self.editions['rest']}"
        return {
            "limits": {"memory": f"{self.memory}MiB"},
            "servers": [server(name) for name in SERVERS] + self.hostile["servers"],
            "tools": [
                {"name": TOOLS["rest"], "description": description, "backend": rest},
                *self.hostile["tools"],
            ],
            "roles": [
                {"name": "staff", "allow": ["*"]},
                {"name": "guest", "allow": ["*"], "rate_limit": "5/min"},
                {
                    "name": "greedy",
                    "allow": ["*"],
                    "deny": [{"match": "stdio-modern/work", "when": f"!({LABELS_ARE_WORDS})"}],
                },
            ],
            "users": [user(name, roles=["staff"]) for name in [*USERS, BYSTANDER]]
            + [user("guest", roles=["guest"]), user(GREEDY, roles=["greedy"])],
        }

    def rewrite(self, name=None):
        """With no name it breaks the file, which must change nothing."""
        if name:
            self.editions[name] += 1
        self.remora.write(self.config() if name else "servers: [")
        self.ledger.counts["rewrites"] += 1

    @contextlib.contextmanager
    def client(self, kind=Modern, user=USERS[0]):
        with contextlib.closing(kind(self.port, user)) as client:
            yield client

    async def kill(self, name):
        """It dies in the middle of a call, which must not be made again."""
        self.ledger.upsets[name] += 1
        with self.client() as client:
            assert await Call(self.ledger, client, name, die=True).make() == "failed"
        if name in self.ports:
            self.bury(name)
            self.launch(name)
        self.ledger.counts["kills"] += 1
        await self.recovery(name)

    async def recovery(self, name):
        async def serves_everyone():
            for who in [*USERS, BYSTANDER]:
                with self.client(user=who) as client:
                    if await Call(self.ledger, client, name).make() != "answered":
                        return False
            return True

        await until(serves_everyone, f"{name} was back")
        self.ledger.upsets[name] += 1

    def memory_held(self):
        return self.remora.status()["capacity"]["memory"]["used"]

    async def is_at_rest(self):
        """Whether every call that a client gave up has ended at its server too."""
        with self.client() as client:
            link = await client.connect()
            for name in SERVERS:
                asking = client.encode(rpc("tools/call", {"name": f"{name}__busy"}, id=1))
                if (await link.exchange(asking))[0]["result"]["content"][0]["text"] != "0":
                    return False
        return True
