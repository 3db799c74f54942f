"""Signing in: `remora login`, a person's browser, and the providers that they meet."""

import contextlib
import ssl
import subprocess
from urllib.parse import parse_qsl, urlsplit

import httpx
from oidc_provider_mock import run_server_in_thread

from .process import Process
from .waiting import PATIENCE

UNCHECKED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
UNCHECKED.check_hostname, UNCHECKED.verify_mode = False, ssl.CERT_NONE


def browse(url, form=None, method=None, **options):
    method = method or ("POST" if form else "GET")
    return httpx.request(method, url, data=form, verify=UNCHECKED, trust_env=False, **options)


def fields(url):
    return dict(parse_qsl(urlsplit(url).query))


class Login(Process):
    """A run of `remora login` that has printed its URL."""

    def __init__(self, remora, *arguments, env=None):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        super().__init__(remora.command("login", *arguments), remora.env | (env or {}), **pipes)
        self.url = self.stdout.readline().decode().strip()
        assert self.url, self.end(1)

    def consent(self, form=None):
        """Where the provider sends the browser."""
        answer = browse(self.url, form)
        assert answer.status_code == 302, answer.text
        return answer.headers["location"]

    def paste(self, line):
        self.stdin.write(f"{line}\n".encode())
        self.stdin.flush()

    def end(self, status=0):
        self.wait(PATIENCE)
        assert self.stop() == status, self.log
        return self.log

    def __exit__(self, *_):
        self.stop()


def sign_in(remora, *arguments, form=None, env=None, key=None):
    """`key` is that of the link's owner, if it has one."""
    with Login(remora, *arguments or ["notes"], env=env) as login:
        page = browse(login.consent(form), key and {"key": key})
        assert page.status_code == 200, page.text
        login.end()
    return login


@contextlib.contextmanager
def oidc_provider(**options):
    """The issuer of a running oidc-provider-mock."""
    with run_server_in_thread(**options) as server:
        yield f"http://localhost:{server.server_port}"
