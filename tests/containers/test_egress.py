"""What a container with `egress` can reach, and who can reach it."""

import ipaddress
import json
import socket
import ssl
import subprocess
import threading

import pytest

from harness import eventually, program
from harness.browser import person
from harness.docker import SHELL_SERVER, docker, serving_files
from harness.egress import Echo, container_of, helpers, inside, python_in, reached
from harness.observing import OPS, metrics
from harness.tls import authority

NAMES = ["api.test", "other.test", "example.test", "a.example.test", "a.b.example.test"]
ON_LOOPBACK = [f"{name}:127.0.0.1" for name in NAMES]
# Prints the first bytes that come back over TLS, or the error.
TLS_SCRIPT = """
import socket, ssl, sys
host, port, name, authority = sys.argv[1:]
try:
    tls = ssl.create_default_context(cadata=authority)
    with tls.wrap_socket(socket.create_connection((host, port), 10), server_hostname=name) as it:
        it.sendall(b"hello")
        print(it.recv(100).decode())
except OSError as error:
    print(type(error).__name__)
"""


@pytest.fixture
def remora(box, remora):
    """Ordered so that Remora stops before what it may have left is cleared away."""
    return remora


@pytest.fixture
def echo():
    with Echo() as echo:
        yield echo


@pytest.fixture
def config(box, image):
    def config(*egress, **settings):
        command = ["python3", "-S", "/peers/mock_server.py", "{}"]
        server = {"name": box, "type": "stdio", "image": image, "command": command}
        server |= {"egress": list(egress), "extra_hosts": ON_LOOPBACK, **settings}
        return {"servers": [server]}

    return config


@pytest.fixture
def tls():
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority().issue_cert("127.0.0.1", *NAMES).configure_cert(context)
    return context


def authority_text():
    return authority().cert_pem.bytes().decode()


def refused(remora, box):
    return {(it["host"], it["port"]): it["count"] for it in remora.server(box)["egress_refused"]}


def warnings(remora, box):
    return "\n".join(remora.server(box)["warnings"])


def test_only_the_named_hosts_and_ports_are_reached(remora, config, box, echo):
    with Echo() as other_port, Echo("127.0.0.2") as by_address, Echo() as on_own_address:
        wanted = [f"{name}:{echo.port}" for name in ("api.test", "API.test.", *NAMES[3:])]
        wanted += [f"127.0.0.2:{by_address.port}", f"127.0.0.1:{on_own_address.port}"]
        unwanted = [f"{name}:{echo.port}" for name in ("other.test", "example.test", "127.0.0.1")]
        unwanted += [f"api.test:{other_port.port}", f"127.0.0.3:{by_address.port}"]
        egress = [f"api.test:{echo.port}", f"*.example.test:{echo.port}", *wanted[-2:]]
        remora.serve(config(*egress)).wait_for(box)
        assert reached(box, *wanted, *unwanted) == wanted
        assert (len(echo.opened), other_port.opened) == (4, [])
    assert "proxy" not in " ".join(container_of(box)["Config"]["Env"]).lower()


def test_an_ipv6_address_is_reached_directly_and_by_name(remora, config, box):
    try:
        echo = Echo("::1")
    except OSError:
        pytest.skip("there is no IPv6")
    with echo:
        targets = [f"[::1]:{echo.port}", f"six.test:{echo.port}"]
        remora.serve(config(*targets, extra_hosts=["six.test:::1"])).wait_for(box)
        assert reached(box, *targets, "[2001:db8::1]:80") == targets
    assert refused(remora, box) == {("[2001:db8::1]", 80): 1}


