//! Turns a server's 401 or 403 into an error that says how to get a better token.

use anyhow::Result;
use http::header::WWW_AUTHENTICATE;
use http::{HeaderMap, StatusCode};
use rmcp::transport::auth::WWWAuthenticateParams;

use super::account::Account;
use super::profile::Profile;
use super::sign_in::SignIn;
use crate::protocol::CallError;

/// The error for a response which says that the sign-in is not good enough. `None` for any other.
///
/// The scopes that it asks for are saved, so that the next login requests them.
pub async fn rejection_error(
    account: &Account,
    status: StatusCode,
    headers: &HeaderMap,
) -> Option<CallError> {
    let profile = &account.profile;
    let problem = match status {
        StatusCode::UNAUTHORIZED if profile.is_mcp() => "refuses even a new token".to_owned(),
        StatusCode::FORBIDDEN => {
            let scopes = missing_scopes(profile, headers)?;
            if !profile.settings.client_credentials
                && let Err(error) = save_scopes(account, &scopes).await
            {
                return Some(account.token_error(&error));
            }
            format!("wants the scope `{}`", account.sanitize(&scopes))
        }
        _ => return None,
    };
    let advice = if profile.settings.client_credentials {
        "check auth.scopes and the client's rights".to_owned()
    } else {
        format!("run {}", profile.login_command())
    };
    let server = &profile.settings.server;
    Some(CallError::unsent(format!("{server} {problem}; {advice}")).with_status(status.as_u16()))
}

/// The space-separated scopes of the first `insufficient_scope` challenge.
fn missing_scopes(profile: &Profile, headers: &HeaderMap) -> Option<String> {
    let challenge = headers
        .get_all(WWW_AUTHENTICATE)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .map(|value| WWWAuthenticateParams::parse(value, &profile.url))
        .find(WWWAuthenticateParams::is_insufficient_scope)?;
    challenge.scope
}

async fn save_scopes(account: &Account, scopes: &str) -> Result<()> {
    let _lock = account.vault.lock().await?;
    let Some(stored) = account.vault.read()? else { return Ok(()) };
    let mut sign_in = SignIn::clone(&stored);
    sign_in.add_scopes(scopes.split_whitespace());
    if sign_in.scopes != stored.scopes {
        account.vault.save(sign_in).await?;
    }
    Ok(())
}
