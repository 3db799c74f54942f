"""Checks messages against the JSON Schema that the specification gives for each revision."""

import json
from functools import cache

import jsonschema

from .paths import SCHEMAS, USES_SCHEMAS

RESULTS = {
    "completion/complete": "CompleteResult",
    "initialize": "InitializeResult",
    "prompts/get": "GetPromptResult",
    "prompts/list": "ListPromptsResult",
    "resources/list": "ListResourcesResult",
    "resources/read": "ReadResourceResult",
    "resources/templates/list": "ListResourceTemplatesResult",
    "server/discover": "DiscoverResult",
    "subscriptions/listen": "SubscriptionsListenResult",
    "tools/call": "CallToolResult",
    "tools/list": "ListToolsResult",
}


def path_of(revision):
    return SCHEMAS / f"{revision}.json"


@cache
def _validator(revision, name):
    schema = json.loads(path_of(revision).read_text())
    section = "$defs" if "$defs" in schema else "definitions"
    if name not in schema[section]:
        return None
    return jsonschema.validators.validator_for(schema)(schema | {"$ref": f"#/{section}/{name}"})


def faults(revision, message, method=None):
    """What is wrong with a server's message. `method` is that of the request it answers."""
    if not USES_SCHEMAS:
        return []
    if "error" in message and message.get("id") is None:
        # JSON-RPC wants a null id when it could not read one, which no MCP schema can express.
        message = message | {"id": 0}
    checks = [("JSONRPCMessage", message)]
    # What the extension Tasks adds is in no revision's schema.
    is_task = message.get("result", {}).get("resultType") == "task"
    if revision >= "2026" and (is_task or message.get("method") == "notifications/tasks"):
        pass
    elif "method" in message:
        checks.append(("ServerRequest" if "id" in message else "ServerNotification", message))
    elif "result" in message:
        asks = message["result"].get("resultType") == "input_required"
        name = "InputRequiredResult" if asks else RESULTS.get(method, "Result")
        checks.append((name, message["result"]))
    found = []
    for name, value in checks:
        validator = _validator(revision, name)
        if validator is None:
            found.append(f"{revision} has no {name}: {str(message)[:500]}")
        elif error := jsonschema.exceptions.best_match(validator.iter_errors(value)):
            found.append(f"not a {name} of {revision}: {error.message[:200]}: {str(message)[:500]}")
    return found
