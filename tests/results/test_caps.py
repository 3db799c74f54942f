"""A result over `result_size` is cut, and `remora_read_result` gives the rest."""

import json
import random

import pytest

from harness import ERAS, MODERN, REVISIONS, RpcError, eventually, text
from harness.apis import answer, failure, tool
from harness.apps import APPS
from harness.observing import OPS, entries
from harness.peers import mock
from harness.questions import FORM
from harness.results import READER, block, notice, read_on, size, texts
from harness.users import key_of, user

CAP = 1024
IMAGE = {"type": "image", "mimeType": "image/png", "data": "QUJD" * 2000}
ISSUES = [
    {"id": id, "title": f"Issue {id}", "state": "open" if id % 100 else "closed", "body": "é" * 40}
    for id in range(300)
]
LOG = "".join(f"line {number}\n" for number in range(2000))


def defined(name, **more):
    return {"name": name, "inputSchema": {"type": "object"}, **more}


@pytest.fixture(scope="module")
def served(module_remora):
    own_caps = {"echo": {"result_size": "unlimited"}, "count": {"result_size": 512}}
    page = {"ui": {"resourceUri": "ui://app/page"}}
    servers = [
        mock(),
        mock("modern", revision=MODERN),
        mock("sized") | {"result_size": "4KiB", "overrides": own_caps},
        mock("whole", tools=["echo", READER]) | {"result_size": "unlimited"},
        mock("rival", tools=["echo", READER]) | {"prefix": ""},
        mock("app", tools=[defined("echo", _meta=page, outputSchema={"type": "object"})]),
    ]
    module_remora.serve({"limits": {"result_size": CAP}, "servers": servers})
    for server in servers:
        module_remora.wait_for(server["name"])
    return module_remora


@pytest.fixture
def client(gateway):
    return gateway.http("/mcp/mock")


def reply(client, *blocks, **members):
    return client.call("reply", {"result": {"content": blocks, **members}})


def handle_of(client, *blocks, **members):
    return notice(reply(client, *blocks, **members))["handle"]


@pytest.mark.parametrize("revision", REVISIONS)
@pytest.mark.parametrize("server", ["mock", "modern"])
def test_following_next_offset_gives_back_every_byte(gateway, revision, server):
    seeded = random.Random(revision + server)
    whole = "".join(seeded.choices('a"\\\n\0é水🐟', k=seeded.randrange(2000, 4000)))
    client = gateway.http(f"/mcp/{server}", revision)
    result = client.call("echo", {"text": whole})
    assert list(notice(result)) == ["truncated", "handle", "size", "next_offset", "hint"]
    assert notice(result)["size"] == len(whole.encode())
    assert read_on(client, result, CAP) == whole


