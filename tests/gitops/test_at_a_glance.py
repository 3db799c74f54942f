"""A large plan stays short, and `ignore_warnings` lets `validate --strict` pass."""

import pytest

from harness.peers import inspect, mock
from harness.users import key_of, user

READ_ONLY = {"annotations": {"readOnlyHint": True}, "inputSchema": {"type": "object"}}
TOOLS = [{"name": f"get_{n}", **READ_ONLY} for n in range(130)] + ["delete", "push"]
ROLES = [{"name": "dev", "allow": ["mock/*"]}]


@pytest.fixture
def locked(remora):
    """Writes the files, with a locked server, beside the ones in `before.yaml`."""
    base = {
        "servers": [mock(tools=TOOLS)],
        "roles": ROLES,
        "users": [user("old", allow=["mock/push"])],
    }
    remora.write(base)
    remora.run("lock")
    remora.write(base, "before.yaml")
    return lambda **changes: remora.write(base | changes)


def plan(remora, *flags):
    return remora.run("plan", "--from", "before.yaml", *flags).stdout


def test_new_people_take_a_few_lines_with_their_writes_named(remora, locked):
    locked(users=[user(name, roles=["dev"]) for name in ("ann", "bob")])
    lines = plan(remora).partition("\n\n")[0].splitlines()
    gain = "  + ann, bob gain 132 tools, 1 prompt, 3 resources of mock, through role dev, remora."
    assert lines[1].startswith(gain)
    assert lines[2] == "      + 2 that may write: delete, push"
    assert lines[3].startswith("      + 134 more: get_0, ") and "126 more (see --full)" in lines[3]
    assert lines[4:] == ["  - old loses mock/push, the user is removed [writes]"]
    assert plan(remora, "--full").count(" gains mock/") == 2 * 136


def test_a_changed_command_says_that_the_lock_is_stale_until_it_is_locked_again(remora, locked):
    locked(servers=[mock(tools=TOOLS) | {"timeout": "5s"}])
    assert "stale" not in plan(remora)
    locked(servers=[mock(tools=["other"])])
    assert "remora.lock is stale for mock, whose `command` changes" in plan(remora)
    (remora.folder / "old").mkdir()
    (remora.folder / "before.yaml").rename(remora.folder / "old/remora.yaml")
    (remora.folder / "old/remora.lock").write_text((remora.folder / "remora.lock").read_text())
    remora.run("lock")
    assert "stale" not in remora.run("plan", "--from", "old").stdout


def test_a_warning_is_accepted_on_its_entry_or_at_the_top(remora, locked):
    accepts = {"ignore_warnings": ["too_many_tools"]}
    ann, bob = (user(name, roles=["dev"]) for name in ("ann", "bob"))
    locked(users=[ann, bob | accepts])
    said = remora.run("validate", "--strict", expect=1).stderr
    assert "`ann` sees 132 tools" in said and "`ignore_warnings: [too_many_tools]` accepts" in said
    locked(users=[ann | accepts, bob | accepts])
    remora.run("validate", "--strict")
    locked(users=[ann, bob], **accepts)
    remora.run("validate", "--strict")
    locked(ignore_warnings=["too_many_tool"])
    assert "too_many_tools" in remora.run("validate", expect=1).stderr


def test_an_entry_accepts_only_its_own_warnings_also_in_the_daemon(remora):
    remora.serve("""
servers:
  - {name: a, type: remote, url: "${A}", ignore_warnings: missing_secret}
  - {name: b, type: remote, url: "${B}", ignore_warnings: [stale_lock]}
""")
    [warning] = remora.status()["warnings"]
    assert "server `b` is disabled" in warning and warning.endswith("[missing_secret]")


def test_a_prefix_lets_two_groups_share_a_tools_name(remora, remote_mock):
    backend = remote_mock()
    for group, prefix in [("home", ""), ("lab", "lab_")]:
        defaults = {"server": group, "prefix": prefix}
        tools = [backend.tool(name, headers={"X-Group": group}) for name in ("query", "wipe")]
        remora.write({"defaults": defaults, "tools": tools}, f"{group}.yaml")
    users = [user("ann", allow=["*"], deny=["*/lab_wipe"])]
    remora.serve({"include": ["./home.yaml", "./lab.yaml"], "users": users})
    remora.run("validate", "--strict")
    assert remora.status()["warnings"] == []

    ann = remora.http(key=key_of("ann"))
    assert sorted(ann.names()) == ["lab_query", "query", "wipe"]
    assert [inspect(ann, it)["x-group"] for it in ("query", "lab_query")] == ["home", "lab"]
    assert remora.http("/mcp/lab", key=key_of("ann")).names() == ["query"]
    remora.run("can-i", "ann", "lab/query")
    remora.run("can-i", "ann", "lab/wipe", expect=1)
    remora.write({"users": [user("ann", allow=[])]}, "before.yaml")
    assert "gains lab/query" in plan(remora) and "gains lab/wipe" not in plan(remora)

    remora.write({"defaults": {"prefix": "x" * 60}, "tools": tools}, "lab.yaml")
    assert "`defaults.prefix`" in remora.run("validate", expect=1).stderr
