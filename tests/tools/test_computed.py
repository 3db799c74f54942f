"""`$cel`: values that a mapping computes from a call's arguments."""

import json
import random
from urllib.parse import parse_qsl, unquote

import jsonschema
import pytest

from harness import ROOT, eventually, fetch, free_port, program
from harness.apis import answer, api, failure, tool
from harness.process import Process
from harness.users import key_of, user

INPUT = {
    "job": {"type": "string"},
    "n": {"type": "integer"},
    "price": {"type": "number"},
    "tags": {"type": "array"},
    "any": {},
}
IS_UP = '"up{job=" + quote(args.job) + "}"'


def cel(expression):
    return {"$cel": expression}


def tools(echo):
    post = {"http_method": "POST"}
    typed = {
        "int": cel("args.n * 2"),
        "deep": [{"float": cel("double(args.price) * 1.5")}, cel("args.n > 1")],
        "null": cel("null"),
        "list": cel("args.tags.map(tag, tag.upperAscii())"),
        "map": cel('{"z": args.n, "a": [args.job]}'),
        "quoted": cel("quote(args.n)"),
    }
    optional = {
        "gone": cel("args.?job"),
        "mapped": cel('args.?job.optMap(job, "job:" + job)'),
        "fallback": cel("args.?n.orValue(10)"),
        "tested": cel('has(args.job) ? optional.of("some") : optional.none()'),
    }
    in_places = {
        "params": {"id": cel('"<" + args.job'), "q": cel('"q" + args.job'), "t": cel("args.tags")},
        "headers": {"X-Job": cel('"<" + args.job + ">"')},
    }
    return [
        tool("typed", echo, INPUT, body=typed, **post),
        tool("optional", echo, INPUT, body=optional, params=optional, **post),
        tool("placed", echo + "/{id}", INPUT, **in_places),
        tool("segment", echo + "/{job}", INPUT, params={"job": cel("args.job.trim()")}),
        tool("whole", echo, INPUT, body=cel("args.any"), **post),
        tool("text", echo, INPUT, body=cel('"{job} is " + args.job'), body_format="text", **post),
        tool("divide", echo, INPUT, params={"q": cel("args.tags[0] / args.n + int(args.job)")}),
        tool("infinite", echo, INPUT, body=cel("1.0 / double(args.n)"), **post),
        tool("all", echo, INPUT, body=cel("[args.n, args]"), **post),
        tool("who", echo + "?n={unread}", body=cel("[user.name] + user.roles"), **post),
        tool("variables", echo, INPUT, type="graphql", query="{ a }", variables=cel("args.any")),
    ]


@pytest.fixture(scope="module")
def served(module_remora, rest_url):
    people = {
        "roles": [{"name": "staff", "allow": ["*"]}],
        "users": [
            user("ann", roles=["staff"], allow=["*"]),
            user("bob", allow=[{"match": "tools/text", "when": "quote(args.job) == '\"a\"'"}]),
        ],
    }
    return module_remora.serve({"tools": tools(rest_url + "/echo"), **people})


@pytest.fixture
def client(gateway):
    return gateway.http(key=key_of("ann"))


def test_results_keep_their_types_at_any_depth(client):
    body = answer(client, "typed", job="a", n="21", price=3, tags=["x"])["body"]
    assert body == (
        '{"int":42,"deep":[{"float":4.5},true],"null":null,"list":["X"],'
        '"map":{"a":["a"],"z":21},"quoted":"\\"21\\""}'
    )


@pytest.mark.parametrize("value", [2**63 - 1, 2**64 - 1, -(2**63), 1e30, 0.1, "é\n", [{"a": None}]])
def test_a_value_passes_through_unchanged(client, value):
    sent = json.loads(answer(client, "whole", any=value)["body"].encode("latin-1"))
    assert (sent, type(sent)) == (value, type(value))


def test_an_absent_argument_can_leave_its_field_out_or_have_a_fallback(client):
    seen = answer(client, "optional")
    assert (seen["query"], seen["body"]) == ("fallback=10", '{"fallback":10}')
    seen = answer(client, "optional", job="a", n=1)
    assert seen["query"] == "gone=a&mapped=job%3Aa&fallback=1&tested=some"


def test_a_result_is_encoded_for_its_place_and_its_arguments_are_not_sent_again(client):
    pieces = [*"/?#&=%+\\\"'{} é", "..", "{id}", "${HOME}", "$.input", "args.n"]
    choose = random.Random(1).choices
    for _ in range(30):
        job = "".join(choose(pieces, k=6))
        seen = answer(client, "placed", job=job, tags=[1, "b"], n=7)
        assert [unquote(part) for part in seen["path"].split("/")] == ["", "echo", "<" + job]
        assert parse_qsl(seen["query"]) == [("n", "7"), ("q", "q" + job), ("t", "1"), ("t", "b")]
        assert seen["headers"]["x-job"].encode("latin-1").decode() == f"<{job}>"
    assert answer(client, "text", job="up")["body"] == "{job} is up"


def test_what_a_caller_sends_is_never_evaluated(client):
    assert json.loads(answer(client, "whole", any=cel("1 + 1"))["body"]) == cel("1 + 1")
    assert parse_qsl(answer(client, "segment", job="a", any=cel("user.name"))["query"]) == [
        ("any", '{"$cel": "user.name"}')
    ]


def test_an_expression_sees_its_caller(client):
    assert json.loads(answer(client, "who", unread=10**25)["body"]) == ["ann", "staff"]


def test_a_condition_has_quote_too(gateway):
    shown = [
        gateway.run("can-i", "bob", "tools/text", "--args", json.dumps({"job": job}), expect=None)
        for job in "ab"
    ]
    assert [done.returncode for done in shown] == [0, 1]


