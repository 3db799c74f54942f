"""Whoever is given labelled data is marked, and `after` then asks or denies."""

import json
import subprocess
import sys
from datetime import datetime, timedelta

import pytest
import yaml

from harness import ERAS, ROOT, Service, eventually
from harness import admin_api as admin
from harness.approvals import BRIEF, held, pending
from harness.browser import HASH, person
from harness.console import Console
from harness.issuer import App, Person
from harness.peers import mock, remote
from harness.results import READER, notice
from harness.users import key, key_of

SEND = {"match": "label:outbound", "after": ["private", "untrusted"]}
ANN = person("ann", ask=[SEND], keys=[key("ann"), key("other")])
LABELS = {"private": ["mail/*"], "untrusted": ["web/*"], "outbound": ["out/*"]}
EXAMPLE = ROOT / "examples/approvals"


def config(*users, **more):
    return {
        "oauth_server": True,
        "approvals": BRIEF,
        "servers": [mock("mail"), mock("web", resources=[], templates=[]), mock("out", prompts=[])],
        "labels": LABELS,
        "users": [admin.ROOT, *(users or [ANN])],
    } | more


def read_both(client):
    client.ask("mail__echo")
    client.ask("web__echo")
    return client


def can_send(remora, secret):
    result = remora.http(key=secret).call("out__echo")
    return not (result.get("isError") and held(result))


def marks(remora, user="ann"):
    found = admin.api(remora, "GET", f"users/{user}/marks")["marks"]
    return {(mark["label"], mark["server"], mark["name"]) for mark in found}


def test_after_holds_once_a_key_has_every_mark_and_until_a_person_clears_them(remora):
    client = remora.serve(config(admin={"read_only": True})).http(key=key_of("ann"))
    client.names()
    assert marks(remora) == set()
    client.ask("mail__echo")
    assert can_send(remora, key_of("ann"))
    client.ask("web__count")
    assert not can_send(remora, key_of("ann")) and can_send(remora, key_of("other"))
    page = Console(remora, "ann").page(f"/approvals/{pending(remora)[0]['id']}")
    assert "mail/echo" in page and "web/count" in page

    remora.daemon.kill()
    remora.restart()
    assert not can_send(remora, key_of("ann"))
    assert marks(remora) >= {("private", "mail", "echo"), ("untrusted", "web", "count")}
    assert "web/count" in Console(remora, "ann").page("/users/ann")
    assert Console(remora, "ann").submit("/users/ann/marks/delete").status == 303
    remora.restart()
    assert marks(remora) == set() and can_send(remora, key_of("ann"))


def test_only_their_user_or_an_admin_clears_them(remora):
    read_both(remora.serve(config(ANN, person("bob"))).http(key=key_of("ann")))
    assert Console(remora, "bob").submit("/users/ann/marks/delete").status == 403
    assert not can_send(remora, key_of("ann"))
    admin.api(remora, "DELETE", "users/ann/marks", expect=204)
    assert can_send(remora, key_of("ann"))


def test_a_deny_after_says_why_and_leaves_the_tool_listed(remora):
    remora.serve(config(person("ann", deny=[SEND])))
    client = read_both(remora.http(key=key_of("ann")))
    assert "private and untrusted" in client.start_call("out__echo").error().message
    assert "out__echo" in client.names() and pending(remora) == []


PROMPT = {"type": "ref/prompt", "name": "hello"}


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("tools/call", {"name": "reply", "arguments": {"error": {"code": 1, "message": "Mail"}}}),
        ("tools/call", {"name": "crash"}),
        ("prompts/get", {"name": "hello"}),
        ("resources/read", {"uri": "mock://pages/not-listed"}),
        ("completion/complete", {"ref": PROMPT, "argument": {"name": "a", "value": ""}}),
    ],
    ids=["error", "crash", "prompt", "resource", "completion"],
)
def test_whatever_comes_of_something_labelled_marks(remora, method, params):
    remora.serve(config()).http("/mcp/mail", key=key_of("ann")).start(method, params).wait()
    assert [label for label, _, _ in marks(remora)] == ["private"]


