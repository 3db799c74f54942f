//! A server on the SDK's own task manager. Every tool but `greet` runs only as a task.

use std::time::Duration;

use rmcp::{
    ServerHandler,
    model::*,
    task_manager::{TaskContext, TaskExit, TaskManager, TaskOptions},
};
use serde_json::{Value, json};

use crate::server::{Context, Reply, said, typed};

const TOOLS: [&str; 6] = ["greet", "work", "fail", "break", "ask", "ask_first"];

#[derive(Clone, Default)]
pub struct Jobs(TaskManager);

fn question() -> Reply<InputRequest> {
    let schema = json!({"type": "object", "properties": {"name": {"type": "string"}}});
    let params = typed(json!({"message": "Who is there?", "requestedSchema": schema}))?;
    Ok(InputRequest::Elicitation(ElicitRequest::new(params)))
}

fn name_in(answer: &Value) -> &str {
    answer["content"]["name"].as_str().unwrap_or("?")
}

async fn run(call: CallToolRequestParams, task: TaskContext) -> Result<CallToolResult, TaskExit> {
    let text = |text: String| vec![ContentBlock::text(text)];
    match call.name.as_ref() {
        "work" => {
            task.set_status_message("Working");
            let millis = json!(call.arguments)["millis"].as_u64().unwrap_or(0);
            tokio::select! {
                () = task.cancelled() => Err(TaskExit::Cancelled),
                () = tokio::time::sleep(Duration::from_millis(millis)) => {
                    Ok(CallToolResult::success(text("worked".into())))
                }
            }
        }
        "fail" => Ok(CallToolResult::error(text("out of paper".into()))),
        "ask" => {
            let (first, second) = tokio::try_join!(
                task.request_input("first", question()?),
                task.request_input("second", question()?),
            )?;
            Ok(CallToolResult::success(text(format!(
                "Hello, {} and {}",
                name_in(&first),
                name_in(&second)
            ))))
        }
        "ask_first" => {
            let name = name_in(&json!(call.input_responses)["who"]).to_owned();
            Ok(CallToolResult::success(text(format!("Hello, {name}"))))
        }
        _ => Err(ErrorData::internal_error("the worker broke", None).into()),
    }
}

impl ServerHandler for Jobs {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_tasks().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Reply<ListToolsResult> {
        let tools = TOOLS.map(|name| json!({"name": name, "inputSchema": {"type": "object"}}));
        typed(json!(tools)).map(ListToolsResult::with_all_items)
    }

    async fn call_tool(&self, call: CallToolRequestParams, _: Context) -> Reply<CallToolResponse> {
        if call.name == "greet" {
            return said("Hello");
        }
        if call.name == "ask_first" && call.input_responses.is_none() {
            let requests = InputRequests::from([("who".to_owned(), question()?)]);
            return Ok(InputRequiredResult::new(Some(requests), None).into());
        }
        let options = TaskOptions::new().with_poll_interval_ms(100);
        let task = self.0.spawn(options, |task| Box::pin(run(call, task)));
        Ok(CallToolResponse::Task(CreateTaskResult::new(task)))
    }

    async fn get_task(&self, request: GetTaskParams, _: Context) -> Reply<GetTaskResult> {
        self.0.get_task(&request.task_id).map(GetTaskResult::new)
    }

    async fn update_task(&self, request: UpdateTaskParams, _: Context) -> Reply<()> {
        self.0.update_task(&request.task_id, request.input_responses)
    }

    async fn cancel_task(&self, request: CancelTaskParams, _: Context) -> Reply<()> {
        self.0.cancel_task(&request.task_id)
    }
}
