"""Other people's clients, which are given a URL and sign in through a browser.

Each lives in a `Namespace`, and keeps its tokens in its home folder from one run to the next. An
access token lasts an hour, so `expire_token` sets back the time that the client has stored.
"""

import contextlib
import json
import re
import sqlite3
import subprocess
import sys

import httpx

from scripted_model import ScriptedModel

from .agents import CODEX, CODEX_SETTINGS, packaged
from .oauth import browse, fields
from .paths import CLIENTS_BIN, LEGACY_BIN, PEERS
from .peers import RMCP
from .waiting import PATIENCE, eventually

BROWSER = '#!/bin/sh\necho "$1" > ~/opening && mv ~/opening ~/opened\n'


class SigningClient:
    """`person` consents whenever it opens the browser.

    `document` is the URL of its metadata. Without one, it registers itself.
    """

    env = {}

    def __init__(self, namespace, home, url, person, document=None):
        self.namespace, self.home, self.url = namespace, home, url
        self.person, self.document = person, document
        # The query of each authorization request that the person has been sent to.
        self.sign_ins = []
        self._browser = home / "browser"
        self._browser.write_text(BROWSER)
        self._browser.chmod(0o755)

    def run(self, command, check=True):
        opened = self.home / "opened"
        env = self.env | {"BROWSER": self._browser}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        with self.namespace.start(command, self.home, env, **pipes) as process:
            try:
                eventually(lambda: opened.exists() or process.poll() is not None)
                if opened.exists():
                    self._consent(self.authorize_url(opened.read_text().strip()))
                    opened.unlink()
                process.wait(PATIENCE)
            finally:
                process.stop()
                # pytest shows this only if the test failed.
                print(process.log[-4000:])
        output = process.stdout.read().decode().strip()
        done = subprocess.CompletedProcess(command, process.returncode, output, process.log)
        if check:
            done.check_returncode()
        return done

    def authorize_url(self, opened):
        return opened

    def _consent(self, url):
        self.sign_ins.append(fields(url))
        callback = self.person.allow(url)

        def go_back():
            # FastMCP opens the browser before it listens.
            with contextlib.suppress(httpx.ConnectError):
                return browse(callback, timeout=PATIENCE)

        page = eventually(go_back)
        assert page.status_code == 200, page.text


def set_back(text, field):
    """The same JSON, with that time long past."""
    text, count = re.subn(rf'("{field}": ?)[\d.]+', r"\g<1>1", text)
    assert count, text
    return text


class Library(SigningClient):
    """A small program of ours on a library. It takes a task as JSON, and prints the result."""

    def ask(self, tool, arguments, **options):
        call = {"name": tool, "arguments": arguments}
        task = {"url": self.url, "call": call, "document": self.document, **options}
        return self.run([*self.command, json.dumps(task)]).stdout


class Sdk1(Library):
    """It stores no expiry, and so refreshes only within a run: see `expires_midway`."""

    name = "Python SDK 1"
    command = [LEGACY_BIN / "python", PEERS / "sign_in_sdk1.py"]


class Sdk2(Library):
    name = "Python SDK 2"
    command = [sys.executable, PEERS / "sign_in_sdk2.py"]

    def authorize_url(self, opened):
        """It opens a page of its own, which redirects."""
        return browse(opened, timeout=PATIENCE).headers["location"]

    def expire_token(self):
        with contextlib.closing(sqlite3.connect(self.home / "oauth.sqlite3")) as store, store:
            query = "SELECT key, value FROM entries WHERE value LIKE '%access_token%'"
            [(key, value)] = store.execute(query)
            value = set_back(value, "expires_at")
            store.execute("UPDATE entries SET value = ? WHERE key = ?", (value, key))


class FastMcp(Library):
    name = "FastMCP Client"
    command = [CLIENTS_BIN / "python", PEERS / "sign_in_fastmcp.py"]
    env = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off"}

    def expire_token(self):
        [path] = (self.home / "mcp-oauth-token-expiry").glob("*.json")
        path.write_text(set_back(path.read_text(), "expires_at"))


class Rmcp(Library):
    name = "rmcp"
    command = [RMCP, "sign-in"]

    def expire_token(self):
        path = self.home / "credentials.json"
        path.write_text(set_back(path.read_text(), "token_received_at"))


# With `required`, Codex waits for the server however slow the machine is, and fails without it.
CODEX_CONFIG = (
    CODEX_SETTINGS
    + """
[mcp_servers.remora]
url = "{url}"
required = true
default_tools_approval_mode = "approve"
"""
)


class Codex(SigningClient):
    """The URL of its document is built in. With no `document`, it is told to register itself."""

    name = "Codex"
    env = {"MODEL_KEY": "dummy"}

    def ask(self, tool, arguments):
        """A run of the agent never signs in, so one that is refused is followed by a login."""
        codex = packaged(CODEX)
        agent = [codex, "exec", "--skip-git-repo-check", "Go."]
        with ScriptedModel(tool, arguments) as model:
            config = self.home / ".codex/config.toml"
            config.parent.mkdir(exist_ok=True)
            config.write_text(CODEX_CONFIG.format(model=model.url, url=self.url))
            first = self.run(agent, check=False)
            if first.returncode == 0:
                return first.stdout
            assert "AuthRequired" in first.stderr
            flags = [] if self.document else ["--oauth-client-registration", "dcr"]
            self.run([codex, "mcp", "login", "remora", *flags])
            return self.run(agent).stdout

    def expire_token(self):
        path = self.home / ".codex/.credentials.json"
        path.write_text(set_back(path.read_text(), "expires_at"))
