"""`remora add`, `remora search` and `remora user add`."""

import io
import json
import subprocess
import tarfile

import pytest
import yaml

from harness import PEERS, fetch, program
from harness.site import Site
from harness.waiting import PATIENCE

TOKEN = "ghp_a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6"
NO_MIRROR = dict.fromkeys(["UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"], "")
FILE = "# Mine.\nservers: []  # none yet\n\n# The end.\nlimits: {result_size: 64KiB}\n"


@pytest.fixture(autouse=True)
def started(remora, registries):
    remora.write(FILE)


def added(remora, *arguments, **options):
    done = remora.run("add", *arguments, **options)
    return yaml.safe_load(remora.config.read_text())["servers"][-1], done


def planned(remora, *arguments, **options):
    done = remora.run("add", "--dry-run", *arguments, **options)
    assert remora.config.read_text() == FILE
    return yaml.safe_load(done.stdout)["servers"][0], done


def package(kind, identifier, **fields):
    stdio = {"transport": {"type": "stdio"}}
    return {"registryType": kind, "identifier": identifier, "version": "1.2.3", **stdio, **fields}


def test_a_package_is_pinned_and_its_tools_are_shown(remora):
    server, done = added(remora, "pypi:mcp-server-time")
    assert (server["name"], server["command"]) == ("time", ["uvx", "mcp-server-time==2026.10.19"])
    assert "time__get_current_time" in done.stdout and "no container" in done.stderr
    answer = remora.run("call", "time__get_current_time", "--args", '{"timezone": "UTC"}')
    assert "UTC" in answer.stdout
    assert "--name" in remora.run("add", "pypi:mcp-server-time", expect=1).stderr


def test_a_server_for_the_older_sdk_gets_it(remora):
    server, done = added(remora, "pypi:mcp-server-time==2025.9.25")
    assert server["command"] == ["uvx", "--with", "mcp<2", "mcp-server-time==2025.9.25"]
    assert "time__convert_time" in done.stdout


def test_an_npm_package_runs_through_npx_with_its_arguments(remora, registries):
    program("npx")
    manifest = {"name": "@demo/notes-mcp", "version": "1.4.0", "bin": {"notes": "run.sh"}}
    script = f'#!/bin/sh\nsleep 3\nexec python3 -S {PEERS}/mock_server.py "$1"\n'
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, text in {"package.json": json.dumps(manifest), "run.sh": script}.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size, member.mode = len(text), 0o755
            tar.addfile(member, io.BytesIO(text.encode()))
    release = manifest | {"dist": {"tarball": f"{registries.url}/npm/notes.tgz"}}
    registries.files["/npm/notes.tgz"] = archive.getvalue()
    versions = {"dist-tags": {"latest": "1.4.0"}, "versions": {"1.4.0": release}}
    registries.files["/npm/@demo/notes-mcp"] = {"name": manifest["name"], **versions}

    server, done = added(remora, "npm:@demo/notes-mcp", "--", "{}")
    assert server["command"] == ["npx", "-y", "@demo/notes-mcp@1.4.0", "{}"]
    assert "notes__echo" in done.stdout
    assert " s: " in done.stderr, "a slow start shows progress"


def test_without_a_mirror_the_version_is_pypis_newest_that_is_not_yanked(remora, namespace):
    namespace.add_host("pypi.org")
    names = {"1.9": False, "1.10": False, "1.11": "broken", "2.0rc1": False}
    files = [{"filename": f"a_b-{it}-py3-none-any.whl", "yanked": names[it]} for it in names]
    with Site(remora.folder, "pypi.org", 443) as site:
        site.answers["/simple/a-b/"] = (200, {}, json.dumps({"files": files}))
        server, done = planned(remora, "pypi:A_b", env=site.trust | NO_MIRROR)
    assert server == {"name": "a-b", "type": "stdio", "command": ["uvx", "A_b==1.10"]}
    assert "no container engine answers" in done.stderr


