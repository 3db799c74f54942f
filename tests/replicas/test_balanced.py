"""Three replicas behind nginx with no stickiness, under load, while things break.

One scenario runs on processes, and on containers.
"""

import contextlib
import http.client
import itertools
import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from harness import MODERN, HttpClient, Remora, eventually, fetch, free_port, program, text
from harness.approvals import held
from harness.docker import docker, import_image, libraries_of, remove_images, unique
from harness.fleet import app_at, config, in_step, new_age_key, outcome, shared_state, status_of
from harness.issuer import Person, Tokens
from harness.nginx import Nginx
from harness.paths import BINARY
from harness.users import key_of
from harness.valkey import DURABLE

BALANCE = """
    location / {
        proxy_pass http://replicas; proxy_set_header Host $http_host;
        proxy_http_version 1.1; proxy_buffering off;
    }
"""
# What a request meets when its replica is killed.
BROKEN = (OSError, http.client.HTTPException, httpx.TransportError)


class Processes:
    def __init__(self, fleet, files):
        self._valkey, self.replicas = fleet.valkey, fleet.serve(files, 3)

    def kill(self, replica):
        replica.daemon.kill()
        replica.daemon.stop()

    def start(self, replica):
        replica.serve(listen=f"127.0.0.1:{replica.daemon.port}")

    def restart_valkey(self):
        self._valkey.kill()
        self._valkey.start()

    def cut_off(self, replica):
        replica.relay.flowing.clear()

    def reconnect(self, replica):
        replica.relay.flowing.set()


class Containers(contextlib.ExitStack):
    """Valkey is on an internal network. Each replica is also on one for its published port."""

    def run(self, image, folder, files):
        self._front, self._back = unique("remora-test"), unique("remora-test")
        for options in ([self._front], ["--internal", self._back]):
            docker("network", "create", *options)
            self.callback(docker, "network", "rm", options[-1], check=False)

        server = str(Path(program("valkey-server")).resolve())
        needed = {os.path.normpath(path): path for path in [server, *libraries_of(server)]}
        valkey_image = import_image(unique("remora-test-valkey"), needed)
        self.callback(remove_images, valkey_image)
        options = ["--dir", "/tmp", "--protected-mode", "no", *DURABLE]
        network = ["--network", self._back, "--network-alias", "valkey"]
        self._valkey = self._create(*network, valkey_image, server, *options)
        docker("start", self._valkey)

        for entry in files["servers"]:
            entry["command"] = ["python3", "-S", "/peers/mock_server.py", entry["command"][-1]]
        top = Remora(folder).write(files | {"shared_state": {"url": "redis://valkey"}})
        age_key, self.replicas = new_age_key(), []
        for port in (free_port() for _ in range(3)):
            name = self._create(
                *("--network", self._front, "--publish", f"127.0.0.1:{port}:8090"),
                # Or one that is cut off would ask the host's resolver for Valkey's name.
                *("--dns", "127.0.0.1"),
                *("--volume", f"{BINARY}:/remora:ro", "--volume", f"{folder}:{folder}"),
                *("--env", f"REMORA_AGE_KEY={age_key}", image, "/remora", "--config", top),
                *("--state-dir", "/tmp/state", "serve", "--listen", "0.0.0.0:8090"),
            )
            self.replicas.append(SimpleNamespace(name=name, url=f"http://127.0.0.1:{port}"))
            self.reconnect(self.replicas[-1])
            self.start(self.replicas[-1])
        return self

    def _create(self, *arguments):
        name = docker("create", *arguments)
        self.callback(docker, "rm", "--force", name, check=False)
        return name

    def kill(self, replica):
        docker("kill", replica.name)

    def start(self, replica):
        docker("start", replica.name)

        def is_ready():
            with contextlib.suppress(*BROKEN):
                return fetch(f"{replica.url}/readyz").read().status == 200

        eventually(is_ready)

    def restart_valkey(self):
        docker("kill", self._valkey)
        docker("wait", self._valkey)
        docker("start", self._valkey)

    def cut_off(self, replica):
        docker("network", "disconnect", self._back, replica.name)

    def reconnect(self, replica):
        docker("network", "connect", self._back, replica.name)


@pytest.fixture(params=["processes", "containers"])
def members(request, journal, tmp_path):
    files = config(journal=journal)
    if request.param == "processes":
        yield Processes(request.getfixturevalue("fleet"), files)
    else:
        with Containers() as containers:
            yield containers.run(request.getfixturevalue("image"), tmp_path, files)


