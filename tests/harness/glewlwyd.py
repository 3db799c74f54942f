"""Debian's Glewlwyd, a real OpenID provider, on loopback with a database of its own."""

import contextlib
import json
import sqlite3
from pathlib import Path

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from .oauth import fields
from .paths import program
from .process import Process, free_port
from .waiting import PATIENCE, eventually

MODULES = Path("/usr/lib/glewlwyd")
SCHEMA = Path("/usr/share/dbconfig-common/data/glewlwyd/install/sqlite3")
# Everybody's, because it is the one that the schema gives `admin`.
PASSWORD = "password"
SCOPES = ["openid", "notes"]


class Glewlwyd(Process):
    """It signs with ES512, and lets public clients register themselves. A user's name is in the
    claim `username`, and their groups are in `groups`."""

    def __init__(self, folder):
        binary = program("glewlwyd")
        if not SCHEMA.is_file():
            pytest.skip("glewlwyd is not Debian's")
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.issuer = f"{self.url}/api/oidc"
        self._database = folder / "glewlwyd.db"
        with self._connect() as database:
            database.executescript(SCHEMA.read_text())
            # A user has only the properties that their module declares.
            groups = json.dumps({"multiple": True, "read": True, "write": True})
            database.execute(
                "UPDATE g_user_module_instance SET gumi_parameters = "
                "json_set(gumi_parameters, '$.\"data-format\".groups', json(?))",
                [groups],
            )
        no_modules = folder / "middleware"
        no_modules.mkdir()
        config = folder / "glewlwyd.conf"
        config.write_text(f"""
            port={port}; bind_address="127.0.0.1"; external_url="{self.url}"; api_prefix="api";
            login_url="login.html"; log_mode="file"; log_file="/dev/stderr"; log_level="DEBUG";
            cookie_secure=0; admin_scope="g_admin"; profile_scope="g_profile";
            user_module_path="{MODULES}/user"; client_module_path="{MODULES}/client";
            user_auth_scheme_module_path="{MODULES}/scheme"; plugin_module_path="{MODULES}/plugin";
            user_middleware_module_path="{no_modules}"; hash_algorithm="SHA512";
            database={{type="sqlite3"; path="{self._database}";}};
        """)
        super().__init__([binary, "--config-file", config])
        try:
            self._set_up()
        except BaseException:
            self.stop()
            raise

    def _connect(self):
        return contextlib.closing(sqlite3.connect(self._database, PATIENCE, isolation_level=None))

    def _set_up(self):
        eventually(self._answers)
        key = jwt.algorithms.ECAlgorithm.to_jwk(ec.generate_private_key(ec.SECP521R1()), True)
        settings = {
            "iss": self.issuer,
            "jwks-private": json.dumps({"keys": [key | {"kid": "first", "alg": "ES512"}]}),
            "default-kid": "first",
            "jwks-show": True,
            "access-token-duration": 3600,
            "refresh-token-duration": 86400,
            "code-duration": 600,
            "refresh-token-one-use": "always",
            "allow-non-oidc": True,
            "auth-type-code-enabled": True,
            "auth-type-client-enabled": True,
            "auth-type-refresh-enabled": True,
            "oauth-as-iss-id": True,
            "pkce-allowed": True,
            "pkce-required": True,
            "subject-type": "public",
            "allowed-scope": SCOPES,
            "additional-parameters": [
                {"user-parameter": name, "token-parameter": name} for name in ("username", "groups")
            ],
            "register-client-allowed": True,
            "register-client-credentials-scope": SCOPES,
            # It takes a client for public only if its method is in a list.
            "register-default-properties": {"token_endpoint_auth_method": {"value": ["none"]}},
        }
        self._plugin = {"module": "oidc", "name": "oidc", "parameters": settings}
        self._administer("POST", "scope/", {"name": "notes", "password_required": True})
        self._administer("POST", "mod/plugin/", self._plugin)

    def _answers(self):
        assert self.poll() is None, self.log
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/config", trust_env=False).is_success

    @contextlib.contextmanager
    def session(self, user):
        """A browser in which `user` has logged in."""
        with httpx.Client(base_url=f"{self.url}/api/", trust_env=False, timeout=PATIENCE) as http:
            http.post("auth/", json={"username": user, "password": PASSWORD}).raise_for_status()
            yield http

    def _administer(self, method, path, body=None):
        with self.session("admin") as http:
            answer = http.request(method, path, json=body)
        assert answer.is_success, answer.text + self.log

    def configure(self, settings):
        """Changes settings of its OIDC plugin."""
        self._plugin["parameters"] |= settings
        self._administer("PUT", "mod/plugin/oidc", self._plugin)
        self._administer("PUT", "mod/plugin/oidc/reset")

    def allow_resources(self, *urls):
        """Has it honour `resource` for these URLs, and refuse any other."""
        self.configure({"resource-allowed": True, "resource-scope": {"notes": urls}})

    def add_user(self, name, groups=()):
        user = {"username": name, "password": PASSWORD, "scope": SCOPES, "groups": groups}
        self._administer("POST", "user/", user)

    def add_client(self, client_id, client_secret, redirect_uri=None, method="client_secret_basic"):
        client = {
            "client_id": client_id,
            "client_secret": client_secret,
            "confidential": True,
            "token_endpoint_auth_method": [method],
            "authorization_type": ["code", "refresh_token", "client_credentials"],
            "redirect_uri": [redirect_uri] if redirect_uri else [],
            "scope": SCOPES,
        }
        self._administer("POST", "client/", client)

    def consent(self, url, user):
        """Does what its login page does with an authorization URL, and returns the redirect."""
        asked = fields(url)
        with self.session(user) as http:
            grant = {"scope": asked["scope"]}
            http.put(f"auth/grant/{asked['client_id']}", json=grant).raise_for_status()
            answer = http.get(f"{url}&g_continue")
        assert answer.is_redirect, answer.text + self.log
        return answer.headers["location"]

    def refresh_tokens_issued(self):
        with self._connect() as database:
            return database.execute("SELECT count(*) FROM gpo_refresh_token").fetchone()[0]

    def revoke_refresh_tokens(self):
        with self._connect() as database:
            database.execute("UPDATE gpo_refresh_token SET gpor_enabled = 0")
