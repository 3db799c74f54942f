"""From arguments to a REST request, and from the answer to a result."""

import base64
import json
import random
from urllib.parse import parse_qsl, unquote

import pytest

from harness import fetch, text
from harness.apis import answer, failure, tool

PNG = b"\x89PNG\r\n\x1a\n\x00\xff"
TYPED = {
    "text": {"type": "string"},
    "count": {"type": "integer", "maximum": 50},
    "ratio": {"type": "number"},
    "flag": {"type": "boolean"},
    "ids": {"type": "array", "items": {"type": "integer"}},
    "filter": {"type": "object", "properties": {"size": {"type": "integer"}}},
    "either": {"type": ["string", "integer"]},
    "note": {"type": ["string", "null"]},
}


def encoded(content):
    return base64.b64encode(content).decode()


@pytest.fixture(scope="module")
def served(module_remora, rest_url):
    echo, reply, post = rest_url + "/echo", rest_url + "/reply", {"http_method": "POST"}
    needs = {"q": {"type": "string", "required": True}, "limit": {"type": "integer", "default": 10}}
    nested = {
        "user": {"name": "$.input.name", "age": "$.input.age", "source": "remora"},
        "ids": "$.input.rows.#.id",
        "list": ["$.input.rows.0.id", "$.input.absent", 1.5, None],
        "price": "$5",
    }
    tools = [
        tool("get", echo),
        tool("delete", echo, http_method="delete"),
        tool("post", echo, **post),
        tool("typed", echo, TYPED, **post),
        tool("needs", echo, needs),
        tool("segment", echo + "/{name}/end"),
        tool("pair", echo + "/{name}{suffix}"),
        tool("anywhere", echo + "/{path}", headers={"X-Note": "$.input.header"}),
        tool("in_query", echo + "?fixed=1&q=is:{kind}"),
        tool("params", echo, params={"mode": "fast", "q": "$.input.query"}),
        tool("params_post", echo, params={"dry": "$.input.dry"}, **post),
        tool("compact", echo, array_format="comma", bool_format="int"),
        tool("nested", echo, body=nested, **post),
        tool("whole", echo, body="$.input.rows", **post),
        tool("form", echo, body_format="form", **post),
        tool("text", echo + "/{id}", body_format="text", **post),
        tool("multipart", rest_url + "/photos", body_format="multipart", **post),
        tool("as_text", reply),
        tool("as_json", reply, output="json"),
        tool("as_image", reply, output="image"),
        tool("select_text", reply, select="$.a.0"),
        tool("select_json", reply, output="json", select="$.a.#.{id,name}"),
        tool("select_image", reply, output="image", select="$.image"),
    ]
    return module_remora.serve({"tools": tools})


@pytest.fixture
def client(gateway):
    return gateway.http()


@pytest.mark.parametrize(
    ("name", "arguments", "query"),
    [
        ("get", {}, ""),
        ("get", {"a": "x y&b=#", "b": True, "c": None}, "a=x%20y%26b%3D%23&b=true"),
        (
            "get",
            {"tag": ["a", "b"], "none": [], "o": {"k": 1}},
            "tag=a&tag=b&o=%7B%22k%22%3A%201%7D",
        ),
        ("delete", {"force": False}, "force=false"),
        ("compact", {"tag": ["a,b", "c"], "on": True, "off": False}, "tag=a%2Cb,c&on=1&off=0"),
        ("needs", {"q": "x"}, "q=x&limit=10"),
        ("needs", {"q": "x", "limit": None}, "q=x&limit=10"),
        ("needs", {"q": "x", "limit": 5.0}, "q=x&limit=5"),
        ("in_query", {"kind": "a&b", "fixed": 2}, "fixed=1&q=is:a%26b"),
        ("in_query", {}, "fixed=1"),
        ("params", {"query": "x", "mode": "slow", "page": 2}, "page=2&mode=fast&q=x"),
    ],
)
def test_arguments_become_the_query(client, name, arguments, query):
    seen = answer(client, name, **arguments)
    assert (seen["query"], seen["body"]) == (query, "")


