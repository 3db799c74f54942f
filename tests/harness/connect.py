"""The page `/connect/{server}` over plain HTTP, as a browser without scripts uses it."""

import re

import httpx

from .browser import PASSWORD
from .oauth import UNCHECKED
from .users import key_of
from .waiting import PATIENCE


class ConnectPage:
    """Opens it with `key_of(key)`, or in the console session of `session`, or as nobody."""

    def __init__(self, remora, server, key=None, session=None):
        self.url = f"{remora.url}/connect/{server}"
        self.browser = httpx.Client(
            headers={"Connection": "close"},
            follow_redirects=True,
            timeout=PATIENCE,
            trust_env=False,
            verify=UNCHECKED,
        )
        if session:
            login = {"username": session, "password": PASSWORD}
            self.browser.post(f"{remora.url}/login", data=login)
        if key:
            self.opened = self.browser.post(self.url, data={"key": key_of(key)})

    def get(self):
        return self.browser.get(self.url)

    def fields(self):
        return re.findall(r'name="([^"]+)" type="password"', self.get().text)

    def token(self):
        return re.search(r'name="csrf" value="([^"]+)"', self.get().text)[1]

    def submit(self, action="", /, **form):
        return self.browser.post(self.url + action, data={"csrf": self.token()} | form)

    def give(self, /, **secrets):
        answer = self.submit(**secrets)
        assert answer.status_code == 200, answer.text
        return answer
