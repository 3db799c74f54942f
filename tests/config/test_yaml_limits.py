"""YAML of the gateway's own that would take far more memory than its text is refused."""

import pytest

from harness.browser import person
from harness.console import Console

ALIASES = "too large with its aliases written out"


def repeated(item, count):
    return "[" + ",".join([item] * count) + "]"


def aliases(count):
    """Each adds a thousand values."""
    return f"x-a: &a {repeated('0', 1000)}\nx-b: {repeated('*a', count)}\n"


def refusal(remora):
    done = remora.run("validate", expect=1)
    return done.stdout + done.stderr


def test_the_files_of_one_load_share_what_aliases_may_add(remora):
    remora.write({"include": ["more/*.yaml"]})
    remora.write(aliases(300), "more/one.yaml")
    remora.run("validate")
    remora.write(aliases(300), "more/two.yaml")
    assert f"{ALIASES}: they may add 16.0 MiB" in refusal(remora)


def test_brackets_that_the_parser_would_hold_whole_are_refused(remora):
    remora.write("x-a: [" + repeated("[]", 2_000_000) + "]")
    assert "more than about half a million values" in refusal(remora)


@pytest.mark.parametrize(
    ("definition", "cause"),
    [
        pytest.param(
            f"[&a {repeated('0', 10_000)}, {repeated('*a', 10_000)}]", ALIASES, id="aliases"
        ),
        pytest.param("[a: " * 1_000_000, "more than 128 deep", id="deep"),
    ],
)
def test_the_lockfile_has_the_same_limits(remora, definition, cause):
    remora.write({"tools": []})
    remora.write(f"version: 1\nservers:\n a:\n  tools:\n   b: {definition}", "remora.lock")
    assert cause in refusal(remora)


def test_aliases_in_a_form_add_no_more_values_than_it_has_bytes(remora):
    console = Console(remora.serve({"users": [person("ada", admin=True)]}), "ada")
    refused = console.submit("/new/roles", name="large", rest=aliases(100))
    assert refused.status == 400 and ALIASES in refused.text
    small = "allow: &rules ['*']\ndeny: *rules"
    assert console.submit("/new/roles", name="small", rest=small).status == 303