@pytest.mark.parametrize(
    ("name", "arguments", "complaint"),
    [
        ("text", {}, "`body` cannot be computed: it needs the argument `job`"),
        ("divide", {"tags": [1], "n": 0, "job": "1"}, "`q` cannot be computed: it divides by zero"),
        ("divide", {"tags": [], "n": 1, "job": "1"}, "too short"),
        ("divide", {"tags": ["private"], "n": 1, "job": "1"}, "string"),
        ("divide", {"tags": [1], "n": 1, "job": "private"}, "`int` cannot use"),
        ("typed", {"n": 2**62}, "overflows"),
        ("infinite", {"n": 0}, "not a finite number"),
        ("whole", {"any": [10**25 + 1]}, "more than 64 bits"),
        ("all", {"n": 1, "any": -(10**25)}, "more than 64 bits"),
        ("variables", {"any": 5}, "must give an object"),
        ("segment", {"job": " .. "}, "cannot be empty, `.` or `..`"),
        ("placed", {"job": "a\r\nX-Other: b", "tags": []}, "line break"),
    ],
)
def test_a_failure_is_explained_and_nothing_is_sent(client, rest_url, name, arguments, complaint):
    before = fetch(rest_url + "/echoes").json()
    error = failure(client, name, **arguments)["error"]
    assert complaint in error and "private" not in error
    assert fetch(rest_url + "/echoes").json() == before


def test_graphql_connect_and_grpc_take_computed_values(remora):
    with api("graphql") as graphql, api("connect") as connect, api("grpc") as grpc:
        find = "query($who: String!) { user(login: $who) { name } }"
        variables = {"who": cel("args.job.lowerAscii()")}
        search = {
            "address": connect.url,
            "service": "memory.v1.KnowledgeService",
            "method": "Search",
            "headers": {"Authorization": cel('"Bearer knowledge-" + "token"')},
            "request_mapping": cel('{"query": args.job + "!", "limit": args.n + 1, "mode": "m"}'),
        }
        add = {
            "address": grpc.url,
            "protocol": "grpc",
            "service": "library.v1.Library",
            "method": "AddBook",
            "request_mapping": {"book_id": cel("args.n + 1"), "authors": [cel("args.job")]},
        }
        declared = [
            tool("find", graphql.url, INPUT, type="graphql", query=find, variables=variables),
            tool("search", None, INPUT, select="$.results.#.title", type="grpc", **search),
            tool("add", None, INPUT, select="$.[book_id,authors]", type="grpc", **add),
        ]
        client = remora.serve({"tools": declared}).http()
        assert answer(client, "find", job="ADA") == {"data": {"user": {"name": "Ada"}}}
        assert answer(client, "search", job="fish", n=1) == ["fish!, m"] * 2
        assert answer(client, "add", job="Herbert", n=2**60) == [str(2**60 + 1), ["Herbert"]]


def test_quote_keeps_a_callers_text_out_of_promql(remora, tmp_path):
    address, odd = f"127.0.0.1:{free_port()}", 'a"b\\c\té'
    targets = {"scrape_interval": "1s", "static_configs": [{"targets": [address]}]}
    jobs = [{"job_name": name, **targets} for name in ("self", odd)]
    settings = remora.write({"scrape_configs": jobs}, "prometheus.yml")
    flags = [f"--config.file={settings}", f"--web.listen-address={address}"]
    url, select = f"http://{address}/api/v1/query", "$.data.result.#.metric.job"
    is_up = tool("is_up", url, INPUT, select=select, params={"query": cel(IS_UP)})
    with Process([program("prometheus"), *flags], cwd=tmp_path):
        client = remora.serve({"tools": [is_up]}).http()
        for job in ("self", odd):
            assert eventually(lambda job=job: answer(client, "is_up", job=job)) == [job]
        assert answer(client, "is_up", job='none"} or up{job="self') == []


def test_a_dry_run_shows_the_computed_request(gateway, rest_url):
    arguments = ["--args", '{"job": "a b", "tags": []}', "--user", "ann", "--dry-run"]
    shown = gateway.run("call", "placed", *arguments).stdout
    assert shown.startswith(f"GET {rest_url}/echo/%3Ca%20b?q=qa%20b\n")
    assert "x-job: <a b>\n" in shown
    assert '["ann","staff"]' in gateway.run("call", "who", "--user", "ann", "--dry-run").stdout


def test_a_plan_shows_expressions_but_no_secret(remora):
    def declared(version):
        body = {
            "deep": [{"text": cel(f'"shown {version}"'), "pin": f"hidden {version}"}],
            "form": cel(f'"token=hidden{version}&job=" + args.job'),
        }
        headers = {"Authorization": cel(f'"hidden {version}" + args.job')}
        headers["x-job"] = cel(f'"header {version}"')
        mappings = {"body": body, "headers": headers, "params": {"q": cel(f"args.n + {version}")}}
        return {"tools": [tool("t", "http://api.test/", INPUT, **mappings)]}

    remora.write(declared(1), "old/remora.yaml")
    remora.write(declared(2))
    shown = remora.run("plan", "--from", "old/remora.yaml", expect=None).stdout
    assert all(text in shown for text in ["args.n + 1", "args.n + 2", "shown 2", "header 2"]), shown
    assert "Authorization" in shown and "hidden" not in shown


def test_an_editor_accepts_computed_values():
    schema = json.loads((ROOT / "schema/remora.schema.json").read_text())
    jsonschema.Draft7Validator(schema).validate({"tools": tools("http://api.test")})
