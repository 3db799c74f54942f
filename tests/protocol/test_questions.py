"""Elicitation, sampling and roots, within an era and across the two."""

import json
import threading

import pytest

from harness import ERAS, LEGACY, MODERN, eventually, text
from harness.peers import RemoteMock, inspect, mock
from harness.questions import ANSWERS, FORM, ROOTS, SAMPLE, accept, answers_to
from harness.users import key_of, user

UPSTREAMS = ["legacy-stdio", "modern-stdio", "legacy-http", "modern-http"]
ONE = {"rounds": [{"who": FORM}]}
VISIT = {"mode": "url", "message": "Sign in", "url": "https://example.com/sign-in"}
BOTH_MODES = {"elicitation": {"form": {}, "url": {}}}


@pytest.fixture(scope="module")
def served(module_remora):
    with RemoteMock() as legacy, RemoteMock(revision=MODERN) as modern:
        servers = [
            mock("legacy-stdio") | {"isolation": "user"},
            mock("modern-stdio", revision=MODERN),
            legacy.entry("legacy-http"),
            modern.entry("modern-http"),
        ]
        servers = [server | {"forward_roots": True} for server in servers]
        servers += [
            mock("shared") | {"isolation": "shared"},
            mock("rootless") | {"isolation": "user"},
        ]
        yield module_remora.serve({"servers": servers, "users": [user("ada"), user("bob")]})


@pytest.fixture(params=UPSTREAMS)
def upstream(request):
    return request.param


@pytest.fixture(params=ERAS)
def revision(request):
    return request.param


@pytest.fixture
def connect(gateway):
    def connect(server, revision=MODERN, name="ada", answers=ANSWERS, **options):
        return gateway.http(
            f"/mcp/{server}", revision, key=key_of(name), answers=answers, **options
        )

    return connect


def ask(client, *rounds, **arguments):
    return json.loads(client.ask("ask", rounds=rounds, **arguments))


def refused(call):
    """Whether a call failed, or its server was told that there would be no answer."""
    reply = call.wait().reply
    if "error" in reply or reply["result"].get("isError"):
        return True
    return "content" in reply["result"] and "error" in json.loads(text(reply["result"]))["who"]


def test_every_kind_of_question_is_carried_through_several_rounds(connect, upstream, revision):
    client = connect(upstream, revision)
    answers = ask(client, {"who": FORM, "gist": SAMPLE}, {"where": ROOTS})
    assert answers == {
        "who": ANSWERS[FORM["method"]],
        "gist": ANSWERS[SAMPLE["method"]],
        "where": ANSWERS[ROOTS["method"]],
    }
    assert sorted(question["method"] for question in client.questions) == sorted(ANSWERS)


def test_a_question_reaches_a_client_on_stdio_or_legacy_sse(remora, revision):
    remora.write({"servers": [mock("old"), mock("new", revision=MODERN)]})
    on_stdio = remora.stdio(revision=revision, answers=ANSWERS)
    on_sse = remora.serve().sse(revision=LEGACY[-1], answers=ANSWERS)
    for client in (on_stdio, on_sse):
        for server in ("old", "new"):
            assert json.loads(client.ask(f"{server}__ask", **ONE)) == {"who": accept("Ada")}


def test_a_prompt_can_ask_too(connect, upstream, revision):
    params = {"name": "hello", "arguments": {"ask": json.dumps(ONE["rounds"])}}
    [message] = connect(upstream, revision).request("prompts/get", params)["messages"]
    assert json.loads(message["content"]["text"]) == {"who": accept("Ada")}


def test_a_refusal_by_the_person_reaches_the_server(connect, upstream, revision):
    client = connect(upstream, revision, answers={FORM["method"]: {"action": "decline"}})
    assert ask(client, {"who": FORM}) == {"who": {"action": "decline"}}


def test_a_legacy_client_is_not_asked_what_it_cannot_answer(connect, upstream):
    client = connect(upstream, LEGACY[-1], answers={})
    assert refused(client.start_call("ask", ONE))
    assert client.questions == []


