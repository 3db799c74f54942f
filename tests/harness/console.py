"""The console over plain HTTP."""

import re
from urllib.parse import urlencode

from .browser import PASSWORD
from .web import fetch


class Console:
    """The session of a user who was made with `person`."""

    def __init__(self, remora, name):
        self._url, self._headers = remora.url, {}
        answer = self._post("/login", {"username": name, "password": PASSWORD})
        self._headers = {"Cookie": answer.headers["Set-Cookie"].split(";")[0]}

    def page(self, path):
        response = fetch(self._url + path, headers=self._headers)
        assert response.status == 200, response.text
        return response.text

    def status_at(self, remora):
        """That of the dashboard, for this session's cookie."""
        return fetch(f"{remora.url}/", headers=self._headers).read().status

    def submit(self, path, **form):
        csrf = re.search(r'name="csrf" value="([^"]+)"', self.page("/"))[1]
        return self._post(path, form | {"csrf": csrf})

    def _post(self, path, form):
        headers = self._headers | {"Content-Type": "application/x-www-form-urlencoded"}
        return fetch(self._url + path, urlencode(form), headers=headers)