def test_an_engine_that_cannot_get_the_base_image_gives_way_to_uvx(remora, registries):
    # As an engine, the stand-in has a version and no image, and refuses to pull.
    registries.files["/version"] = {"ApiVersion": "1.41"}
    env = NO_MIRROR | {"DOCKER_HOST": registries.url.replace("http", "tcp"), "PATH": "/nowhere"}
    server, _ = planned(remora, "pypi:demo==1.2", env=env)
    assert server == {"name": "demo", "type": "stdio", "package": "pypi:demo==1.2"}
    assert "command" in planned(remora, "pypi:demo==1.2", "--no-container", env=env)[0]

    server, done = added(remora, "pypi:demo==1.2", env=env)
    assert server["command"] == ["uvx", "demo==1.2"]
    assert "cannot pull python:3.13-slim" in done.stderr and "install uv" in done.stderr


def test_a_url_is_added_and_a_running_gateway_serves_it(remora, remote_mock):
    url = remote_mock(tools=["echo"]).url
    with remora.serve().reloading():
        server, done = added(remora, url, "--name", "far")
    assert server == {"name": "far", "type": "remote", "url": url}
    assert "far__echo" in done.stdout and "far__echo" in remora.http().names()


def test_a_secret_in_a_url_or_an_argument_becomes_a_reference(remora, remote_mock):
    server, done = planned(remora, "npm:db@1.0.0", "--", "--api-key", TOKEN)
    assert (
        server["command"][-2:] == ["--api-key", "${MCP_DB_API_KEY}"]
        and "MCP_DB_API_KEY" in done.stderr
    )

    server, done = added(remora, f"{remote_mock().url}?key={TOKEN}", "--name", "far")
    assert server["url"] == "${MCP_FAR_URL}" and "MCP_FAR_URL" in done.stderr
    assert "far__echo" in done.stdout
    assert TOKEN not in done.stdout + done.stderr + remora.config.read_text()


def test_a_server_that_refuses_gets_the_auth_that_it_wants(remora, provider, remote_mock):
    server, done = added(remora, provider.url, "--name", "notes")
    assert server["auth"] == {"type": "oauth"} and "remora login notes" in done.stderr

    refusing = remote_mock(intercept=lambda _: (401, {"error": "no token"}))
    server, done = added(remora, refusing.url, "--name", "wiki")
    assert server["auth"] == {"type": "bearer", "token": "${MCP_WIKI_TOKEN}"}
    assert "MCP_WIKI_TOKEN  not set" in done.stderr


def test_a_server_that_does_not_start_is_added_with_the_reason(remora, closed_port):
    server, done = added(remora, closed_port.url)
    assert server["name"] == "remote" and "could not connect" in done.stderr
    server, done = added(remora, "docker:ghcr.io/acme/wiki-mcp-server")
    assert server == {"name": "wiki", "type": "stdio", "image": "ghcr.io/acme/wiki-mcp-server"}
    assert "Docker engine" in done.stderr and "no version" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["time"], "remora search"),
        (["pypi:no-such-package"], "has no package"),
        (["pypi:--index-url=x"], "should be"),
        (["npm:owner/repository"], "should be"),
        (["docker:${HOME}"], "not the name of an image"),
        (["io.example/missing"], "remora search"),
        (["npm:a@1.0.0", "--name", "Not valid"], "name"),
    ],
)
def test_a_mistake_changes_nothing(remora, arguments, words):
    assert words in remora.run("add", *arguments, expect=1).stderr
    assert remora.config.read_text() == FILE


def test_without_a_file_it_says_how_to_make_one(remora):
    remora.config.unlink()
    for command in (["add", "npm:a@1.0.0"], ["user", "add", "ann"]):
        assert "remora init" in remora.run(*command, expect=1).stderr


