"""Replicas of one gateway, as processes that each reach Valkey through a relay of their own."""

import contextlib
import copy
import json
import socket
import subprocess

from . import admin_api as admin
from .approvals import BRIEF, held
from .browser import person
from .client import text
from .docker import Relay
from .issuer import App
from .oauth import browse
from .observing import OPS
from .paths import BINARY
from .peers import inspect, mock
from .remora import Remora
from .users import key, key_of
from .waiting import eventually
from .web import fetch

# Nothing listens there. Tests pick the replica for each request themselves.
PUBLIC_URL = "http://127.0.0.1:1"
ASKS = ["door/*", {"match": "label:outbound", "after": ["private"]}]
ANN = person("ann", ask=ASKS, keys=[key("ann"), key("other")])
OWN = mock("own") | {"env": {"TOKEN": "${user:token}"}, "result_size": "unlimited"}


def config(*users, journal=None, **more):
    """`door` always needs approval, and `out` does once `mail` has been read."""
    options = {"journal": journal} if journal else {}
    return {
        "public_url": PUBLIC_URL,
        "oauth_server": True,
        "approvals": BRIEF,
        "limits": {"result_size": "1KiB"},
        "servers": [mock(name, **options) for name in ("plain", "door", "mail", "out")],
        "labels": {"private": ["mail/*"], "outbound": ["out/*"]},
        "roles": [{"name": "limited", "allow": ["*"], "rate_limit": "100/day"}],
        "users": [admin.ROOT, OPS, *(users or [ANN]), person("lim", roles=["limited"])],
    } | more


def new_age_key():
    made = subprocess.run([BINARY, "secret", "keygen"], capture_output=True, text=True, check=True)
    return next(line for line in made.stdout.splitlines() if line.startswith("AGE-SECRET-KEY"))


class Fleet(contextlib.ExitStack):
    """With no `valkey`, one gateway with its state embedded stands for every replica."""

    def __init__(self, folders, valkey=None):
        super().__init__()
        self.folders, self.valkey, self.age_key = folders, valkey, new_age_key()
        self.replicas = []

    def new_replica(self):
        """It has yet to be started."""
        replica = Remora(self.folders.mktemp("replica"))
        replica.env["REMORA_AGE_KEY"] = self.age_key
        if self.valkey:
            listener = socket.create_server(("127.0.0.1", 0))
            replica.relay = self.enter_context(Relay(listener, ("127.0.0.1", self.valkey.port)))
            replica.env["VALKEY_URL"] = f"redis://127.0.0.1:{replica.relay.port}"
        self.replicas.append(self.enter_context(replica))
        return replica

    def shared(self, files):
        return {"shared_state": {"url": "${VALKEY_URL}"}} | files if self.valkey else files

    def serve(self, files=None, count=2):
        files = self.shared(files or config())
        if not self.valkey:
            return [self.new_replica().serve(files)] * count
        return [in_step(self.new_replica().serve(files)) for _ in range(count)]

    def reload(self, files):
        for replica in self.replicas:
            replica.reload(self.shared(files))

    def restart(self):
        for replica in self.replicas:
            replica.daemon.stop()
        for replica in self.replicas:
            replica.serve(listen=f"127.0.0.1:{replica.daemon.port}")


def shared_state(replica):
    return admin.api(replica, "GET", "status")["shared_state"]


def in_step(replica, state="up"):
    if state == "up":
        # This asks Valkey. Status would say "up" until a poll has met the broken connection.
        url = f"{replica.url}/api/approvals"
        eventually(lambda: fetch(url, key=key_of("root")).read().status == 200)
    eventually(lambda: shared_state(replica)["state"] == state)
    return replica


def app_at(replica, app=None):
    """An OAuth client that talks to this replica: a new one, or the same as `app`."""
    app = copy.copy(app) if app else App(replica)
    app.url, app.resource = replica.url, f"{PUBLIC_URL}/mcp"
    return app


def status_of(replica, secret):
    """The HTTP status of a ping."""
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    accept = {"Accept": "application/json, text/event-stream"}
    return fetch(replica.url + "/mcp", ping, key=secret, headers=accept).read().status


def can_send(replica, secret):
    result = replica.http(key=secret).call("out__echo")
    return not (result.get("isError") and held(result))


def token_at(replica, name):
    """The secret that `OWN` gets for this key's user, or False."""
    client = replica.http(key=key_of(name))
    return "own__inspect" in client.names() and inspect(client, "own__inspect")["env"]["TOKEN"]


def outcome(call):
    """`ran`, `held`, `limited`, or the message of an error."""
    call.wait()
    if "error" in call.reply:
        message = call.reply["error"]["message"]
        return "limited" if "rate limit" in message.lower() else message
    if not call.reply["result"].get("isError"):
        return "ran"
    answer = json.loads(text(call.reply["result"]))
    return "held" if "approval" in answer else answer["error"]


def sign_in_to_server(starter, finisher, server="notes", user=None):
    """Begins on one replica, and has the provider's redirect end at another."""
    login = admin.api(starter, "POST", f"servers/{server}/login", {"user": user})
    redirect = browse(login["url"]).headers["location"].replace(PUBLIC_URL, finisher.url)
    page = browse(redirect, {"key": key_of(user or "root")})
    assert page.status_code == 200, page.text
    assert admin.api(starter, "GET", f"servers/{server}/login/{login['id']}")["state"] == "done"
    return redirect
