//! The tools of a running gateway, as the key in `REMORA_KEY` sees them: `tools` and `call` with `--url`.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use tokio::time::timeout;
use url::Url;

use super::Paths;
use super::daemon::{api_key, http_client};
use crate::bridge::GatewayClient;
use crate::config::closest;
use crate::dispatch::unknown_name;
use crate::protocol::{Json, Listing, Method, Object, RpcError, code};

const LIST_TIMEOUT: Duration = Duration::from_secs(30);
/// Only for a gateway that has gone silent: it ends a slow call itself.
const CALL_TIMEOUT: Duration = Duration::from_secs(3600);

pub struct RemoteTools {
    gateway: GatewayClient,
    pub definitions: Vec<Json>,
}

impl RemoteTools {
    /// `url` is the gateway's address, or that of one of its MCP endpoints.
    pub async fn list(url: &Url, paths: &Paths) -> anyhow::Result<Self> {
        let given = url.as_str().trim_end_matches('/');
        let mut endpoints = vec![format!("{given}/mcp")];
        if url.path() != "/" {
            // Behind a proxy, the gateway's own address may have a path too.
            let position = if url.path().contains("/mcp") { 0 } else { 1 };
            endpoints.insert(position, given.into());
        }
        for endpoint in endpoints {
            let mut gateway = GatewayClient::new(http_client(paths, &endpoint)?);
            let answer = timeout(LIST_TIMEOUT, gateway.request(Method::ListTools, Object::new()));
            if let Some(list) =
                answer.await.context("the gateway did not answer")?.map_err(explain)?
            {
                let definitions =
                    list.get("tools").and_then(Json::items).unwrap_or_default().collect();
                return Ok(Self { gateway, definitions });
            }
        }
        bail!("there is no MCP endpoint at --url; if the gateway has an `http_path`, add that")
    }

    pub async fn call(&mut self, name: &str, params: Object) -> anyhow::Result<Object> {
        let answer = timeout(CALL_TIMEOUT, self.gateway.request(Method::CallTool, params));
        match answer.await.context("the gateway did not answer")? {
            Ok(result) => result.context("the gateway no longer has that endpoint"),
            Err(error) if error.message == unknown_name(Listing::Tools, name).message => {
                bail!("{}; {}", error.message, self.hint(name))
            }
            Err(error) => Err(explain(error)),
        }
    }

    fn hint(&self, name: &str) -> String {
        let names =
            self.definitions.iter().filter_map(|it| Some(it.object().ok()?.text("name")?.into()));
        let names: Vec<String> = names.collect();
        match closest(name, names.iter().map(String::as_str)) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => "`remora tools --url` lists those that this key may use".into(),
        }
    }
}

fn explain(error: RpcError) -> anyhow::Error {
    if error.code == code::UNAUTHORIZED && api_key().is_none() {
        return anyhow!("the gateway wants a key; set REMORA_KEY to an API key");
    }
    anyhow!(error.message)
}