class Load:
    """Clients that go on through every fault, and note what they meet."""

    def __init__(self, balancer, app, tokens):
        self.balancer, self.app, self.tokens = balancer, app, tokens
        self.rounds, self.statuses, self.approved = Counter(), Counter(), set()
        self.is_over, self._numbers = threading.Event(), itertools.count()

    def repeat(self, step):
        while not self.is_over.is_set():
            with contextlib.suppress(*BROKEN):
                self.rounds[step.__name__] += bool(step())

    def call(self, tool, secret, copies=1, **arguments):
        """The calls that got an answer."""
        client = HttpClient(f"{self.balancer.url}/mcp", MODERN, key=secret)
        calls = [client.start_call(tool, arguments) for _ in range(copies)]
        return [call for call in calls if call.done.wait() and call.reply]

    def use_token(self):
        status = status_of(self.balancer, self.tokens.access)
        self.statuses[status] += 1
        return status == 200

    def refresh(self):
        answer = self.app.refresh(self.tokens.refresh)
        self.statuses[answer.status_code] += 1
        if answer.status_code == 200:
            self.tokens = Tokens.of(answer)
            return True

    def spend_approval(self):
        """Has one call approved, and then sends it three times at once."""
        door = f"door {next(self._numbers)}"
        for call in self.call("door__echo", key_of("ann"), text=door):
            if outcome(call) != "held":
                return False
            self.approved.add(door)
            self.decide(held(call.result()), "approve")
            repeats = self.call("door__echo", key_of("ann"), 3, text=door)
            for late in {held(it.result())["id"] for it in repeats if outcome(it) == "held"}:
                # Or they would fill the user's places. A call that hears the refusal frees one.
                self.decide({"id": late}, "refuse")
                self.call("door__echo", key_of("ann"), text=door)
            return any(outcome(it) == "ran" and text(it.result()) == door for it in repeats)

    def decide(self, approval, decision):
        url = f"{self.balancer.url}/api/approvals/{approval['id']}"
        for _ in range(5):
            if fetch(url, {"decision": decision}, key=key_of("root")).read().status < 500:
                return

    def goes_on(self):
        """Waits until each kind of client has succeeded some more times."""
        before = self.rounds.copy()
        steps = ("use_token", "refresh", "spend_approval")
        eventually(lambda: all(self.rounds[step] >= before[step] + 3 for step in steps))


def test_the_fleet_acts_as_one_through_a_kill_a_restart_and_a_partition(members, journal, tmp_path):
    a, b, c = map(in_step, members.replicas)
    servers = "".join(f"server {it.url.removeprefix('http://')} max_fails=0;" for it in (a, b, c))
    with Nginx(tmp_path, BALANCE, f"upstream replicas {{ {servers} }}") as nginx:
        app = app_at(nginx)
        load = Load(nginx, app, app.sign_in(Person("ann")))
        revoked, limited = app.sign_in(Person("ann")), Counter()

        def use_the_limit():
            for replica in (a, b, c):
                in_step(replica)
            limited.update(map(outcome, load.call("plain__echo", key_of("lim"), 35)))

        with ThreadPoolExecutor(4) as pool:
            steps = [load.use_token, load.refresh, load.spend_approval, load.spend_approval]
            workers = [pool.submit(load.repeat, step) for step in steps]
            try:
                load.goes_on()
                use_the_limit()
                members.kill(a)
                load.goes_on()
                members.start(a)
                use_the_limit()
                members.restart_valkey()
                load.goes_on()
                use_the_limit()
                members.cut_off(c)
                assert app_at(b, app).post("revoke", token=revoked.access).status_code == 200
                eventually(
                    lambda: [status_of(it, revoked.access) for it in (a, b, c)] == [401, 401, 503]
                )
                load.goes_on()
                members.reconnect(c)
                use_the_limit()
                load.goes_on()
            finally:
                load.is_over.set()
                for worker in workers:
                    worker.result()

    ran = Counter(it["arguments"].get("text") for it in journal.params("tools/call"))
    doors = {door: times for door, times in ran.items() if door}
    assert set(doors.values()) == {1} and set(doors) <= load.approved
    assert limited == {"ran": 100, "limited": 40}
    # No client was ever told to throw its tokens away.
    assert set(load.statuses) <= {200, 502, 503}
    for replica in (a, b, c):
        assert [status_of(replica, it.access) for it in (load.tokens, revoked)] == [200, 401]
        assert not shared_state(replica)["lost_at"]
