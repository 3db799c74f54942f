"""`remora import` prints no secret, and loses none."""

import json
import re
import shlex
import subprocess

import pytest
import yaml

from harness.peers import mock

SECRET = "hunter2"


def imported(remora, servers):
    """The entries, and the variables that a shell gets by following the command's advice."""
    done = remora.run(
        "import", "-", "--env-file", "my values", stdin=json.dumps({"mcpServers": servers})
    )
    assert SECRET not in done.stdout + done.stderr
    assert (remora.folder / "my values").stat().st_mode & 0o777 == 0o600
    remora.write(done.stdout)
    remora.run("validate")
    advice = done.stderr.splitlines()[-1] if " stands for " in done.stderr else ":"
    shell = ["/bin/sh", "-c", f"{advice}; /usr/bin/env -0"]
    listed = subprocess.check_output(shell, cwd=remora.folder, env={}, text=True)
    variables = dict(pair.split("=", 1) for pair in listed.split("\0") if pair)
    return yaml.safe_load(done.stdout)["servers"], variables


def filled(value, variables):
    return re.sub(r"\$\{(\w+)\}", lambda found: variables.get(found[1], found[0]), value)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--password=hunter2"],
        ["--db-pw", "hunter2"],
        ["--password", "ABC=hunter2"],
        ["--password hunter2"],
        ["--token", "-Xhunter2Ab3"],
        ["-p", "hunter2"],
        ["-phunter2"],
        ["npx", "-y", "mysql-mcp", "-p", "hunter2"],
        ["-u", "ann:hunter2"],
        ["run", "-e", "X=hunter2", "image"],
        ["run", "--env=x=hunter2", "image"],
        ["run", "-eX=hunter2", "image"],
        ["MYSQL_X=hunter2", "server"],
        ["--header", "X-Team: hunter2"],
        ["--header=X-Team:hunter2"],
        ["--headers", "X-Team", "hunter2"],
        ["run", "mcp-proxy", "-e", "X", "hunter2"],
        ["Server=db;User Id=sa;Password=hunter2"],
        ["host=db password=hunter2"],
        ["--db=postgres://app:hunter2@a,b/app"],
        ["postgres://app:hunter2@${HOST}/app"],
        ["redis://hunter2@cache"],
        ["jdbc:sqlserver://db;user=sa;password=hunter2"],
        ["app:hunter2@tcp(db:3306)/app"],
        ["https://example.com/mcp?code=hunter2"],
        ["--config", '{"dbPassword": "hunter2"}'],
        ["--config", '{"code": "hunter2"}'],
        ["-c", "X=hunter2 server --stdio"],
        ["-c", "server --token 'hunter2'"],
    ],
    ids=" ".join,
)
def test_a_secret_in_a_command_becomes_a_reference(remora, arguments):
    [server], variables = imported(remora, {"a": {"command": "program", "args": arguments}})
    assert [filled(word, variables) for word in server["command"]] == ["program", *arguments]


def test_ordinary_arguments_and_plain_settings_stay(remora):
    arguments = ["run", "-p", "8080:80", "-e", "DEBUG=true", "-v", "/a b:/data", "-y", "@org/x@1.2"]
    arguments += ["ghcr.io/org/x:1@sha256:" + "0a" * 32, "https://example.com/mcp", "-port=80"]
    env = {"READ_ONLY": "true", "LOG_LEVEL": "warn", "PORT": "80", "EMPTY": "", "DIR": "${HOME}/x"}
    [server], _ = imported(remora, {"a": {"command": "docker", "args": arguments, "env": env}})
    assert server["command"] == ["docker", *arguments] and server["env"] == env


@pytest.mark.parametrize(
    "command",
    [
        ["npx", "-y", "-p", "@org/package", "server", "--session-timeout", "30"],
        ["sh", "-c", "NODE_ENV=production node server.js"],
    ],
    ids=" ".join,
)
def test_a_command_without_a_secret_needs_no_variable(remora, command):
    [server], _ = imported(remora, {"a": {"command": command[0], "args": command[1:]}})
    assert server["command"] == command


def test_a_script_is_not_taken_for_the_variable_that_it_starts_with(remora):
    script = f"MYSQL_PW={SECRET} server"
    [server], variables = imported(remora, {"a": {"command": "sh", "args": ["-c", script]}})
    assert server["command"] == ["sh", "-c", "${A_SCRIPT}"] and variables["A_SCRIPT"] == script


