"""Tasks, as a client with the extension meets them, and servers that have them."""

import json
import sys

from mock_tasks import TASKS, TaskMock

from .paths import PEERS
from .peers import RMCP, RemoteMock, local
from .waiting import eventually

WITH_TASKS = {"extensions": {TASKS: {}}, "elicitation": {}}
JOBS = local("jobs", [RMCP, "jobs-stdio"])


class RemoteTaskMock(TaskMock, RemoteMock):
    pass


def task_mock(name="mock", **options):
    """An entry of `servers` for `peers/mock_tasks.py` on stdio."""
    options = json.dumps(options, default=str)
    return local(name, [sys.executable, "-S", PEERS / "mock_tasks.py", options])


class Job:
    """The state of a task of that mock's."""

    def __init__(self, path):
        self.path = path
        self.arguments = {"file": str(path)}
        self.set()

    def set(self, **state):
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps(state))
        draft.replace(self.path)

    def finish(self, text="done", **result):
        self.set(status="completed", result={"content": [{"type": "text", "text": text}]} | result)

    def start(self, client, tool="mock__job", **arguments):
        return start(client, tool, **self.arguments, **arguments)


def start(client, tool, **arguments):
    """The id of the task that a call must give."""
    created = client.call(tool, arguments)
    assert created["resultType"] == "task", created
    return created["taskId"]


def get(client, id):
    return client.request("tasks/get", {"taskId": id})


def until(client, id, status):
    return eventually(lambda: (task := get(client, id))["status"] == status and task)


def is_unknown(client, id):
    """Whether each request about the task is refused as for one that does not exist."""
    params = {"taskId": id, "inputResponses": {}}
    methods = ("tasks/get", "tasks/update", "tasks/cancel")
    replies = [client.start(method, params).wait().reply for method in methods]
    return all(reply.get("error", {}).get("code") == -32602 for reply in replies)


def follow(client, *ids):
    """Opens a stream for these tasks, and returns the ids that it acknowledges."""
    client.start("subscriptions/listen", {"notifications": {"taskIds": ids}})
    [note] = eventually(lambda: client.notes("subscriptions/acknowledged"))
    return note["notifications"]["taskIds"]


def notified(client, status):
    [task] = eventually(lambda: [n for n in client.notes("tasks") if n["status"] == status])
    return task
