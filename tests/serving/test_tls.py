"""The top-level `tls`: its files, their renewal, and all that has to know the scheme."""

import base64
import json
import socket
import ssl
import subprocess

import pytest
from playwright.sync_api import expect

from harness import ERAS, WAYS_IN, eventually, fetch, free_port, program, text
from harness.admin_api import ROOT, api, is_accepted
from harness.browser import person
from harness.console import Console
from harness.crowd import Crowd, request
from harness.oauth import fields, sign_in
from harness.peers import change_prompts, mock
from harness.tls import issue, tls_for, trusting
from harness.users import key_of, user

FILES = {"cert_file": "./cert.pem", "key_file": "./key.pem"}


def shown(remora, context=None):
    """The certificate that a new connection gets, as PEM."""
    with (
        socket.create_connection(("127.0.0.1", remora.daemon.port)) as plain,
        (context or trusting()).wrap_socket(plain, server_hostname="127.0.0.1") as secure,
    ):
        return ssl.DER_cert_to_PEM_cert(secure.getpeercert(binary_form=True))


def serves(remora, chain):
    return chain.startswith(shown(remora))


def warnings(remora):
    return "\n".join(remora.status()["warnings"])


def openssl(remora, words):
    command = [program("openssl"), *words.split()]
    subprocess.run(command, cwd=remora.folder, check=True, capture_output=True)


def self_sign(remora):
    subject = "-subj /CN=remora -addext subjectAltName=IP:127.0.0.1"
    openssl(remora, f"req -x509 -key key.pem -out cert.pem {subject}")


def lines_of(key):
    return [line for line in key.splitlines() if "-----" not in line and len(line) > 16]


@pytest.mark.parametrize(("transport", "revision"), [way for way in WAYS_IN if way[0] != "stdio"])
def test_calls_and_streams_work_over_http1(remora, transport, revision):
    remora.serve({"tls": tls_for(remora), "servers": [mock()]})
    assert remora.url.startswith("https://")
    client = remora.connect(transport, revision, "mock")
    client.listen()
    change_prompts(client)
    assert eventually(lambda: client.notes("prompts/list_changed"))
    assert client.ask("echo", text="ab" * 200_000, times=10) == "ab" * 2_000_000


@pytest.mark.parametrize(
    ("making", "label"),
    [
        ("genrsa -traditional -out key.pem 2048", "RSA PRIVATE KEY"),
        ("genrsa -out key.pem 2048", "PRIVATE KEY"),
        ("ecparam -genkey -name prime256v1 -out key.pem", "EC PARAMETERS"),
        ("ecparam -genkey -noout -name secp521r1 -out key.pem", "EC PRIVATE KEY"),
        ("genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-384 -out key.pem", "PRIVATE KEY"),
        ("genpkey -algorithm ed25519 -out key.pem", "PRIVATE KEY"),
    ],
)
def test_each_kind_of_key_serves_both_versions_of_tls(remora, making, label):
    openssl(remora, making)
    assert (remora.folder / "key.pem").read_text().startswith(f"-----BEGIN {label}-----")
    self_sign(remora)
    remora.serve({"tls": FILES})
    for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
        context = ssl.create_default_context(cafile=remora.folder / "cert.pem")
        context.minimum_version = context.maximum_version = version
        assert shown(remora, context) == (remora.folder / "cert.pem").read_text()


@pytest.mark.parametrize(
    "layout", ["{chain}{key}", "{key}{chain}", "\ufeff{chain}Bag Attributes\n{key}"]
)
def test_both_may_be_in_one_file_as_any_editor_saves_it(remora, layout):
    chain, key = issue()
    both = layout.format(chain=chain, key=key).replace("\n", "\r\n")
    (remora.folder / "both.pem").write_bytes(both.encode())
    remora.serve({"tls": {"cert_file": "both.pem", "key_file": "both.pem"}})
    assert serves(remora, chain)


def reverse_chain(remora):
    leaf, end, rest = (remora.folder / "cert.pem").read_text().partition("END CERTIFICATE-----\n")
    remora.write(rest + leaf + end, "cert.pem")


