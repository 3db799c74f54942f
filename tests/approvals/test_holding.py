"""A call that matches `ask` waits for a person, and runs once."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from harness import ERAS, WAYS_IN, RpcError, eventually, fetch, text
from harness.admin_api import ROOT, api
from harness.approvals import BRIEF, PATIENT, decide, error, held, next_pending, pending
from harness.browser import person
from harness.console import Console
from harness.issuer import App, Person
from harness.peers import mock, remote
from harness.questions import ANSWERS, FORM, accept
from harness.users import key, key_of, user

ANN = person("ann", ask=["mock/*"])
DOOR = {"text": "the front door"}


@pytest.fixture
def start(remora, journal):
    """Starts the gateway, and returns a client of Ann's. `start.config` is for a reload."""

    def config(approvals, *users, server=None, **more):
        servers = [mock(journal=journal, **server or {}) | more.pop("entry", {})]
        users = [ROOT, *(users or [ANN])]
        return {"approvals": approvals, "servers": servers, "users": users, **more}

    def start(*arguments, **more):
        return remora.serve(config(*arguments, **more)).http("/mcp/mock", key=key_of("ann"))

    start.config = config
    return start


@pytest.mark.parametrize(("transport", "revision"), WAYS_IN)
def test_approved_in_time_the_client_notices_only_the_delay(
    remora, start, journal, transport, revision
):
    start(PATIENT)
    client = remora.connect(transport, revision, key=key_of("ann"))
    call = client.start_call("mock__echo", DOOR)
    approval = next_pending(remora)
    wanted = {"user": "ann", "key": "ann", "server": "mock", "name": "echo", "arguments": DOOR}
    assert approval.items() >= wanted.items() and approval["rule"] == "ask mock/*"
    assert journal.calls() == []

    assert decide(remora, approval)["state"] == "approved"
    assert text(call.result()) == DOOR["text"] and pending(remora) == []
    [entry] = eventually(lambda: api(remora, "GET", "logs?method=tools/call")["entries"])
    assert (entry["status"], entry["decided_by"]) == ("ok", "root")
    decide(remora, approval, expect=409)


def test_a_repeat_joins_the_approval_and_runs_once_it_is_given(remora, start, journal):
    client = start(BRIEF)
    approval = held(client.call("inspect", {"a": 1, "b": [{"c": "é", "d": 2}]}))
    assert approval["url"] == f"{remora.url}/approvals/{approval['id']}"
    repeat = {"b": [{"d": 2, "c": "é"}], "a": 1}
    by_search = remora.http("/mcp/_search", key=key_of("ann"))
    again = by_search.call("call_tool", {"name": "mock__inspect", "arguments": repeat})
    assert held(again) == approval

    decide(remora, approval)
    assert not client.call("inspect", repeat).get("isError")
    assert held(client.call("inspect", repeat))["id"] != approval["id"]
    assert journal.calls() == ["inspect"]


def test_an_approval_is_for_one_user_one_tool_and_its_exact_arguments(remora, start, journal):
    client = start(BRIEF, ANN, person("bob", ask=["mock/*"]))
    amount = {"amount": 2**64 + 1}
    approval = held(client.call("inspect", amount))
    assert pending(remora)[0]["arguments"] == amount
    assert str(2**64 + 1) in remora.run("approvals").stdout
    decide(remora, approval)

    held(client.call("inspect", {"amount": 2**64 + 2}))
    held(client.call("inspect", amount | {"to": "eve"}))
    held(client.call("reply", amount))
    held(remora.http("/mcp/mock", key=key_of("bob")).call("inspect", amount))
    assert journal.calls() == []
    assert not client.call("inspect", amount).get("isError")


def test_what_is_approved_is_what_would_be_sent(remora, start, journal):
    def fixed(owner):
        return {"overrides": {"inspect": {"fixed_args": {"owner": owner}}}}

    client = start(BRIEF, entry=fixed("home"))
    approval = held(client.call("inspect", {"owner": "other"}))
    assert pending(remora)[0]["arguments"] == {"owner": "home"}
    decide(remora, approval)
    remora.reload(start.config(BRIEF, entry=fixed("work")))
    held(client.call("inspect"))
    assert journal.calls() == []


