"""The example's Renovate preset, on YAML that Remora accepts."""

import json
import re

from harness import ROOT

MANAGERS = json.loads((ROOT / "examples/gitops/renovate.json").read_text())["customManagers"]
DIGEST = "sha256:" + "ab" * 32
SERVERS = f"""\
servers:
  - name: a
    type: stdio
    package: pypi:mcp-server-time==2025.9.25  # a comment
    base_image: 'python:3.13-slim'
  - package: "npm:@modelcontextprotocol/server-memory@2025.8.4"
    name: b
    type: stdio
  - {{name: c, type: stdio, package: "pypi:markitdown[all]==0.1.3"}}
  - {{name: d, type: stdio, package: npm:mcp-remote@0.1.0-rc.1}}
  - name: e
    type: stdio
    # image: old/image:1.0
    image: ghcr.io/github/github-mcp-server:v0.20.1@{DIGEST}
  - {{name: f, type: stdio, image: "registry.test:5000/team/tool:2"}}
  - {{name: g, type: stdio, image: "${{IMAGE:-a:1}}"}}
  - {{name: h, type: stdio, image: mcp/time}}
"""


def test_the_patterns_find_each_pinned_package_and_image(remora):
    remora.write(SERVERS)
    remora.run("validate", "--strict")
    found = set()
    for manager in MANAGERS:
        [pattern] = manager["matchStrings"]
        assert not re.search(r"\(\?<?[=!]|\\\d", pattern), "RE2 has no lookaround or backreference"
        for match in re.finditer(pattern.replace("(?<", "(?P<"), SERVERS):
            found.add((manager["datasourceTemplate"], *filter(None, match.groups())))
    assert found == {
        ("pypi", "mcp-server-time", "2025.9.25"),
        ("pypi", "markitdown", "0.1.3"),
        ("npm", "@modelcontextprotocol/server-memory", "2025.8.4"),
        ("npm", "mcp-remote", "0.1.0-rc.1"),
        ("docker", "python", "3.13-slim"),
        ("docker", "ghcr.io/github/github-mcp-server", "v0.20.1", DIGEST),
        ("docker", "registry.test:5000/team/tool", "2"),
    }


def test_it_reads_the_files_that_hold_servers_and_not_the_lockfile():
    paths = ["remora.yaml", "servers/github.yaml", "remora.lock", ".github/workflows/remora.yml"]
    for manager in MANAGERS:
        patterns = [pattern[1:-1] for pattern in manager["managerFilePatterns"]]
        assert [it for it in paths if any(re.search(p, it) for p in patterns)] == paths[:2]
