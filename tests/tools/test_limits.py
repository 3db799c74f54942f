"""Arguments, schemas and answers that would cost far more than their size."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.apis import answer, failure, tool
from harness.memory import MIB, growing_by_less_than
from harness.peers import mock
from harness.users import key_of, user

TOO_MANY = "more than 100000 values"
TOO_COSTLY = "past the limit on that work"
NUMBERS = {"type": "array", "items": {"type": "integer"}}


class Mirror(BaseHTTPRequestHandler):
    """Answers with the request's body, or with that of `server.answer` if it is set."""

    def do_POST(self):
        sent = self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = self.server.answer or sent or b"{}"
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_DELETE = do_POST

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror():
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.answer, server.url = None, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def declared(remora, mirror):
    """Gives a client of a gateway with one tool, `t`."""

    def serve(input=None, **more):
        more = {"http_method": "POST"} | more
        return remora.serve({"tools": [tool("t", mirror.url, input, **more)]}).http()

    return serve


@pytest.fixture
def proxied(remora):
    """The same for a server's tool, which a condition covers."""

    def serve(properties, when="true", **more):
        schema = {"type": "object", "properties": properties, **more}
        server = mock(tools=[{"name": "t", "inputSchema": schema}])
        ada = user("ada", allow=[{"match": "*", "when": when}])
        remora.serve({"servers": [server], "users": [ada]})
        return remora.http("/mcp/mock", key=key_of("ada"))

    return serve


def error(client, **arguments):
    return failure(client, "t", **arguments)["error"]


def nested(depth, innermost, wrap):
    for _ in range(depth):
        innermost = wrap(innermost)
    return innermost


def test_values_are_counted_also_inside_text_that_is_converted(remora, declared):
    client = declared({"rows": {"type": "array"}, "more": {"type": "array"}})
    rows, half = [{"": 0}] * 300_000, json.dumps([0] * 60_000)
    with growing_by_less_than(remora, 40 * MIB):
        assert TOO_MANY in error(client, rows=rows)
        assert TOO_MANY in error(client, rows=json.dumps(rows))
        assert TOO_MANY in error(client, rows=half, more=half)


def test_what_is_within_the_limits_is_sent(declared):
    row = {"properties": {"id": {"type": "integer"}, "tag": {"enum": ["a", "b"]}}}
    rows = {"type": "array", "items": row, "uniqueItems": True}
    client = declared({"rows": rows, "file": {"type": "string", "pattern": "^x"}})
    arguments = {"rows": [{"id": id, "tag": "a"} for id in range(33_000)], "file": "x" * 4 * MIB}
    assert answer(client, "t", **arguments) == arguments


def test_many_errors_under_a_long_key_give_the_first(remora, declared):
    client = declared({"lists": {"type": "object", "additionalProperties": NUMBERS}})
    with growing_by_less_than(remora, 80 * MIB):
        message = error(client, lists={"k" * 60_000: [None] * 20_000})
    assert 'is not of type "integer"' in message
    assert len(message) < 1000


def test_an_error_keeps_no_copy_of_a_large_value(remora, declared):
    client = declared({"file": {"anyOf": [{"const": number} for number in range(100)]}})
    with growing_by_less_than(remora, 40 * MIB):
        assert "`file`" in error(client, file="x" * 2 * MIB)


def test_choices_that_refer_to_themselves_do_not_double_the_errors_at_each_level(remora, proxied):
    def choice(kind):
        return {"properties": {"kind": {"const": kind}, "of": {"$ref": "#/properties/filter"}}}

    client = proxied({"filter": {"type": "object", "anyOf": [choice("not"), choice("all")]}})

    def wrap(inner):
        return {"kind": "not", "of": inner}

    assert answer(client, "t", filter=nested(60, {}, wrap))
    assert '`filter.of` is not of type "object"' in error(client, filter=wrap(1))
    with growing_by_less_than(remora, 40 * MIB):
        assert "too many ways" in error(client, filter=nested(60, 1, wrap))


def test_items_are_unique_as_json_schema_compares_them(declared):
    client = declared({"ids": {"type": "array", "uniqueItems": True}})
    # As floats, these are all the same.
    ids = [[2**63 + first, 2**63 + second] for first in range(170) for second in range(170)]
    assert answer(client, "t", ids=ids) == {"ids": ids}
    for twins in ([1, 1.0], [0, -0.0], [{"a": 1, "b": [2]}, {"b": [2.0], "a": 1}]):
        assert "non-unique" in error(client, ids=twins)


