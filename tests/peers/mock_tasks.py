"""The mock server with the extension Tasks. A test sets each task's state, by writing a file.

The tools `job` and `chore` take that `file`. Ids are counted, so a restart gives them out again.
"""

import json
from datetime import UTC, datetime
from pathlib import Path

from mock_server import META, MODERN, Mock, Request, main
from mock_tools import Refusal

TASKS = META + "tasks"
FILE = {"type": "object", "properties": {"file": {"type": "string"}, "room": {"type": "string"}}}
JOBS = ("job", "chore")


class TaskMock(Mock):
    revision = MODERN
    tools = (*({"name": name, "inputSchema": FILE} for name in JOBS), "inspect", "crash", "echo")
    capabilities = {"tools": {}, "extensions": {TASKS: {}}}

    def __init__(self, **options):
        self.tasks = {}
        super().__init__(**options)

    def receive(self, raw, link):
        return super().receive(raw, link) and TaskRequest(self, json.loads(raw), raw, link)

    def state(self, id):
        if id not in self.tasks:
            raise Refusal(-32602, "No such task")
        file, created = self.tasks[id]
        usual = {"status": "working", "ttlMs": 600_000, "pollIntervalMs": 100}
        times = {"createdAt": created, "lastUpdatedAt": created}
        return {"taskId": id} | usual | times | json.loads(Path(file).read_text())

    def announce_tasks(self):
        for (link, request), wanted in list(self.listeners.items()):
            for id in wanted.get("taskIds", []):
                params = self.state(id) | self.tag(request)
                link.send({"jsonrpc": "2.0", "method": "notifications/tasks", "params": params})


class TaskRequest(Request):
    def result(self):
        server, is_job = self.server, self.params.get("name") in JOBS
        if not (is_job or self.method.startswith("tasks/")):
            return super().result()
        if not server.modern or TASKS not in self.capabilities.get("extensions", {}):
            required = {"requiredCapabilities": {"extensions": {TASKS: {}}}}
            raise Refusal(-32021, "Only as a task", required)
        if is_job:
            id = f"task-{len(server.tasks) + 1}"
            server.tasks[id] = self.params["arguments"]["file"], datetime.now(UTC).isoformat()
            return server.state(id) | {"resultType": "task"}
        state = server.state(self.params["taskId"])
        return state if self.method == "tasks/get" else {}


if __name__ == "__main__":
    main(TaskMock)