def test_any_protocol_over_tcp_passes_whole(remora, config, box, echo):
    echo.greeting, echo.farewell = b"220 ready\n", b"bye"
    remora.serve(config(f"api.test:{echo.port}")).wait_for(box)
    # The server speaks first, and answers after the client has closed its half.
    said = inside(box, "sh", "-c", f"echo QUIT | nc api.test {echo.port}")
    assert said == "220 ready\nQUIT\nbye"

    script = """
import random, socket, sys, threading
from concurrent.futures import ThreadPoolExecutor
def connect(): return socket.create_connection(("api.test", sys.argv[1]), 60)
def exchange(size):
    data, connection = b"x" + random.Random(size).randbytes(size), connect()
    threading.Thread(target=lambda: (connection.sendall(data), connection.shutdown(1))).start()
    with connection:
        return connection.makefile("rb").read() == b"220 ready\\n" + data + b"bye"
# One that never reads holds up no other.
stalled = connect()
threading.Thread(target=stalled.sendall, args=[bytes(64 << 20)], daemon=True).start()
print(all(ThreadPoolExecutor(300).map(exchange, [4 << 20, *range(1000, 1600)])))
"""
    assert python_in(box, script, echo.port) == "True"


def test_what_a_host_sent_before_a_reset_arrives_and_then_the_reset(remora, config, box):
    def refuse_uploads():
        for _ in range(20):
            with listener.accept()[0] as connection:
                connection.recv(1)
                connection.sendall(b"too large")

    script = """
import socket, sys
for _ in range(20):
    with socket.create_connection(("api.test", sys.argv[1]), 30) as connection:
        connection.sendall(b"upload")
        print(connection.recv(100).decode(), end=" ")
        try:
            print(connection.recv(100))
        except ConnectionResetError:
            print("and reset")
"""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        remora.serve(config(f"api.test:{port}")).wait_for(box)
        threading.Thread(target=refuse_uploads, daemon=True).start()
        assert python_in(box, script, port).splitlines() == ["too large and reset"] * 20


def test_tls_is_end_to_end_and_only_for_the_name_that_was_dialled(remora, config, box, tls):
    with Echo(tls=tls) as secure, Echo("127.0.0.2") as plain:
        egress = [f"{host}:{secure.port}" for host in ("api.test", "127.0.0.1")]
        remora.serve(config(*egress, f"127.0.0.2:{plain.port}")).wait_for(box)

        def over_tls(host, name, port=secure.port):
            return python_in(box, TLS_SCRIPT, host, port, name, authority_text())

        assert over_tls("api.test", "api.test") == "hello"
        assert over_tls("127.0.0.1", "127.0.0.1") == "hello"
        assert over_tls("127.0.0.1", "api.test") == "hello"
        assert over_tls("api.test", "other.test") != "hello"
        assert over_tls("127.0.0.2", "example.test", plain.port) != "hello"
        eventually(lambda: plain.closed)
        assert plain.received == b""
    assert refused(remora, box) == {("other.test", secure.port): 1, ("example.test", plain.port): 1}
    assert "TLS hello" in warnings(remora, box)


def test_nodes_fetch_needs_no_proxy(remora, config, box, node_image, tls):
    remora.write("the page", "site/index.html")
    remora.write(authority_text(), "site/ca.pem")
    site = remora.folder / "site"
    with serving_files(site) as plain, serving_files(site, tls) as secure:
        urls = [url.replace("127.0.0.1", "api.test") for url in (plain, secure)]
        settings = {"image": node_image, "command": ["sh", "-c", SHELL_SERVER]}
        settings |= {"volumes": ["./site:/site:ro"], "env": {"NODE_EXTRA_CA_CERTS": "/site/ca.pem"}}
        remora.serve(config(*(url.partition("//")[2] for url in urls), **settings)).wait_for(box)
        script = """for (const url of process.argv.slice(1))
            console.log(await fetch(url).then(it => it.text(), () => 'failed'))"""
        other = secure.replace("127.0.0.1", "other.test")
        fetched = inside(box, "node", "--input-type=module", "-e", script, *urls, other)
    assert fetched.splitlines() == ["the page", "the page", "failed"]


