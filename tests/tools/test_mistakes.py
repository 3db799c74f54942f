"""What would silently send a wrong request, or give a wrong result, is an error at load."""

import base64
import json
import re
from urllib.parse import urlencode

import pytest
import yaml

from harness import eventually, fetch
from harness.apis import answer, tool
from harness.browser import PASSWORD, person
from harness.users import key, key_of

URL = "http://api.test/items"
INPUT = {
    "job": {"type": "string"},
    "count": {"type": "integer"},
    "tags": {"type": "array"},
    "dry-run": {"type": "boolean"},
    "owner": {"type": "object", "properties": {"login": {"type": "string"}}},
}


def posting(value, url=URL, input=INPUT):
    return {"tools": [tool("t", url, input, http_method="POST", body={"field": value})]}


def with_tool(input=INPUT, url=URL, **settings):
    return {"tools": [tool("t", url, input, **settings)]}


def with_server(**settings):
    server = {"name": "api", "type": "openapi", "spec": URL, **settings}
    return {"servers": [server]}


def fixing(value):
    return with_server(overrides={"list": {"fixed_args": {"field": value}}})


def querying(query, **settings):
    return with_tool(type="graphql", query=query, **settings)


DEFINED = [{"$defs": {"Id": {"type": name}}} for name in ("string", "integer")]
INTEGERS = {"ids": {"type": "array", "items": {"type": "integer"}}}
NEEDS_ID = {"type": "object", "required": ["id"], "default": {}}
# The file, text on the line that is named, and text of the error.
MISTAKES = [
    (posting("$.input.jbo"), "jbo", "did you mean `job`?"),
    (posting("$.input.other.#.id"), "other", "declare it under `input`"),
    (posting('$.input.{job,"n":cuont}'), "cuont", "did you mean `count`?"),
    (posting("$.[input.job,input.other]"), "other", "no argument `other`"),
    (posting("$.input.owner.logn"), "logn", "did you mean `login`?"),
    (posting("$.input.owner.email"), "email", "declare it under the `properties`"),
    (posting("$.input.tags.name"), "tags.name", "write `tags.#.name`"),
    (posting("$.input.job.name"), "job.name", "`job` has no property `name`"),
    (posting("$.job"), "$.job", "as in `$.input.job`"),
    (posting("$.args.job", input=None), "$.args", "as in `$.input.job`"),
    (posting("$.input.tags[0]"), "tags[0]", "write `$.input.tags.0`"),
    (with_tool(headers={"X-Job": "$.input.jbo"}), "jbo", "did you mean `job`?"),
    (with_tool(select="$.items[*].id"), "select", "write `$.items.#.id`"),
    (with_tool(select="$.items[*]"), "select", "write `$.items`"),
    (with_tool(select="$[0]['id']"), "select", "write `$.0.id`"),
    (with_tool(select="$.items[?(@.id==1)]"), "select", "write `$.items.#(id==1)#`"),
    (with_tool(select="$.a[?(@.b == 'c')].d"), "select", 'write `$.a.#(b == "c")#.d`'),
    (with_tool(select="$.a[?(@.b==1 && @.c==2)]"), "select", "`items.#(id==5)#`"),
    (with_tool(select="$['a-b'][-1]"), "select", "write `$.a-b.@reverse.0`"),
    (with_tool(select="$.items[id,name]"), "select", "JSONPath"),
    (posting("$.input.a/$.input.b", input=None), "field", 'string(args.a) + "/" + string(args.b)'),
    (with_tool(select="$.#(id==$.input.count)"), "select", "cannot hold another path"),
    (posting('$.input.{"v":$.input.job}'), "field", "as in `$.input.{a,b}`"),
    (with_tool(select="$..id"), "select", "JSONPath's `..`"),
    (with_tool(select="$.items.@keys"), "select", "the modifiers are"),
    (with_tool(select="$.{id,owner.id}"), "select", "name one of them"),
    (with_tool(select='$.#(by=="${ME}")#'), "select", "references are not expanded"),
    (with_server(overrides={"list": {"select": "$.a[1]"}}), "select", "write `$.a.1`"),
    (fixing("${OWNER}"), "field", "`$${` for a literal"),
    (fixing({"deep": ["of ${OWNER}"]}), "OWNER", "references are not expanded"),
    (fixing({"$cel": "user.name"}), "$cel", "takes no path and no `$cel`"),
    (fixing("$.input.job"), "field", "takes no path and no `$cel`"),
    (with_server(headers={"X-Job": "$.input.job"}), "X-Job", "take no path"),
    (with_tool(auth={"type": "basic", "token_env": "PW"}), "basic", '`username: ""`'),
    (with_server(auth={"type": "basic", "token": "${PW}"}), "basic", "needs `username`"),
    (with_tool({"n": {"type": "int"}}), "int", "did you mean `integer`?"),
    (with_tool({"n": {"items": {"type": "float"}}}), "float", "the types are"),
    (with_tool({"n": {"enum": ["a"], "default": "b"}}), "default", "or remove it"),
    (with_tool({"n": NEEDS_ID}), "default", "the default is not a valid value"),
    (with_tool({"n": {"default": "${OWNER}"}}), "default", "references are not expanded"),
    (with_tool(dict(zip("ab", DEFINED, strict=True))), "integer", "rename one"),
    (with_tool(http_method="DELETE", body_format="form"), "body_format", "has no body"),
    (with_tool(url=URL + "?tag=#news"), "url", "write `%23`"),
    (with_tool(headers={"X-A": "a", "x-a": "$.input.job"}), "x-a", "given twice"),
    (
        with_tool(http_method="POST", body_format="multipart", headers={"Content-Type": "a/b"}),
        "Content-Type",
        "boundary",
    ),
    (with_tool(params={"q": "is:{job}"}), "q:", '"is:" + args.job'),
    (with_tool(headers={"Title": "Job {job}"}), "Title", '"Job " + args.job'),
    (with_tool(params={"keyword": "is:{job}"}), "keyword", '"is:" + args.job'),
    (with_tool(headers={"X-Key": "a {job}"}), "X-Key", "your own text in place of `***`"),
    (posting("By {owner}"), "field", "name one of its members"),
    (posting({"{job}": 1}), "{job}", "{args.job: VALUE}"),
    (with_tool(params={"filter[{job}]": 1}), "filter", "write the field in `url`"),
    (posting("Job {jbo}"), "field", '"Job " + args.job'),
    (posting("Job {any}", input=None), "field", '"Job " + string(args.any)'),
    (querying('{ job(name: "{job}") { up } }'), "query", "make the string a variable"),
    (querying('{ job(name: "${JOB}") { up } }'), "query", "make the string a variable"),
    (
        querying("query($olderThan: Int) { a }", variables={"older_than": "$.input.count"}),
        "older_than",
        "did you mean `olderThan`?",
    ),
    (posting({"$cel": "args.job +"}), "$cel", "this `$cel` is not valid"),
    (posting({"$cel": "job"}), "$cel", "write `args.job`"),
    (posting({"$cel": "env.HOME"}), "$cel", "`env` is unknown"),
    (posting({"$cel": "user.secrets"}), "$cel", "only `user.name` and `user.roles`"),
    (posting({"$cel": "qoute(args.job)"}), "$cel", "there is no function `qoute`"),
    (posting({"$cel": "args.jbo"}), "$cel", "did you mean `job`?"),
    (posting({"$cel": "args.?jbo.optMap(j, j)"}), "$cel", "did you mean `job`?"),
    (posting({"$cel": 'has(args.job) ? args["other"] : 1'}), "$cel", "no argument `other`"),
    (posting({"$cel": '"n" + args.count'}), "$cel", "`string(…)`"),
    (posting({"$cel": 'args.ids.join(",")'}, input=INTEGERS), "$cel", "must be a string"),
    (posting({"$cel": '"${HOME}"'}), "$cel", "references are not expanded"),
    (posting({"$cel": "1", "more": 2}), "$cel", "the one key `$cel`"),
    (posting({"$CEL": "1"}), "$CEL", "the one key `$cel`"),
    (with_tool(params={"$cel": "args"}), "$cel", "computes one field"),
    (with_tool(headers={"$cel": "args"}), "$cel", "computes one field"),
]


