"""A subscription is made only if its server accepts it, and many cost no more than their number."""

import pytest

from harness import ERAS, LEGACY, MODERN, eventually
from harness.peers import mock, remote
from harness.users import key_of, user

NOTE, OTHER = "mock://notes/a", "mock://notes/b"


def serve(remora, **options):
    remora.serve({"servers": [mock(**options)]}).wait_for("mock")
    return remora.http("/mcp/mock", LEGACY[-1])


def update(client, uri=NOTE, repeat=1, **params):
    client.ask("announce", method="resources/updated", params={"uri": uri, **params}, repeat=repeat)


def updated(client):
    return [note["uri"] for note in client.notes("resources/updated")]


def allow_all(client):
    client.ask("announce", method="nothing", unwatchable=[])


@pytest.mark.parametrize("revision", ERAS)
def test_a_refused_subscription_is_an_error_and_is_asked_for_again(remora, revision):
    client = serve(remora, revision=revision, unwatchable=[NOTE])
    client.listen(OTHER)
    error = client.start("resources/subscribe", {"uri": NOTE}).error()
    assert (error.code, error.message) == (-32603, "server `mock`: That cannot be watched")
    allow_all(client)
    client.request("resources/subscribe", {"uri": NOTE})
    update(client, OTHER)
    update(client)
    eventually(lambda: set(updated(client)) == {OTHER, NOTE})


def test_a_listen_is_told_which_subscriptions_were_made(remora):
    serve(remora, unwatchable=[NOTE])
    client = remora.http("/mcp/mock")
    client.listen(NOTE, OTHER)
    [acknowledged] = client.notes("subscriptions/acknowledged")
    assert acknowledged["notifications"]["resourceSubscriptions"] == [OTHER]


def test_a_uri_that_a_modern_server_refuses_costs_no_other_its_updates(remora):
    client = serve(remora, revision=MODERN)
    client.listen(NOTE, OTHER)
    client.ask("announce", method="nothing", unwatchable=[NOTE])
    client.listen("mock://notes/c")
    remora.reload({"servers": [mock(revision=MODERN, unwatchable=[NOTE])]})
    for uri in (OTHER, "mock://notes/c"):
        eventually(lambda uri=uri: update(client, uri) or uri in updated(client))


def test_a_uri_that_is_left_out_of_an_acknowledgement_is_refused(remora, module_remora):
    serve(module_remora, unwatchable=[NOTE])
    remora.serve({"servers": [remote("inner", module_remora.url + "/mcp/mock")]})
    client = remora.http("/mcp/inner")
    client.listen(NOTE, OTHER)
    [acknowledged] = client.notes("subscriptions/acknowledged")
    assert acknowledged["notifications"]["resourceSubscriptions"] == [OTHER]


def test_a_subscription_that_a_successor_refuses_is_tried_again(remora, journal):
    client = serve(remora)
    client.listen(NOTE)
    remora.reload({"servers": [mock(unwatchable=[NOTE], journal=journal)]})
    eventually(lambda: journal.events("resources/subscribe"))
    allow_all(client)
    eventually(lambda: update(client) or updated(client))


def test_a_modern_server_is_not_sent_every_uri_again_for_each_new_one(remora, journal):
    client = serve(remora, revision=MODERN, journal=journal)
    uris = [f"mock://pages/{number}" for number in range(260)]
    client.listen(*uris)
    listens = [params["notifications"] for params in journal.params("subscriptions/listen")]
    assert sum(len(listen.get("resourceSubscriptions", [])) for listen in listens) < 50 * len(uris)

    for uri in uris[40:]:
        client.request("resources/unsubscribe", {"uri": uri})
    client.ask("announce", method="prompts/list_changed", prompts=["bye"])
    eventually(lambda: client.names("prompts") == ["bye"])
    for uri in (uris[259], uris[0], uris[39]):
        update(client, uri)
    eventually(lambda: set(updated(client)) == {uris[0], uris[39]})


def test_subscriptions_count_against_their_users_share_of_memory(remora):
    servers = [mock(revision=MODERN) | {"isolation": "shared"}]
    users = [user("ann"), user("bob")]
    remora.serve({"limits": {"memory": "16MiB"}, "servers": servers, "users": users})
    ann, bob = (remora.http("/mcp/mock", key=key_of(name)) for name in ("ann", "bob"))
    uris = [f"mock://pages/{number:04000}" for number in range(300)]
    for count in range(1, 10):
        wanted = {"notifications": {"resourceSubscriptions": uris}}
        call = ann.start("subscriptions/listen", wanted)
        eventually(lambda c=call, n=count: c.reply or len(ann.received) == n)
        if call.reply:
            break
    assert "limits.memory" in call.error().message
    bob.listen(NOTE)


def test_a_flood_of_updates_loses_neither_its_last_nor_another_servers(remora):
    quiet = "quiet://note"
    remora.serve({"servers": [mock(), mock("quiet", resources=[quiet], templates=[])]})
    client = remora.http("/mcp", LEGACY[-1])
    for uri in (NOTE, OTHER, quiet):
        client.request("resources/subscribe", {"uri": uri})
    for server, uri, repeat in [("quiet", quiet, 1), ("mock", NOTE, 10_000), ("mock", OTHER, 1)]:
        note = {"method": "resources/updated", "params": {"uri": uri}, "repeat": repeat}
        client.ask(f"{server}__announce", **note)
    client.listen()
    eventually(lambda: set(updated(client)) == {NOTE, OTHER, quiet})
    assert len(updated(client)) < 5000


def test_a_large_update_is_passed_on_as_its_uri(remora):
    client = serve(remora)
    client.listen(NOTE)
    update(client, title="small")
    update(client, title="x" * 100_000)
    expected = [{"uri": NOTE, "title": "small"}, {"uri": NOTE}]
    eventually(lambda: client.notes("resources/updated") == expected)
