//! Which of the gateway's endpoints a client's `resource` names (RFC 8707).

use url::Url;

use super::error::OAuthError;
use crate::config::Settings;
use crate::front::Endpoint;
use crate::protocol::clip;

/// The name after `/mcp/` or `/sse/`. `None` for the gateway as a whole.
pub fn endpoint_of(
    settings: &Settings,
    issuer: &str,
    resource: &str,
) -> Result<Option<String>, OAuthError> {
    let refusal = || {
        let message = format!(
            "The client asks for `{}`, which is not this gateway; give it {issuer}{}, or correct \
             `public_url`",
            clip(resource),
            settings.http_path
        );
        OAuthError::new("invalid_target", message)
    };
    let (Ok(own), Ok(url)) = (Url::parse(issuer), Url::parse(resource)) else {
        return Err(refusal());
    };
    let prefix = own.path().trim_end_matches('/');
    let is_own = url.origin() == own.origin() && url.fragment().is_none();
    match url.path().strip_prefix(prefix).filter(|_| is_own).ok_or_else(refusal)? {
        "" | "/" => Ok(None),
        path => Ok(Endpoint::find(settings, path).ok_or_else(refusal)?.server.map(String::from)),
    }
}