def test_a_long_chain_of_references_does_not_overflow_the_stack(proxied):
    links = {str(n): {"$ref": f"#/$defs/{n + 1}", "minItems": 0} for n in range(60)}
    links["60"] = {"type": "array", "items": {"$ref": "#/$defs/0"}}
    client = proxied({"tree": {"$ref": "#/$defs/0"}}, **{"$defs": links})
    assert "invalid arguments" in error(client, tree=nested(120, None, lambda inner: [inner]))
    assert answer(client, "t", tree=[[]])


@pytest.mark.parametrize("reference", ["$ref", "$dynamicRef"])
def test_references_that_double_are_left_to_the_server_under_any_name(proxied, reference):
    links = {
        str(n): {"allOf": [{reference: f"#/$defs/default/$defs/{n + 1}"}] * 2} for n in range(50)
    }
    holder = {"default": {"$defs": links | {"50": {"type": "string"}}}}
    client = proxied({"default": links["0"]}, **{"$defs": holder})
    assert answer(client, "t", default=[1])["arguments"] == {"default": [1]}


def test_a_pattern_that_looks_ahead_is_checked_and_one_that_backtracks_is_cut_short(proxied):
    path, word = {"pattern": r"^(?!.*\.\.)[a-z./]+$"}, {"pattern": r"^(a*)*\1b"}
    client = proxied({"path": path, "word": word, "words": {"pattern": r"^(?:\p{L}+ ){1,30}$"}})
    assert answer(client, "t", path="docs/a.md", word="aab", words="two words ")
    assert "does not match" in error(client, path="docs/../a.md")
    assert "does not match" in error(client, words="../")
    assert "backtrack" in error(client, word="a" * 40).lower()


def test_a_default_is_not_filled_in_without_end(remora, proxied):
    row = {"properties": {"note": {"default": "x" * 50_000}}}
    client = proxied({"rows": {"items": row}}, when="args.rows.all(row, row.note != '')")
    assert answer(client, "t", rows=[{}])
    with growing_by_less_than(remora, 40 * MIB):
        assert TOO_COSTLY in error(client, rows=[{}] * 5000)


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"http_method": "GET"}, "over 64 KiB"),
        ({"body_format": "form"}, "three times its JSON"),
        ({"body_format": "multipart"}, "three times its JSON"),
    ],
)
def test_a_name_that_is_repeated_for_each_item_is_refused(remora, declared, options, limit):
    client = declared(**options)
    with growing_by_less_than(remora, 30 * MIB):
        assert limit in error(client, **{"k" * 50_000: [1] * 2000})


@pytest.mark.parametrize(
    ("select", "body"),
    [
        ("@pretty", "[" * 120 + "0," * 100_000 + "0" + "]" * 120),
        ("@reverse", "[" + "0," * 2_000_000 + "0]"),
        ('#.{"%s":@this}' % ("k" * 1000), "[" + "0," * 100_000 + "0]"),
    ],
    ids=["pretty", "reverse", "multipath"],
)
def test_a_path_cannot_multiply_an_answer(remora, declared, mirror, select, body):
    client, mirror.answer = declared(select="$." + select), body.encode()
    with growing_by_less_than(remora, 50 * MIB):
        assert "twice the size of its JSON" in error(client)


def test_a_pattern_in_a_path_takes_linear_time(declared, mirror):
    client = declared(select='$.#(name%"*a*a*b")#.id')
    mirror.answer = json.dumps([{"name": "a" * MIB, "id": 1}, {"name": "aab", "id": 2}]).encode()
    assert answer(client, "t") == [2]


def test_graphql_errors_are_counted_and_not_collected(remora, mirror):
    query = tool("t", mirror.url, type="graphql", query="{ a }")
    client = remora.serve({"tools": [query]}).http()
    mirror.answer = b'{"errors":[' + b"0," * 2_000_000 + b"0]}"
    with growing_by_less_than(remora, 40 * MIB):
        assert error(client) == "GraphQL error: 0 (and 2000000 more)"