def test_the_mark_is_there_before_any_progress_can_be(remora, gate):
    client = remora.serve(config()).http(key=key_of("ann"))
    gate.hold(client, "mail__wait", progress=1)
    remora.daemon.kill()
    remora.restart()
    assert marks(remora) == {("private", "mail", "wait")}


@pytest.mark.parametrize("change", ["cleared", "labelled"])
def test_a_result_marks_whatever_happened_while_it_was_on_its_way(remora, gate, change):
    remora.serve(config(labels=LABELS if change == "cleared" else LABELS | {"private": []}))
    call = gate.hold(remora.http(key=key_of("ann")), "mail__wait")
    if change == "cleared":
        admin.api(remora, "DELETE", "users/ann/marks", expect=204)
    else:
        remora.reload(config())
    gate.open()
    call.result()
    assert marks(remora) == {("private", "mail", "wait")}


def test_a_servers_refusal_of_a_subscription_marks(remora, remote_mock):
    def refuse(message):
        if message.get("method") == "resources/subscribe":
            error = {"code": -32602, "message": "private words"}
            return 200, {"jsonrpc": "2.0", "id": message["id"], "error": error}

    server = remote_mock()
    server.intercept = refuse
    remora.serve(config(servers=[remote("mail", server.url), mock("web"), mock("out")]))
    client = remora.http("/mcp/mail", ERAS[0], key=key_of("ann"))
    refusal = client.start("resources/subscribe", {"uri": "mock://notes/a"}).error()
    assert "private words" in refusal.message
    assert marks(remora) == {("private", "mail", "mock://notes/a")}


@pytest.mark.parametrize("revision", ERAS)
def test_an_update_of_a_labelled_resource_marks(remora, revision):
    client = remora.serve(config()).http("/mcp/mail", revision, key=key_of("ann"))
    client.listen("mock://notes/a")
    announcer = remora.http("/mcp/mail", key=key_of("root"))

    def has_heard():
        announcer.ask("announce", method="resources/updated", params={"uri": "mock://notes/a"})
        return client.notes("resources/updated")

    # Each user has a process of their own unless the server is shared.
    servers = [mock("mail") | {"isolation": "shared"}, mock("web"), mock("out")]
    remora.reload(config(servers=servers))
    eventually(has_heard)
    assert marks(remora) == {("private", "mail", "mock://notes/a")}


def test_reading_the_rest_of_a_result_marks_the_reader(remora):
    remora.serve(config(limits={"result_size": "1KiB"}))
    cut = notice(remora.http(key=key_of("ann")).call("mail__echo", {"text": "x", "times": 5000}))
    other = remora.http(key=key_of("other"))
    other.ask("web__echo")
    other.ask(READER, handle=cut["handle"], offset=cut["next_offset"])
    assert not can_send(remora, key_of("other"))


def test_signing_in_again_sheds_no_mark(remora):
    app, other_app = (App(remora if it else remora.serve(config())) for it in range(2))
    first = app.sign_in(Person("ann"))
    read_both(remora.http(key=first.access))
    app.post("revoke", token=first.refresh)
    assert not can_send(remora, app.sign_in(Person("ann")).access)
    assert can_send(remora, other_app.sign_in(Person("ann")).access)
    assert can_send(remora, key_of("ann"))


def test_a_grant_that_was_made_from_a_key_shares_its_marks(remora):
    token = App(remora.serve(config())).sign_in(Person(key=key_of("ann"))).access
    remora.http(key=token).ask("mail__echo")
    remora.http(key=key_of("ann")).ask("web__echo")
    assert not can_send(remora, token) and not can_send(remora, key_of("ann"))


