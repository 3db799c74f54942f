//! One request to a gateway's MCP endpoint, for a command.

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method as HttpMethod, Request, StatusCode};

use super::replies::{Replies, gateway_error};
use super::session::SessionMemory;
use crate::outbound::Client;
use crate::protocol::{CallError, Json, Message, Method, Object, RpcError, headers, meta};

/// Speaks the modern revision, which needs no session.
pub struct GatewayClient {
    client: Client,
    memory: SessionMemory,
}

impl GatewayClient {
    pub fn new(client: Client) -> Self {
        Self { client, memory: SessionMemory::default() }
    }

    /// `None` if there is no MCP endpoint at the client's URL. List the tools before calling one:
    /// its definition says which arguments go into headers.
    pub async fn request(
        &mut self,
        method: Method,
        params: Object,
    ) -> Result<Option<Object>, RpcError> {
        let meta = Object::new()
            .with(meta::VERSION, meta::MODERN_VERSION)
            .with(meta::CAPABILITIES, Json::EMPTY_OBJECT)
            .with(meta::CLIENT_INFO, meta::IMPLEMENTATION);
        let message =
            Message::Request { id: "remora".into(), method, params: params.with("_meta", meta) };
        let mut request = Request::new(Bytes::from(message.to_bytes()));
        *request.method_mut() = HttpMethod::POST;
        *request.uri_mut() = self.client.uri().clone();
        request.headers_mut().insert(CONTENT_TYPE, headers::JSON);
        request.headers_mut().insert(ACCEPT, headers::JSON_OR_EVENTS);
        self.memory.add_headers(Some(&message), request.headers_mut());

        let response = self.client.send(request).await.map_err(gateway_error)?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let mut replies = Replies::of_post(response).await?;
        while let Some(reply) = replies.next().await? {
            if let Message::Response { outcome, .. } = reply {
                let result = outcome?;
                self.memory.remember(&message, &result);
                return Ok(Some(result));
            }
        }
        Err(gateway_error(CallError::sent("it gave no answer")))
    }
}
