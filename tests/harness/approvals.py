"""Approvals, as a model and an approver meet them."""

import json

from .client import text
from .users import key_of
from .waiting import eventually
from .web import fetch

# A call is told to come back at once, or is held for as long as a test may take.
BRIEF, PATIENT = {"wait": "10ms"}, {"wait": "2m"}


def held(result):
    """The `approval` of a result that says to repeat the call."""
    assert result.get("isError"), result
    answer = json.loads(text(result))
    assert "approval" in answer, answer
    return answer["approval"]


def error(result):
    """The message of a result that is an error, and no reason to repeat the call."""
    assert result.get("isError"), result
    answer = json.loads(text(result))
    assert "approval" not in answer, answer
    return answer["error"]


def pending(remora):
    return fetch(f"{remora.url}/api/approvals", key=key_of("root")).json()["approvals"]


def next_pending(remora):
    [approval] = eventually(lambda: pending(remora))
    return approval


def decide(remora, approval, decision="approve", by="root", expect=200, **more):
    url = f"{remora.url}/api/approvals/{approval['id']}"
    response = fetch(url, {"decision": decision, **more}, key=key_of(by))
    assert response.status == expect, response.text
    return response.json()
