"""The manual stays true: its files are valid, its links lead somewhere, it names every key."""

import json
import re

import pytest

from harness import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.md")])
BLOCK = re.compile(r"^ *```ya?ml\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
BLOCKS = [
    pytest.param(page, block[1], id=f"{page.name}:{text.count(chr(10), 0, block.start()) + 1}")
    for page in PAGES
    # The tutorial's blocks are edits of one file, which test_tutorial.py makes.
    if page.name != "tutorial.md"
    for text in [page.read_text()]
    for block in BLOCK.finditer(text)
]


@pytest.mark.parametrize(("page", "block"), BLOCKS)
def test_a_yaml_block_is_a_valid_file(remora, page, block):
    # What a block names is the reader's own, so it is stood in for.
    for name in re.findall(r"\./[\w./-]+\.(?:ya?ml|json)\b", block):
        remora.write("", name)
    for name in re.findall(r"[\w./-]+\.proto\b", block):
        shipped = next(ROOT.glob(f"examples/**/{name.rpartition('/')[2]}"))
        remora.write(shipped.read_text(), name)
    remora.write(block)
    remora.run("validate", "--strict")
    if re.search("^ *tests:", block, re.MULTILINE):
        remora.run("test")


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_reference_names_every_key():
    schema = json.loads((ROOT / "schema/remora.schema.json").read_text())
    sections = [schema, *schema["definitions"].values()]
    keys = {key for section in sections for key in section.get("properties", {})}
    # Those that only some types take are definitions of their own, such as `Server.url`.
    keys |= {name.partition(".")[2] for name in schema["definitions"] if "." in name}
    named = set(
        re.findall(r"\$?\w+", " ".join(re.findall("`.*?`", prose(ROOT / "docs/configuration.md"))))
    )
    assert keys - named == set()


def test_the_reference_names_every_command_and_flag(remora):
    reference = (ROOT / "docs/commands.md").read_text()
    pending = [[]]
    while pending:
        command = pending.pop()
        usage = remora.run(*command, "--help").stdout
        assert f"remora {' '.join(command)}".strip() in reference
        flags = set(re.findall(r"^ +(?:-\w, )?(--[\w-]+)", usage, re.MULTILINE))
        assert {flag for flag in flags if flag not in reference} == set(), command
        listed = re.findall(r"^  ([a-z-]+) ", usage.partition("Commands:")[2], re.MULTILINE)
        pending += [[*command, name] for name in listed if name != "help"]
