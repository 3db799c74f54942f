"""A site that publishes clients' metadata documents."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme

from .issuer import REDIRECT


class Site(ThreadingHTTPServer):
    """Serves documents over HTTPS, and counts the connections that it is offered."""

    def __init__(self, folder, name="localhost", port=0):
        super().__init__(("127.0.0.1", port), Handler)
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        # The environment of a gateway that accepts its certificate.
        self.trust = {"SSL_CERT_FILE": str(folder / "ca.pem")}
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(name, "127.0.0.1").configure_cert(self.tls)
        self.host = name if port == 443 else f"{name}:{self.server_port}"
        self.answers, self.requests, self.connections = {}, [], 0
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def get_request(self):
        self.connections += 1
        connection, address = super().get_request()
        return self.tls.wrap_socket(connection, server_side=True), address

    def publish(self, path="/client.json", headers=None, **fields):
        url = f"https://{self.host}{path}"
        document = {"client_id": url, "client_name": "Chat", "redirect_uris": [REDIRECT]} | fields
        self.answers[path] = (200, headers or {}, json.dumps(document))
        return url

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        status, headers, body = self.server.answers.get(self.path, (404, {}, ""))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", "100" if body is None else len(body))
        self.end_headers()
        if body is None:
            self.server.closing.wait()
        else:
            self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