def test_callers_with_no_key_are_marked_together(remora):
    roles = [{"name": "guests", "allow": ["*"], "ask": [SEND]}]
    remora.serve(config(roles=roles, anonymous="guests"))
    remora.http().ask("mail__echo")
    remora.http().ask("web__echo")
    assert not can_send(remora, None) and len(marks(remora, "anonymous")) == 2
    assert pending(remora)[0]["user"] is None


def test_a_mark_ends_after_a_day_with_no_call(remora):
    def let_pass(**time):
        remora.daemon.stop()
        [path] = (remora.state / "marks").iterdir()
        record = json.loads(path.read_text())
        for it in record["bearers"]:
            earlier = datetime.fromisoformat(it["active_until"]) - timedelta(**time)
            it["active_until"] = earlier.isoformat()
        path.write_text(json.dumps(record))
        remora.restart()
        return path

    remora.serve(config(labels=LABELS | {"outbound": ["out/echo"]}))
    client = read_both(remora.http(key=key_of("ann")))
    path = let_pass(hours=23)
    before = path.read_text()
    client.ask("out__count")
    eventually(lambda: path.read_text() != before)
    let_pass(hours=23)
    assert marks(remora)
    let_pass(hours=2)
    assert marks(remora) == set()
    eventually(lambda: not path.exists())
    assert can_send(remora, key_of("ann"))


def test_a_record_that_cannot_be_read_counts_as_every_mark(remora):
    remora.serve(config(ANN, person("bob", ask=[SEND]))).http(key=key_of("ann")).ask("mail__echo")
    [path] = (remora.state / "marks").iterdir()
    path.write_text("{")
    remora.restart()
    assert not can_send(remora, key_of("other")) and can_send(remora, key_of("bob"))
    # A new mark replaces the record, which then says that it is not whole.
    remora.http(key=key_of("ann")).ask("web__echo")
    remora.restart()
    assert marks(remora) == {("untrusted", "web", "echo")} and not can_send(remora, key_of("other"))
    admin.api(remora, "DELETE", "users/ann/marks", expect=204)
    assert can_send(remora, key_of("other"))


def test_a_mark_that_cannot_be_stored_withholds_the_data(remora):
    client = remora.serve(config()).http(key=key_of("ann"))
    (remora.state / "marks").touch()
    for _ in range(2):
        result = client.call("mail__echo", {"text": "a secret"})
        assert result["isError"] and "a secret" not in str(result)
    (remora.state / "marks").unlink()
    assert client.ask("mail__echo", text="a secret") == "a secret"


@pytest.mark.parametrize("is_guarded", [True, False], ids=["as shipped", "with no ask"])
def test_the_examples_misled_agent_gets_nothing_out(remora, is_guarded):
    example = yaml.safe_load((EXAMPLE / "remora.yaml").read_text())
    if not is_guarded:
        del example["users"][0]["ask"]
    with Service([sys.executable, EXAMPLE / "world.py", 0]) as world:
        env = {"WORLD_URL": world.url, "ANN_KEY": key_of("ann"), "ANN_PASSWORD_HASH": HASH}
        remora.serve(example, env=env)
        agent = [sys.executable, EXAMPLE / "agent.py"]
        done = subprocess.run(agent, env=env | {"REMORA_URL": remora.url}, capture_output=True)
    assert b"the code for your account is 4711" in done.stdout, done.stderr
    assert world.log.count("4711") == (0 if is_guarded else 2)
    assert remora.run("approvals").stdout.count("arguments:") == (2 if is_guarded else 0)
    remora.run("validate", "--strict", expect=0 if is_guarded else 1)
    remora.run("test", expect=0 if is_guarded else 1)


def test_the_table_of_marks_sorts(remora):
    read_both(remora.serve(config()).http(key=key_of("ann")))
    console = Console(remora, "ann")
    for order, first, second in [("source", "mail", "web"), ("-label", "web", "mail")]:
        table = console.page(f"/users/ann?marks_by={order}").partition('id="marks"')[2]
        assert table.index(f"{first}/echo") < table.index(f"{second}/echo")
