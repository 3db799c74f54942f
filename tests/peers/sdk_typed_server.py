"""Tools with typed arguments, on either Python SDK. Each says what it was called with.

sdk_typed_server.py sdk1|sdk2       serves stdio
"""

import json
import sys
from typing import Any, Literal

from pydantic import BaseModel

if sys.argv[1] == "sdk1":
    from mcp.server.fastmcp import FastMCP as Server
else:
    from mcp.server.mcpserver import MCPServer as Server

server = Server("typed", log_level="WARNING")


class Target(BaseModel):
    id: int
    force: bool = True
    state: str = "new"


class Disk(BaseModel):
    kind: Literal["disk"]
    slot: int


class Tape(BaseModel):
    kind: Literal["tape"]
    slot: str


def said(**values):
    return json.dumps(values, default=lambda model: model.model_dump(exclude_unset=True))


@server.tool()
def stop(id: int) -> str:
    return said(id=id)


@server.tool()
def maybe(id: int | None = None) -> str:
    return said(id=id)


@server.tool()
def push(force: bool | None = None) -> str:
    return said(force=force)


@server.tool()
def wipe(everything: bool = True) -> str:
    return said(everything=everything)


@server.tool()
def tag(name: str) -> str:
    return said(name=name)


@server.tool()
def many(ids: list[int]) -> str:
    return said(ids=ids)


@server.tool()
def nested(target: Target | None = None) -> str:
    return said(target=target)


@server.tool()
def eject(drive: Disk | Tape) -> str:
    return said(drive=drive)


@server.tool()
def pair(both: tuple[str, int], counts: dict[str, int]) -> str:
    return said(both=both, counts=counts)


@server.tool()
def either(id: int | str) -> str:
    return said(id=id)


@server.tool()
def anything(value: Any) -> str:
    return said(value=value)


@server.prompt()
def report(id: int) -> str:
    return said(id=id)


server.run()
