"""A flood of lines while nobody reads the daemon's log."""

import re
import subprocess

from harness import HttpClient, Service
from harness.peers import mock
from harness.users import key_of, user

CONFIG = {"servers": [mock()], "users": [user("ann"), user("bob")]}


def test_a_log_that_nobody_reads_holds_up_no_call_and_says_what_it_lacks(remora):
    remora.write(CONFIG | {"log": {"level": "debug"}})
    command = remora.command("serve", "--transport", "http", "--listen", "127.0.0.1:0")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
        try:
            url = next(filter(None, map(Service.ADDRESS.search, daemon.stderr)))[1]
            ann = remora.adopt(HttpClient(url + "/mcp", key=key_of("ann")))
            bob = remora.adopt(HttpClient(url + "/mcp", key=key_of("bob")))
            # The server waits until its stderr has been read, and each line of that is logged.
            ann.ask("mock__shout", stderr="x" * 4000 + "\n", times=1000)
            assert bob.ask("mock__echo", text="hi") == "hi"
            daemon.terminate()
            log = daemon.stderr.read()
        finally:
            daemon.kill()
    assert re.search(r"this log lacks \d+ lines", log) and len(log) < 2 << 20
    assert re.search("request user=bob server=mock", log)