def cut_short(remora, name):
    remora.write((remora.folder / name).read_text()[:-60], name)


def encrypt(remora, command):
    openssl(remora, f"{command} -in key.pem -aes128 -passout pass:secret -out locked.pem")
    (remora.folder / "locked.pem").replace(remora.folder / "key.pem")


FAULTS = [
    (lambda it: it.write("hello", "cert.pem"), "`./cert.pem` holds no certificate in PEM form"),
    (lambda it: it.write(issue()[0], "key.pem"), "`./key.pem` holds no whole private key"),
    (lambda it: it.write(issue()[1], "key.pem"), "is not the key of the certificate in"),
    (lambda it: cut_short(it, "cert.pem"), "damaged or cut short"),
    (lambda it: cut_short(it, "key.pem"), "`./key.pem` holds no whole private key"),
    (lambda it: encrypt(it, "pkey"), "holds an encrypted key"),
    (lambda it: encrypt(it, "ec"), "holds an encrypted key"),
    (lambda it: openssl(it, "genrsa -out key.pem 1024"), "RSA with 2,048 to"),
    (lambda it: (it.folder / "key.pem").write_bytes(b"0\x82\xff"), "convert DER with"),
    (reverse_chain, "is in the wrong order"),
]


@pytest.mark.parametrize(("spoil", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_a_wrong_pair_is_named_and_starts_no_daemon(remora, spoil, message):
    remora.write({"tls": tls_for(remora)})
    spoil(remora)
    checked = remora.run("validate", expect=1).stderr
    started = remora.run("serve", "--listen", "127.0.0.1:0", expect=1).stderr
    assert message in checked and "remora.yaml:" in checked and message in started
    key = (remora.folder / "key.pem").read_text(errors="replace")
    assert not any(line in checked + started for line in lines_of(key))


@pytest.mark.parametrize("way", ["literal", "base64", "variable", "file"])
def test_a_key_in_the_place_of_its_path_is_refused_and_not_shown(remora, way):
    tls, key = tls_for(remora), (remora.folder / "key.pem").read_text()
    encoded = base64.b64encode(key.encode()).decode()
    value = {"literal": key, "base64": encoded, "variable": "${KEY}", "file": "${file:key.pem}"}
    remora.write(json.dumps({"tls": tls | {"key_file": value[way]}}))
    said = remora.run("validate", env={"KEY": key}, expect=1).stderr
    assert "should be the path of a file" in said
    assert not any(line in said for line in [*lines_of(key), encoded[40:80]])


def test_without_the_files_only_a_daemon_fails_and_never_falls_back_to_plain_http(remora):
    config = {"transport": "http", "servers": [mock()], "users": [user("ada")]}
    remora.serve(config).daemon.stop()
    before = remora.write(config, "before/remora.yaml")
    tests = [{"user": "ada", "call": "mock/echo", "expect": "allow"}]
    remora.write(config | {"tls": FILES, "tests": tests})
    assert "HTTPS could not be served" in remora.run("validate", "--strict").stderr
    assert "cert_file" in remora.run("plan", "--from", before).stdout
    assert "1 passed" in remora.run("test").stdout
    assert "https://127.0.0.1:8090/mcp" in remora.run("client", "claude-code").stdout
    assert remora.stdio().ask("mock__echo", text="hi") == "hi"
    refused = remora.run("serve", "--listen", "127.0.0.1:0", expect=1).stderr
    assert "cannot read `./cert.pem`: it does not exist" in refused


def test_the_key_is_in_no_plan_status_page_log_or_stored_file(remora, remote_mock):
    remora.serve({"tls": tls_for(remora), "users": [ROOT], "log": {"level": "trace"}})
    secret = lines_of((remora.folder / "key.pem").read_text())
    remora.write(issue()[0], "cert.pem")
    eventually(lambda: "last good certificate" in warnings(remora))
    seen = [json.dumps(api(remora, "GET", "status")), Console(remora, "root").page("/"), remora.log]
    seen += [path.read_text("latin-1") for path in remora.state.rglob("*") if path.is_file()]

    tls_for(remora)
    secret += lines_of((remora.folder / "key.pem").read_text())
    assert remora.run("plan", "--exit-code").stdout
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with subprocess.Popen(remora.command("plan", "--url", url)), listener.accept()[0] as link:
            sent = b""
            while not sent.endswith(b"}}"):
                sent += link.recv(1 << 16)
    assert b"key_file" in sent
    assert not any(line in it for line in secret for it in [*seen, sent.decode()])


def test_a_renewal_by_links_as_certbots_cuts_no_call_or_stream(remora, gate):
    def renew(number):
        chain, key = issue()
        for name, pem in (("privkey", key), ("fullchain", chain)):
            remora.write(pem, f"archive/{name}{number}.pem")
            link = remora.folder / f"live/{name}.pem"
            link.unlink(missing_ok=True)
            link.symlink_to(f"../archive/{name}{number}.pem")
        return chain

    (remora.folder / "live").mkdir()
    first = renew(1)
    tls = {"cert_file": "live/fullchain.pem", "key_file": "live/privkey.pem"}
    client = remora.serve({"tls": tls, "servers": [mock()]}).http("/mcp/mock")
    assert serves(remora, first)
    client.listen()
    call = gate.hold(client)
    for number in (2, 3):
        chain = renew(number)
        eventually(lambda chain=chain: serves(remora, chain))
    gate.open()
    assert text(call.result()) == "released"
    change_prompts(client)
    assert eventually(lambda: client.notes("prompts/list_changed"))
    assert warnings(remora) == ""


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text(issue()[1]), "is not the key of the certificate"),
        (lambda path: path.write_text(""), "is empty"),
        (lambda path: path.unlink(), "it does not exist"),
        (lambda path: path.write_bytes(b"\x30\x82\xff"), "key.pem"),
    ],
    ids=["another key", "empty", "gone", "unreadable"],
)
def test_half_a_renewal_keeps_the_last_good_pair_and_holds_up_no_revocation(remora, spoil, message):
    config = {"tls": tls_for(remora), "users": [user("ada"), user("bob")]}
    remora.serve(config)
    good = shown(remora)
    spoil(remora.folder / "key.pem")
    eventually(lambda: message in remora.run("status", expect=None).stdout)
    eventually(lambda: message in remora.log)
    remora.write(config | {"users": [user("bob")]})
    eventually(lambda: not is_accepted(remora, key_of("ada")))
    assert is_accepted(remora, key_of("bob")) and shown(remora) == good

    chain, key = issue()
    remora.write(key, "key.pem")
    remora.write(chain, "cert.pem")
    eventually(lambda: serves(remora, chain))
    eventually(lambda: message not in remora.run("status", expect=None).stdout)