@pytest.mark.parametrize(("config", "on_line", "mend"), MISTAKES)
def test_a_mistake_is_an_error_with_its_line_and_its_mend(remora, config, on_line, mend):
    lines = remora.write(config).read_text().splitlines()
    shown = remora.run("validate", expect=1, env={"PW": "set"}).stderr
    assert mend in shown and "config invalid: 1 error\n" in shown, shown
    assert on_line in lines[int(re.search(r"--> remora.yaml:(\d+)", shown)[1]) - 1]


def posting_only(value, input=INPUT):
    """Like `posting`, with the arguments that `value` does not read left out on purpose."""
    (entry,) = posting(value, input=input)["tools"]
    return {"tools": [entry | {"unknown_arguments": "drop"}]}


def mend_for(remora, literal):
    """The `$cel` that `validate` prints for a literal with a placeholder."""
    remora.write(posting(literal))
    shown = remora.run("validate", expect=1).stderr
    return yaml.safe_load(re.search("help: write `(.*?)`; for", shown)[1])


def sent(remora, arguments):
    shown = remora.run("call", "t", "--args", json.dumps(arguments), "--dry-run").stdout
    return json.loads(shown.partition("\n\n")[2])["field"]


@pytest.mark.parametrize(
    ("literal", "meant"),
    [
        ("Job {job} is down", 'Job a"b is down'),
        ("{count}", 5),
        ("{job} {count}", 'a"b 5'),
        ("It's {{ job }}:\n{args.count} \\ {tags} {dry-run}", "It's a\"b:\n5 \\ 1,x true"),
        ("Job $.input.job.", 'Job a"b.'),
        ("{owner.login} {{ tags[0] }}: $.input.owner.login.txt", "ann 1: ann.txt"),
        ("$.input.job is down", 'a"b is down'),
        ("$.input.job-$.input.count", 'a"b-5'),
        ("{tags.1}", "x"),
        ("{dry-run}", True),
        ('up{job="{job}"}', 'up{job="a\\"b"}'),
        ('{"text": "\\"{job}\\"!", "n": {count}}', '{"text": "\\"a\\"b\\"!", "n": 5}'),
        ('{job(name:"{job}"){count}}', '{job(name:"a\\"b"){count}}'),
    ],
)
def test_the_expression_that_is_printed_does_what_the_literal_meant(remora, literal, meant):
    remora.write(posting_only(mend_for(remora, literal)))
    arguments = {"job": 'a"b', "count": 5, "tags": [1, "x"], "dry-run": True}
    assert sent(remora, arguments | {"owner": {"login": "ann"}}) == meant


