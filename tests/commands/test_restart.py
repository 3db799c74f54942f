"""`remora restart` and `remora logout`, and their routes."""

from concurrent.futures import ThreadPoolExecutor

from harness import eventually, fetch, text
from harness.admin_api import ROOT, api
from harness.oauth import sign_in
from harness.peers import inspect, local, mock
from harness.users import key, key_of, user

READ_ONLY = {"admin": {"read_only": True}}


def test_a_restart_lets_calls_finish_and_leaves_other_servers_alone(remora, gate):
    remora.serve({"servers": [mock(), mock("other")], "users": [ROOT], **READ_ONLY})
    client = remora.http(key=key_of("root"))
    before = {name: inspect(client, f"{name}__inspect")["pid"] for name in ("mock", "other")}
    held = gate.hold(client, "mock__wait")

    with ThreadPoolExecutor() as pool:
        env = {"REMORA_KEY": key_of("root")}
        done = pool.submit(remora.run, "restart", "mock", "--url", remora.url, env=env)
        eventually(lambda: "root restarted server `mock`" in remora.log)
        gate.open()

    assert done.result().stdout == "Restarted mock: it is ready.\n"
    assert inspect(client, "mock__inspect")["pid"] != before["mock"]
    assert inspect(client, "other__inspect")["pid"] == before["other"]
    assert text(held.result()) == "released"


def test_a_restart_says_why_it_cannot_be_done(remora, remote_mock):
    servers = [local("broken", ["sh", "-c", "exit 3"]), mock("off") | {"enabled": False}]
    tools = [remote_mock().tool("ping") | {"server": "group"}]
    remora.serve({"servers": servers, "tools": tools, "users": [ROOT, user("ann")]})

    assert "broken did not come back" in remora.run("restart", "broken", expect=1).stderr
    assert "is disabled" in api(remora, "POST", "servers/off/restart", expect=409)["error"]
    assert "declared tools" in api(remora, "POST", "servers/group/restart", expect=409)["error"]
    api(remora, "POST", "servers/none/restart", expect=404)
    api(remora, "GET", "servers/broken/restart", expect=405)
    refused = fetch(f"{remora.url}/api/servers/broken/restart", {}, key=key_of("ann"))
    assert refused.status == 403


def test_a_logout_ends_the_sign_in_until_the_next_login(remora, provider):
    remora.serve({"servers": [provider.entry()], "users": [ROOT], **READ_ONLY})
    sign_in(remora)
    remora.wait_for("notes")
    client = remora.http(key=key_of("root"))
    assert client.ask("notes__whoami") == "ada"

    assert remora.run("logout", "notes").stdout == "Signed out of notes.\n"

    remora.wait_for("notes", "needs_login")
    assert "remora login notes" in text(client.call("notes__whoami"))
    assert api(remora, "POST", "servers/notes/logout") == {"was_signed_in": False}
    sign_in(remora)
    eventually(lambda: client.ask("notes__whoami") == "ada")


def test_a_logout_needs_no_daemon(remora, provider):
    remora.write({"listen": "127.0.0.1:0", "servers": [provider.entry(), mock()]})
    sign_in(remora)
    assert remora.run("logout", "notes").stdout == "Signed out of notes.\n"
    assert "remora login notes" in "".join(output(remora, "call", "notes__whoami"))
    assert "does not have `auth" in remora.run("logout", "mock", expect=1).stderr


def output(remora, *arguments):
    done = remora.run(*arguments, expect=1)
    return done.stdout, done.stderr


def test_a_user_can_end_only_their_own_sign_in(remora, provider):
    ann = user("ann") | {"keys": [key("ann"), key("narrow", allow=["notes/whoami"])]}
    servers = [provider.entry(per_user=True), provider.entry("shared")]
    remora.serve({"servers": servers, "users": [ann, user("bob")]})
    for name in ("ann", "bob"):
        sign_in(remora, "notes", "--user", name, key=key_of(name))

    def log_out(key_name, server="notes", **body):
        return fetch(f"{remora.url}/api/servers/{server}/logout", body, key=key_of(key_name))

    assert log_out("ann", user="bob").status == 403
    assert log_out("ann", "shared").status == 403
    assert log_out("narrow").status == 403
    assert log_out("ann").json() == {"was_signed_in": True}
    assert remora.run("logout", "notes", "--user", "ann").stdout.startswith("There was no")
    eventually(lambda: remora.http(key=key_of("bob")).ask("notes__whoami") == "ada")