@pytest.mark.parametrize("upstream", ["legacy-stdio", "legacy-http"])
def test_a_modern_client_is_not_asked_what_it_cannot_answer(connect, upstream):
    assert refused(connect(upstream, answers={}).start_call("ask", ONE))


def test_a_legacy_clients_error_ends_the_call(connect, upstream):
    client = connect(upstream, LEGACY[-1], answers={}, capabilities={"elicitation": {}})
    assert refused(client.start_call("ask", ONE))
    assert len(client.questions) == 1


def test_a_question_ends_with_its_cancelled_call(remora, journal):
    never = threading.Event()
    remora.serve({"servers": [mock(journal=journal)]})
    client = remora.http("/mcp/mock", LEGACY[-1], answers={FORM["method"]: lambda _: never.wait()})
    call = client.start_call("ask", ONE)
    eventually(lambda: client.questions)
    call.cancel()
    [response] = eventually(lambda: journal.events("response"))
    assert "error" in response["message"]


def test_a_client_that_takes_no_stream_is_not_left_waiting_for_one(connect, upstream):
    only_json = {"Accept": "application/json"}
    call = connect(upstream, LEGACY[-1], headers=only_json).start_call("ask", ONE, progress=1)
    assert refused(call)
    assert call.response.content_type == "application/json"
    listen = connect(upstream, headers=only_json).start(
        "subscriptions/listen", {"notifications": {}}
    )
    assert listen.status == 406


def test_progress_keeps_rising_across_rounds_for_a_legacy_client(connect, upstream):
    client = connect(upstream, LEGACY[-1])
    client.call("ask", {"rounds": [{"a": FORM}, {"b": FORM}, {"c": FORM}]}, progress="p")
    values = [note["progress"] for note in client.notes("progress")]
    assert values and values == sorted(set(values))


def test_a_server_that_never_stops_asking_is_cut_off(connect):
    client = connect("modern-stdio", LEGACY[-1])
    again = {"resultType": "input_required", "inputRequests": {"who": FORM}}
    assert refused(client.start_call("reply", {"result": again}))
    assert 1 < len(client.questions) <= 100


def test_state_that_was_altered_or_moved_is_refused(connect, upstream):
    client = connect(upstream)
    params = {"name": "ask", "arguments": ONE}
    retry = params | client.responses(client.start("tools/call", params).result())
    for sender, change in [
        (client, {"requestState": retry["requestState"] + "-TAMPERED"}),
        (client, {"requestState": retry["requestState"][::-1]}),
        (client, {"name": "echo"}),
        (connect(upstream, name="bob"), {}),
    ]:
        assert sender.start("tools/call", retry | change).error().code == -32602
    assert json.loads(text(client.request("tools/call", retry))) == {"who": accept("Ada")}


def test_a_parked_call_resumes_once_and_is_never_run_again(remora, journal):
    client = remora.serve({"servers": [mock(journal=journal)]}).http("/mcp/mock", answers=ANSWERS)
    params = {"name": "ask", "arguments": ONE}
    retry = params | client.responses(client.start("tools/call", params).result())
    assert client.request("tools/call", retry)["content"]
    assert client.start("tools/call", retry).error().code == -32602
    assert journal.calls() == ["ask"]
    assert journal.params("notifications/cancelled") == []


def test_a_parked_call_whose_server_died_fails_on_its_retry(remora):
    client = remora.serve({"servers": [mock()]}).http("/mcp/mock", answers=ANSWERS)
    params = {"name": "ask", "arguments": ONE}
    retry = params | client.responses(client.start("tools/call", params).result())
    client.call("crash")
    assert refused(client.start("tools/call", retry))