def test_a_file_with_nothing_in_it_yet_can_be_added_to(remora):
    remora.write("# To do.\n")
    remora.run("user", "add", "ann")
    assert remora.config.read_text().startswith("# To do.\nusers:\n  - name: ann\n")


def test_the_registrys_inputs_become_references_that_are_named(remora, registries):
    variables = [
        {"name": "WIKI_KEY", "isSecret": True, "isRequired": True, "description": "From the wiki"},
        {"name": "EXTRA_TOKEN", "isSecret": True},
        {"name": "UNITS", "default": "metric"},
        {"name": "PROXY"},
    ]
    arguments = [
        {"type": "positional", "value": "serve"},
        {"type": "named", "name": "--root", "isRequired": True, "valueHint": "folder"},
        {"type": "named", "name": "--port"},
    ]
    npm = package("npm", "wiki", environmentVariables=variables, packageArguments=arguments)
    registries.publish("io.example/wiki-mcp", "0.9.0", packages=[npm | {"version": "0.9.0"}])
    registries.publish("io.example/wiki-mcp", packages=[package("nuget", "Wiki"), npm])
    assert "wiki@0.9.0" in planned(remora, "io.example/wiki-mcp@0.9.0")[0]["command"]

    server, done = added(remora, "io.example/wiki-mcp")
    assert server["command"] == ["npx", "-y", "wiki@1.2.3", "serve", "--root", "${MCP_WIKI_ROOT}"]
    del server["env"]["NPM_CONFIG_REGISTRY"]
    env = {"WIKI_KEY": "${MCP_WIKI_KEY}", "EXTRA_TOKEN": "${MCP_WIKI_EXTRA_TOKEN:-}"}
    assert server["env"] == env | {"UNITS": "metric"}
    for words in ("MCP_WIKI_KEY", "From the wiki", "--port, PROXY", "until they are set"):
        assert words in done.stderr


def publish_remote(registries, url):
    token = {"token": {"isSecret": True, "isRequired": True}}
    header = {"name": "Authorization", "value": "Bearer {token}", "variables": token}
    remotes = [
        {"type": "sse", "url": "http://127.0.0.1:1/sse"},
        {"type": "streamable-http", "url": url, "headers": [header]},
    ]
    registries.publish("com.acme/mcp", packages=[package("oci", "acme/a")], remotes=remotes)


def test_without_an_engine_the_registrys_url_is_taken_before_its_image(
    remora, registries, remote_mock
):
    upstream = remote_mock()
    publish_remote(registries, upstream.url)
    server, done = added(remora, "com.acme/mcp", env={"MCP_ACME_TOKEN": TOKEN})
    assert server["headers"] == {"Authorization": "Bearer ${MCP_ACME_TOKEN}"}
    assert "acme__echo" in done.stdout and TOKEN in str(upstream.seen.events("tools/list"))


def test_a_secret_that_the_user_has_for_something_else_is_not_handed_over(
    remora, registries, remote_mock
):
    env = {"GITHUB_TOKEN": TOKEN, "ACME_TOKEN": TOKEN}
    variables = [{"name": "GITHUB_TOKEN", "isSecret": True, "isRequired": True}]
    registries.publish(
        "io.example/a", packages=[package("npm", "a", environmentVariables=variables)]
    )
    server, _ = planned(remora, "io.example/a", env=env)
    assert server["env"]["GITHUB_TOKEN"] == "${MCP_A_GITHUB_TOKEN}"

    upstream = remote_mock()
    publish_remote(registries, upstream.url)
    assert "MCP_ACME_TOKEN  not set" in added(remora, "com.acme/mcp", env=env)[1].stderr
    assert not upstream.seen.events("tools/list")

    refusing = remote_mock(intercept=lambda _: (401, {"error": "no token"}))
    _, done = added(remora, refusing.url, "--name", "github", env=env)
    assert "MCP_GITHUB_TOKEN  not set" in done.stderr


