"""`egress` and `with` in the files, and what `plan` says of them. None of it needs an engine."""

import pytest


def config(**settings):
    return {"servers": [{"name": "mail", "type": "stdio", "package": "pypi:mail==1", **settings}]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"egress": [], "network": "none"}, "only one of `egress` and `network`"),
        ({"egress": ["https://api.example.com/v1"]}, "takes no URL"),
        ({"egress": ["10.0.0.0/8"]}, "no range of addresses"),
        ({"egress": ["api.example.com:0"]}, "from 1 to 65535"),
        ({"egress": ["api.*.com"]}, "`*.DOMAIN`"),
        ({"with": ["--index-url=http://127.0.0.1"]}, "such as `mcp<2`"),
        ({"with": ["mcp @ http://127.0.0.1/mcp.whl"]}, "such as `mcp<2`"),
        ({"with": ["mcp-1-py3-none-any.whl"]}, "such as `mcp<2`"),
        ({"package": "npm:mail@1", "with": ["zod@zod.tgz"]}, "`NAME@RANGE`"),
        ({"with": ["npm:zod"]}, "such as `mcp<2`"),
        ({"package": "npm:mail@1", "with": ["zod<4"]}, "`NAME@RANGE`"),
        ({"package": "npm:mail@1", "with": ["owner/repository"]}, "`NAME@RANGE`"),
    ],
)
def test_a_bad_entry_is_an_error_with_its_mend(remora, settings, message):
    remora.write(config(**settings))
    assert message in remora.run("validate", expect=1).stderr


def test_only_a_container_takes_egress_and_only_a_package_takes_with(remora):
    process = {"name": "a", "type": "stdio", "command": ["a"], "egress": []}
    image = {"name": "b", "type": "stdio", "image": "b", "with": ["c"]}
    remora.write({"servers": [process, image]})
    shown = remora.run("validate", expect=1).stderr
    assert "a local process" in shown
    assert "`with` only applies to `package`" in shown


def test_a_lockfile_cannot_pass_options_to_the_installer(remora):
    remora.write(config())
    pin = {"package": "pypi:mail==1", "versions": {"mail": "1\n--index-url=http://127.0.0.1"}}
    remora.write({"version": 3, "servers": {"mail": pin}}, "remora.lock")
    assert "not valid" in remora.run("validate", expect=1).stderr


@pytest.mark.parametrize(
    ("before", "after", "lines"),
    [
        (
            {"egress": ["a.example.com", "b.example.com:993"]},
            {"egress": ["*.example.net", "a.example.com"]},
            [
                "with no restart",
                "+ egress: gains *.example.net",
                "- egress: loses b.example.com:993",
            ],
        ),
        ({}, {"egress": ["a.example.com"]}, ["restarts", "loses every host but a.example.com"]),
        ({}, {"egress": None}, ["restarts", "loses every host"]),
        ({"network": "none"}, {"egress": ["a.example.com"]}, ["+ egress: gains a.example.com"]),
        ({"egress": ["a.example.com"]}, {"network": "none"}, ["- egress: loses a.example.com"]),
        ({"egress": []}, {}, ["restarts", "+ egress: gains every host"]),
    ],
)
def test_a_plan_shows_the_hosts_gained_and_lost(remora, before, after, lines):
    remora.write(config(**before), "before/remora.yaml")
    remora.write(config(**after))
    shown = remora.run("plan", "--from", "before/remora.yaml").stdout
    assert [line for line in lines if line not in shown] == [], shown