def test_plain_http_is_told_to_use_https(remora):
    remora.serve({"tls": tls_for(remora)})
    plain = remora.url.replace("https", "http")
    for response in (fetch(plain + "/healthz"), fetch(plain + "/mcp", {})):
        assert response.status == 400 and "speaks only HTTPS" in response.text
    assert "use https://" in remora.run("healthcheck", "--url", plain, expect=1).stderr


@pytest.mark.parametrize("revision", ERAS)
def test_tls_may_come_and_go_while_calls_finish(remora, gate, revision):
    config = {"servers": [mock()]}
    plain = remora.serve(config).url
    secure = plain.replace("http", "https")
    call = gate.hold(remora.http("/mcp/mock", revision))
    with Crowd() as crowd:
        idle = crowd.connect(remora.daemon.port, request("GET", "/healthz"))
        assert idle.response().status == 200
        remora.reload(config | {"tls": tls_for(remora)})
        eventually(idle.is_closed, timeout=20)
    assert [fetch(url + "/healthz").read().status for url in (plain, secure)] == [400, 200]
    assert not remora.status()["restart_needed"]
    gate.open()
    assert text(call.result()) == "released"
    remora.reload(config)
    assert fetch(plain + "/healthz").read().status == 200


def test_a_plain_stream_does_not_outlast_the_drain(remora):
    config = {"limits": {"drain_timeout": "1s"}}
    client = remora.serve(config).sse()
    remora.reload(config | {"tls": tls_for(remora)})
    assert client.ended.wait(20)


