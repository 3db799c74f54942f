"""A document that asks for too much memory or time fails its own server, and names the limit."""

import json
import re
from pathlib import Path

import pytest

from harness.apis import answer
from harness.documents import DocumentHost, document

VALUES = "keys and values, with any aliases written out"
TEXT = "more than 64 MiB of text"
DEPTH = "nests more than 120 deep"
STEPS = "more than 500000000 steps"
TOOLS = "tools take more than 64 MiB"
SHARED = {"$ref": "#/x-shared"}


def repeated(item, count):
    return "[" + ",".join([item] * count) + "]"


def aliases(anchored, count, alias="*a"):
    return f"openapi: 3.0.0\nx-a: &a {anchored}\nx-b: {repeated(alias, count)}\n"


def aliases_of_aliases():
    levels = [f"x-{n}: &a{n} {repeated(f'*a{n - 1}', 9)}" for n in range(1, 30)]
    return "\n".join(["x-0: &a0 word", *levels])


def deepened_by_aliases():
    levels = [f"x-{n}: &a{n} {'[' * 50}*a{n - 1}{']' * 50}" for n in range(1, 100)]
    return "\n".join(["x-0: &a0 word", *levels])


def sharing(shared, operation, count=5000):
    """A document in which each of many operations refers to `SHARED`."""
    paths = {f"/{n}": {"post": operation} for n in range(count)}
    return {"openapi": "3.1.0", "x-shared": shared, "paths": paths}


def sharing_a_path_item(path_item):
    return sharing(path_item, {}) | {"paths": {f"/{n}": SHARED for n in range(10_000)}}


def with_body(schema):
    return {"requestBody": {"content": {"application/json": {"schema": schema}}}}


def with_server_variable():
    server = {"url": "http://127.0.0.1/" + "{v}" * 16, "variables": {"v": {"default": "x" * 999}}}
    return document("ping", servers=[server])


TOO_MUCH = {
    "aliased-list": (lambda: aliases(repeated("0", 10_000), 10_000), VALUES),
    "aliased-text": (lambda: aliases("x" * 100_000, 10_000), TEXT),
    "nested-aliases": (aliases_of_aliases, VALUES),
    "merged": (lambda: aliases(f"{{k: {repeated('0', 10_000)}}}", 10_000, "{<<: *a}"), VALUES),
    "tag-prefix": (lambda: f"%TAG !a! {'x' * 100_000}\n---\n{repeated('!a!b 0', 9999)}", TEXT),
    "tiny-values": (lambda: '{"a":' + repeated("0", 30_000_000) + "}", VALUES),
    "deep-json": (lambda: '{"a":' + "[" * 1_000_000, DEPTH),
    "deep-flow": (lambda: "a: " + "[a: " * 1_000_000, DEPTH),
    "deep-block": (lambda: "- " * 1_000_000, DEPTH),
    "deep-aliases": (deepened_by_aliases, DEPTH),
    "shared-schema": (lambda: sharing({"pattern": "x" * 60_000}, with_body(SHARED)), TOOLS),
    "shared-description": (
        lambda: sharing_a_path_item({"get": {"description": "x" * (4 << 20)}}),
        STEPS,
    ),
    "broken-paths": (
        lambda: document() | {"paths": {f"/{n}": {"$ref": "#/no"} for n in range(20_001)}},
        "more than 20000 operations",
    ),
    "long-path": (lambda: document("{" * 100_000), "path of more than 8192 bytes"),
    "server-variable": (with_server_variable, "longer than 8192 bytes"),
}


@pytest.fixture(scope="module")
def host():
    with DocumentHost() as host:
        yield host


def peak_mib(remora):
    status = Path(f"/proc/{remora.daemon.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10


@pytest.mark.parametrize("name", TOO_MUCH)
def test_a_document_over_a_limit_fails_alone(remora, host, name):
    make, limit = TOO_MUCH[name]
    remora.serve({"servers": [host.server(name, make()), host.server("good", document("ping"))]})
    assert limit in remora.wait_for(name, "failed")["last_error"]
    assert answer(remora.http(), "good__ping") == {}
    assert peak_mib(remora) < 400


def test_ten_documents_take_the_memory_of_one(remora, host):
    bomb = aliases(repeated("0", 10_000), 10_000) + "#" * (20 << 20)
    entry = host.server("large", bomb)
    names = [f"api{n}" for n in range(10)]
    remora.serve({"servers": [entry | {"name": name} for name in names]})
    for name in names:
        remora.wait_for(name, "failed")
    assert peak_mib(remora) < 500


def test_a_file_has_the_same_limits(remora):
    spec = remora.write(aliases_of_aliases(), "api.yaml")
    remora.serve({"servers": [{"name": "api", "type": "openapi", "spec": spec}]})
    assert VALUES in remora.wait_for("api", "failed")["last_error"]


def test_aliases_and_lines_that_are_indented_too_little_are_read(remora, host):
    text = f"""
openapi: 3.0.0
x-id: &id {json.dumps({"name": "id", "in": "query", "schema": {"type": "integer"}})}
paths:
  /ping:
    get:
      summary: "Says
    hello."
      parameters: [
      *id, {{<<: *id, name: other}}]
"""
    [tool] = remora.serve({"servers": [host.server("sloppy", text)]}).http().list()
    assert tool["description"] == "Says hello."
    assert list(tool["inputSchema"]["properties"]) == ["id", "other"]
