//! The endpoints that clients call themselves. `/oauth/authorize` is a page of the console.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::header::{ALLOW, AUTHORIZATION, CACHE_CONTROL};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Response, StatusCode};
use percent_encoding::percent_decode;

use super::error::OAuthError;
use super::metadata::metadata;
use super::registration::register;
use super::service::Issuer;
use super::token::TokenRequest;
use crate::config::{OAuthServer, Settings};
use crate::http::{
    Params, RequestBody, json_response, path_segments, public_prefix, request_base_url,
};
use crate::table::Table;

/// Small, because anybody may send one.
const MAX_BODY_SIZE: usize = 8 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Route {
    Metadata,
    Register,
    Token,
    Revoke,
}

impl Route {
    fn find(settings: &Settings, path: &str) -> Option<Self> {
        let segments = path_segments(settings, path);
        match &segments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            // RFC 8414 puts the issuer's path after the well-known part.
            [".well-known", "oauth-authorization-server", rest @ ..] => {
                let prefix = public_prefix(settings).trim_start_matches('/');
                (rest.is_empty() || rest.join("/") == prefix).then_some(Self::Metadata)
            }
            ["oauth", "register"] => Some(Self::Register),
            // A client that has kept its tokens but not the metadata tries the second.
            ["oauth", "token"] | ["token"] => Some(Self::Token),
            ["oauth", "revoke"] => Some(Self::Revoke),
            _ => None,
        }
    }
}

impl Issuer {
    /// `None` if the request is not for the OAuth server, or that is off. Its host and origin must
    /// have been checked.
    pub async fn handle(
        &self,
        table: &Table,
        head: &Parts,
        body: &mut RequestBody,
    ) -> Option<Response<Bytes>> {
        let server = table.desired.settings.oauth_server.as_ref()?;
        let route = Route::find(&table.desired.settings, head.uri.path())?;
        let method = if route == Route::Metadata { "GET" } else { "POST" };
        let mut response = if head.method == method {
            self.respond(route, (table, server), head, body).await.unwrap_or_else(|error| {
                let path = head.uri.path();
                tracing::debug!(path, code = error.code, reason = error.message, "request refused");
                error.to_response()
            })
        } else {
            other_method(&head.method, method)
        };
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Some(response)
    }

    async fn respond(
        &self,
        route: Route,
        (table, server): (&Table, &OAuthServer),
        head: &Parts,
        body: &mut RequestBody,
    ) -> Result<Response<Bytes>, OAuthError> {
        let issuer = request_base_url(&table.desired.settings, &head.headers);
        if route == Route::Metadata {
            return Ok(json_response(StatusCode::OK, metadata(&issuer).to_string()));
        }
        let body = body.read(MAX_BODY_SIZE).await?;
        if route == Route::Register {
            let client = register(&self.tokens.signer, server, &body)?;
            return Ok(json_response(StatusCode::CREATED, client.to_string()));
        }
        let form = Params::parse(body);
        let client_id = form.get_non_empty("client_id").map(String::from);
        let client_id = client_id.or_else(|| basic_user(&head.headers));
        // The body may have been slow to come, and a user removed meanwhile.
        let request = TokenRequest { table: &self.tables.load(), issuer, form, client_id };
        if route == Route::Revoke {
            self.revoke(&request).await?;
            return Ok(Response::default());
        }
        Ok(json_response(StatusCode::OK, self.token(&request).await?.to_string()))
    }
}

fn other_method(method: &Method, allowed: &'static str) -> Response<Bytes> {
    let mut response = Response::default();
    // A browser's preflight request.
    if method == Method::OPTIONS {
        *response.status_mut() = StatusCode::NO_CONTENT;
    } else {
        let error = OAuthError::invalid_request(format!("This route takes {allowed}"));
        response = OAuthError { status: StatusCode::METHOD_NOT_ALLOWED, ..error }.to_response();
    }
    response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
    response
}

/// Some libraries send a client's id there, with an empty secret.
fn basic_user(headers: &HeaderMap) -> Option<String> {
    let (scheme, encoded) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    let pair =
        BASE64_STANDARD.decode(encoded).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"))?;
    let user = &pair[..pair.iter().rposition(|byte| *byte == b':')?];
    Some(percent_decode(user).decode_utf8().ok()?.into_owned())
}
