"""What a caller's arguments can make a condition or a `$cel` cost, and what they are told."""

import json
import random
import re
from pathlib import Path

import pytest

from harness.apis import answer, failure, tool
from harness.peers import mock
from harness.users import key_of, user

PAIRS = "args.a.all(x, args.a.all(y, x + y >= 0))"
WORDS = [f"word{n}" for n in range(100)]
ALLOWS = {
    "labels": r'args.labels.all(l, l.matches("^\\w+$"))',
    "lists": f"args.labels.filter(l, !(l in {WORDS})).map(l, l + '!').size() == size(args.labels)",
    "paths": 'args.paths.all(p, p.within("/srv") && size(args.paths) > 0)',
    "mode": 'args.mode == "safe" && has(args.rows)',
    "rows": "size(args.rows) > 0",
    "inner": "args.target.rows != []",
    "content": '!args.content.contains("secret") && !args.content.matches("(?i)key-[0-9]{20}")',
    "pattern": "args.texts.all(t, t.matches(args.pattern))",
    "pairs": PAIRS,
    "or": f"{PAIRS} || true",
    "and": f"!({PAIRS} && false)",
    "exists": f"[0, 1].exists(n, n == 1 || {PAIRS})",
    "filter": f"size([0].filter(n, {PAIRS} || true)) == 1",
    "in": "args.a.all(x, x in args.a)",
    "equal": "args.a.all(x, args.a == args.a)",
    "optional": "args.a.all(x, args.?a.hasValue() || true)",
    "contains": "args.a.all(x, args.text.contains('a'))",
    "within": "args.a.all(x, ('/srv/' + args.text).within('/srv'))",
    "quote": "args.a.all(x, quote(args.a) != '')",
    "search": "args.text.matches('a[ab]{300}c') || true",
    "copies": "size(args.a.map(x, args.a)) > 0",
    "sums": "size(args.a.map(x, args.text + args.text)) > 0",
    "replace": "args.text.replace('', args.text) != ''",
    "join": "args.a.map(x, '').join(args.text) != ''",
    "index_of": "args.text.indexOf(args.text.substring(50000) + 'c') < 0",
    "deepest": "args.mode" + " + args.mode" * 45 + " != ''",
}
NUMBERS = list(range(3000))
TEXT = "".join(random.Random(1).choices("ab", k=100_000))
LIMIT = r"cannot be (evaluated|computed): it (takes|needs) more than the limit of \d"


@pytest.fixture(scope="module")
def served(module_remora, rest_url):
    allow = [{"match": f"mock/{name}", "when": when} for name, when in ALLOWS.items()]
    allow += [
        {"match": "mock/either", "when": PAIRS},
        {"match": "mock/either", "when": "args.mode == 'safe'"},
        "mock/denied",
        "mock/together",
        "tools/*",
    ]
    deny = [{"match": "mock/denied", "when": f"!{PAIRS}"}]
    deny += [
        {"match": "mock/together", "when": f"args.a.exists(x, x == -{n})"} for n in range(1, 99)
    ]
    computed = {
        "count": "has(args.rows) ? size(args.a.map(x, x + 1)) : -1",
        "pairs": f"{PAIRS} || true",
        "copies": "args.a.map(x, args.a)",
        "keys": "args.a.map(key, key)",
    }
    inputs = {"a": {}, "rows": {}}
    post = {"url": rest_url + "/echo", "input": inputs, "http_method": "POST"}
    return module_remora.serve(
        {
            "servers": [mock(tools=[*ALLOWS, "either", "denied", "together"])],
            "tools": [tool(name, body={"$cel": cel}, **post) for name, cel in computed.items()],
            "users": [user("ada", allow=allow, deny=deny), user("root")],
        }
    )


@pytest.fixture
def ada(gateway):
    gateway.wait_for("mock")
    return gateway.http("/mcp/mock", key=key_of("ada"))


def passes(client, name, **arguments):
    reply = client.start_call(name, arguments).wait().reply
    return "result" in reply and not reply["result"].get("isError")


def refusal(client, name, **arguments):
    return failure(client, name, **arguments)["error"]