def test_tls_that_comes_before_its_files_serves_nobody_until_they_do(remora):
    plain = remora.serve({"servers": []}).url
    remora.reload({"tls": FILES})
    assert "HTTPS cannot be served: cannot read `./cert.pem`" in warnings(remora)
    assert fetch(plain + "/healthz").read().status == 400
    with pytest.raises(ssl.SSLError):
        shown(remora)
    tls_for(remora)
    eventually(lambda: warnings(remora) == "")
    assert serves(remora, (remora.folder / "cert.pem").read_text())


def test_urls_origins_and_cookies_are_those_of_https(remora):
    url = remora.serve({"tls": tls_for(remora), "users": [ROOT], "oauth_server": True}).url
    assert eventually(lambda: f"remora {url}/mcp" in remora.log)
    assert (
        fetch(f"{url}/.well-known/oauth-protected-resource/mcp").json()["resource"] == f"{url}/mcp"
    )
    assert fetch(f"{url}/.well-known/oauth-authorization-server").json()["issuer"] == url
    for origin, status in ((url, 401), (url.replace("https", "http"), 403)):
        assert fetch(f"{url}/mcp", {}, headers={"Origin": origin}).read().status == status
    console = Console(remora, "root")
    assert f"{url}/mcp" in console.page("/connect")
    assert "; Secure" in console.submit("/logout").read().headers["Set-Cookie"]


def test_commands_reach_the_daemon(remora):
    remora.serve({"tls": tls_for(remora), "users": [ROOT]})
    remora.run("healthcheck")
    env = {"SSL_CERT_FILE": str(remora.folder / "ca.pem"), "REMORA_KEY": key_of("root")}
    for command in ("healthcheck", "status"):
        remora.run(command, "--url", remora.url, env=env)
    assert "SSL_CERT_FILE" in remora.run("healthcheck", "--url", remora.url, expect=1).stderr


def test_the_bridge_gives_advice_on_a_certificate_that_it_can_follow(remora):
    remora.serve({"tls": tls_for(remora), "servers": [mock()]})
    advice = remora.stdio("bridge", remora.url).start("tools/list").error().message
    assert "SSL_CERT_FILE" in advice and "ca_file" not in advice
    trust = {"SSL_CERT_FILE": str(remora.folder / "ca.pem")}
    assert "mock__echo" in remora.stdio("bridge", remora.url, env=trust).names()


def test_the_starters_tool_goes_on_working(remora):
    remora.run("init")
    starter = remora.config.read_text().replace("8090", str(free_port()))
    remora.serve(f"{starter}\ntls: {json.dumps(tls_for(remora))}\n", listen=None)
    assert json.loads(remora.http().ask("gateway_health")) == {"status": "ok"}


@pytest.mark.parametrize(
    ("situation", "scheme"), [("daemon", "https"), ("no daemon", "https"), ("no key", "http")]
)
def test_a_login_returns_to_what_listens(remora, provider, situation, scheme):
    listen = f"127.0.0.1:{free_port()}"
    config = {"transport": "http", "listen": listen, "servers": [provider.entry()]}
    remora.write(config | {"tls": tls_for(remora)})
    if situation == "daemon":
        remora.serve(listen=None)
    elif situation == "no key":
        (remora.folder / "key.pem").unlink()
    redirect = fields(sign_in(remora).url)["redirect_uri"]
    assert redirect.startswith(f"https://{listen}/" if scheme == "https" else "http://127.0.0.1:")


def test_a_browser_signs_in_over_http2(remora, tab):
    remora.serve({"tls": tls_for(remora), "users": [person("ada", admin=True)]})
    page = tab(remora, "ada", "/connect", ignore_https_errors=True)
    expect(page.get_by_text(f"{remora.url}/mcp").first).to_be_attached()
    assert page.evaluate("performance.getEntriesByType('navigation')[0].nextHopProtocol") == "h2"
    assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