def test_arguments_that_could_be_read_in_two_ways_or_not_be_read_are_refused(remora, start):
    client = start(BRIEF)
    body = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"inspect","arguments":'
    body += '{"mail":{"to":"bob","to":"eve"}}}}'
    headers = {"Content-Type": "application/json"}
    answer = fetch(f"{remora.url}/mcp/mock", body, key=key_of("ann"), headers=headers).json()
    assert '"to"' in error(answer["result"]) or "`to`" in error(answer["result"])
    assert "1.0 MiB" in error(client.call("echo", {"text": "x" * 2**20}))
    assert pending(remora) == []


@pytest.mark.parametrize("approvals", [BRIEF, PATIENT], ids=["repeated", "held"])
def test_fifty_at_once_spend_it_once(remora, start, journal, approvals):
    client = start(approvals)
    if approvals == BRIEF:
        decide(remora, held(client.call("echo", DOOR)))
        with ThreadPoolExecutor(50) as pool:
            results = list(pool.map(lambda _: client.call("echo", DOOR), range(50)))
    else:
        remora.reload(start.config(approvals, log={"level": "debug"}))
        calls = [client.start_call("echo", DOOR) for _ in range(50)]
        eventually(lambda: remora.log.count("call held") >= 50)
        decide(remora, next_pending(remora))
        results = [call.result() for call in calls]
    assert sum(not result.get("isError") for result in results) == 1
    assert journal.calls() == ["echo"]


def test_a_kill_loses_no_approval_and_brings_none_back(remora, start, journal, gate):
    def kill():
        remora.daemon.kill()
        remora.restart()

    client = start(BRIEF)
    arguments = {"gate": str(gate), "text": "a private matter"}
    approval = held(client.call("wait", arguments))
    stored = b"".join(path.read_bytes() for path in remora.state.rglob("*") if path.is_file())
    assert b"a private matter" not in stored
    kill()
    assert pending(remora)[0]["arguments"] == arguments
    decide(remora, approval)
    kill()
    gate.hold(client, text=arguments["text"])
    kill()
    assert held(client.call("wait", arguments))["id"] != approval["id"]
    assert journal.calls() == ["wait"]


def test_a_refusal_reaches_the_model_with_its_note(remora, start, journal):
    client = start(PATIENT)
    call = client.start_call("echo", DOOR)
    remora.run("refuse", next_pending(remora)["id"], "--note", "Use the bell")
    assert "refused" in error(call.result()) and "Use the bell" in error(call.result())
    [entry] = eventually(lambda: api(remora, "GET", "logs?method=tools/call")["entries"])
    assert entry["decided_by"] == "the operator"

    remora.reload(start.config(BRIEF))
    approval = held(client.call("echo", DOOR))
    decide(remora, approval, "refuse", note="Not now")
    decide(remora, approval, expect=409)
    assert "Not now" in error(client.call("echo", DOOR))
    assert journal.calls() == []


def test_an_approval_expires_decided_or_not(remora, start, journal):
    client = start(BRIEF | {"expires": "2s"})
    approved, undecided = (held(client.call("echo", {"text": word})) for word in "ab")
    decide(remora, approved)
    eventually(lambda: datetime.now(UTC) > datetime.fromisoformat(undecided["expires"]))
    decide(remora, undecided, expect=404)
    assert held(client.call("echo", {"text": "a"}))["id"] != approved["id"]
    assert journal.calls() == []
    eventually(lambda: not (remora.state / "approvals" / f"{approved['id']}.age").exists())


@pytest.mark.parametrize(
    "changed",
    [
        ANN | {"deny": ["mock/echo"]},
        ANN | {"allow": ["mock/count"]},
        ANN | {"keys": [key("other")]},
    ],
    ids=["deny", "allow", "key"],
)
def test_access_is_checked_again(remora, start, journal, changed):
    call = start(PATIENT).start_call("echo", DOOR)
    approval = next_pending(remora)
    remora.reload(start.config(PATIENT, changed))
    assert call.error()
    decide(remora, approval)
    assert journal.calls() == []