def peak_mib(gateway):
    status = Path(f"/proc/{gateway.daemon.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) >> 10


def test_work_in_proportion_to_the_arguments_passes(ada):
    labels = [f"l{n}" for n in range(50_000)]
    assert passes(ada, "labels", labels=labels)
    assert ada.start_call("labels", {"labels": [*labels[:5000], "é"]}).is_denied()
    assert passes(ada, "lists", labels=labels[:5000])
    assert passes(ada, "paths", paths=[f"/srv/files/{label}.txt" for label in labels[:5000]])
    assert passes(ada, "pattern", texts=labels[:5000], pattern=r"^\pL\d+$")
    assert passes(ada, "content", content="some key-1 é " * 200_000)


def test_a_loop_in_a_loop_passes_on_short_lists(ada):
    assert passes(ada, "pairs", a=NUMBERS[:100])
    assert passes(ada, "in", a=NUMBERS[:1000])


def test_the_deepest_expression_fits_on_the_stack(ada):
    assert passes(ada, "deepest", mode="a")


def test_arguments_may_hold_a_hundred_thousand_values(ada):
    rows = [0] * 100_000
    assert passes(ada, "rows", rows=rows[2:])
    assert "more than 100000 values" in ada.start_call("rows", {"rows": rows}).error().message


def test_json_in_text_is_counted_too(ada):
    text = json.dumps([0] * 100_000)
    assert "limit of 100000 values" in refusal(ada, "rows", rows=text)
    assert "limit of 100000 values" in refusal(ada, "inner", target={"rows": text})
    assert passes(ada, "rows", rows=text + " is no JSON")


@pytest.mark.parametrize("name", ["pairs", "or", "and", "exists", "filter", "denied"])
def test_running_out_of_steps_never_allows_and_is_named(ada, name):
    assert passes(ada, name, a=NUMBERS[:3])
    assert re.search(LIMIT, refusal(ada, name, a=NUMBERS[:400]))


@pytest.mark.parametrize(
    "name",
    [
        "in",
        "equal",
        "optional",
        "contains",
        "within",
        "quote",
        "search",
        "copies",
        "sums",
        "replace",
        "join",
        "index_of",
    ],
)
def test_every_kind_of_work_is_counted(ada, name):
    assert passes(ada, name, a=NUMBERS[:3], text=TEXT[:50_000] if name == "index_of" else "ab")
    assert re.search(LIMIT, refusal(ada, name, a=[*NUMBERS, *NUMBERS], text=TEXT))


def test_a_calls_conditions_share_one_budget(ada):
    assert passes(ada, "together", a=NUMBERS[:100])
    assert re.search(LIMIT, refusal(ada, "together", a=NUMBERS[:1000]))


def test_a_costly_allow_does_not_undo_a_plain_one(ada):
    assert passes(ada, "either", a=NUMBERS[:400], mode="safe")
    assert re.search(LIMIT, refusal(ada, "either", a=NUMBERS[:400], mode="other"))


@pytest.mark.parametrize(
    ("pattern", "limit"),
    [
        ("a" * 4097, "limit of 4096 bytes"),
        ("((a{100}){100}){100}", "steps"),
        ("(?i)" + r"\p{Any}" * 100, "steps"),
    ],
    ids=["long", "repeated", "folded"],
)
def test_a_pattern_from_the_arguments_is_bounded(ada, pattern, limit):
    assert limit in refusal(ada, "pattern", texts=["a"], pattern=pattern)


def test_a_computed_value_has_the_same_limits(gateway):
    root = gateway.http(key=key_of("root"))
    assert answer(root, "count", a=[0] * 50_000, rows=[])["body"] == "50000"
    assert answer(root, "pairs", a=NUMBERS[:100])["body"] == "true"
    assert re.search(LIMIT, refusal(root, "pairs", a=NUMBERS[:400]))
    assert re.search(LIMIT, refusal(root, "copies", a=NUMBERS))
    assert "100000 values" in refusal(root, "count", a=[0] * 100_000)


def test_a_loop_takes_an_objects_keys_in_order(gateway):
    keys = answer(gateway.http(key=key_of("root")), "keys", a=dict.fromkeys("qwertyuiop", 0))
    assert json.loads(keys["body"]) == sorted("qwertyuiop")


def test_can_i_and_test_say_what_a_call_is_told(gateway, ada, remora):
    cases = {"allow": {"a": NUMBERS[:100]}, "deny": {"a": NUMBERS[:400]}}
    shown = gateway.run("can-i", "ada", "mock/or", "--args", json.dumps(cases["deny"]), expect=1)
    assert refusal(ada, "or", **cases["deny"]) in shown.stdout
    tests = [{"user": "ada", "call": "mock/or", "args": a, "expect": e} for e, a in cases.items()]
    people = [user("ada", allow=[{"match": "mock/or", "when": ALLOWS["or"]}])]
    remora.write({"servers": [mock()], "users": people, "tests": tests})
    remora.run("test")


def test_many_small_values_do_not_multiply_in_memory(remora):
    rules = [{"match": "mock/*", "when": f"size(args.rows) == {n}"} for n in range(3)]
    people = [user("ada", allow=rules)]
    remora.serve({"servers": [mock(prompts=["rows"])], "users": people}).wait_for("mock")
    client = remora.http("/mcp/mock", key=key_of("ada"))
    before = peak_mib(remora)
    call = client.start("prompts/get", {"name": "rows", "arguments": {"rows": [{"": 0}] * 200_000}})
    assert "100000 values" in call.error().message
    assert peak_mib(remora) - before < 60


def test_hundreds_of_conditions_leave_room_for_a_small_call(remora):
    deny = [
        {"match": "mock/echo", "when": f'args.text.matches(r"(?i)\\b(secret{number})\\b")'}
        for number in range(300)
    ]
    remora.serve({"servers": [mock()], "users": [user("ada", allow=["*"], deny=deny)]})
    text = "The quick brown fox jumps over the lazy dog, 0123456789 times. " * 8
    assert remora.http(key=key_of("ada")).ask("mock__echo", text=text) == text


def test_a_uri_has_a_limit(gateway):
    root = gateway.http("/mcp/mock", key=key_of("root"))
    error = root.start("resources/read", {"uri": "file:///" + "a/" * 8192}).error()
    assert "`uri` is longer than 16 KiB" in error.message
