"""New passwords and keys have a least length, and no example works as a key."""

import hashlib
import re

import bcrypt
import pytest
from playwright.sync_api import expect

from harness import ROOT as REPOSITORY
from harness import HttpClient, eventually
from harness.admin_api import ROOT, api
from harness.browser import fill, press
from harness.oauth import browse
from harness.users import key_of


def sha256(key):
    return hashlib.sha256(key.encode()).hexdigest()


def status_with(remora, key):
    return HttpClient(remora.url + "/mcp", key=key).start("tools/list").wait().response.status


@pytest.fixture(scope="module")
def served(module_remora):
    return module_remora.serve({"users": [ROOT]})


@pytest.mark.parametrize("password", ["a", "seven77", "äöüäöüä"])
def test_a_short_password_is_refused_by_the_command_and_the_api(gateway, password):
    assert "at least 8" in gateway.run("password", "hash", stdin=password, expect=1).stderr
    entry = {"name": "cy", "allow": ["*"], "password": password}
    assert "at least 8" in api(gateway, "POST", "users", entry, expect=400)["error"]


def test_a_short_password_is_refused_by_the_console(gateway, tab):
    page = tab(gateway, "root", "/new/users")
    fill(page, name="dee", allow="*", password="seven77")
    press(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("at least 8")
    fill(page, password="eight888")
    press(page, "Save")
    fill(page, password="seven77")
    press(page, "Set password")
    expect(page.get_by_role("alert")).to_contain_text("at least 8")
    patch = {"password": "seven77"}
    assert "at least 8" in api(gateway, "PATCH", "users/dee", patch, expect=400)["error"]


def test_a_short_key_is_not_registered(gateway):
    for short in ("a", "k" * 19, "a" + " " * 30, 1234):
        key = {"name": "own", "key": short}
        assert "at least 20" in api(gateway, "POST", "users/root/keys", key, expect=400)["error"]
        entry = {"name": "cy", "allow": ["*"], "keys": [key]}
        assert "at least 20" in api(gateway, "POST", "users", entry, expect=400)["error"]
    as_list = {"name": "own", "key": [0] * 20}
    assert "be text" in api(gateway, "POST", "users/root/keys", as_list, expect=400)["error"]
    api(gateway, "POST", "users/root/keys", {"name": "own", "key": "k" * 20}, expect=201)
    assert status_with(gateway, "k" * 20) == 200


def test_short_ones_that_exist_go_on_working_and_a_right_key_is_not_throttled(remora):
    keys = [{"name": "hashed", "sha256": sha256("a")}, {"name": "named", "key": "${SHORT}"}]
    password_hash = bcrypt.hashpw(b"a", bcrypt.gensalt(4)).decode()
    ann = {"name": "ann", "allow": ["*"], "keys": keys, "password_hash": password_hash}
    remora.serve({"users": [ann]}, env={"SHORT": "b"})
    eventually(lambda: status_with(remora, "wrong") == 429)
    assert [status_with(remora, key) for key in "ab"] == [200, 200]
    assert browse(remora.url + "/login", {"username": "ann", "password": "a"}).status_code == 303


@pytest.mark.parametrize(
    ("example", "written"),
    [("test", f"sha256: {sha256('test')}"), ("YOUR_KEY", "key: YOUR_KEY"), ("KEY", "key: ${K}")],
)
def test_an_example_is_disabled_and_validate_names_its_line(remora, example, written):
    remora.write(f"""users:
  - name: ann
    allow: ["*"]
    keys:
      - name: laptop
        {written}
      - {{name: phone, sha256: {sha256(key_of("ann"))}}}
""")
    remora.serve(env={"K": "KEY"})
    assert (status_with(remora, example), status_with(remora, key_of("ann"))) == (401, 200)
    done = remora.run("validate", "--strict", expect=1)
    for words in ("key `laptop` of user `ann` is disabled", "remora.yaml:6", "remora key new"):
        assert words in done.stdout + done.stderr


def test_an_examples_hash_is_not_registered(gateway):
    key = {"name": "copied", "sha256": sha256("test")}
    assert "example" in api(gateway, "POST", "users/root/keys", key, expect=400)["error"]


def test_no_shipped_file_has_a_password_hash_or_the_hash_of_one_of_their_words():
    folders = [REPOSITORY / name for name in ("docs", "examples", "deploy", "schema", "tools")]
    files = [REPOSITORY / name for name in ("README.md", "remora.yaml", "src/cli/starter.yaml")]
    files += [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    shipped = "\n".join(file.read_text(errors="ignore") for file in files)
    hashes = set(re.findall(r"\b[0-9a-f]{64}\b", shipped))
    assert hashes and not hashes & {sha256(word) for word in re.findall(r"\w+", shipped)}
    assert not re.search(r"\$2[aby]\$\d\d\$[./\w]{53}", shipped)