def test_a_wildcard_reaches_nothing_near(remora, config, box, echo):
    [bridge] = json.loads(docker("network", "inspect", "bridge"))
    host = str(ipaddress.ip_network(bridge["IPAM"]["Config"][0]["Subnet"])[1])
    with Echo(host) as on_host:
        extra_hosts = [*ON_LOOPBACK, "host.test:host-gateway"]
        remora.serve(config("*", extra_hosts=extra_hosts)).wait_for(box)
        named = [f"api.test:{echo.port}", f"host.test:{on_host.port}"]
        near = [f"{host}:{on_host.port}", f"127.0.0.2:{echo.port}", f"[::ffff:7f00:2]:{echo.port}"]
        assert reached(box, *named, *near) == named
        assert (len(echo.opened), len(on_host.opened)) == (1, 1)
        assert f'private {host}; to allow that, add `- "{near[0]}"`' in warnings(remora, box)

        remora.reload(config("*", near[0], extra_hosts=extra_hosts))
        assert reached(box, *near) == near[:1]


def test_a_name_that_resolves_to_loopback_needs_the_address_too(remora, config, box, echo):
    # The container knows `localhost` itself, so this asks its name server directly.
    script = r"""
import socket
dns = socket.socket(type=socket.SOCK_DGRAM)
dns.sendto(b"id\1\0\0\1" + bytes(6) + b"\x09localhost\0\0\1\0\1", ("127.0.0.1", 53))
print(socket.inet_ntoa(dns.recv(512)[-4:]))
"""
    remora.serve(config(f"localhost:{echo.port}")).wait_for(box)
    target = f"{python_in(box, script)}:{echo.port}"
    assert reached(box, target) == echo.opened == []
    assert "is a loopback or link-local address" in warnings(remora, box)
    remora.reload(config(f"localhost:{echo.port}", f"127.0.0.1:{echo.port}"))
    assert reached(box, target) == [target]
    assert refused(remora, box) == {}


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "0.0.0.0:0"])
def test_remoras_own_listener_is_refused_whatever_the_list_says(remora, config, box, listen):
    extra_hosts = [*ON_LOOPBACK, "zero.test:0.0.0.0", "mapped.test:::ffff:127.0.0.1"]
    remora.serve(config(extra_hosts=extra_hosts), listen=listen).wait_for(box)
    port = int(remora.url.rpartition(":")[2])
    hosts = ["127.0.0.1", "api.test", "zero.test", "mapped.test"]
    remora.reload(config("*", f"127.0.0.1:{port}", extra_hosts=extra_hosts))
    for host in hosts:
        assert inside(box, "wget", "-qO-", f"http://{host}:{port}/healthz", check=False) == ""
    assert refused(remora, box) == {(host, port): 1 for host in hosts}
    assert warnings(remora, box).count("that is Remora itself") == len(hosts)


def test_there_is_no_other_way_out_even_with_the_rules_removed(remora, config, box):
    with socket.socket(type=socket.SOCK_DGRAM) as udp, Echo("127.0.0.2") as tcp:
        udp.bind(("127.0.0.2", 0))
        port = udp.getsockname()[1]
        remora.serve(config(f"127.0.0.2:{port}", cap_add=["NET_ADMIN", "NET_RAW"])).wait_for(box)
        assert inside(box, "ls", "/sys/class/net") == "lo"
        assert inside(box, "grep", "nameserver", "/etc/resolv.conf") == "nameserver 127.0.0.1"
        script = """
import socket, sys
try:
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.2", int(sys.argv[1])))
except OSError as error:
    print(type(error).__name__)
"""
        assert python_in(box, script, port) == "PermissionError"
        assert "1 packets received" not in inside(box, "ping", "-c1", "127.0.0.2", check=False)

        pid = container_of(box)["State"]["Pid"]
        subprocess.run([program("nsenter"), f"-t{pid}", "-n", program("nft"), "flush", "ruleset"])
        python_in(box, script, port)
        assert reached(box, f"127.0.0.2:{tcp.port}") == tcp.opened == []
        with pytest.raises(BlockingIOError):
            udp.recv(1, socket.MSG_DONTWAIT)