@pytest.mark.parametrize(
    ("name", "arguments", "body"),
    [
        ("post", {}, {}),
        (
            "post",
            {"a": "${HOME}", "b": "$.input", "c": None},
            {"a": "${HOME}", "b": "$.input", "c": None},
        ),
        ("params_post", {"dry": True, "a": 1}, {"a": 1}),
        ("whole", {"rows": [1, 2]}, [1, 2]),
        (
            "nested",
            {"name": "Ada", "rows": [{"id": 1}, {"id": 2}]},
            {
                "user": {"name": "Ada", "source": "remora"},
                "ids": [1, 2],
                "list": [1, 1.5, None],
                "price": "$5",
            },
        ),
        (
            "typed",
            {"count": "5", "ratio": "0.5", "flag": "true"},
            {"count": 5, "ratio": 0.5, "flag": True},
        ),
        (
            "typed",
            {"ids": '[1, "2"]', "filter": '{"size": "3"}'},
            {"ids": [1, 2], "filter": {"size": 3}},
        ),
        ("typed", {"text": 42, "either": "42"}, {"text": "42", "either": "42"}),
        ("typed", {"text": "[1]", "count": None, "note": None}, {"text": "[1]", "note": None}),
    ],
)
def test_arguments_become_the_body(client, name, arguments, body):
    seen = answer(client, name, **arguments)
    assert (json.loads(seen["body"]), seen["headers"]["content-type"]) == (body, "application/json")


def test_a_long_number_keeps_every_digit(client):
    number = 123456789012345678901234567890
    assert (
        answer(client, "typed", ratio=number, count="1")["body"]
        == f'{{"count":1,"ratio":{number}}}'
    )


