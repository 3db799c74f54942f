"""A `deny`, `hide`, `overrides` or `fixed_args` that protects nothing is reported as it runs."""

import json

from harness import eventually
from harness.browser import person
from harness.console import Console
from harness.peers import mock
from harness.users import key, key_of, user

WRITE = {"name": "write", "inputSchema": {"type": "object", "properties": {"owner": {}}}}
TOOLS = ["announce", "die", "hidden", WRITE]
DIE = user("ann", allow=["*"], deny=["m/dei"])


def warnings(remora):
    status = remora.status()
    return status["warnings"] + [line for entry in status["servers"] for line in entry["warnings"]]


def test_each_typo_shows_in_status_the_log_and_the_console(remora, remote_mock):
    shaping = {
        "hide": ["hidden", "typo1", "prompt:typo2", "resource:mock://typo3"],
        "overrides": {
            "typo4": {"description": "None."},
            "hidden": {"description": "Hidden, and so not missing."},
            "write": {"fixed_args": {"owner": "home", "typo5": "home"}},
            "die": {"fixed_args": {"anything": "Its schema names no argument."}},
        },
    }
    matching = ["m/hidden", "*/die", "m/resource:mock://pages/7", "m/resource:MOCK://notes/a"]
    matching += ["m/resource:*/b", "m/prompt:h*", "tools/ping", "tools/off", "*"]
    typos = ["*/typo6*", "typo7*/*", "m/prompt:typo8", "m/resource:typo9://*", "tools/typo10"]
    api = remote_mock()
    config = {
        "servers": [mock("m", tools=TOOLS) | shaping],
        "tools": [api.tool("ping"), api.tool("off", headers={"X-Token": "${NOT_SET}"})],
        "roles": [{"name": "staff", "deny": matching + typos}],
        "users": [
            person("root", admin=True, roles=["staff"], allow=["m/die"]),
            user("ann", roles=["staff"], allow=["*"], keys=[key("ann", deny=["m/typo11"])]),
            user("bob", allow=["*"], deny=[{"match": "m/die", "read_only": True}]),
        ],
    }
    remora.serve(config).wait_for("m")
    eventually(lambda: "typo1" in str(remora.server("m")["warnings"]))

    found = [line for line in warnings(remora) if "NOT_SET" not in line]
    assert len(found) == 12, found
    assert any("`deny m/die (read_only: true)` of user bob" in line for line in found)
    console = Console(remora, "root")
    pages = console.page("/") + console.page("/servers/m").split("Configuration")[0]
    printed = remora.run("status").stdout
    for place in (str(found), printed, pages):
        assert [n for n in range(1, 12) if f"typo{n}" not in place] == []
    eventually(lambda: all(f"typo{n}" in remora.log for n in range(1, 12)))


def test_a_warning_follows_the_catalog_and_is_logged_once_for_each_change(remora):
    config = {"servers": [mock("m", tools=TOOLS)], "users": [DIE]}
    client = remora.serve(config).http("/mcp/m", key=key_of("ann"))
    eventually(lambda: "m/dei" in str(warnings(remora)))

    def offer(*tools):
        client.ask("announce", method="tools/list_changed", tools=["announce", *tools])

    remora.reload({"limits": {"call_timeout": "1m"}} | config)
    offer("other")
    eventually(lambda: "other" in client.names())
    offer("dei")
    eventually(lambda: warnings(remora) == [])
    assert remora.log.count("m/dei") == 1
    offer()
    eventually(lambda: remora.log.count("m/dei") == 2)


def test_a_catalog_that_is_not_known_yet_raises_no_alarm(remora, tmp_path):
    def config(tool, hold):
        server = mock("m", tools=[tool], hold=hold) | {"hide": [tool], "overrides": {tool: {}}}
        users = [user("ann", allow=["*"], deny=[f"m/{tool}", f"*/{tool}", "m/typo"])]
        return {"servers": [server, mock("up", resources=[], templates=[])], "users": users}

    # The second server starts out with the catalog of the first.
    for tool, apply in [("first", remora.serve), ("second", remora.reload)]:
        hold = tmp_path / tool
        apply(config(tool, hold))
        remora.wait_for("up")
        assert warnings(remora) == []
        hold.touch()
        [warning] = eventually(lambda: warnings(remora))
        assert "m/typo" in warning
    assert all("typo" in line for line in remora.log.splitlines() if "nothing that" in line)


def test_a_list_that_broke_off_raises_no_alarm(remora, remote_mock):
    def refuse_prompts(message):
        error = {"jsonrpc": "2.0", "id": message.get("id"), "error": {"code": -1, "message": "No"}}
        return (200, error) if message.get("method") == "prompts/list" else None

    ann = user("ann", allow=["*"], deny=["m/dei", "m/prompt:hello"])
    remora.serve({"servers": [remote_mock(intercept=refuse_prompts).entry("m")], "users": [ann]})
    eventually(lambda: "m/dei" in str(warnings(remora)))
    assert "prompt:hello" not in json.dumps(remora.status())


def test_a_tool_that_the_lockfile_withholds_is_no_typo(remora):
    ann = user("ann", allow=["*"], deny=["m/dei", "m/die"])
    remora.write({"version": 1, "servers": {"m": {"tools": {"announce": {}}}}}, "remora.lock")
    remora.serve({"servers": [mock("m", tools=TOOLS)], "users": [ann]})
    eventually(lambda: "die" in remora.server("m")["withheld"])
    [warning] = remora.status()["warnings"]
    assert "m/dei" in warning
