"""`remora tools`, `call` and `lock` with `--url`, from a machine that has no secret."""

import json

import pytest
import yaml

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


@pytest.mark.parametrize(
    "change",
    [
        {"headers": {"X-Toolsets": "a,b"}},
        {"auth": {"type": "bearer", "token": "${TOKEN}"}},
        {"protocol_version": "2025-11-25"},
    ],
)
def test_asking_a_server_in_another_way_makes_its_lock_stale(remora, laptop, remote_mock, change):
    server = remote_mock().entry("far") | {"headers": {"X-Toolsets": "a"}}
    for machine in (remora, laptop):
        machine.write({"servers": [server], "users": [ROOT]})
        machine.run("lock")
    remora.serve()
    assert "far: unchanged" in laptop.ask("root", "lock").stdout

    laptop.write({"servers": [server | change], "users": [ROOT]})
    [field] = change
    assert f"with this `{field}` yet" in laptop.ask("root", "lock", expect=1).stdout
    assert f"stale for far, whose `{field}` changes" in laptop.ask("root", "plan").stdout


def personal_config(**more):
    app = {"name": "show", "inputSchema": {"type": "object"}}
    app["_meta"] = {"ui": {"resourceUri": "ui://page"}}
    server = mock(tools=[app], resources=["mock://diary", "ui://diary", "ui://page"])
    users = [ROOT, user("bob", allow=["*"], deny=["mock/resource:mock://tax/*"])]
    return {
        "servers": [server | {"env": {"API_TOKEN": "${user:token}"}}],
        "users": [it | {"secrets": {"token": "${TOKEN}"}} for it in users],
    } | more


def test_a_users_resources_stay_out_of_the_lockfile(remora, laptop):
    remora.write(personal_config())
    remora.run("lock", "--user", "bob", env=SECRET)
    remora.serve(env=SECRET)
    laptop.write(personal_config())
    laptop.ask("root", "lock", "--user", "bob")

    for machine in (remora, laptop):
        pin = yaml.safe_load((machine.folder / "remora.lock").read_text())["servers"]["mock"]
        assert list(pin["resources"]) == ["ui://page"] and "resource_templates" not in pin
    assert "matches nothing" not in remora.run("validate", env=SECRET).stderr
    assert remora.server("mock")["drift"] == []


def test_a_lockfile_that_has_a_users_resources_still_holds(remora, laptop):
    for machine in (remora, laptop):
        machine.write(personal_config())
    remora.run("lock", "--user", "bob", env=SECRET)
    lock = yaml.safe_load((remora.folder / "remora.lock").read_text())
    lock["servers"]["mock"]["resources"]["mock://gone"] = {"name": "gone"}
    for machine in (remora, laptop):
        machine.write(yaml.safe_dump(lock), "remora.lock")

    remora.run("lock", "--check", "--user", "bob", env=SECRET)
    remora.serve(env=SECRET)
    laptop.ask("root", "lock", "--check", "--user", "bob")
    assert remora.server("mock")["drift"] == []
    laptop.ask("root", "lock", "--user", "bob")
    assert "gone" not in (laptop.folder / "remora.lock").read_text()


def test_under_read_only_an_admin_locks_only_as_themselves(remora, laptop):
    files = personal_config(admin={"read_only": True})
    remora.serve(files, env=SECRET)
    laptop.write(files)
    assert "admin.read_only" in laptop.ask("root", "lock", "--user", "bob", expect=1).stdout
    assert "mock: locked" in laptop.ask("root", "lock", "--user", "root").stdout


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