def test_two_users_asked_at_once_each_get_their_own_question(connect, upstream, revision):
    clients = {}

    def answer_as(name):
        def answer(_):
            eventually(lambda: revision == MODERN or all(c.questions for c in clients.values()))
            return accept(name)

        return {FORM["method"]: answer}

    clients |= {name: connect(upstream, revision, name, answer_as(name)) for name in ("ada", "bob")}
    calls = {name: client.start_call("ask", ONE) for name, client in clients.items()}
    for name, call in calls.items():
        result = call.result()
        if revision == MODERN:
            retry = {"name": "ask", "arguments": ONE} | clients[name].responses(result)
            result = clients[name].request("tools/call", retry)
        assert json.loads(text(result)) == {"who": accept(name)}


def test_a_shared_legacy_process_is_offered_no_questions_and_refused_them(connect, revision):
    client = connect("shared", revision)
    assert not {"elicitation", "sampling", "roots"} & inspect(client)["capabilities"].keys()
    assert ask(client, {"who": FORM})["who"]["error"]["code"] == -32601
    assert client.questions == []


def test_a_question_that_could_be_for_either_of_two_clients_goes_to_neither(connect, gate):
    first, second = connect("legacy-stdio", LEGACY[-1]), connect("legacy-stdio", LEGACY[-1])
    held = gate.hold(first)
    assert refused(second.start_call("ask", ONE))
    gate.open()
    held.result()
    assert first.questions == second.questions == []


def test_roots_stay_private_unless_forwarded(connect, revision):
    client = connect("rootless", revision)
    assert "roots" not in inspect(client)["capabilities"]
    assert "home/ada" not in client.ask("ask", rounds=[{"where": ROOTS}])


def test_a_legacy_servers_ping_is_answered_by_the_gateway(connect, revision):
    client = connect("shared", revision)
    assert ask(client, {"alive": {"method": "ping"}}) == {"alive": {}}
    assert not any(message.get("method") == "ping" for message in client.received)


def test_a_modern_servers_url_question_gains_an_id_for_a_legacy_client(connect):
    answers = {FORM["method"]: {"action": "accept"}}
    client = connect("modern-http", LEGACY[-1], answers=answers, capabilities=BOTH_MODES)
    assert ask(client, {"visit": FORM | {"params": VISIT}}) == {"visit": {"action": "accept"}}
    [question] = client.questions
    assert question["params"].pop("elicitationId")
    assert question["params"] == VISIT


def test_a_url_question_is_not_put_to_a_client_that_only_has_forms(connect):
    client = connect("modern-http", "2025-06-18", answers=answers_to(FORM))
    assert refused(client.start_call("ask", {"rounds": [{"who": FORM | {"params": VISIT}}]}))
    assert client.questions == []


def test_a_legacy_servers_url_error_becomes_a_question_for_a_modern_client(connect):
    data = {"elicitations": [VISIT | {"elicitationId": "1"}]}
    arguments = {"error": {"code": -32042, "message": "Sign in first", "data": data}}
    modern = connect("legacy-http", capabilities=BOTH_MODES)
    [question] = modern.start_call("reply", arguments).result()["inputRequests"].values()
    assert (question["method"], question["params"]["url"]) == (FORM["method"], VISIT["url"])
    legacy = connect("legacy-http", LEGACY[-1], capabilities=BOTH_MODES)
    assert legacy.start_call("reply", arguments).wait().reply["error"] == arguments["error"]


@pytest.mark.parametrize("revision", ERAS)
def test_a_question_outlasts_the_timeout_of_other_servers(remora, gate, revision):
    servers = [mock() | {"timeout": "1m"}, mock("hasty")]
    remora.serve({"servers": servers, "limits": {"call_timeout": "500ms"}}).wait_for("hasty")

    def answer_late(_):
        assert "timed out" in text(remora.http().call("hasty__wait", {"gate": str(gate)}))
        return accept("Ada")

    client = remora.http(revision=revision, answers={FORM["method"]: answer_late})
    assert json.loads(client.ask("mock__ask", **ONE)) == {"who": accept("Ada")}
