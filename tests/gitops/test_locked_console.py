"""What the console shows of a locked server that each user reaches with their own credential."""

import json

from harness import eventually
from harness.admin_api import ROOT
from harness.console import Console
from harness.users import key_of, user


def test_a_locked_tool_that_no_user_has_is_not_shown(remora, remote_mock):
    upstream, tools = remote_mock(), ["kept_tool", "gone_tool"]

    def list_tools(message):
        if message and message.get("method") == "tools/list":
            listed = [{"name": name, "inputSchema": {"type": "object"}} for name in tools]
            answer = {"jsonrpc": "2.0", "id": message["id"], "result": {"tools": listed}}
            return 200, json.dumps(answer)

    upstream.intercept = list_tools
    server = upstream.entry("one") | {"auth": {"type": "bearer", "token": "${user:token}"}}
    users = [user(name, secrets={"token": f"token-of-{name}-4711"}) for name in ["ada", "bob"]]
    remora.write({"servers": [server], "users": [ROOT, *users]})
    remora.run("lock", "--user", "ada")
    tools.remove("gone_tool")
    remora.serve()
    # The second starts from the locked lists, and then moves to the entries of the first.
    for name in ["ada", "bob"]:
        client = remora.http(key=key_of(name))
        client.start_call("one__kept_tool").wait()
        eventually(lambda client=client: client.names() == ["one__kept_tool"])
    console = Console(remora, "root")
    assert "kept_tool" in console.page("/access")
    for page in ["/access", "/catalog"]:
        assert "gone_tool" not in console.page(page)