@pytest.mark.parametrize("literal", ["{job}", "{owner.login}", "{tags[0]}"])
def test_the_expression_for_a_whole_value_leaves_out_an_absent_argument(remora, literal):
    remora.write(posting([mend_for(remora, literal)]))
    assert sent(remora, {}) == []


@pytest.mark.parametrize("input", [INPUT, None])
def test_a_placeholder_without_quotes_is_not_sent_as_an_object(remora, input):
    written = remora.write(posting("HERE", input=input)).read_text()
    remora.write(written.replace("HERE", "{job}"))
    assert "write `{$cel: 'args.?job'}`" in remora.run("validate", expect=1).stderr
    remora.write(written.replace("HERE", "{job: null}"))
    assert sent(remora, {}) == {"job": None}


def test_the_expression_that_is_printed_holds_no_secret(remora):
    headers = {"Authorization": "Token hidden {job}"}
    params = {"a": "token=hidden&job={job}", "b": "{job} hidden0123456789abcdef"}
    remora.write(with_tool(headers=headers, params=params))
    shown = remora.run("validate", expect=1).stderr
    assert shown.count("args.job") == 3 and "hidden" not in shown


@pytest.mark.parametrize("input", [INPUT, None])
@pytest.mark.parametrize(
    "literal",
    [
        'up{job="x"}',
        "sum(up{job=~'.+', count!=''})",
        '{"job": {"count": 1}, "empty": {}}',
        "{ job }",
        "query { owner { job } }",
        "{owner{job}}",
        "query($n:Int){jobs(first:$n){count}}",
        "^\\p{L}{2,3}[0-9]{4}$",
        "{job,count}",
        "{{ states.sun.state }}",
    ],
)
def test_other_braces_are_text(remora, literal, input):
    remora.write(posting_only(literal, input=input))
    remora.run("validate", "--strict")
    assert sent(remora, {}) == literal


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("{unrelated}", "{unrelated}"),
        ({"$cel": '"{job}"'}, "{job}"),
        ("$${job}", "${job}"),
        ("$.input.{job}", {"job": "a"}),
        ('$.input.{"v":job}', {"v": "a"}),
        ('$.{"a,b":{"v":input.job},"l":[input.job,!1]}', {"a,b": {"v": "a"}, "l": ["a", 1]}),
        ("$.input.ids[]", [1]),
    ],
)
def test_what_only_looks_like_a_mistake_is_sent(remora, value, expected):
    remora.write(posting_only(value, input=INPUT | {"ids[]": {}}))
    remora.run("validate", "--strict")
    assert sent(remora, {"job": "a", "ids[]": [1]}) == expected