def test_the_cap_counts_bytes_of_text_and_not_its_escapes(client):
    assert client.call("echo", {"text": "\n" * CAP})["content"] == [block("\n" * CAP)]
    assert notice(client.call("echo", {"text": "é" * (CAP // 2) + "."}))


def test_the_nearest_result_size_holds(gateway):
    client = gateway.http("/mcp/sized")
    long = "x" * 10_000
    assert client.ask("echo", text=long) == long
    assert 3800 < size(reply(client, block(long))) <= 4096
    assert read_on(client, client.call("count", {"text": long[:1500]}), 512) == long[:1500]


def test_an_error_is_cut_too_and_stays_an_error(client):
    result = reply(client, block(LOG[:3000]), isError=True)
    assert result["isError"] and read_on(client, result, CAP) == LOG[:3000]


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("server", ["mock", "modern"])
def test_a_question_stays_whole_and_the_result_after_it_is_cut(gateway, revision, server):
    answers = {FORM["method"]: {"action": "accept", "content": {"name": LOG[:2000]}}}
    question = FORM | {"params": FORM["params"] | {"message": LOG[:2000]}}
    client = gateway.http(f"/mcp/{server}", revision, answers=answers)
    result = client.call("ask", {"rounds": [{"who": question}]})
    assert notice(result) and json.dumps(LOG[:2000]) in read_on(client, result, CAP)


def test_binary_blocks_and_an_apps_pages_are_neither_counted_nor_cut(client):
    blob = {"type": "resource", "resource": {"uri": "file:///a", "blob": IMAGE["data"]}}
    page = {"type": "resource", "resource": {"uri": "ui://app/page", "text": LOG}}
    blocks = [IMAGE, block("a fish"), blob, page]
    assert reply(client, *blocks)["content"] == blocks
    content = reply(client, IMAGE, block(LOG), blob)["content"]
    assert (content[0], content[2]) == (IMAGE, blob) and LOG.startswith(content[1]["text"])


def test_an_apps_tool_has_no_cap_for_a_client_with_apps(gateway):
    client = gateway.http("/mcp/app", capabilities=APPS)
    (listed,) = client.list()
    assert "outputSchema" in listed and client.ask("echo", text=LOG) == LOG


def test_several_blocks_and_embedded_text_are_read_as_one_text(client):
    file = {"type": "resource", "resource": {"uri": "file:///log", "text": LOG[:2000]}}
    result = reply(client, block("Found it."), file, block("The end."))
    expected = f"Found it.\nResource file:///log:\n{LOG[:2000]}\nThe end."
    assert read_on(client, result, CAP) == expected
    alone = reply(client, file)
    assert alone["content"][0]["resource"]["uri"] == "file:///log"
    assert read_on(client, alone, CAP) == LOG[:2000]


def test_half_a_surrogate_pair_does_not_get_a_text_past_the_cap(client):
    raw = json.dumps({"content": [block("x" * 2000 + "\ud83d")]})
    result = client.call("reply", {"result": raw})
    assert read_on(client, result, CAP).rstrip("\ufffd") == "x" * 2000


def test_links_count_for_a_client_that_gets_them_as_text(gateway):
    links = [{"type": "resource_link", "name": "n", "uri": f"file:///{n}"} for n in range(100)]
    assert reply(gateway.http("/mcp/mock"), *links)["content"] == links
    old = gateway.http("/mcp/mock", "2025-03-26")
    assert read_on(old, reply(old, *links), CAP).count("file:///") == 100


@pytest.mark.parametrize(
    ("blocks", "structured"),
    [
        ([json.dumps({"issues": ISSUES[:9]}, indent=2)], {"issues": ISSUES[:9]}),
        ([LOG[:2000]], {"result": LOG[:2000]}),
        ([json.dumps(issue) for issue in ISSUES[:9]], {"result": ISSUES[:9]}),
        (["x" * 600], {"result": "x" * 600}),
    ],
)
def test_structured_content_that_repeats_the_text_is_not_read_twice(client, blocks, structured):
    result = reply(client, *map(block, blocks), structuredContent=structured)
    assert "structuredContent" not in result
    assert read_on(client, result, CAP) == "\n".join(blocks)
    (key,) = structured
    selection = client.call(READER, {"handle": notice(result)["handle"], "select": f"{{{key}}}"})
    assert json.loads(read_on(client, selection, CAP)) == structured


@pytest.mark.parametrize("summary", [[], ["Twenty issues."]])
def test_structured_content_that_says_more_follows_the_text(client, summary):
    structured = {"issues": ISSUES[:20]}
    result = reply(client, *map(block, summary), structuredContent=structured)
    *lines, last = read_on(client, result, CAP).split("\n")
    assert (lines, json.loads(last)) == (summary, structured)
    assert answer(client, READER, handle=notice(result)["handle"], select="issues.#") == 20


def test_select_picks_from_the_whole_result(client):
    handle = handle_of(client, block(ISSUES))
    for path, expected in {
        "#": 300,
        "$.299.{id,state}": {"id": 299, "state": "open"},
        '#(state=="closed")#.id': [0, 100, 200],
        '#(title%"* 29?")#.id|0': 290,
        "#(id>297)#|@reverse|#.id": [299, 298],
    }.items():
        assert answer(client, READER, handle=handle, select=path) == expected, path
    assert client.ask(READER, handle=handle, select="7.title") == "Issue 7"


def test_a_query_compares_just_the_value_that_it_names(client):
    big = 2**60
    rows = [
        {"id": big, "by": None, "in": "~/a", "tags": [{"name": "bug: crash"}]},
        {"id": big + 1, "by": {"by": {"name": "ann"}}, "in": "/b", "tags": []},
        {"id": big + 2, "by": {"name": "ann"}, "@type": "Note", "text": LOG},
    ]
    handle = handle_of(client, block(rows))
    for query, expected in {
        f"id=={big + 1}": [1],
        'by.name=="ann"': [2],
        "by==null": [0],
        "by!=null": [1, 2],
        'in=="~/a"': [0],
        'tags.#(name%"bug*")': [0],
        r'\@type=="Note"': [2],
    }.items():
        found = answer(client, READER, handle=handle, select=f"#({query})#.id")
        assert [id - big for id in found] == expected, query


def test_a_key_that_repeats_in_a_query_does_not_multiply_the_work(client):
    nested = '{"a":' * 100 + json.dumps(LOG) + "}" * 100
    handle = handle_of(client, block(f"[{nested}]"))
    assert answer(client, READER, handle=handle, select="#(" + "a." * 30 + "b==1)#") == []


def test_a_long_selection_is_paged_with_either_handle(client):
    handle = handle_of(client, block(ISSUES))
    question = {"handle": handle, "select": "#.title"}
    first = client.call(READER, question)
    for repeated in ({}, {"select": "#.title"}, question):
        titles = json.loads(read_on(client, first, CAP, **repeated))
        assert titles == [issue["title"] for issue in ISSUES]


def test_find_gives_the_lines_around_each_match_and_where_they_are(client):
    handle = handle_of(client, block(LOG))
    offset = LOG.index("line 1232")
    around = "".join(f"line {number}\n" for number in range(1232, 1237))
    assert (
        client.ask(READER, handle=handle, find="LINE 1234") == f"--- offset {offset} ---\n{around}"
    )
    assert client.ask(READER, handle=handle, offset=str(offset)).startswith(around)
    assert client.ask(READER, handle=handle, find=".*") == "No match."
    many = read_on(client, client.call(READER, {"handle": handle, "find": "7\n"}), CAP)
    assert all(f"line {number}\n" in many for number in range(7, 2000, 10))


@pytest.mark.parametrize(
    "encode",
    [
        lambda value: json.dumps(value, ensure_ascii=False),
        json.dumps,
        lambda value: json.dumps(value).replace("/", r"\/"),
        lambda value: json.dumps(value, ensure_ascii=False).replace("&", r"\u0026"),
    ],
    ids=["javascript", "python", "php", "go"],
)
def test_find_sees_through_the_escapes_of_json(client, encode):
    name = 'Müller & "Söhne" 🐟 C:\\a/b'
    handle = handle_of(client, block(encode({"log": LOG, "name": name})))
    assert encode(name) in client.ask(READER, handle=handle, find=name)


def test_find_gives_only_a_stretch_of_one_long_line(client):
    handle = handle_of(client, block("水" * 5000 + "needle" + "水" * 5000))
    found = client.ask(READER, handle=handle, find="needle", select="", offset=None)
    assert found.endswith("\n" + "水" * 66 + "needle" + "水" * 66 + "\n")
    # An offset inside a character goes back to its start.
    assert client.ask(READER, handle=handle, offset=14_999).startswith("水needle")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"handle": "0" * 32}, "call the tool again"),
        ({"handle": None}, "give the `handle`"),
        ({"offset": -1}, "whole number"),
        ({"offset": 10**9}, "past the end"),
        ({"ofset": 1}, "no argument `ofset`"),
        ({"select": "$[*].id"}, "looks like JSONPath"),
        ({"select": "nothing.here"}, "finds nothing"),
        ({"find": "x" * 2000}, "longer than 1024"),
        ({"select": "|".join(["[@this,@this]"] * 40)}, "too much work"),
        ({"select": "[" + ",".join(["#"] * 400) + "]"}, "too much work"),
        ({"select": "#(" + "|".join(["[@this,@this]"] * 40) + "==1)"}, "too much work"),
        ({"select": '@pretty:{"indent":"' + " " * 900 + '"}'}, "too much work"),
        ({"select": '@pretty:{"indent":"té"}|#'}, "is not blank"),
        ({"select": '#(state=="open" and id>3)#'}, "not one comparison"),
    ],
)
def test_a_mistake_is_named(client, arguments, cause):
    handle = handle_of(client, block(ISSUES))
    assert cause in failure(client, READER, **{"handle": handle} | arguments)["error"]