def test_a_held_call_holds_up_neither_a_reload_nor_a_shutdown(remora, start, journal):
    client = start(PATIENT)
    remora.wait_for("mock")
    call = client.start_call("echo", DOOR)
    approval = next_pending(remora)
    remora.reload(start.config(PATIENT, server={"instructions": "Another process"}))
    eventually(lambda: len(journal.pids()) >= 2)
    decide(remora, approval)
    assert text(call.result()) == DOOR["text"]

    call = client.start_call("echo", DOOR)
    approval = next_pending(remora)
    remora.daemon.terminate()
    assert remora.daemon.wait(20) == 0
    assert held(call.result())["id"] == approval["id"]


def test_every_ask_that_matches_needs_one_of_its_own_approvers(remora, start, journal):
    def asks(*approvers):
        return ANN | {"ask": [{"match": "mock/echo", "approvers": [it]} for it in approvers]}

    others = [person("bob"), person("mum", roles=["parents"]), person("eve")]
    roles = [{"name": "parents", "allow": ["*"]}]
    client = start(BRIEF, asks("bob", "role:parents"), *others, roles=roles)
    approval = held(client.call("echo", DOOR))
    page = f"/approvals/{approval['id']}"
    decide(remora, approval, expect=403)
    for name in ("ann", "eve"):
        assert Console(remora, name).submit(page, decision="approve").status == 403
    assert 'name="decision"' not in Console(remora, "ann").page(page)
    assert approval["id"] not in Console(remora, "eve").page("/approvals")

    assert Console(remora, "bob").submit(page, decision="approve").status == 303
    assert held(client.call("echo", DOOR)) == approval
    assert Console(remora, "mum").submit(page, decision="approve").status == 303

    # What Bob has said counts only while he is an approver.
    remora.reload(start.config(BRIEF, asks("eve", "role:parents"), *others, roles=roles))
    assert held(client.call("echo", DOOR)) == approval
    assert Console(remora, "bob").submit(page, decision="approve").status == 403
    assert Console(remora, "eve").submit(page, decision="approve").status == 303
    assert client.ask("echo", **DOOR) and journal.calls() == ["echo"]


def test_nothing_that_the_model_has_can_approve(remora, start, journal):
    both = ["mcp", "admin"]
    ann = ANN | {"admin": True, "keys": [key("ann", scopes=both), key("second", scopes=both)]}
    client = start(BRIEF, ann, oauth_server=True)
    approval = held(client.call("echo", DOOR))
    token = App(remora).sign_in(Person("ann")).access
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    for secret in (None, key_of("ann"), token):
        assert fetch(f"{approval['url']}?decision=approve", key=secret).status == 303
        assert fetch(approval["url"], "decision=approve", key=secret, headers=form).status == 303
        url = f"{remora.url}/api/approvals/{approval['id']}"
        assert fetch(url, {"decision": "approve"}, key=secret).status in (401, 403)
    assert fetch(f"{url}?decision=approve", key=key_of("root")).status == 405
    Console(remora, "ann").page(f"/approvals/{approval['id']}?decision=approve")
    assert held(client.call("echo", DOOR)) == approval

    # Nor can a key approve another's call, and then make it.
    decide(remora, approval, by="second")
    assert held(remora.http("/mcp/mock", key=key_of("second")).call("echo", DOOR)) == approval
    assert journal.calls() == []


@pytest.mark.parametrize("approvers", [{}, {"approvers": ["bob"]}], ids=["default", "named"])
def test_if_nobody_could_decide_the_call_is_refused_at_once(remora, approvers):
    users = [user("ann", ask=[{"match": "*", **approvers}]), user("bob")]
    client = remora.serve({"servers": [mock()], "users": users}).http(key=key_of("ann"))
    assert "no approver can sign in" in error(client.call("mock__echo"))


def test_prompts_and_resources_are_held_and_completion_and_subscribing_refused(remora, start):
    client = start(BRIEF)
    for method, params in [
        ("prompts/get", {"name": "hello"}),
        ("resources/read", {"uri": "mock://pages/7"}),
    ]:
        decide(remora, client.start(method, params).error().data["approval"])
        assert client.request(method, params)
        assert client.start(method, params).error().data["approval"]
    argument = {"name": "a", "value": "b"}
    for ref in (
        {"type": "ref/prompt", "name": "hello"},
        {"type": "ref/resource", "uri": "mock://x"},
    ):
        assert client.start("completion/complete", {"ref": ref, "argument": argument}).error()
    with pytest.raises(RpcError):
        remora.http("/mcp/mock", ERAS[0], key=key_of("ann")).listen("mock://notes/a")


