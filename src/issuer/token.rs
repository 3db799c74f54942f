//! The token endpoint, and revocation (RFC 7009).

use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::client_document::is_document_url;
use super::error::OAuthError;
use super::registration::registered_client;
use super::resource::endpoint_of;
use super::service::Issuer;
use crate::http::Params;
use crate::identity::{code_challenge, is_code_verifier};
use crate::state::{GrantTerms, PendingCode, RefreshError};
use crate::table::Table;

const ACCESS_TOKEN_LIFETIME: Duration = Duration::from_hours(1);
const SINGLE_FIELDS: [&str; 8] = [
    "grant_type",
    "client_id",
    "code",
    "code_verifier",
    "redirect_uri",
    "refresh_token",
    "resource",
    "token",
];

/// A form that was posted to either endpoint.
pub struct TokenRequest<'a> {
    pub table: &'a Table,
    /// The gateway's base URL.
    pub issuer: String,
    pub form: Params,
    /// From the form, or from the `Authorization` header.
    pub client_id: Option<String>,
}

impl Issuer {
    pub(super) async fn token(&self, request: &TokenRequest<'_>) -> Result<Value, OAuthError> {
        self.check_form(request)?;
        match request.field("grant_type")? {
            "authorization_code" => self.redeem_code(request).await,
            "refresh_token" => self.refresh(request).await,
            _ => Err(OAuthError::new(
                "unsupported_grant_type",
                "`grant_type` must be authorization_code or refresh_token",
            )),
        }
    }

    /// Either token ends its whole grant. One that is unknown is no error.
    pub(super) async fn revoke(&self, request: &TokenRequest<'_>) -> Result<(), OAuthError> {
        self.check_form(request)?;
        let Some(grant) = self.tokens.grant_of(request.field("token")?) else { return Ok(()) };
        request.check_client(&grant.terms)?;
        self.end_grant(&grant.terms, "its client signed out").await.map_err(OAuthError::not_stored)
    }

    pub async fn end_grant(&self, terms: &GrantTerms, why: &str) -> std::io::Result<()> {
        let GrantTerms { id, user, client, .. } = terms;
        tracing::info!("ended the grant of user `{user}` to `{}`: {why}", client.name);
        self.grants().end(*id).await
    }

    fn check_form(&self, request: &TokenRequest) -> Result<(), OAuthError> {
        if let Some(name) = request.form.find_repeated(&SINGLE_FIELDS) {
            return Err(OAuthError::invalid_request(format!(
                "The form has `{name}` more than once"
            )));
        }
        if let Some(id) = &request.client_id
            && !is_document_url(id)
            && registered_client(&self.tokens.signer, id).is_none()
        {
            // On this answer, clients register again.
            let error = OAuthError::new("invalid_client", "This client is not registered here");
            return Err(OAuthError { status: StatusCode::UNAUTHORIZED, ..error });
        }
        Ok(())
    }

    async fn redeem_code(&self, request: &TokenRequest<'_>) -> Result<Value, OAuthError> {
        if request.client_id.is_none() {
            return Err(OAuthError::invalid_request("The form has no `client_id`"));
        }
        let verifier = request.field("code_verifier")?;
        let Some(PendingCode { terms, challenge, is_used }) =
            self.codes.redeem(request.field("code")?)
        else {
            return Err(OAuthError::invalid_grant("The code is unknown or has expired"));
        };
        request.check_client(&terms)?;
        if !is_code_verifier(verifier) || code_challenge(verifier) != challenge {
            return Err(OAuthError::invalid_grant("`code_verifier` does not fit the code"));
        }
        // Only now, or whoever has seen a used code could end its grant.
        if is_used {
            let ended = self.end_grant(&terms, "its code was used twice").await;
            ended.map_err(OAuthError::not_stored)?;
            return Err(OAuthError::invalid_grant("The code has been used"));
        }
        let redirect_uri = request.form.get_non_empty("redirect_uri");
        if redirect_uri.is_some_and(|uri| uri != terms.client.redirect_uri) {
            return Err(OAuthError::invalid_grant("The code was sent to another `redirect_uri`"));
        }
        request.check_resource(&terms)?;
        let grant_ends = request.end_of(&terms)?;
        let grant = self.grants().create(terms).await.map_err(OAuthError::not_stored)?;
        tracing::info!("user `{}` signed in with `{}`", grant.terms.user, grant.terms.client.name);
        Ok(self.token_response(&grant.terms, 0, grant_ends))
    }

    async fn refresh(&self, request: &TokenRequest<'_>) -> Result<Value, OAuthError> {
        let token = request.field("refresh_token")?;
        let (grant, number) = self.tokens.verify_refresh_token(token).ok_or_else(sign_in_ended)?;
        request.check_client(&grant.terms)?;
        request.check_resource(&grant.terms)?;
        let grant_ends = request.end_of(&grant.terms)?;
        match self.grants().refresh(grant.clone(), number).await {
            Ok(newest) => Ok(self.token_response(&grant.terms, newest, grant_ends)),
            Err(RefreshError::Ended) => Err(sign_in_ended()),
            Err(RefreshError::Reused) => {
                let why = "an old refresh token was used again, so it may have been stolen";
                self.end_grant(&grant.terms, why).await.map_err(OAuthError::not_stored)?;
                Err(sign_in_ended())
            }
            Err(RefreshError::NotStored(error)) => Err(OAuthError::not_stored(error)),
        }
    }

    fn token_response(&self, terms: &GrantTerms, number: u64, grant_ends: Timestamp) -> Value {
        let now = Timestamp::now();
        let expires = grant_ends.min(now + ACCESS_TOKEN_LIFETIME);
        json!({
            "access_token": self.tokens.access_token(terms.id, expires),
            "token_type": "Bearer",
            "expires_in": expires.as_second() - now.as_second(),
            "refresh_token": self.tokens.refresh_token(terms.id, number),
        })
    }
}

impl TokenRequest<'_> {
    fn field(&self, name: &str) -> Result<&str, OAuthError> {
        let missing = || OAuthError::invalid_request(format!("The form has no `{name}`"));
        self.form.get_non_empty(name).ok_or_else(missing)
    }

    fn check_client(&self, terms: &GrantTerms) -> Result<(), OAuthError> {
        if self.client_id.as_ref().is_some_and(|id| *id != terms.client.id) {
            return Err(OAuthError::invalid_grant("It was issued to another client"));
        }
        Ok(())
    }

    fn check_resource(&self, terms: &GrantTerms) -> Result<(), OAuthError> {
        let Some(resource) = self.form.get_non_empty("resource") else { return Ok(()) };
        if endpoint_of(&self.table.desired.settings, &self.issuer, resource)? != terms.endpoint {
            let message = "The person agreed to another `resource`";
            return Err(OAuthError::new("invalid_target", message));
        }
        Ok(())
    }

    /// When the grant ends, by the live files. Fails if it does not hold now.
    fn end_of(&self, terms: &GrantTerms) -> Result<Timestamp, OAuthError> {
        // A file or a secret that cannot be read is not a user leaving.
        if self.table.desired.accounts.check_lasts(&terms.user).is_err() {
            return Err(OAuthError::unavailable("The gateway cannot tell whose account this is"));
        }
        let ends = self.table.holder_of(terms).and_then(|holder| holder.expires);
        ends.filter(|ends| *ends > Timestamp::now()).ok_or_else(sign_in_ended)
    }
}

fn sign_in_ended() -> OAuthError {
    OAuthError::invalid_grant("This sign-in has ended; sign in again")
}
