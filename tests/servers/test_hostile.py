"""A server that floods, or lists too much, costs only itself."""

import itertools
import json

import pytest

from harness import ERAS, LEGACY, eventually
from harness.peers import mock
from harness.users import key_of, user

DEBUG = {"log": {"level": "debug"}}


def waits(remora, name=""):
    lines = remora.log.splitlines()
    return sum("waiting for a catalog" in line and name in line for line in lines)


def flush_log(remora, client):
    """Has everything that was logged so far arrive."""
    before = remora.log.count("call resolved")
    client.ask("mock__echo")
    eventually(lambda: remora.log.count("call resolved") > before)


@pytest.mark.parametrize("revision", ERAS)
def test_each_change_shows_in_the_very_next_list(remora, revision):
    client = remora.serve({"servers": [mock(revision=revision)]}).http("/mcp/mock")
    for number in range(20):
        client.ask("announce", method="prompts/list_changed", prompts=[f"p{number}"])
        assert client.names("prompts") == [f"p{number}"]


def test_in_a_flood_of_changes_lists_come_from_the_copy_and_fetches_are_few(remora, gate, journal):
    remora.serve({"servers": [mock(restless=True, journal=journal)], **DEBUG}).wait_for("mock")
    client = remora.http()
    flood = {"method": "tools/list_changed", "repeat": 1000, "until": str(gate)}
    flooding = client.start_call("mock__announce", flood)
    eventually(lambda: "its lists change too often" in remora.log)
    fetches, waited = journal.from_now(), waits(remora)
    for _ in range(50):
        assert "mock__echo" in client.names()
    flush_log(remora, client)
    assert waits(remora) == waited
    assert len(fetches.events("tools/list")) < 10

    client.ask("mock__announce", method="prompts/list_changed", prompts=["last"])
    gate.open()
    flooding.result()
    eventually(lambda: client.names("prompts") == ["mock__last"])


def test_nobody_waits_for_the_lists_of_another_users_instance(remora, gate):
    remora.serve({"servers": [mock()], "users": [user("ann"), user("bob")], **DEBUG})
    remora.wait_for("mock")
    ann, bob = (remora.http(key=key_of(name)) for name in ("ann", "bob"))
    ann.ask("mock__announce", method="tools/list_changed", hold_tools=str(gate))
    assert "mock__echo" in bob.names()
    assert "mock__echo" in ann.names()
    flush_log(remora, ann)
    assert (waits(remora, "ann") > 0, waits(remora, "bob")) == (True, 0)


def test_a_flood_on_stderr_is_thinned_out_and_its_last_words_are_kept(remora):
    client = remora.serve({"servers": [mock()]}).http("/mcp/mock")
    client.ask("shout", stderr="noise", times=100_000)
    client.start_call("crash", {"stderr": "last words"}).wait()

    def kept():
        return remora.run("logs", "mock", "--stderr").stdout

    eventually(lambda: "last words" in kept())
    eventually(lambda: client.ask("shout", stderr="later") and "it writes too many" in kept())


def listing(page):
    """An `intercept` that answers resources/list with `page(number)`."""
    numbers = itertools.count()

    def intercept(message):
        if message.get("method") == "resources/list":
            return 200, {"jsonrpc": "2.0", "id": message["id"], "result": page(next(numbers))}
        return None

    return intercept


def resources(number, count=1, **members):
    return {"resources": [{"uri": f"a:{number}.{n}", **members} for n in range(count)]}


FAULTS = {
    "at most 100000": lambda n: {"resources": resources(n)["resources"] + [0] * 500_000},
    "a cursor may have": lambda n: resources(n) | {"nextCursor": f"{n}" + "x" * 100_000},
    "limits.message_size": lambda n: resources(n, 200, **{f"k{k}": 0 for k in range(600)}),
    "an entry is larger": lambda n: {
        "resources": [{"uri": "a:1"}, {"uri": "a:2", "name": "x" * (4 << 20)}]
    },
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_list_that_is_too_large_is_cut_off_within_its_page(remora, remote_mock, cause):
    server = remote_mock(intercept=listing(FAULTS[cause]))
    remora.serve({"limits": {"message_size": "5MiB"}, "servers": [server.entry()]})
    assert cause in json.dumps(remora.wait_for("mock")["warnings"])
    assert len(server.seen.events("refused")) <= 2
    assert "echo" in remora.http("/mcp/mock").names()


@pytest.mark.parametrize(
    "options", [{"instructions": "x" * 300_000}, {"capabilities": {"more": "x" * 300_000}}]
)
def test_a_huge_greeting_is_left_out(remora, remote_mock, options):
    remora.serve({"servers": [remote_mock(**options).entry()]})
    assert f"its {next(iter(options))} are left out" in str(remora.wait_for("mock")["warnings"])
    client = remora.http()
    assert len(json.dumps(client.describe())) < 1000
    assert "mock__echo" in client.names()


def test_what_a_users_sessions_list_counts_against_their_share(remora):
    servers = [mock() | {"isolation": "session"}]
    users = [user("ann"), user("bob")]
    remora.serve({"limits": {"memory": "16MiB"}, "servers": servers, "users": users})
    remora.wait_for("mock")

    def grows(name, number, size):
        """Whether the new list is served. If not, something names the limit."""
        client = remora.http("/mcp/mock", LEGACY[-1], key=key_of(name))
        prompts = [{"name": f"p{number}", "description": "x" * size}]
        arguments = {"method": "prompts/list_changed", "prompts": prompts}
        announced = str(client.start_call("announce", arguments).wait().reply)

        def outcome():
            listed = str(client.start("prompts/list").wait().reply)[:300]
            if f"'p{number}'" in listed:
                return "served"
            return "limits.memory" in announced + listed + remora.log and "refused"

        return eventually(outcome) == "served"

    assert grows("ann", 0, 3 << 20)
    assert not all(grows("ann", number, 3 << 20) for number in range(1, 6))
    assert remora.http("/mcp/mock", key=key_of("bob")).ask("echo", text="hi") == "hi"
