//! A client that signs in. See `tests/harness/signing_clients.py`.

use std::{fs, process::Command};

use anyhow::{Context, Result};
use async_trait::async_trait;
use axum::{Router, http::Uri, routing::get};
use rmcp::{
    ServiceExt,
    model::CallToolRequestParams,
    transport::{
        StreamableHttpClientTransport,
        auth::{
            AuthClient, AuthError, AuthorizationManager, AuthorizationRequest,
            AuthorizationSession, CredentialStore, StoredCredentials,
        },
        streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use serde::Deserialize;
use serde_json::json;
use tokio::{net::TcpListener, sync::mpsc};

const CREDENTIALS: &str = "credentials.json";

#[derive(Deserialize)]
struct Task {
    url: String,
    call: CallToolRequestParams,
    document: Option<String>,
}

struct FileStore;

#[async_trait]
impl CredentialStore for FileStore {
    async fn load(&self) -> Result<Option<StoredCredentials>, AuthError> {
        let Ok(stored) = fs::read(CREDENTIALS) else { return Ok(None) };
        serde_json::from_slice(&stored).map_err(store_error)
    }

    async fn save(&self, credentials: StoredCredentials) -> Result<(), AuthError> {
        fs::write(CREDENTIALS, json!(credentials).to_string()).map_err(store_error)
    }

    async fn clear(&self) -> Result<(), AuthError> {
        fs::remove_file(CREDENTIALS).map_err(store_error)
    }
}

fn store_error(error: impl ToString) -> AuthError {
    AuthError::CredentialStoreError(error.to_string())
}

pub async fn run() -> Result<()> {
    let task: Task = serde_json::from_str(&std::env::args().nth(2).context("no task")?)?;
    let client = match ().serve(transport(&task).await?).await {
        Ok(client) => client,
        Err(error) => {
            let Some(challenge) = error.auth_challenge() else { return Err(error.into()) };
            sign_in(&task, challenge).await?;
            ().serve(transport(&task).await?).await?
        }
    };
    let result = json!(client.call_tool(task.call).await?);
    println!("{}", result["content"][0]["text"].as_str().context("no text")?);
    client.cancel().await?;
    Ok(())
}

async fn manager(task: &Task) -> Result<AuthorizationManager> {
    let mut manager = AuthorizationManager::new(&task.url).await?;
    manager.set_credential_store(FileStore);
    Ok(manager)
}

async fn transport(
    task: &Task,
) -> Result<StreamableHttpClientTransport<AuthClient<reqwest::Client>>> {
    let mut manager = manager(task).await?;
    manager.initialize_from_store().await?;
    let config = StreamableHttpClientTransportConfig::with_uri(task.url.as_str());
    let http = AuthClient::new(reqwest::Client::new(), manager);
    Ok(StreamableHttpClientTransport::with_client(http, config))
}

async fn sign_in(task: &Task, challenge: &str) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let origin = format!("http://{}", listener.local_addr()?);
    let (sender, mut callbacks) = mpsc::unbounded_channel();
    let callback = get(async move |uri: Uri| drop(sender.send(uri)));
    tokio::spawn(axum::serve(listener, Router::new().route("/callback", callback)).into_future());

    let mut manager = manager(task).await?;
    let found = manager.resolve_metadata_from_challenge(Some(challenge)).await?;
    manager.set_metadata(found.metadata);
    let mut request =
        AuthorizationRequest::new(format!("{origin}/callback")).with_client_name("rmcp");
    if let Some(document) = &task.document {
        request = request.with_client_metadata_url(document);
    }
    let session = AuthorizationSession::new(manager, request).await.map_err(|(_, error)| error)?;

    Command::new(std::env::var("BROWSER")?).arg(session.get_authorization_url()).status()?;
    let uri = callbacks.recv().await.context("no callback")?;
    session.handle_callback_url(&format!("{origin}{uri}")).await?;
    Ok(())
}
