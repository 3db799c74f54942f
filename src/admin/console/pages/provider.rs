//! Signing in through the identity provider: the way there, and the way back.
//!
//! Anybody may set out, so Remora keeps nothing meanwhile. A cookie ties the answer to the browser.

use std::net::SocketAddr;
use std::time::Duration;

use http::StatusCode;
use http::request::Parts;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::admin::Admin;
use crate::admin::console::layout::Layout;
use crate::admin::error::{HttpResult, bad_request, forbidden, no_such_route, unauthorized};
use crate::config::{Oidc, OidcClient, Settings};
use crate::http::{
    Cookie, HttpError, Params, cookie_values, query_string, request_base_url, see_other,
};
use crate::identity::{AuthError, LoginAttempt, ProviderPerson};
use crate::protocol::{Json, clip};
use crate::table::{Credential, Table, Token};
use crate::util::{hex, random_bytes};

const LOGIN_TIMEOUT: Duration = Duration::from_mins(15);
const SIGNING_CONTEXT: &[u8] = b"provider login";
/// Browsers keep no cookie of over 4,096 bytes.
const MAX_COOKIE_SIZE: usize = 3900;
/// Of the groups that the session's cookie carries although they are no roles.
const MAX_GROUPS_SIZE: usize = 1500;
const CALLBACK_PATH: &str = "/oauth/oidc/callback";

/// Its JSON is the payload of the cookie.
#[derive(Serialize, Deserialize)]
struct Departure {
    secret: String,
    /// The page of the console to go on to.
    next: String,
    expires: Timestamp,
}

pub async fn begin(admin: &Admin, table: &Table, layout: &Layout, head: &Parts) -> HttpResult {
    let settings = &table.desired.settings;
    let provider = provider(settings)?;
    let departure = Departure {
        secret: hex(&random_bytes::<32>()),
        next: Params::parse(query_string(head)).get("next").into(),
        expires: Timestamp::now() + LOGIN_TIMEOUT,
    };
    let value = admin.gateway.signer.sign(SIGNING_CONTEXT, Json::of(&departure).as_bytes());
    if value.len() > MAX_COOKIE_SIZE {
        return Err(bad_request("This page's address is too long; sign in to the console first"));
    }
    let redirect_uri = request_base_url(settings, &head.headers) + CALLBACK_PATH;
    let attempt = LoginAttempt { secret: &departure.secret, redirect_uri: &redirect_uri };
    let url = admin.identity.begin_provider_login(provider, attempt).await.map_err(login_failed)?;

    let mut response = see_other(url.as_str());
    let name = &cookie_name(&attempt.state());
    let path = &format!("{}{CALLBACK_PATH}", layout.prefix);
    let cookie = Cookie { name, value: &value, path, max_age: LOGIN_TIMEOUT };
    cookie.set(settings, &head.headers, &mut response);
    Ok(response)
}

pub async fn finish(
    admin: &Admin,
    table: &Table,
    layout: &Layout,
    head: &Parts,
    client: SocketAddr,
) -> HttpResult {
    let settings = &table.desired.settings;
    let provider @ (oidc, _) = provider(settings)?;
    let query = Params::parse(query_string(head));
    let state = query.get("state");
    let name = &cookie_name(state);
    let not_begun_here =
        || bad_request("This sign-in has expired, or began in another browser; start again");
    let departure = find_departure(admin, head, name).ok_or_else(not_begun_here)?;
    let redirect_uri = request_base_url(settings, &head.headers) + CALLBACK_PATH;
    let attempt = LoginAttempt { secret: &departure.secret, redirect_uri: &redirect_uri };
    if attempt.state() != state {
        return Err(not_begun_here());
    }
    let Some(code) = query.get_non_empty("code") else {
        let error = clip(query.get_or("error", "no code"));
        return Err(unauthorized(format!(
            "The provider did not sign you in; it answered `{error}`"
        )));
    };
    let answer = (code, query.get_non_empty("iss"));
    let finished = admin.identity.finish_provider_login(provider, attempt, answer, client.ip());
    let person = finished.await.map_err(login_failed)?;
    let unlisted_roles = unlisted_roles(table, &person)?;

    let mut response = layout.redirect(&departure.next);
    admin.begin_provider_session(
        oidc,
        (&person.claims.user, unlisted_roles),
        &head.headers,
        &mut response,
    );
    let path = &format!("{}{CALLBACK_PATH}", layout.prefix);
    let used_up = Cookie { name, value: "", path, max_age: Duration::ZERO };
    used_up.set(settings, &head.headers, &mut response);
    Ok(response)
}

fn provider(settings: &Settings) -> HttpResult<(&Oidc, &OidcClient)> {
    match (&settings.oidc, &settings.oidc_client) {
        (Some(oidc), Some(Ok(client))) => Ok((oidc, client)),
        (_, Some(Err(_))) => {
            let message = "A secret of `oidc` is missing; the gateway's log names it";
            Err(HttpError::new(StatusCode::SERVICE_UNAVAILABLE, message))
        }
        _ => Err(no_such_route()),
    }
}

/// One for each sign-in, so that those in two tabs do not spoil each other.
fn cookie_name(state: &str) -> String {
    format!("remora_login_{}", state.get(..8).unwrap_or_default())
}

fn find_departure(admin: &Admin, head: &Parts, cookie_name: &str) -> Option<Departure> {
    let mut values = cookie_values(&head.headers, cookie_name);
    let payload = values.find_map(|value| admin.gateway.signer.verify(SIGNING_CONTEXT, value))?;
    let departure: Departure = serde_json::from_slice(&payload).ok()?;
    (departure.expires > Timestamp::now()).then_some(departure)
}

/// `None` for a user whom the files list. Anybody else gets in only with a role, since a provider
/// may know the whole world.
fn unlisted_roles(table: &Table, person: &ProviderPerson) -> HttpResult<Option<Vec<String>>> {
    let Token { user, roles, oidc, .. } = &person.claims;
    if let Some(listed) = table.desired.user(user) {
        if listed.admin && !person.is_name_verified {
            return Err(forbidden(
                "The provider does not say that your email address is verified, so it cannot open \
                 an admin's session; sign in by password, or set `oidc.user_claim` to another claim",
            ));
        }
        return Ok(None);
    }
    let credential = Credential::Unlisted { user: user.as_str().into(), roles: roles[..].into() };
    let mut kept = table.resolve(&credential).map(|who| who.roles.clone()).unwrap_or_default();
    if kept.is_empty() {
        return Err(forbidden(format!(
            "The provider knows you as `{user}`, by the claim `{}`, but this gateway has no such \
             user and no role for you; ask its admin to add you",
            oidc.user_claim
        )));
    }
    // A role of one of their other names may be defined later, and may deny something.
    let mut size = 0;
    for name in roles {
        size += name.len() + 3;
        if size <= MAX_GROUPS_SIZE && !kept.contains(name) {
            kept.push(name.clone());
        }
    }
    Ok(Some(kept))
}

fn login_failed(error: anyhow::Error) -> HttpError {
    match error.downcast::<AuthError>() {
        Ok(error) => error.into(),
        Err(error) => {
            tracing::info!("a sign-in through the identity provider failed: {error:#}");
            HttpError::new(StatusCode::BAD_GATEWAY, format!("The sign-in failed: {error:#}"))
        }
    }
}
