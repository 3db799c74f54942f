//! The tools, prompt and resource that every SDK server here has in common.

use std::sync::Arc;

use anyhow::Result;
use rmcp::{
    ServerHandler, ServiceExt,
    model::*,
    service::{RequestContext, RoleServer},
    transport::streamable_http_server::{
        StreamableHttpService, session::local::LocalSessionManager,
    },
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub type Context = RequestContext<RoleServer>;
pub type Reply<T> = Result<T, ErrorData>;

#[derive(Clone)]
pub struct Notes;

pub async fn on_stdio(server: impl ServerHandler) -> Result<()> {
    let running = server.serve(rmcp::transport::stdio()).await?;
    running.waiting().await?;
    Ok(())
}

pub async fn on_http(server: impl ServerHandler + Clone) -> Result<()> {
    let sessions = Arc::new(LocalSessionManager::default());
    let service =
        StreamableHttpService::new(move || Ok(server.clone()), sessions, Default::default());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    eprintln!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, axum::Router::new().nest_service("/mcp", service)).await?)
}

fn internal(error: impl ToString) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}

pub fn typed<T: DeserializeOwned>(value: Value) -> Reply<T> {
    serde_json::from_value(value).map_err(internal)
}

pub fn said(text: impl Into<String>) -> Reply<CallToolResponse> {
    Ok(CallToolResult::success(vec![ContentBlock::text(text)]).into())
}

async fn count(context: Context) -> Reply<CallToolResponse> {
    if let Some(token) = context.meta.get_progress_token() {
        for step in 1..=3 {
            let note = ProgressNotificationParam::new(token.clone(), f64::from(step));
            context.peer.notify_progress(note).await.map_err(internal)?;
        }
    }
    said("counted")
}

async fn greet(request: CallToolRequestParams, context: Context) -> Reply<CallToolResponse> {
    let question = typed(json!({
        "message": "Who is there?",
        "requestedSchema": {"type": "object", "properties": {"name": {"type": "string"}}},
    }))?;
    let content = if let Some(responses) = request.input_responses {
        json!(responses)["who"]["content"].clone()
    } else if context.protocol_version() == Some(ProtocolVersion::V_2026_07_28) {
        let mut requests = InputRequests::new();
        let who = InputRequest::Elicitation(ElicitRequest::new(question));
        requests.insert("who".to_owned(), who);
        return Ok(InputRequiredResult::new(Some(requests), None).into());
    } else {
        let answer = context.peer.create_elicitation(question).await;
        json!(answer.map_err(internal)?.content)
    };
    said(format!("Hello, {}", content["name"].as_str().unwrap_or("?")))
}

impl ServerHandler for Notes {
    fn get_info(&self) -> ServerConfig {
        let capabilities =
            ServerCapabilities::builder().enable_tools().enable_prompts().enable_resources();
        ServerConfig::new(capabilities.build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Reply<ListToolsResult> {
        let tools = ["echo", "count", "greet"]
            .map(|name| json!({"name": name, "inputSchema": {"type": "object"}}));
        typed(json!(tools)).map(ListToolsResult::with_all_items)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: Context,
    ) -> Reply<CallToolResponse> {
        match request.name.as_ref() {
            "echo" => said(typed::<String>(json!(request.arguments)["text"].clone())?),
            "count" => count(context).await,
            "greet" => greet(request, context).await,
            _ => Err(ErrorData::invalid_params("no such tool", None)),
        }
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Reply<ListPromptsResult> {
        typed(json!([{"name": "welcome"}])).map(ListPromptsResult::with_all_items)
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        _: Context,
    ) -> Reply<GetPromptResponse> {
        let name: String = typed(json!(request.arguments)["name"].clone())?;
        let message = PromptMessage::new_text(Role::User, format!("Welcome {name}"));
        Ok(GetPromptResult::new(vec![message]).into())
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: Context,
    ) -> Reply<ListResourcesResult> {
        typed(json!([{"name": "today", "uri": "notes://today"}]))
            .map(ListResourcesResult::with_all_items)
    }

    async fn read_resource(
        &self,
        request: ReadResourceRequestParams,
        _: Context,
    ) -> Reply<ReadResourceResponse> {
        let contents = ResourceContents::text("Water the plants", request.uri);
        Ok(ReadResourceResult::new(vec![contents]).into())
    }
}
