//! Fetches a document from its URL.

use std::sync::Arc;

use http::Method;
use url::Url;

use super::base_url::has_credentials;
use super::catalog::ApiCatalog;
use crate::backend::request::new_request;
use crate::backend::response::BackendResponse;
use crate::config::{Auth, HttpOptions, OpenApi};
use crate::outbound::Outbound;
use crate::protocol::CallError;
use crate::secret::{Hider, Secret};

const MAX_DOCUMENT_BYTES: usize = 64 << 20;

pub struct DocumentFetcher {
    pub outbound: Outbound,
    pub hider: Hider,
    /// Where the document is.
    pub url: Secret,
    pub settings: Arc<OpenApi>,
    /// The credential in `settings` is one user's, and so must not fetch what all users see.
    pub is_per_user: bool,
}

impl DocumentFetcher {
    pub async fn fetch_catalog(self: Arc<Self>) -> Result<ApiCatalog, CallError> {
        let response = self.download().await.map_err(|error| {
            // The message for too large a body names a setting that does not apply to documents.
            let reason = error.message.replace("limits.message_size", "a document may be");
            CallError::unsent(format!("cannot fetch the document: {reason}"))
        })?;
        let reading = tokio::task::spawn_blocking(move || {
            let text = String::from_utf8_lossy(&response.body);
            let document_url = Url::parse(self.url.expose()).ok();
            ApiCatalog::read(&text, document_url.as_ref(), &self.settings, &self.hider)
        });
        match reading.await {
            Ok(catalog) => catalog.map_err(CallError::unsent),
            Err(error) => Err(CallError::unsent(error.to_string())),
        }
    }

    /// Tries without the credential first: it is the API's, and documents are often kept elsewhere.
    async fn download(&self) -> Result<BackendResponse, CallError> {
        let http = &self.settings.http;
        match self.get(&Arc::new(without_credentials(http))).await {
            Err(error) if self.may_retry_with_credentials(&error) => self.get(http).await,
            outcome => outcome,
        }
    }

    fn may_retry_with_credentials(&self, error: &CallError) -> bool {
        if self.is_per_user || !has_credentials(&self.settings.http) {
            return false;
        }
        let origin = |url: &Secret| Url::parse(url.expose()).map(|url| url.origin());
        match &self.settings.base_url {
            // The document is at the API's own origin, and that has answered, with any status.
            Some(base_url) => error.status.is_some() && origin(base_url) == origin(&self.url),
            // Without a `url`, the credential can only be meant for the document's origin.
            None => matches!(error.status, Some(401 | 403)),
        }
    }

    async fn get(&self, http: &Arc<HttpOptions>) -> Result<BackendResponse, CallError> {
        let client = self.outbound.client(&self.url, http)?;
        let request = new_request(Method::GET, client.uri().clone(), None);
        BackendResponse::fetch(&client, request, MAX_DOCUMENT_BYTES).await?.error_for_status()
    }
}

fn without_credentials(http: &HttpOptions) -> HttpOptions {
    // `PrivateUrl` sends nothing. It only says that the URL itself is a secret.
    let auth = if http.auth == Auth::PrivateUrl { Auth::PrivateUrl } else { Auth::None };
    HttpOptions { auth, headers: Vec::new(), ..http.clone() }
}