def test_a_multipath_in_select_names_its_members(remora, rest_url):
    select = '$.{"v":status,"rows":items.#.{"row id":id,"tags":[{"first":tags.0}]}}'
    client = remora.serve({"tools": [tool("t", rest_url + "/reply", select=select)]}).http()
    body = json.dumps({"status": "up", "items": [{"id": 1, "tags": ["a"]}]}).encode()
    assert answer(client, "t", content=base64.b64encode(body).decode()) == {
        "v": "up",
        "rows": [{"row id": 1, "tags": [{"first": "a"}]}],
    }


def test_an_empty_user_name_is_sent(remora, rest_url):
    auth = {"type": "basic", "username": "", "token": "pw"}
    select = '$.#(0=="authorization").1'
    client = remora.serve(with_tool(None, rest_url + "/headers", auth=auth, select=select)).http()
    assert client.ask("t") == "Basic " + base64.b64encode(b":pw").decode()


def test_a_header_that_remora_also_sets_is_sent_once(remora, rest_url):
    names = ["traceparent", "tracestate", "accept", "content-type", "user-agent", "host"]
    mapped = {name: f"$.input.{name}" for name in names}
    client = remora.serve(with_tool(None, rest_url + "/headers", headers=mapped, body={})).http()
    callers = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01", "tracestate": "caller=1"}

    def seen(arguments):
        result = client.request(
            "tools/call", {"name": "t", "arguments": arguments, "_meta": callers}
        )
        pairs = json.loads(result["content"][0]["text"])
        assert len(dict(pairs)) == len(pairs), pairs
        return dict(pairs)

    assert seen({}).items() >= callers.items()
    own = {name: f"own-{name}" for name in names}
    assert seen(own).items() >= own.items()
    assert seen({"tracestate": "own=1"}).items() >= (callers | {"tracestate": "own=1"}).items()
    assert "tracestate" not in seen({"traceparent": "own"})


def test_fixed_arguments_can_hold_the_text_of_a_reference(remora, rest_url):
    overrides = {"search": {"fixed_args": {"x-shop": "$${EAST}", "tag": ["encrypted:true"]}}}
    remora.serve(with_server(spec=rest_url + "/openapi.json", overrides=overrides))
    found = eventually(lambda: answer(remora.http("/mcp/api"), "search"))
    assert (found["shop"], found["tag"]) == ("${EAST}", ["encrypted:true"])


def test_a_stored_server_with_a_faulty_override_serves_on_and_can_be_mended(remora, rest_url):
    overrides = {"search": {"select": "$.tag[0]"}}
    (server,) = with_server(spec=rest_url + "/openapi.json", overrides=overrides)["servers"]
    stored = remora.write({"version": 1, "servers": [server]}, "state/managed.yaml")
    ada = person("ada", admin=True, allow=["*"]) | {"keys": [key("ada", scopes=["mcp", "admin"])]}
    client = remora.serve({"users": [ada]}).http("/mcp/api", key=key_of("ada"))
    eventually(lambda: "get_item" in client.names())
    assert "search" not in client.names()

    def admin(method, path, body):
        return fetch(f"{remora.url}/api/{path}", body, method=method, key=key_of("ada"))

    # Another edit keeps it, and no edit can add a fault of the same kind.
    assert admin("POST", "roles", {"name": "staff", "allow": ["api/*"]}).status == 201
    assert yaml.safe_load(stored.read_text())["servers"] == [server]
    for change in ({"select": "$.tag[0]"}, {"fixed_args": {"id": {"$cel": "user.name"}}}):
        assert admin("PATCH", "servers/api", {"overrides": {"get_item": change}}).status == 400

    as_form = {"Content-Type": "application/x-www-form-urlencoded"}
    signing_in = urlencode({"username": "ada", "password": PASSWORD})
    signed_in = fetch(remora.url + "/login", signing_in, headers=as_form)
    cookie = {"Cookie": signed_in.headers["Set-Cookie"].split(";")[0]}
    dashboard = fetch(remora.url + "/", headers=cookie).text
    assert "withholds" in dashboard and "$.tag.0" in dashboard
    editor = fetch(remora.url + "/servers/api/edit", headers=cookie).text
    assert "$.tag[0]" in editor
    form = {
        "csrf": re.search(r'name="csrf" value="([^"]+)"', editor)[1],
        "kind": "openapi",
        "spec": server["spec"],
        "rest": "overrides: {search: {select: $.tag.0}}",
    }
    saved = fetch(remora.url + "/servers/api/edit", urlencode(form), headers=cookie | as_form)
    assert saved.status == 303, saved.text
    assert client.ask("search", tag=["a", "b"], **{"x-shop": "east"}) == "a"
