"""`approvals.notify` calls one of the file's own tools."""

import json

import pytest

from harness import ROOT, eventually, fetch, free_port, program
from harness import admin_api as admin
from harness.approvals import BRIEF, decide, held, pending
from harness.browser import person
from harness.peers import mock
from harness.process import Process
from harness.users import key_of

ANN = person("ann", allow=["mock/*"], ask=["*"])


def config(notify, *servers, **more):
    return {
        "approvals": BRIEF | {"notify": notify},
        "servers": [mock(), *servers],
        "users": [admin.ROOT, ANN, person("bob", ask=["*"])],
        "telemetry": {"public_metrics": True},
        **more,
    }


def notifications(remora, result):
    line = f'remora_approval_notifications_total{{result="{result}"}} '
    return int(fetch(f"{remora.url}/metrics").text.partition(line)[2].split()[0])


def test_real_ntfy_gets_one_message_with_the_link_and_no_argument(remora, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    (tmp_path / "server.yml").write_text(f"listen-http: {address}")
    with Process([program("ntfy"), "serve", "--config", tmp_path / "server.yml"]) as ntfy:
        eventually(lambda: "Listening on" in ntfy.log)
        args = {"message": "$.approval.summary", "click": "$.approval.url", "priority": 4}
        notify = {"call": "ntfy/send_notification", "args": args}
        env = {"NTFY_URL": f"http://{address}", "NTFY_TOPIC": "approvals"}
        remora.serve(config(notify, include=[ROOT / "tools/ntfy.yaml"]), env=env)
        client = remora.http(key=key_of("ann"))
        [approval, *_] = [held(client.call("mock__echo", {"text": "my secret"})) for _ in range(3)]
        eventually(lambda: notifications(remora, "ok"))
        [line] = fetch(f"http://{address}/approvals/json?poll=1").text.splitlines()
    message = json.loads(line)
    assert (message["message"], message["priority"]) == ("ann wants to call mock/echo", 4)
    assert message["click"] == approval["url"] and "my secret" not in line


def test_a_servers_tool_gets_the_facts_and_nothing_that_the_caller_wrote(remora, journal):
    joined = {"$cel": 'args.approval.summary + " " + args.approval.url'}
    notify = {"call": "chat/inspect", "args": {"all": "$.approval", "lines": [joined, "${ROOM}"]}}
    chat = mock("chat", journal=journal) | {"overrides": {"inspect": {"name": "post"}}}
    remora.serve(config(notify, chat), env={"ROOM": "family"})
    client = remora.http("/mcp/mock", key=key_of("ann"), headers={"Host": "localhost:1"})
    error = client.start("resources/read", {"uri": "mock://pages/my-secret"}).error()
    [params] = eventually(lambda: journal.params("tools/call"))
    facts = {
        "id": error.data["approval"]["id"],
        "user": "ann",
        "server": "mock",
        "name": "resource",
    }
    facts["url"] = f"{remora.url}/approvals/{facts['id']}"
    facts["summary"] = "ann wants to read a resource of mock"
    lines = [f"{facts['summary']} {facts['url']}", "family"]
    assert params["arguments"] == {"all": facts, "lines": lines}


@pytest.mark.parametrize("tool", ["crash", "wait", "missing"])
def test_a_notification_that_fails_or_hangs_loses_no_approval(remora, gate, tool):
    notify = {"call": f"chat/{tool}", "args": {"gate": str(gate)} if tool == "wait" else {}}
    client = remora.serve(config(notify, mock("chat"))).http(key=key_of("ann"))
    approval = held(client.call("mock__echo"))
    eventually(lambda: gate.arrivals() or notifications(remora, "error"))
    decide(remora, approval)
    assert client.ask("mock__echo") == ""
    remora.daemon.terminate()
    assert remora.daemon.wait(20) == 0


def test_one_users_flood_silences_nobody_else(remora, journal):
    notify = {"call": "chat/inspect", "args": {"user": "$.approval.user"}}
    remora.serve(config(notify, mock("chat", journal=journal)))
    for name, count in [("ann", 30), ("bob", 1)]:
        client = remora.http(key=key_of(name))
        for number in range(count):
            held(client.call("mock__echo", {"times": number}))
    eventually(lambda: notifications(remora, "ok") + notifications(remora, "skipped") == 31)
    users = [params["arguments"]["user"] for params in journal.params("tools/call")]
    assert 10 <= users.count("ann") < 15 and "bob" in users and len(pending(remora)) == 31


@pytest.mark.parametrize(
    ("notify", "message"),
    [
        ({"call": "send"}, "`call` is one tool"),
        ({"call": "nowhere/send"}, "there is no tool `nowhere/send`"),
        ({"call": "own/send"}, "needs a user's own credential"),
        ({"call": "mock/echo", "args": {"text": "$.approval.arguments"}}, "no path into"),
        ({"call": "mock/echo", "args": {"text": "See $.approval.url"}}, "to join texts"),
        ({"call": "mock/echo", "args": {"text": "${user:token}"}}, "${user:"),
    ],
)
def test_a_mistake_in_notify_is_named(remora, notify, message):
    remora.write(config(notify, mock("own") | {"env": {"TOKEN": "${user:token}"}}))
    assert message in remora.run("validate", expect=1).stderr
