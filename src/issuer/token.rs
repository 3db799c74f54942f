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
use crate::state::{Bearer, GrantTerms, PendingCode, Recipient, RefreshError};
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
        let Some(id) = self.tokens.grant_of(request.field("token")?) else { return Ok(()) };
        let ended = match self.grants().get_latest(id).await.map_err(OAuthError::not_stored)? {
            Some(grant) => {
                request.check_client(&grant.terms)?;
                self.end_grant(&grant.terms, "its client signed out").await
            }
            // Its file may be left from a removal or a read that failed.
            None => self.grants().end(id).await,
        };
        ended.map_err(OAuthError::not_stored)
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
        let code = request.field("code")?;
        self.grants().state.catch_up().await.map_err(OAuthError::not_stored)?;
        let Some(PendingCode { terms, challenge, .. }) = self.codes.get(code) else {
            return Err(OAuthError::invalid_grant("The code is unknown or has expired"));
        };
        request.check_client(&terms)?;
        if !is_code_verifier(verifier) || code_challenge(verifier) != challenge {
            return Err(OAuthError::invalid_grant("`code_verifier` does not fit the code"));
        }
        let redirect_uri = request.form.get_non_empty("redirect_uri");
        if redirect_uri.is_some_and(|uri| uri != terms.client.redirect_uri) {
            return Err(OAuthError::invalid_grant("The code was sent to another `redirect_uri`"));
        }
        request.check_resource(&terms)?;
        let grant_ends = request.end_of(&terms)?;

        // Only a request that is right in all else counts, or whoever has seen a code could spoil it.
        let is_first_use = self.codes.count_use(code).await.map_err(OAuthError::not_stored)? == 1;
        if is_first_use && let Err(error) = self.create_grant(request.table, &terms).await {
            self.codes.take_use_back(code).await;
            return Err(OAuthError::not_stored(error));
        }
        // The second use may have come while the grant was being made.
        if self.codes.get(code).is_some_and(|code| code.uses > 1) {
            let ended = self.end_grant(&terms, "its code was used twice").await;
            ended.map_err(OAuthError::not_stored)?;
        }
        if !is_first_use {
            return Err(OAuthError::invalid_grant("The code has been used"));
        }
        Ok(self.token_response(&terms, 0, grant_ends))
    }

    async fn create_grant(&self, table: &Table, terms: &GrantTerms) -> std::io::Result<()> {
        let key = table.holder_of(terms).and_then(|holder| holder.key);
        let heir = Recipient {
            user: &terms.user,
            account: terms.account,
            bearer: Bearer::of(terms),
            key: key.as_deref(),
            client: Some(&terms.client.id),
        };
        self.marks.inherit(&heir).await?;
        self.grants().create(terms.clone()).await?;
        tracing::info!("user `{}` signed in with `{}`", terms.user, terms.client.name);
        Ok(())
    }

    async fn refresh(&self, request: &TokenRequest<'_>) -> Result<Value, OAuthError> {
        let token = request.field("refresh_token")?;
        let (id, number) = self.tokens.verify_refresh_token(token).ok_or_else(sign_in_ended)?;
        let grant = self.grants().get_latest(id).await.map_err(OAuthError::not_stored)?;
        let grant = grant.ok_or_else(sign_in_ended)?;
        request.check_client(&grant.terms)?;
        request.check_resource(&grant.terms)?;
        let grant_ends = request.end_of(&grant.terms)?;
        match self.grants().refresh(id, number).await {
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
        let Some(holder) = self.table.holder_of(terms) else {
            if self.table.desired.may_have_lost_credential(&terms.user) {
                let message = "A file or a secret of this user's cannot be read; see the log";
                return Err(OAuthError::unavailable(message));
            }
            return Err(sign_in_ended());
        };
        // A token's expiry is in whole seconds.
        let now = Timestamp::now().as_second();
        holder.expires.filter(|ends| ends.as_second() > now).ok_or_else(sign_in_ended)
    }
}

fn sign_in_ended() -> OAuthError {
    OAuthError::invalid_grant("This sign-in has ended; sign in again")
}
