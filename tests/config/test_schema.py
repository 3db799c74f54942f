"""The schemas under schema/ are fresh, explain every field, and agree with the loader."""

import json
import random

import jsonschema
import pytest
import yaml

from harness import ROOT

SHIPPED = sorted(
    [ROOT / "remora.yaml", *ROOT.glob("tools/*.yaml"), *ROOT.glob("examples/**/*.yaml")]
)
SCHEMAS = {
    name: json.loads((ROOT / f"schema/{name}.schema.json").read_text())
    for name in ("remora", "included")
}
VALIDATORS = {name: jsonschema.Draft7Validator(schema) for name, schema in SCHEMAS.items()}


def as_json(text):
    """As an editor reads it, which has no dates."""
    return json.loads(json.dumps(yaml.safe_load(text), default=str))


@pytest.mark.parametrize(("name", "flags"), [("remora", []), ("included", ["--included"])])
def test_the_schema_is_fresh(remora, name, flags):
    printed = remora.run("schema", *flags).stdout
    stale = f"run: remora schema {' '.join(flags)} > schema/{name}.schema.json"
    assert printed == (ROOT / f"schema/{name}.schema.json").read_text(), stale
    jsonschema.Draft7Validator.check_schema(SCHEMAS[name])


def test_every_field_has_a_description():
    schema = SCHEMAS["remora"]
    sections = {"": schema, **schema["definitions"]}
    fields = {
        f"{section}.{name}": field
        for section, definition in sections.items()
        for name, field in definition.get("properties", {}).items()
    }
    # Those that only some types take are definitions of their own.
    fields |= {name: field for name, field in sections.items() if "." in name}
    assert len(fields) > 100
    assert [name for name, field in fields.items() if not field.get("description")] == []


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: str(path.relative_to(ROOT)))
def test_both_accept_a_shipped_file(remora, path):
    text = path.read_text()
    is_included = "included.schema.json" in text.partition("\n")[0]
    VALIDATORS["included" if is_included else "remora"].validate(as_json(text))
    # An included file may rely on its neighbours, and is then checked through its top file.
    tops = [folder / "remora.yaml" for folder in path.parents if ROOT in folder.parents]
    remora.config = next((top for top in tops if is_included and top.exists()), path)
    remora.run("validate", "--strict")


REMOTE = "name: a, type: remote, url: 'http://a.test'"
REST = "type: rest, url: 'http://a.test'"
BROKEN = [
    "tool: []",
    "transport: websocket",
    "listen: 8090",
    "sse_port: 0",
    "tools: {name: a}",
    "tools: [{name: a}]",
    f"tools: [{{backend: {{{REST}}}}}]",
    f"tools: [{{name: a, output: xml, backend: {{{REST}}}}}]",
    f"tools: [{{name: a, input: {{n: string}}, backend: {{{REST}}}}}]",
    f"tools: [{{name: a, input: {{n: {{requierd: true}}}}, backend: {{{REST}}}}}]",
    f"tools: [{{name: a, backend: {{{REST}, http_method: FETCH}}}}]",
    f"tools: [{{name: a, backend: {{{REST}, query: x}}}}]",
    f"tools: [{{name: a, backend: {{{REST}, timeout: 30}}}}]",
    f"tools: [{{name: a, backend: {{{REST}, auth: {{type: none, token: x}}}}}}]",
    f"tools: [{{name: a b, backend: {{{REST}}}}}]",
    f"tools: [{{name: a, backend: {{{REST}, body: {{a: [{{$cel: '1', b: 2}}]}}}}}}]",
    f"tools: [{{name: a, backend: {{{REST}, params: {{a: {{$cel: [1]}}}}}}}}]",
    f"tools: [{{name: a, backend: {{{REST}, headers: {{a: {{cel: '1'}}}}}}}}]",
    "servers: [{name: a}]",
    "servers: [{name: A, type: remote, url: 'http://a.test'}]",
    "servers: [{name: a, type: remote}]",
    "servers: [{name: a, type: openapi}]",
    "servers: [{name: a, type: stdio}]",
    f"servers: [{{{REMOTE}, image: b}}]",
    f"servers: [{{{REMOTE}, isolation: none}}]",
    f"servers: [{{{REMOTE}, protocol_version: '2024-01-01'}}]",
    f"servers: [{{{REMOTE}, headers: [a]}}]",
    f"servers: [{{{REMOTE}, enabled: maybe}}]",
    f"servers: [{{{REMOTE}, tls: }}]",
    "roles: [{name: a, allow: [tool]}]",
    "roles: [{name: a, allow: [{when: 'true'}]}]",
    "roles: [{name: a, rate_limit: 120}]",
    "users: [{name: a, keys: [{name: k}]}]",
    "users: [{name: a, keys: [{name: k, key: '${K}', scopes: [root]}]}]",
    "users: [{name: a, keys: [{name: k, key: '${K}', expires: soon}]}]",
    "oidc: {issuer: 'https://a.test'}",
    "limits: {request_size: large}",
]


@pytest.mark.parametrize("text", BROKEN)
def test_both_refuse_a_broken_file(remora, text):
    remora.write(text)
    remora.run("validate", expect=1)
    assert not VALIDATORS["remora"].is_valid(as_json(text))


def test_only_the_top_file_takes_settings():
    assert not VALIDATORS["included"].is_valid({"listen": "127.0.0.1:1"})


def places(value):
    steps = value.keys() if isinstance(value, dict) else range(len(value))
    for step in steps:
        yield value, step
        if isinstance(value[step], dict | list):
            yield from places(value[step])


def test_the_editor_never_flags_what_the_loader_accepts(remora):
    chance = random.Random(2)
    samples = [as_json(path.read_text()) for path in sorted(ROOT.glob("examples/*.yaml"))]
    values = [None, True, 7, "7", "word", "${NAME:-7}", [], ["word"], {}, {"x-note": 1}]
    accepted = 0
    for _ in range(150):
        sample = json.loads(json.dumps(chance.choice(samples)))
        parent, step = chance.choice(list(places(sample)))
        parent[step] = chance.choice(values)
        remora.write(json.dumps(sample))
        if remora.run("validate", "--strict", expect=None).returncode == 0:
            accepted += 1
            VALIDATORS["remora"].validate(sample)
    assert accepted > 15


def test_a_merge_key_is_accepted_and_may_bring_what_is_required():
    merged = {"<<": {"type": "stdio", "command": ["a"]}, "name": "a", "env": {"<<": {"A": "b"}}}
    typed = {"<<": {"url": "http://a.test"}, "name": "b", "type": "remote"}
    VALIDATORS["remora"].validate({"servers": [merged, typed]})


def test_a_server_is_offered_only_the_keys_of_its_type():
    server = SCHEMAS["remora"]["definitions"]["Server"]

    def offered(kind):
        keys = set(server["properties"])
        for case in server["allOf"]:
            holds = jsonschema.Draft7Validator(case["if"]).is_valid({"type": kind})
            keys |= set(case.get("then" if holds else "else", {}).get("properties", {}))
        return keys & {"name", "url", "command", "spec"}

    assert offered("stdio") == {"name", "command"}
    assert offered("remote") == {"name", "url"}
