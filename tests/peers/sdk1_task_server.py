"""A server on the Python SDK 1.x, whose tools run only as the tasks of 2025-11-25."""

from pathlib import Path

import anyio
from mcp import types
from mcp.server.fastmcp import FastMCP

from sdk_serving import serve

NAME = {"type": "object", "properties": {"name": {"type": "string"}}}


def build(json_response):
    server = FastMCP("jobs", json_response=json_response, log_level="WARNING")
    core = server._mcp_server
    support = core.experimental.enable_tasks()

    @core.list_tools()
    async def list_tools():
        required = types.ToolExecution(taskSupport="required")
        return [
            types.Tool(name=name, inputSchema={"type": "object"}, execution=required)
            for name in ("wait", "greet", "break")
        ]

    @core.call_tool()
    async def call_tool(name, arguments):
        context = core.request_context
        context.experimental.validate_task_mode(types.TASK_REQUIRED)

        async def work(task):
            text = "released"
            if name == "break":
                raise ValueError("the worker broke")
            if name == "greet":
                text = f"Hello, {(await task.elicit('Who is there?', NAME)).content['name']}"
            else:
                await wait(task, Path(arguments["gate"]), context)
            return types.CallToolResult(content=[types.TextContent(type="text", text=text)])

        return await context.experimental.run_task(work)

    async def wait(task, gate, context):
        await task.update_status("At the gate")
        Path(f"{gate}.reached").write_text(".")
        while not gate.exists():
            if (await support.store.get_task(task.task_id)).status == "cancelled":
                Path(f"{gate}.cancelled").touch()
                await anyio.sleep_forever()
            await anyio.sleep(0.02)
        if (token := context.meta and context.meta.progressToken) is not None:
            await context.session.send_progress_notification(token, 50, message="Through")

    return server, server.streamable_http_app()


serve(build)
