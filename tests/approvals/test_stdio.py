"""Over stdio there is no console, so the client's own form asks."""

import pytest

from harness import ERAS, MODERN
from harness.approvals import error
from harness.peers import mock
from harness.questions import FORM
from harness.users import user

YES = {"action": "accept", "content": {"approve": True}}


def connect(remora, journal, revision, answer, ask="mock/echo", **more):
    users = [user("ann", ask=[ask]), user("bob")]
    remora.write({"servers": [mock(journal=journal)], "users": users, **more})
    answers = answer and {FORM["method"]: answer}
    arguments = ["serve", "--transport", "stdio", "--user", "ann"]
    return remora.stdio(*arguments, revision=revision, answers=answers)


@pytest.mark.parametrize("revision", ERAS)
def test_each_call_is_asked_about_with_its_arguments_spelled_out(remora, journal, revision):
    client = connect(remora, journal, revision, YES)
    for _ in range(2):
        assert client.ask("mock__echo", text="open\u202e") == "open\u202e"
    messages = [question["params"]["message"] for question in client.questions]
    assert len(messages) == 2 and "mock/echo" in messages[0] and "open\\u{202e}" in messages[0]
    assert all("inputResponses" not in params for params in journal.params("tools/call"))
    assert not (remora.state / "approvals").exists()


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize(
    "answer",
    [
        {"action": "decline"},
        {"action": "cancel"},
        {"action": "accept", "content": {}},
        {"action": "accept", "content": {"approve": False, "note": "Too late"}},
    ],
)
def test_any_other_answer_refuses(remora, journal, revision, answer):
    message = error(connect(remora, journal, revision, answer).call("mock__echo"))
    assert "ann refused" in message and answer.get("content", {}).get("note", "") in message
    assert journal.calls() == []


def test_an_answer_is_good_for_its_own_question_once(remora, journal):
    client = connect(remora, journal, MODERN, YES)
    params = {"name": "mock__echo", "arguments": {"text": "a"}}
    retry = params | client.responses(client.start("tools/call", params).result())
    for forged in (retry | {"arguments": {"text": "b"}}, retry | {"requestState": "guess"}):
        assert client.start("tools/call", forged).result()["resultType"] == "input_required"
    assert client.start("tools/call", retry).result()["resultType"] == "complete"
    assert client.start("tools/call", retry).result()["resultType"] == "input_required"
    assert journal.calls() == ["echo"]


@pytest.mark.parametrize("revision", ERAS)
def test_with_no_way_to_ask_or_another_approver_the_call_is_refused(remora, journal, revision):
    assert "no elicitation" in error(connect(remora, journal, revision, None).call("mock__echo"))
    assert "nobody can give" in remora.run("call", "mock__echo", "--user", "ann", expect=1).stdout
    client = connect(remora, journal, revision, YES, {"match": "mock/echo", "approvers": ["bob"]})
    assert "not its approver" in error(client.call("mock__echo"))
    assert client.questions == [] and journal.calls() == []


def test_marks_are_the_processs_own(remora, journal):
    def start():
        ask = {"match": "mock/echo", "after": ["private"]}
        return connect(remora, journal, MODERN, YES, ask, labels={"private": ["mock/count"]})

    first = start()
    for client, tool, questions in [
        (first, "echo", 0),
        (first, "count", 0),
        (first, "echo", 1),
        (start(), "echo", 0),
    ]:
        client.ask(f"mock__{tool}")
        assert len(client.questions) == questions