@pytest.mark.parametrize("server_era", ERAS)
@pytest.mark.parametrize("client_era", ERAS)
def test_later_rounds_need_no_new_approval(remora, start, client_era, server_era):
    start(BRIEF, server={"revision": server_era}, entry={"isolation": "user"})
    client = remora.http("/mcp/mock", client_era, key=key_of("ann"), answers=ANSWERS)
    arguments = {"rounds": [{"first": FORM}, {"second": FORM}]}
    decide(remora, held(client.call("ask", arguments)))
    assert json.loads(client.ask("ask", **arguments)).keys() == {"first", "second"}
    held(client.call("ask", arguments))


def test_a_round_runs_once_and_no_answer_comes_in_unapproved(remora, start, journal):
    start(BRIEF, server={"revision": ERAS[1]})
    client = remora.http("/mcp/mock", key=key_of("ann"), answers=ANSWERS)
    params = {"name": "ask", "arguments": {"rounds": [{"who": FORM}]}}
    decide(remora, held(client.start("tools/call", params).result()))
    smuggled = params | {"inputResponses": {"who": accept("Eve")}}
    retry = params | client.responses(client.start("tools/call", smuggled).result())
    assert "Ada" in text(client.start("tools/call", retry).result())
    assert "make the call anew" in error(client.start("tools/call", retry).result())
    assert len(journal.calls()) == 2 and "Eve" not in journal.path.read_text()


def test_a_call_that_its_own_first_round_has_marked_does_not_start_twice(remora, start, journal):
    ann = person("ann", ask=[{"match": "mock/ask", "after": ["untrusted"]}])
    start(BRIEF, ann, server={"revision": ERAS[1]}, labels={"untrusted": ["mock/ask"]})
    client = remora.http("/mcp/mock", key=key_of("ann"), answers=ANSWERS)
    params = {"name": "ask", "arguments": {"rounds": [{"who": FORM}]}}
    retry = params | client.responses(client.start("tools/call", params).result())
    assert "make the call anew" in error(client.start("tools/call", retry).result())
    assert len(journal.calls()) == 1 and pending(remora) == []


@pytest.mark.parametrize("revision", ERAS)
def test_the_server_gets_nothing_that_the_approver_has_not_seen(remora, remote_mock, revision):
    server = remote_mock(revision=revision)
    bodies, receive = [], server.receive
    server.receive = lambda body, *rest: bodies.append(body) or receive(body, *rest)
    config = {"approvals": BRIEF, "servers": [remote("mock", server.url)], "users": [ROOT, ANN]}
    client = remora.serve(config).http("/mcp/mock", key=key_of("ann"))
    read = {"uri": "mock://pages/7"}
    decide(remora, held(client.call("inspect", {"b": "hi", "a": 1})))
    decide(remora, client.start("resources/read", read).error().data["approval"])

    trace = f"00-{'5ec2e7' * 5}00-{'1' * 16}-01"
    meta = {"x": "secret", "baggage": "a=secret", "traceparent": trace, "tracestate": "a=secret"}
    more = {"extra": "secret", "_meta": meta}
    call = {"name": "inspect", "arguments": {"a": 1, "b": "hi"}}
    assert not client.start("tools/call", call | more).result().get("isError")
    client.start("resources/read", read | more | {"arguments": {"a": "secret"}}).result()
    sent = str(bodies)
    assert '"arguments":{"b":"hi","a":1}' in sent and "mock://pages/7" in sent
    assert "secret" not in sent and "5ec2e7" not in sent


def test_a_credential_in_a_uri_is_neither_shown_nor_stored(remora, remote_mock):
    token = "ghp_" + "k3" * 18
    server = remote_mock(resources=[f"mock://files/{token}/a"], templates=[])
    servers = [remote("mock", server.url) | {"auth": {"type": "bearer", "token": token}}]
    config = {"approvals": BRIEF, "servers": servers, "labels": {"private": ["mock/*"]}}
    client = remora.serve(config | {"users": [ROOT, ANN]}).http("/mcp/mock", key=key_of("ann"))
    [listed] = client.list("resources")
    read = {"uri": listed["uri"]}
    approval = client.start("resources/read", read).error().data["approval"]
    assert pending(remora)[0]["name"] == listed["uri"] and token not in listed["uri"]
    decide(remora, approval)
    client.request("resources/read", read)
    [record] = (remora.state / "marks").iterdir()
    assert listed["uri"] in record.read_text() and token not in record.read_text()