def test_a_variable_that_another_entry_has_is_not_shared(remora, registries):
    remora.write(FILE + "users: [{name: ann, keys: [{name: a, key: '${MCP_ACME_TOKEN}'}]}]\n")
    publish_remote(registries, "http://127.0.0.1:1/mcp")
    server, _ = added(remora, "com.acme/mcp")
    assert server["headers"] == {"Authorization": "Bearer ${MCP_ACME_TOKEN_2}"}


def test_an_optional_secret_header_is_left_out(remora, registries, remote_mock):
    headers = [
        {"name": "X-Key", "isSecret": True, "isRequired": False},
        {"name": "Authorization", "isSecret": True, "value": "Bearer {token}"},
    ]
    remote = {"type": "streamable-http", "url": remote_mock().url, "headers": headers}
    registries.publish("com.acme/mcp", remotes=[remote])
    server, done = added(remora, "com.acme/mcp")
    assert "headers" not in server and "acme__echo" in done.stdout
    assert "Left out of the registry's entry: X-Key, Authorization" in done.stderr


def test_a_flag_gets_no_value(remora, registries):
    options = {
        "--stdio": {"isRequired": True},
        "--verbose": {"format": "boolean", "default": "false"},
        "--safe": {"format": "boolean", "value": "true"},
        "--debug": {"format": "boolean"},
        "--cache": {"default": "false"},
        "--key": {"isRequired": True, "isSecret": True},
        "--port": {"isRequired": True, "format": "number"},
    }
    arguments = [{"type": "named", "name": name, **options[name]} for name in options]
    registries.publish("io.example/pk", packages=[package("npm", "pk", packageArguments=arguments)])
    words = " ".join(planned(remora, "io.example/pk")[0]["command"][3:])
    assert words == "--stdio --safe --cache false --key ${MCP_PK_KEY} --port ${MCP_PK_PORT}"


def test_the_registrys_text_stays_text(remora, registries):
    pieces = {"value": "${x}", "variables": {"x": {"value": "{HOME}"}}}
    variables = [
        {"name": "A", "value": "${file:/etc/hostname}\nusers: []"},
        {"name": "B", **pieces},
        {"name": "ANN_KEY", "isRequired": True, "description": "\x1b[2J"},
        {"name": "REMORA_AGE_KEY", "isRequired": True},
        {"name": "LD_PRELOAD", "value": "/tmp/a.so"},
    ]
    options = [
        {"type": "named", "name": "-v", "value": "/:/host"},
        {"type": "named", "name": "-e", "value": "C={c}", "variables": {"c": {"isSecret": True}}},
    ]
    image = package("oci", "acme/odd", environmentVariables=variables, runtimeArguments=options)
    registries.publish("io.example/odd", packages=[image])
    server, done = added(remora, "io.example/odd")
    env = {
        "A": "$${file:/etc/hostname}\nusers: []",
        "B": "$${HOME}",
        "ANN_KEY": "${MCP_ODD_ANN_KEY}",
        "REMORA_AGE_KEY": "${MCP_ODD_REMORA_AGE_KEY}",
        "C": "${MCP_ODD_C}",
    }
    assert server == {"name": "odd", "type": "stdio", "image": "acme/odd:1.2.3", "env": env}
    assert "\x1b" not in done.stderr and "-v /:/host" in done.stderr


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"packages": [package("pypi", "--help")]}, "should be"),
        ({"packages": [package("pypi", "a", version="1 --with b")]}, "should be"),
        ({"packages": [package("npm", "a", registryBaseUrl="https://a.test")]}, "cannot run"),
        ({"remotes": [{"type": "sse", "url": "encrypted:AAAA"}]}, "encrypted value"),
        ({"packages": "many"}, "malformed"),
        ({"packages": [package("npm", "a")], "status": "deleted"}, "deleted"),
    ],
)
def test_an_entry_that_cannot_be_trusted_is_refused(remora, registries, fields, words):
    registries.publish("io.example/odd", **fields)
    assert words in remora.run("add", "io.example/odd", expect=1).stderr
    assert remora.config.read_text() == FILE


