//! Signing a person in through the identity provider: OpenID Connect's code flow, as its client.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Request;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use serde::Deserialize;
use serde_json::Value;
use url::Url;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::error::quote;
use super::jwt::Claims;
use super::oidc::TokenVerifier;
use super::pkce::code_challenge;
use super::provider_metadata::ProviderMetadata;
use crate::config::OidcClient;
use crate::secret::hash_key;
use crate::table::Token;

const DEFAULT_SCOPES: &str = "openid profile email";

/// One browser's sign-in. Remora keeps nothing of it meanwhile.
pub struct ProviderLogin<'a> {
    pub(super) verifier: &'a TokenVerifier,
    pub(super) client: &'a OidcClient,
    pub(super) attempt: LoginAttempt<'a>,
}

#[derive(Clone, Copy)]
pub struct LoginAttempt<'a> {
    /// Random, and held by the browser that began. The state, the nonce and PKCE's verifier all
    /// come from it, so no other browser can finish.
    pub secret: &'a str,
    pub redirect_uri: &'a str,
}

impl LoginAttempt<'_> {
    pub fn state(&self) -> String {
        self.derive("state")
    }

    fn derive(&self, purpose: &str) -> String {
        hash_key(&format!("{purpose} {}", self.secret))
    }
}

/// Who the provider says that a person is.
pub struct ProviderPerson {
    pub claims: Token,
    /// False for a name that is an email address, if the provider does not say that it has checked it.
    pub is_name_verified: bool,
}

#[derive(Default, Deserialize)]
struct TokenReply {
    id_token: Option<String>,
    access_token: Option<String>,
    error: Option<String>,
}

impl ProviderLogin<'_> {
    pub async fn authorization_url(&self) -> Result<Url> {
        let metadata = self.verifier.metadata.get().await?;
        let mut scopes = self.verifier.settings().scopes.join(" ");
        if scopes.is_empty() {
            scopes = DEFAULT_SCOPES.into();
        } else if !scopes.split(' ').any(|scope| scope == "openid") {
            scopes.insert_str(0, "openid ");
        }
        let mut url = metadata.authorization_url()?;
        url.query_pairs_mut().extend_pairs([
            ("response_type", "code"),
            ("client_id", &self.client.id),
            ("redirect_uri", self.attempt.redirect_uri),
            ("scope", &scopes),
            ("state", &self.attempt.state()),
            ("nonce", &self.attempt.derive("nonce")),
            ("code_challenge", &code_challenge(&self.attempt.derive("verifier"))),
            ("code_challenge_method", "S256"),
        ]);
        Ok(url)
    }

    /// `issuer` is the `iss` that came with the code.
    pub async fn finish(&self, code: &str, issuer: Option<&str>) -> Result<ProviderPerson> {
        let metadata = self.verifier.metadata.get().await?;
        let is_from_provider = match issuer {
            Some(issuer) => issuer == metadata.issuer,
            None => !metadata.authorization_response_iss_parameter_supported,
        };
        ensure!(is_from_provider, "the answer does not name oidc.issuer as its sender");

        let reply = self.redeem(&metadata, code).await?;
        let id_token = reply.id_token.context("the provider sent no ID token")?;
        let mut claims = self.verifier.signed_claims(&id_token).await?;
        self.check_id_token(&claims)?;
        // Some providers keep addresses and groups out of the ID token.
        let is_named_by_email = self.verifier.settings().user_claim == "email";
        let lacks_flag = is_named_by_email && !claims.contains_key("email_verified");
        if (lacks_flag || self.verifier.lacks_claim(&claims))
            && let (Some(url), Some(token)) = (&metadata.userinfo_endpoint, &reply.access_token)
        {
            let more = self.user_info(url, token).await?;
            ensure!(more.get("sub") == claims.get("sub"), "its user info is of another person");
            for (name, value) in more {
                claims.entry(name).or_insert(value);
            }
        }
        let is_email_verified =
            claims.get("email_verified").is_some_and(|it| it == true || it == "true");
        let is_name_verified = !is_named_by_email || is_email_verified;
        Ok(ProviderPerson { claims: self.verifier.read_token(&claims)?, is_name_verified })
    }

    async fn redeem(&self, metadata: &ProviderMetadata, code: &str) -> Result<TokenReply> {
        let request = self.token_request(metadata, code)?;
        let response = self.verifier.metadata.transport()?.send(request).await?;
        let reply: TokenReply = serde_json::from_slice(response.body()).unwrap_or_default();
        if !response.status().is_success() {
            let error = reply.error.unwrap_or_else(|| response.status().to_string());
            bail!(
                "the provider refused the code with {}; if it always does, check oidc.client_id \
                 and oidc.client_secret",
                quote(&error)
            );
        }
        Ok(reply)
    }

    fn token_request(&self, metadata: &ProviderMetadata, code: &str) -> Result<Request<Vec<u8>>> {
        let mut request = Request::post(&metadata.token_endpoint)
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(ACCEPT, "application/json");
        let mut form = Serializer::new(String::new());
        form.extend_pairs([
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", self.attempt.redirect_uri),
            ("code_verifier", &self.attempt.derive("verifier")),
            ("client_id", &self.client.id),
        ]);
        if let Some(secret) = &self.client.secret {
            if metadata.wants_secret_in_form() {
                form.append_pair("client_secret", secret.expose());
            } else {
                let encode = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
                let pair = format!("{}:{}", encode(&self.client.id), encode(secret.expose()));
                request = request
                    .header(AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(pair)));
            }
        }
        Ok(request.body(form.finish().into_bytes())?)
    }

    /// OpenID Connect Core, section 3.1.3.7. The signature and the issuer have been checked.
    fn check_id_token(&self, claims: &Claims) -> Result<()> {
        let id = self.client.id.as_str();
        let names_client = match claims.get("aud") {
            Some(Value::Array(all)) => all.iter().any(|audience| audience == id),
            audience => audience.is_some_and(|audience| audience == id),
        };
        let is_for_client = names_client && claims.get("azp").is_none_or(|party| party == id);
        ensure!(is_for_client, "the ID token is for another client than oidc.client_id");
        let nonce = claims.get("nonce").and_then(Value::as_str);
        ensure!(nonce == Some(&self.attempt.derive("nonce")), "the ID token is of another sign-in");
        Ok(())
    }

    async fn user_info(&self, url: &str, token: &str) -> Result<Claims> {
        let request = Request::get(url)
            .header(AUTHORIZATION, format!("Bearer {token}"))
            .header(ACCEPT, "application/json")
            .body(Vec::new())?;
        let response = self.verifier.metadata.transport()?.send(request).await?;
        ensure!(response.status().is_success(), "its user info answered {}", response.status());
        serde_json::from_slice(response.body()).context("its user info is not plain JSON")
    }
}
