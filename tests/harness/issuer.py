"""Signing in to Remora's own OAuth server: a client's part, and a person's with plain forms."""

import base64
import hashlib
import secrets
from dataclasses import dataclass, field
from html.parser import HTMLParser
from urllib.parse import urlencode, urljoin

import httpx

from .browser import PASSWORD
from .oauth import UNCHECKED, browse, fields
from .waiting import PATIENCE

REDIRECT = "http://127.0.0.1:1/callback"


@dataclass
class Form:
    action: str
    hidden: dict = field(default_factory=dict)
    controls: list = field(default_factory=list)

    def choices(self, name):
        return [value for control, value in self.controls if control == name]


class Page(HTMLParser):
    def __init__(self, response):
        super().__init__()
        self.response, self.status, self.html = response, response.status_code, response.text
        self.location = response.headers.get("location")
        self.forms, self.links, self.text = [], [], ""
        self.feed(self.html)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        if tag == "form":
            self.forms.append(Form(urljoin(str(self.response.url), attributes.get("action", ""))))
        elif tag == "a" and "href" in attributes:
            self.links.append(urljoin(str(self.response.url), attributes["href"]))
        elif attributes.get("type") == "hidden":
            self.forms[-1].hidden[attributes["name"]] = attributes["value"]
        elif tag in ("input", "button") and "name" in attributes:
            self.forms[-1].controls.append((attributes["name"], attributes.get("value")))

    def handle_data(self, data):
        self.text += data

    def form(self, control):
        """The one form that has a control of that name."""
        found = [form for form in self.forms if form.choices(control)]
        assert len(found) == 1, self.text
        return found[0]

    def link(self, part):
        return next(link for link in self.links if part in link)


class Person:
    """Somebody with a browser that keeps cookies, and follows redirects within the gateway."""

    def __init__(self, name=None, key=None):
        self.name, self.key = name, key
        self.http = httpx.Client(trust_env=False, timeout=PATIENCE, verify=UNCHECKED)

    def open(self, url):
        return self._follow(self.http.get(url))

    def submit(self, form, headers=None, **values):
        return self._follow(self.http.post(form.action, data=form.hidden | values, headers=headers))

    def _follow(self, response):
        if response.headers.get("location", "").startswith("/"):
            return self.open(urljoin(str(response.url), response.headers["location"]))
        return Page(response)

    def sign_in(self, url):
        """The page that follows, which is the consent page if all is well."""
        page = self.open(url)
        if any(form.choices("decision") for form in page.forms):
            return page
        if self.key:
            return self.submit(page.form("key"), key=self.key)
        return self.submit(page.form("password"), username=self.name, password=PASSWORD)

    def allow(self, url, **choices):
        """Where the browser is sent afterwards."""
        page = self.submit(self.sign_in(url).form("decision"), decision="allow", **choices)
        assert page.status == 303, page.text
        return page.location


class App:
    """An OAuth client. Unless it is given an id, it registers itself."""

    def __init__(self, remora, client_id=None, redirect=REDIRECT, path="/mcp", **metadata):
        self.url, self.redirect, self.resource = remora.url, redirect, remora.url + path
        self.verifier = secrets.token_urlsafe(32)
        self.client_id = client_id or self._register(metadata)

    def _register(self, metadata):
        metadata = {"client_name": "Notes app", "redirect_uris": [self.redirect]} | metadata
        response = browse(f"{self.url}/oauth/register", method="POST", json=metadata)
        assert response.status_code == 201, response.text
        return response.json()["client_id"]

    def authorize_url(self, **changes):
        """A change to None leaves that parameter out."""
        digest = hashlib.sha256(self.verifier.encode()).digest()
        query = {
            "response_type": "code",
            "client_id": self.client_id,
            "redirect_uri": self.redirect,
            "state": "a b&c",
            "code_challenge": base64.urlsafe_b64encode(digest).decode().rstrip("="),
            "code_challenge_method": "S256",
            "resource": self.resource,
        }
        return f"{self.url}/oauth/authorize?{urlencode(without_none(query | changes))}"

    def code(self, person, **choices):
        return fields(person.allow(self.authorize_url(), **choices))["code"]

    def post(self, endpoint, **form):
        form = without_none({"client_id": self.client_id} | form)
        return browse(f"{self.url}/oauth/{endpoint}", form)

    def redeem(self, code, **changes):
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "code_verifier": self.verifier,
            "redirect_uri": self.redirect,
            "resource": self.resource,
        }
        return self.post("token", **form | changes)

    def refresh(self, token, **changes):
        return self.post("token", grant_type="refresh_token", refresh_token=token, **changes)

    def sign_in(self, person, **choices):
        return Tokens.of(self.redeem(self.code(person, **choices)))


@dataclass
class Tokens:
    access: str
    refresh: str
    expires_in: int

    @classmethod
    def of(cls, response):
        assert response.status_code == 200, response.text
        body = response.json()
        return cls(body["access_token"], body["refresh_token"], body["expires_in"])


def without_none(values):
    return {name: value for name, value in values.items() if value is not None}


def error_of(response):
    assert response.status_code >= 400, response.text
    return response.json()["error"]