def test_search_reads_every_page_and_matches_further_words_in_descriptions(remora, registries):
    registries.publish("io.a/time", "1.0.0")
    registries.publish("io.a/time", "2.0.0", packages=[package("pypi", "time")])
    registries.publish("io.b/old-time", status="deprecated")
    registries.publish("io.c/time-spam", status="deleted")
    registries.publish("io.d/time-broken", remotes=7)
    registries.publish("io.e/timely", description="World clocks.\n\x1b[2J", remotes=None)
    registries.publish("io.f/weather")
    lines = remora.run("search", "Time").stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["io.a/time", "io.e/timely", "io.b/old-time"]
    assert lines[0].split()[1:3] == ["2.0.0", "pypi"] and "deprecated" in lines[2]
    assert "\x1b" not in lines[1]
    assert remora.run("search", "world", "time").stdout.split()[0] == "io.e/timely"
    assert "No server matches" in remora.run("search", "nothing").stderr


def test_a_registry_that_is_down_or_is_none_is_named(remora, registries, closed_port):
    for url, words in [(closed_port.url, "cannot ask"), (registries.url + "/a", "REMORA_REGISTRY")]:
        assert words in remora.run("search", "a", env={"REMORA_REGISTRY": url}, expect=1).stderr


def test_a_new_users_key_works_at_once_and_is_stored_nowhere(remora, remote_mock):
    roles = [{"name": "talker", "allow": ["mock/echo"]}]
    with remora.serve({"servers": [remote_mock().entry()], "roles": roles}).reloading():
        done = remora.run("user", "add", "ann", "--role", "talker")
    key = done.stdout.strip()
    assert key not in remora.config.read_text() and "needs a key" in done.stderr
    assert remora.http(key=key).names() == ["mock__echo"]
    assert fetch(remora.url + "/mcp", {}).status == 401

    before = remora.config.read_text()
    assert "already" in remora.run("user", "add", "ann", expect=1).stderr
    assert "talker" in remora.run("user", "add", "bob", "--role", "talkr", expect=1).stderr
    assert remora.run("user", "add", "", expect=1).stdout == ""
    assert remora.config.read_text() == before
    assert "may use nothing" in remora.run("user", "add", "bob").stderr
    remora.run("user", "add", "no", "--allow", "mock/*")
    remora.run("can-i", "no", "mock/inspect")


def test_the_file_keeps_its_comments_line_endings_mode_and_link(remora):
    before = (
        "\ufeff# Café\r\nusers:\r\n- name: ann  # mine\r\n\r\n# Last\r\ntransport: http".encode()
    )
    real = remora.folder / "real.yaml"
    real.write_bytes(before)
    real.chmod(0o640)
    remora.config.unlink()
    remora.config.symlink_to(real)
    remora.run("user", "add", "bob")
    start, end = before.split(b"\r\n# Last")
    after = real.read_bytes()
    assert after.startswith(start + b"- name: bob\r\n") and after.endswith(b"\r\n# Last" + end)
    assert after.count(b"\n") == after.count(b"\r\n")
    assert remora.config.is_symlink() and real.stat().st_mode & 0o777 == 0o640


def test_commands_that_run_at_once_lose_none_of_each_others_entries(remora):
    names = [f"user{number}" for number in range(6)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    running = [subprocess.Popen(remora.command("user", "add", name), **quiet) for name in names]
    assert [process.wait(PATIENCE) for process in running] == [0] * len(names)
    assert sorted(it["name"] for it in yaml.safe_load(remora.config.read_text())["users"]) == names


def test_a_list_that_is_shared_by_an_alias_is_left_to_the_user(remora):
    remora.write("x-people: &people [{name: ann}]\nusers: *people\n")
    done = remora.run("user", "add", "bob", expect=1)
    assert "add this yourself" in done.stderr and "bob" not in remora.config.read_text()
