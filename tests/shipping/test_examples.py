"""The examples that no other test runs: published servers, and the files that call an API."""

import json
import re

import pytest

from harness import ROOT, eventually

FILES = [
    "*.md",
    "remora.yaml",
    "docs/*.md",
    "examples/**/*.*",
    "deploy/**/*.yaml",
    "src/cli/*.yaml",
]
UVX = re.compile(r"\[uvx, ([^\]]+)\]")
PACKAGE = re.compile(r'package: "?pypi:(mcp-[\w=.-]+)"?(?:[^\n]*\n[ #]*|, )(?:with: \[(.*?)\])?')


def words(items):
    return [item.strip(" \"'") for item in items.split(",") if item]


def published_servers():
    """The arguments for uvx that install what each example installs."""
    found = set()
    for path in (path for pattern in FILES for path in ROOT.glob(pattern)):
        if path.suffix in (".md", ".yaml"):
            text = path.read_text()
            # A path is the reader's own.
            found.update(tuple(words(it)) for it in UVX.findall(text) if " /" not in it)
            for package, further in PACKAGE.findall(text):
                found.add((*(word for it in words(further) for word in ("--with", it)), package))
    return sorted(found)


@pytest.mark.parametrize("arguments", published_servers(), ids=" ".join)
def test_a_published_server_starts_as_its_example_installs_it(remora, registries, arguments):
    """A package that is not found belongs in requirements-examples.txt."""
    index = {"UV_DEFAULT_INDEX": remora.env["UV_DEFAULT_INDEX"]}
    server = {"name": "example", "type": "stdio", "command": ["uvx", *arguments], "env": index}
    remora.serve({"servers": [server]})
    eventually(lambda: remora.server("example")["state"] != "starting")
    assert remora.server("example")["tools"] > 0, remora.server("example")["stderr"]


def test_the_openapi_example_searches_a_real_gitea(remora, gitea):
    gitea.repository("example")
    remora.config = ROOT / "examples/openapi.yaml"
    remora.env |= {"GITEA_URL": gitea.url, "GITEA_TOKEN": gitea.token}
    found = remora.run("call", "gitea__search_repositories", "--args", '{"q": "example"}').stdout
    assert f"{gitea.USER}/example" in found


def test_the_rest_example_shows_the_request_that_its_head_describes(remora):
    remora.config = ROOT / "examples/rest.yaml"
    arguments = json.dumps({"node": "pve", "id": 100})
    env = {"PVE_TOKEN": "root@pam!remora=secret"}
    shown = remora.run("call", "start_vm", "--args", arguments, "--dry-run", env=env).stdout
    assert "/api2/json/nodes/pve/qemu/100/status/start" in shown and "timeout=30" in shown