@pytest.mark.parametrize(
    ("name", "arguments", "complaint"),
    [
        ("needs", {}, '"q" is a required property'),
        ("typed", {"count": 51}, "`count` is greater than the maximum of 50"),
        ("typed", {"count": "five"}, '`count` is not of type "integer"'),
        ("typed", {"count": 1.5}, "`count`"),
        ("typed", {"flag": "yes"}, "`flag`"),
        ("typed", {"ids": "1,2"}, "`ids`"),
        ("typed", {"ids": [1, "x"]}, "`ids.1`"),
        ("typed", {"filter": '{"size": 1, "size": 2}'}, "`filter`"),
        ("needs", {"q": "x", "undeclared": 1}, "`undeclared`"),
        ("params", {"q": "mine"}, "`q`"),
        ("whole", {"rows": [1, 2], "other": 3}, "`other`"),
        ("multipart", {"photo": {"filename": "a", "contentType": "b"}}, "`content_type`"),
        ("segment", {}, "`name` is needed"),
        *(("segment", {"name": name}, "cannot be empty") for name in ("", ".", "..", [".."])),
        ("pair", {"name": ".", "suffix": "."}, "cannot be empty"),
        ("anywhere", {"path": "p", "header": "a\r\nX-Other: b"}, "line break"),
        ("multipart", {"photo": {"filename": "a"}}, "`content` or `base64`"),
        ("get", {"a": "x" * 70_000}, "too long"),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_sent(client, rest_url, name, arguments, complaint):
    before = fetch(rest_url + "/echoes").json()
    assert complaint in failure(client, name, **arguments)["error"]
    assert fetch(rest_url + "/echoes").json() == before


def test_any_text_stays_data_in_paths_queries_and_headers(client):
    pieces = [*"/?#&=%+;:@\\\"'{} .é😀", "..", "%2e", "{path}", "${HOME}", "$.input"]
    choose = random.Random(1).choices
    for _ in range(50):
        value = "".join(choose(pieces, k=6))
        seen = answer(client, "anywhere", path=value, header=f"<{value}>", **{value: value})
        assert [unquote(part) for part in seen["path"].split("/")] == ["", "echo", value]
        assert parse_qsl(seen["query"]) == [(value, value)]
        assert seen["headers"]["x-note"].encode("latin-1").decode() == f"<{value}>"


def test_form_and_text_bodies(client):
    seen = answer(client, "form", a="x&y", tag=[1, 2], gone=None)
    assert seen["body"] == "a=x%26y&tag=1&tag=2"
    assert seen["headers"]["content-type"] == "application/x-www-form-urlencoded"
    seen = answer(client, "text", id=1, note='two\n"lines"')
    assert seen["body"] == 'two\n"lines"'
    assert seen["headers"]["content-type"] == "text/plain; charset=utf-8"
    assert answer(client, "text", id=1)["headers"]["content-length"] == "0"


def test_a_multipart_body_carries_fields_and_files(client):
    photo = {"filename": 'a"b.png', "base64": encoded(PNG), "content_type": "image/png"}
    caption = "one\r\n--remora-\r\ntwo"
    seen = answer(client, "multipart", photo=photo, caption=caption)
    assert seen == {
        "name": "a%22b.png",
        "type": "image/png",
        "bytes": list(PNG),
        "caption": caption,
    }


@pytest.mark.parametrize(
    ("name", "content", "media_type", "expected"),
    [
        ("as_text", b'{ "a": 1.0 }\n', "application/json", '{ "a": 1.0 }\n'),
        ("as_text", b'{"error": "only a field"}', "application/json", '{"error": "only a field"}'),
        ("as_text", b"caf\xe9", "text/plain; charset=ISO-8859-1", "café"),
        ("select_text", b'{"a": ["first\\n"]}', "application/json", "first\n"),
        ("select_text", b'\xef\xbb\xbf{"a": [{"b": 1}]}', "application/json", '{"b": 1}'),
        ("select_text", b'{"a": []}', "application/json", "null"),
    ],
)
def test_the_result_is_the_body_as_text(client, name, content, media_type, expected):
    assert client.ask(name, content=encoded(content), type=media_type) == expected


def test_json_output_is_also_structured_and_stays_on_one_line(gateway):
    client, body = gateway.stdio(), b'{\n "a": [{"id": 1, "name": "x y", "more": 2}]\r\n}'
    result = client.call("as_json", {"content": encoded(body)})
    assert result["structuredContent"] == json.loads(text(result)) == json.loads(body)
    result = client.call("select_json", {"content": encoded(body)})
    assert result["structuredContent"] == {"result": [{"id": 1, "name": "x y"}]}


@pytest.mark.parametrize("name", ["as_text", "as_json", "as_image", "select_json"])
def test_an_empty_success_is_a_success(client, name):
    assert answer(client, name, status=204) == {"status": 204}


def test_images_and_other_bytes_arrive_whole(client):
    image = [{"type": "image", "data": encoded(PNG), "mimeType": "image/png"}]
    for name in ("as_image", "as_text"):
        assert (
            client.call(name, {"content": encoded(PNG), "type": "image/jpeg"})["content"] == image
        )
    for inner in (encoded(PNG), "data:image/png;base64," + encoded(PNG)):
        body = json.dumps({"image": inner}).encode()
        assert client.call("select_image", {"content": encoded(body)})["content"] == image
    pdf = {"content": encoded(b"%PDF\xff"), "type": "application/pdf"}
    resource = client.call("as_text", pdf)["content"][0]["resource"]
    assert (resource["blob"], resource["mimeType"]) == (pdf["content"], pdf["type"])


@pytest.mark.parametrize("name", ["as_json", "as_image", "select_text"])
def test_an_answer_of_the_wrong_kind_is_a_failure_that_shows_it(client, name):
    failed = failure(client, name, content=encoded(b"<h1>Sign in</h1>"), type="text/html")
    assert (failed["status"], failed["body"]) == (200, "<h1>Sign in</h1>")


def test_a_long_error_page_is_cut(client):
    failed = failure(client, "as_text", content=encoded("é".encode() * 10_000), status=502)
    assert (failed["status"], failed["body"]) == (502, "é" * 8192 + "…")