def test_select_on_plain_text_points_to_find(client):
    error = failure(client, READER, handle=handle_of(client, block(LOG)), select="a")["error"]
    assert "not JSON; use `find`" in error


@pytest.mark.parametrize("path", ["/mcp", "/mcp/mock", "/mcp/rival", "/mcp/_search"])
def test_the_reader_is_listed_once_on_each_route_and_no_server_can_take_its_name(gateway, path):
    client = gateway.http(path)
    (listed,) = [tool for tool in client.list() if tool["name"] == READER]
    assert listed["annotations"]["readOnlyHint"] and "handle" in listed["inputSchema"]["properties"]
    assert "call the tool again" in failure(client, READER, handle="none")["error"]
    assert READER in gateway.server("rival")["warnings"][0]


def test_where_no_cap_applies_that_name_is_a_servers_own(gateway):
    assert answer(gateway.http("/mcp/whole"), READER)["name"] == READER


@pytest.mark.parametrize("through", ["call_tool", "call_read_tool"])
def test_a_call_through_search_is_capped_and_read_in_either_way(gateway, through):
    client = gateway.http("/mcp/_search")
    result = client.call("call_tool", {"name": "mock__echo", "arguments": {"text": LOG[:3000]}})
    assert read_on(client, result, CAP) == LOG[:3000]
    rest = {"handle": notice(result)["handle"], "offset": 2990}
    for arguments in (rest, json.dumps(rest)):
        assert client.ask(through, name=READER, arguments=arguments) == LOG[2990:3000]


