//! Fetches a document from its URL.

use std::sync::Arc;

use http::Method;
use url::Url;

use super::catalog::{Catalog, Settings};
use crate::backend::route::{self, Answer};
use crate::config::{Auth, HttpOptions};
use crate::outbound::Outbound;
use crate::protocol::CallError;
use crate::secret::Secret;

const MOST_BYTES: usize = 64 << 20;

pub struct Fetcher {
    pub outbound: Outbound,
    pub url: Secret,
    pub settings: Settings,
    /// False where the credential is one user's, and so must not fetch what all users see.
    pub is_shared: bool,
}

impl Fetcher {
    pub async fn catalog(self: Arc<Self>) -> Result<Catalog, CallError> {
        let answer = self.download().await.map_err(|error| {
            // This limit is not the setting that the message would name.
            let why = error.message.replace("limits.message_size", "a document may be");
            CallError::unsent(format!("cannot fetch the document: {why}"))
        })?;
        let read = tokio::task::spawn_blocking(move || {
            let source = Url::parse(self.url.expose()).ok();
            Catalog::read(&String::from_utf8_lossy(&answer.body), source.as_ref(), &self.settings)
        });
        read.await.unwrap_or_else(|error| Err(error.to_string())).map_err(CallError::unsent)
    }

    /// The credential is the API's, and documents are often kept elsewhere, so it is sent last.
    async fn download(&self) -> Result<Answer, CallError> {
        let http = &self.settings.http;
        let auth = if http.auth == Auth::PrivateUrl { Auth::PrivateUrl } else { Auth::None };
        let anonymous = HttpOptions { auth, headers: Vec::new(), ..HttpOptions::clone(http) };
        match self.get(&Arc::new(anonymous)).await {
            Err(refusal) if self.may_sign(&refusal) => self.get(http).await,
            outcome => outcome,
        }
    }

    fn may_sign(&self, refusal: &CallError) -> bool {
        let origin = |url: &Secret| Url::parse(url.expose()).map(|url| url.origin());
        let is_meant_for_it = match &self.settings.base_url {
            Some(base) => refusal.status.is_some() && origin(base) == origin(&self.url),
            None => matches!(refusal.status, Some(401 | 403)),
        };
        self.is_shared && self.settings.has_credentials() && is_meant_for_it
    }

    async fn get(&self, http: &Arc<HttpOptions>) -> Result<Answer, CallError> {
        let client = self.outbound.client(&self.url, http)?;
        let request = route::request(Method::GET, client.uri().clone(), None);
        Answer::to(request, &client, MOST_BYTES).await?.successful()
    }
}
