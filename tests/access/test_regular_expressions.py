"""`matches` reads a pattern as RE2 does, whether it is written out or comes with the call."""

import json

import pytest

from harness.peers import mock
from harness.users import user

# A pattern, what it matches, and what it does not.
CASES = [
    (r"^\w+$", ["a_Z9"], ["é", "a b", "", "a\n"]),
    (r"^\d$", ["7"], ["\u0667"]),
    (r"^\s$", [" ", "\t", "\f"], ["\u00a0", "\v"]),
    (r"^\W\D\S$", ["é\u0667\u00a0"], ["a\u0667\u00a0", "é7\u00a0", "é\u0667 "]),
    (r"^[\w.-]+$", ["a.b-c"], ["é"]),
    (r"^[^\d\s]$", ["\u0667", "\u00a0"], ["7", " "]),
    (r"^[^\W\d]$", ["a"], ["é", "7"]),
    (r"\bdrop\b", ["drop", "édropé", "a drop."], ["drops"]),
    (r"a\B", ["ab"], ["aé", "a"]),
    (r"^.[^a]$", ["é\U0001f41f"], ["\nb", "éa", "é"]),
    (r"(?i)^été$", ["ÉTÉ"], ["ete"]),
    (r"^\p{Greek}\pL\p{^Greek}\PL$", ["λéé1"], ["λéλ1", "aéé1"]),
    (r"^\\d[\\w]$", ["\\dw"], ["\\7a"]),
    (r"(?m)^b$", ["a\nb\nc"], ["ab"]),
    ("", ["", "a"], []),
]


def config(conditions, tests=()):
    rules = [{"match": f"mock/{name}", "when": when} for name, when in conditions.items()]
    return {"servers": [mock()], "users": [user("ada", allow=rules)], "tests": list(tests)}


def test_classes_and_boundaries_are_ascii_and_the_rest_is_unicode(remora):
    conditions, tests = {"given": "matches(args.text, args.pattern)"}, []
    for n, (pattern, matched, unmatched) in enumerate(CASES):
        conditions[f"t{n}"] = f"args.text.matches({json.dumps(pattern)})"
        for expect, texts in (("allow", matched), ("deny", unmatched)):
            for name in (f"t{n}", "given"):
                call = {"user": "ada", "call": f"mock/{name}", "expect": expect}
                tests += [call | {"args": {"text": text, "pattern": pattern}} for text in texts]
    remora.write(config(conditions, tests))
    remora.run("test")


@pytest.mark.parametrize(
    ("pattern", "why"),
    [
        ("(a", "unclosed group"),
        (r"\p{Nothing}", "not found"),
        ("((a{999}){999}){999}", "too large"),
    ],
)
def test_a_bad_pattern_is_a_fault_at_load(remora, pattern, why):
    remora.write(config({"t": f"args.a.exists(x, x.matches({json.dumps(pattern)}))"}))
    done = remora.run("validate", expect=1)
    assert "`matches` is not valid" in done.stdout + done.stderr
    assert why in done.stdout + done.stderr


def test_a_bad_pattern_in_a_call_allows_nothing(remora):
    call = {"user": "ada", "call": "mock/t", "args": {"pattern": "(a"}, "expect": "deny"}
    remora.write(config({"t": "!'b'.matches(args.pattern)"}, [call]))
    remora.run("test")
