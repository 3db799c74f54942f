//! The cookie of a browser that has shown a user's key at `/connect/{server}`.
//!
//! It holds a [`KeyProof`], which counts on that server's page and at the end of a sign-in to that
//! server. A form's field would not come back with the provider's redirect.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response};

use super::key_proof::KeyProof;
use crate::admin::Admin;
use crate::admin::oauth::require_full_key;
use crate::http::{Cookie, cookie_values};
use crate::secret::Signer;
use crate::table::{Principal, Table};

/// Long enough to make a token at a provider, or to sign in there.
const LIFETIME: Duration = Duration::from_secs(30 * 60);

pub struct ConnectKey {
    proof: String,
}

impl ConnectKey {
    /// Each form carries this, to prove that it came from a page that had the cookie.
    pub fn csrf_token(&self, signer: &Signer) -> String {
        signer.sign(self.csrf_context().as_bytes(), b"")
    }

    pub fn verify_csrf_token(&self, signer: &Signer, token: &str) -> bool {
        signer.verify(self.csrf_context().as_bytes(), token.as_bytes()).is_some()
    }

    fn csrf_context(&self) -> String {
        format!("connect form of {}", self.proof)
    }
}

impl Admin {
    /// The request's cookie for `server`, and whose it is, while its key is good and does not narrow.
    pub(in crate::admin) fn current_connect_key(
        &self,
        table: &Table,
        headers: &HeaderMap,
        server: &str,
    ) -> Option<(ConnectKey, Arc<Principal>)> {
        let name = self.connect_cookie_name(server);
        cookie_values(headers, &name).find_map(|value| {
            let proof = str::from_utf8(value).ok()?;
            let key = KeyProof { signer: &self.gateway.signer, page: &name }.verify(proof)?;
            let principal = table.resolve(&key).ok()?;
            require_full_key(table, &principal).ok()?;
            Some((ConnectKey { proof: proof.into() }, principal))
        })
    }

    /// Takes the key's SHA-256, or `None` to remove the cookie.
    pub(in crate::admin) fn set_connect_key(
        &self,
        key: Option<[u8; 32]>,
        server: &str,
        request_headers: &HeaderMap,
        response: &mut Response<Bytes>,
    ) {
        let name = self.connect_cookie_name(server);
        let proofs = KeyProof { signer: &self.gateway.signer, page: &name };
        let (value, max_age) = match key {
            Some(key) => (proofs.issue(key, LIFETIME), LIFETIME),
            None => (String::new(), Duration::ZERO),
        };
        let cookie = Cookie { name: &name, value: &value, path: "/", max_age };
        cookie.set(&self.desired().settings, request_headers, response);
    }

    fn connect_cookie_name(&self, server: &str) -> String {
        self.cookie_name(&format!("remora_connect_{server}"), &self.desired().settings)
    }
}
