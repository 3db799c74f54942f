"""`remora tools`, `call` and `lock` with `--url`, from a machine that has no secret."""

import json

import pytest

from harness import eventually
from harness.admin_api import ROOT
from harness.peers import mock
from harness.remora import Remora
from harness.users import key_of, user

SECRET = {"TOKEN": "a-secret-of-the-gateway"}


def config(**options):
    servers = [mock(**options) | {"env": {"API_TOKEN": "${TOKEN}"}}]
    users = [ROOT, user("ann", allow=["mock/echo", "mock/reply"])]
    return {"servers": servers, "users": users, "admin": {"read_only": True}}


@pytest.fixture
def laptop(remora, tmp_path):
    with Remora(tmp_path) as laptop:

        def ask(name, *arguments, url="", expect=0):
            env = {"REMORA_KEY": name and key_of(name)}
            return laptop.run(*arguments, "--url", remora.url + url, env=env, expect=expect)

        laptop.ask = ask
        yield laptop


def test_tools_and_call_need_only_a_key(remora, laptop):
    remora.serve(config(), env=SECRET).wait_for("mock")

    for url, names in [("", ["mock__echo", "mock__reply"]), ("/mcp/mock", ["echo", "reply"])]:
        listed = json.loads(laptop.ask("ann", "tools", "--json", url=url).stdout)
        assert [tool["name"] for tool in listed] == names
    assert "in all: 2 tools" in laptop.ask("ann", "tools").stderr
    assert laptop.ask("ann", "call", "mock__echo", "--args", '{"text": "hi"}').stdout == "hi\n"
    failing = json.dumps({"result": {"content": [], "isError": True}})
    laptop.ask("ann", "call", "mock__reply", "--args", failing, expect=1)
    assert "did you mean `mock__echo`" in laptop.ask("ann", "call", "mock__eco", expect=1).stderr
    assert "REMORA_KEY" in laptop.ask("", "tools", expect=1).stderr
    assert "no MCP endpoint" in laptop.ask("ann", "tools", url="/elsewhere", expect=1).stderr
    laptop.ask("ann", "call", "mock__echo", "--dry-run", expect=2)


def test_lock_writes_what_the_gateway_itself_would(remora, laptop):
    remora.write(config(tools=["a"]))
    remora.run("lock", env=SECRET)
    changed = config(tools=["a", "b"], instructions=SECRET["TOKEN"])
    remora.serve(changed, env=SECRET)
    eventually(lambda: remora.server("mock")["withheld"] == ["b"])
    laptop.write(changed)

    laptop.ask("root", "lock", "--check", expect=1)
    assert "`admin` scope" in laptop.ask("ann", "lock", expect=1).stderr
    laptop.ask("root", "lock")

    remora.run("lock")
    written = (laptop.folder / "remora.lock").read_text()
    assert written == (remora.folder / "remora.lock").read_text()
    assert "b:" in written and SECRET["TOKEN"] not in written


def test_lock_takes_no_pin_from_a_gateway_that_runs_something_else(remora, laptop, journal):
    remora.serve(config(), env=SECRET)
    laptop.write(config(journal=journal))
    said = laptop.ask("root", "lock", expect=1).stdout
    assert "does not run it with this `command` yet" in said
    assert journal.pids() == []


def test_lock_sees_the_operations_that_the_gateway_withholds(remora, laptop):
    def document(*names):
        return {
            "openapi": "3.0.0",
            "paths": {f"/{it}": {"get": {"operationId": it}} for it in names},
        }

    api = {"name": "api", "type": "openapi", "spec": "./api.json", "url": "http://127.0.0.1:1"}
    for machine in (remora, laptop):
        machine.write({"servers": [api], "users": [ROOT]})
        machine.write(json.dumps(document("old")), "api.json")
        machine.run("lock")
        machine.write(json.dumps(document("old", "new")), "api.json")
    assert remora.serve().server("api")["withheld"] == ["new"]
    assert "+ new" in laptop.ask("root", "lock").stdout


def test_a_call_starts_only_its_own_server(remora, journal):
    others = [mock("other", journal=journal), mock("bare", journal=journal) | {"prefix": ""}]
    remora.write({"servers": [mock(), *others]})
    assert remora.run("call", "mock__echo", "--args", '{"text": "hi"}').stdout == "hi\n"
    remora.write({"servers": [mock(), others[0]]})
    assert "did you mean" in remora.run("call", "mock__eco", expect=1).stderr
    assert journal.pids() == []