def test_a_value_that_only_looks_like_a_path_becomes_a_reference(remora):
    env = {"PASSWORD": f"${{A}}/{SECRET}", "DIR": f"${{HOME}}/${{B:-{SECRET}}}"}
    kept = {"KEY_FILE": "${HOME}/key.json"}
    [server], variables = imported(remora, {"a": {"command": "a", "env": env | kept}})
    found = {name: filled(value, variables) for name, value in server["env"].items()}
    assert found == env | {"DIR": f"${{HOME}}/{SECRET}"} | kept


def test_no_variable_steers_the_gateway_or_its_shell(remora):
    entry = {"command": "a", "args": ["--proxy", f"http://ann:{SECRET}@b"], "env": {"UID": "sa"}}
    [server], _ = imported(remora, {"http": entry})
    assert (server["command"][2], server["env"]["UID"]) == ("${MCP_HTTP_PROXY}", "${HTTP_UID}")


def test_a_reference_to_the_entrys_own_variable_is_left_to_its_program(remora):
    script = 'SEEN="$2" exec ' + shlex.join(mock()["command"])
    arguments = ["-c", script, "sh", "--header", "Authorization:${AUTH}"]
    entry = {"command": "sh", "args": arguments, "env": {"AUTH": f"Bearer {SECRET}"}}
    [server], variables = imported(remora, {"a": entry})
    assert server["command"][-1] == "Authorization:$${AUTH}"
    found = json.loads(remora.run("call", "a__inspect", env=variables).stdout)["env"]
    assert found["SEEN"] == "Authorization:${AUTH}" and found["AUTH"].startswith("Bearer ")


@pytest.mark.parametrize(
    "url",
    [
        "https://ann:hunter2@example.com/mcp",
        "https://example.com/mcp?k=hunter2",
        "https://example.com/mcp#hunter2",
        "https://${HOST}/mcp?k=hunter2",
    ],
)
def test_urls_and_headers_become_references(remora, url):
    headers = {
        "X-Team": SECRET,
        "Authorization": f"Basic {SECRET}",
        "Cookie": f"${{A}}; b={SECRET}",
    }
    [server], variables = imported(remora, {"a": {"url": url, "headers": headers}})
    assert filled(server["url"], variables) == url
    assert {name: filled(value, variables) for name, value in server["headers"].items()} == headers


def test_each_server_gets_its_own_values_back(remora):
    program, *arguments = mock()["command"]
    odd = f"{SECRET} 'a' \"b\" $c `d` *** ${{unclosed\nline"
    # No name here suggests a credential, which would be hidden in the result.
    written = {
        "one": {"MOTTO": odd, "SEAT": "1234", "HOME": "/one", "REGION": SECRET},
        "two": {"MOTTO": f"{SECRET}-two", "REGION": "${REGION}", "D": f"${{D:-{SECRET}}}"},
    }
    entries = {
        name: {"command": program, "args": arguments, "env": env} for name, env in written.items()
    }
    servers, variables = imported(remora, entries)
    assert "1234" not in json.dumps(servers[0]["env"]) and "HOME" not in variables

    written["two"] |= {"REGION": "ambient", "D": SECRET}
    for name, expected in written.items():
        env = {"REGION": "ambient"} | variables
        found = json.loads(remora.run("call", f"{name}__inspect", env=env).stdout)["env"]
        assert {variable: found[variable] for variable in expected} == expected


def test_a_quoted_secret_in_a_command_line_stays_whole(remora):
    [server], variables = imported(remora, {"a": {"command": f"server --token 'my {SECRET}'"}})
    assert server["command"] == ["server", "--token", "${A_TOKEN}"]
    assert variables["A_TOKEN"] == f"my {SECRET}"


def test_it_says_where_each_value_is_and_overwrites_no_file(remora):
    entry = {"command": "a", "args": "b", "env": {"MYSQL_PW": SECRET}}
    path = remora.write(json.dumps({"mcpServers": {"db": entry}}), "client.json")
    notes = remora.run("import", path).stderr
    assert "MYSQL_PW stands for `MYSQL_PW` in the env of db" in notes and "--env-file" in notes
    assert "`args` has an unexpected shape" in notes
    assert remora.run("import", path, "--env-file", path, expect=1).stdout == ""
    assert SECRET in json.loads(path.read_text())["mcpServers"]["db"]["env"].values()