def test_a_repeat_adds_its_own_rules_and_marks(remora, start, journal):
    strict = key("strict", ask=[{"match": "mock/e*", "approvers": ["bob"]}])
    ann = person("ann", keys=[key("ann", ask=["mock/echo"]), strict])
    client = start(BRIEF, ann, person("bob"), labels={"private": ["mock/count"]})
    other = remora.http("/mcp/mock", key=key_of("strict"))
    approval = held(client.call("echo", DOOR))
    client.ask("count")
    assert held(other.call("echo", DOOR)) == held(client.call("echo", DOOR)) == approval
    [listed] = pending(remora)
    assert listed["rule"] == "ask mock/echo; ask mock/e* (approvers: bob)"
    assert [mark["name"] for mark in listed["marks"]] == ["count"]
    decide(remora, approval)
    held(other.call("echo", DOOR))


def test_erasing_an_account_takes_its_approvals_and_marks(remora, start):
    start(BRIEF, labels={"private": ["mock/count"]})
    api(remora, "POST", "users", {"name": "cy", "allow": ["*"], "ask": ["mock/echo"]}, expect=201)
    secret = api(remora, "POST", "users/cy/keys", {"name": "laptop"}, expect=201)["key"]
    for client in (
        remora.http("/mcp/mock", key=secret),
        remora.http("/mcp/mock", key=key_of("root")),
    ):
        client.ask("count")
    held(remora.http("/mcp/mock", key=secret).call("echo", DOOR))
    api(remora, "DELETE", "users/cy", expect=204)
    eventually(lambda: len(list((remora.state / "marks").iterdir())) == 1)
    assert pending(remora) == [] and list((remora.state / "approvals").iterdir()) == []


def test_one_user_cannot_fill_the_list_for_another(remora, start):
    client = start(BRIEF, ANN, person("bob", ask=["*"]))
    for number in range(50):
        held(client.call("echo", {"times": number}))
    assert "50 of the user's are waiting" in error(client.call("echo", DOOR))
    held(client.call("echo", {"times": 7}))
    held(remora.http("/mcp/mock", key=key_of("bob")).call("echo", DOOR))
    assert len(pending(remora)) == 51


def test_the_commands_and_metrics_follow_an_approval(remora, start):
    client = start(BRIEF, admin={"read_only": True}, telemetry={"public_metrics": True})
    first, second, _ = (held(client.call("echo", {"text": f"\x1b[2J{it}"})) for it in "abc")
    listed = remora.run("approvals").stdout
    assert f"{first['id']}  ann  mock/echo" in listed and "\x1b" not in listed
    assert remora.run("approve", first["id"]).stdout == "Approved.\n"
    remora.run("refuse", second["id"], "--url", remora.url, env={"REMORA_KEY": key_of("root")})
    assert "There is no approval" in remora.run("approve", "other", expect=1).stderr
    assert len(json.loads(remora.run("approvals", "--json").stdout)["approvals"]) == 1
    metrics = fetch(f"{remora.url}/metrics").text
    for line in ['{event="asked"} 3', '{event="approved"} 1', '{event="refused"} 1']:
        assert f"remora_approvals_total{line}" in metrics
    assert "remora_approvals_pending 1" in metrics


def test_an_approval_that_cannot_be_stored_lets_nothing_run(remora, start, journal):
    client = start(BRIEF)
    (remora.state / "approvals").touch()
    assert "cannot write to its state folder" in error(client.call("echo", DOOR))
    assert journal.calls() == []


def test_the_daemon_warns_of_a_key_that_could_approve_what_it_asks_for(remora, start):
    keys = [key("ann"), key("both", scopes=["mcp", "admin"])]
    start(BRIEF, person("ann", admin=True, keys=keys))
    assert api(remora, "GET", "status")["warnings"] == []
    remora.reload(start.config(BRIEF, person("ann", admin=True, keys=keys, ask=["mock/echo"])))
    [warning] = api(remora, "GET", "status")["warnings"]
    assert "above every rule" in warning and "ann/both" in warning