def test_a_server_cannot_change_its_network_but_keeps_its_own_loopback(remora, config, box):
    remora.serve(config()).wait_for(box)
    assert inside(box, "sh", "-c", "ip route del default 2>&1", check=False).endswith("permitted")
    assert "egress-helper" not in inside(box, "ps")
    script = """
import socket
with socket.create_server(("", 8000)):
    socket.create_connection((socket.gethostname(), 8000))
print(socket.socket().connect_ex(("127.0.0.1", 8000)) != 0)
print(len(socket.getaddrinfo("api.test", 80, socket.AF_INET, 1, flags=socket.AI_ADDRCONFIG)))
"""
    assert python_in(box, script).split() == ["True", "1"]
    assert refused(remora, box) == {}


def test_refusals_are_shown_with_the_line_that_ends_them(remora, config, box, echo, tab):
    secret = "Token-0123456789-abcdef"
    remora.env["API_TOKEN"] = secret
    settings = {"env": {"API_TOKEN": "${API_TOKEN}"}, "isolation": "shared"}
    people = {"users": [OPS, person("ada", admin=True)]}
    remora.serve(config(**settings) | people).wait_for(box)
    target = f"api.test:{echo.port}"
    assert reached(box, target, target, "198.51.100.1:993", f"{secret}.test:443") == []
    assert remora.server(box)["egress_refused"] == [
        {"host": "***.test", "port": 443, "count": 1},
        {"host": "198.51.100.1", "port": 993, "count": 1},
        {"host": "api.test", "port": echo.port, "count": 2},
    ]
    line = f'- "{target}"'
    assert line in remora.run("status").stdout
    page = tab(remora, "ada")
    page.get_by_role("link", name="3 hosts refused").click()
    assert line in page.inner_text("#refused tbody tr")
    eventually(lambda: target in remora.log)
    assert secret.lower() not in remora.log.lower()
    assert metrics(remora)[f'remora_egress_refused_total{{server="{box}"}}'] == 4

    reached(box, *(f"flood-{number}.test:80" for number in range(200)))
    assert len(refused(remora, box)) == 32
    assert metrics(remora)[f'remora_egress_refused_total{{server="{box}"}}'] == 204
    assert remora.log.count("it was refused") < 100


def test_an_edit_needs_no_restart_and_closes_what_it_no_longer_allows(remora, config, box, echo):
    api, other, own = (f"{host}:{echo.port}" for host in ("api.test", "other.test", "127.0.0.1"))
    remora.serve(config()).wait_for(box)
    running = [container_of(box)["Id"], helpers(box)[0]["Id"]]
    assert reached(box, api, own) == []
    remora.reload(config(api, other, own))
    assert refused(remora, box) == {}
    assert reached(box, api, own) == [api, own]

    script = """
import socket, sys
kept, cut = (socket.create_connection((host, sys.argv[1])) for host in ("api.test", "other.test"))
for connection in kept, cut:
    connection.sendall(b"x")
    connection.recv(1)
print("open", flush=True)
try:
    cut.recv(1)
except ConnectionResetError:
    kept.sendall(b"still")
    print(kept.recv(10).decode())
"""
    command = [program("docker"), "exec", running[0], "python3", "-Sc", script, str(echo.port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as holding:
        assert holding.stdout.readline() == "open\n"
        remora.reload(config(api))
        assert holding.communicate(timeout=30)[0] == "still\n"
    eventually(lambda: len(echo.closed) == len(echo.opened) == 4)
    assert reached(box, api, other, own) == [api]
    assert [container_of(box)["Id"], helpers(box)[0]["Id"]] == running
