//! A client with the extension Tasks. It answers one task and cancels another, and prints how each
//! has ended.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use rmcp::{
    ClientLifecycleMode, ClientServiceExt, model::*, transport::StreamableHttpClientTransport,
};
use serde_json::{from_value, json};

pub async fn run() -> Result<()> {
    let url = std::env::args().nth(2).context("no url")?;
    let capabilities = ClientCapabilities::builder().enable_elicitation().enable_tasks().build();
    let lifecycle =
        ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
    let client = ClientConfig::new(capabilities, Implementation::new("rmcp-peer", "1"))
        .serve_with_lifecycle(StreamableHttpClientTransport::from_uri(url), lifecycle)
        .await?;

    for name in ["ask", "work"] {
        let call = from_value(json!({"name": name, "arguments": {"millis": 600_000}}))?;
        let CallToolResponse::Task(created) = client.call_tool_once(call).await? else {
            bail!("{name} gave no task");
        };
        let id = created.task.task_id;
        if name == "work" {
            client.cancel_task(CancelTaskParams::new(&id)).await?;
        }
        loop {
            let task = client.get_task(GetTaskParams::new(&id)).await?.task;
            if task.status().is_terminal() {
                println!("{}", json!(task));
                break;
            }
            if let TaskPayload::InputRequired { input_requests } = task.payload {
                let answer = json!({"action": "accept", "content": {"name": "Ada"}});
                let answers = input_requests.into_keys().map(|key| (key, answer.clone()));
                client.update_task(UpdateTaskParams::new(&id, answers.collect())).await?;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
    Ok(())
}