@pytest.mark.parametrize("revision", ERAS)
def test_search_says_when_the_reader_comes_and_goes(remora, revision):
    remora.serve({"servers": [mock()]}).wait_for("mock")
    client = remora.http("/mcp/_search", revision)
    assert READER not in client.names()
    client.listen()
    for changes, cap in enumerate(["1KiB", "unlimited"], 1):
        remora.reload({"servers": [mock() | {"result_size": cap}]})
        eventually(lambda changes=changes: len(client.notes("tools/list_changed")) == changes)
        assert (READER in client.names()) == (cap != "unlimited")


def test_the_log_weighs_a_result_before_it_is_cut_and_each_part_as_it_is_sent(remora):
    remora.serve({"servers": [mock() | {"result_size": CAP}], "users": [OPS, user("ann")]})
    client = remora.http(key=key_of("ann"))
    handle = notice(client.call("mock__echo", {"text": "x" * 50_000}))["handle"]
    client.call(READER, {"handle": handle, "offset": 49_900})
    eventually(lambda: len(entries(remora, method="tools/call")) == 2)
    read, call = entries(remora, method="tools/call")
    assert call["result_bytes"] > 50_000 and CAP < call["sent_bytes"] < CAP + 200
    assert (read["server"], read["name"]) == ("mock", READER)
    assert 100 < read["result_bytes"] == read["sent_bytes"] < 200


def test_stdio_has_the_reader_and_a_command_prints_the_whole_result(remora):
    remora.write({"servers": [mock() | {"result_size": CAP}]})
    client = remora.stdio()
    result = client.call("mock__echo", {"text": LOG[:3000]})
    assert READER in client.names() and read_on(client, result, CAP) == LOG[:3000]
    printed = remora.run("call", "mock__echo", "--args", json.dumps({"text": LOG})).stdout
    assert printed == LOG + "\n"


def test_unset_results_are_whole_and_setting_a_cap_changes_the_list(remora):
    client = remora.serve({"servers": [mock()]}).http("/mcp/mock")
    assert text(client.call("echo", {"text": "x", "times": 300_000})) == "x" * 300_000
    assert READER not in client.names()
    with pytest.raises(RpcError, match="Unknown tool"):
        client.call(READER, {"handle": "none"})
    client.listen()
    remora.reload({"limits": {"result_size": "64KiB"}, "servers": [mock()]})
    eventually(lambda: client.notes("tools/list_changed"))
    assert READER in client.names()
    assert len(texts(client.call("echo", {"text": "x", "times": 300_000}))[0]) < 65_536


def test_a_cap_too_small_for_the_notice_is_refused(remora):
    remora.write({"tools": [tool("a", "http://127.0.0.1:9/") | {"result_size": 100}]})
    assert "at least 512 bytes" in remora.run("validate", expect=1).stderr


def test_the_starter_file_sets_a_cap(remora):
    remora.run("init")
    assert READER in remora.run("tools").stdout


def test_the_tools_command_weighs_the_reader_in_place_of_a_servers_tool_of_its_name(remora):
    remora.write({"servers": [mock(tools=[READER, "echo"]) | {"prefix": "", "result_size": CAP}]})
    printed = json.loads(remora.run("tools", "--json").stdout)
    assert [each.pop("weight")["server"] for each in printed] == ["mock", "(gateway)"]
    assert printed == remora.stdio().list()
