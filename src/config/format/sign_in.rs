//! The `oauth_server` and `oidc` sections.

use std::borrow::Cow;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::collection::List;
use super::key_rules::requires_one_of;
use super::read::Read;
use super::value::{Setting, Template};
use crate::config::context::Load;
use crate::config::yaml::{Node, Text};

section! {
    /// Remora's own OAuth server.
    #[schemars(rename = "OAuthServer")]
    OAuthServerEntry, "`oauth_server`" {
        /// The only addresses that clients may return to, with `*` as a wildcard. Default: any.
        allowed_redirects: Option<List<Text>>,
        /// Hosts on a private network whose clients' metadata documents may be fetched, as `HOST` or
        /// `HOST:PORT`.
        private_hosts: Option<List<Template>>,
        /// How long a client stays signed in. Default `30d`.
        sign_in_lifetime: Option<Setting<Duration>>,
    }
}

/// `true`, `false`, or the settings.
pub enum OAuthServerSwitch {
    Plain(bool),
    With(Box<OAuthServerEntry>),
}

impl Read for OAuthServerSwitch {
    fn read(node: &Node, label: &str, load: &mut Load) -> Option<Self> {
        if node.is_map() {
            return Some(Self::With(Box::new(OAuthServerEntry::read(node, label, load)?)));
        }
        Some(Self::Plain(Setting::<bool>::read(node, label, load)?.0))
    }
}

impl JsonSchema for OAuthServerSwitch {
    fn schema_name() -> Cow<'static, str> {
        "OAuthServerOrSwitch".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let switch = generator.subschema_for::<Setting<bool>>();
        json_schema!({"anyOf": [switch, generator.subschema_for::<OAuthServerEntry>()]})
    }
}

section! {
    /// An OpenID Connect provider.
    #[schemars(rename = "Oidc", extend("allOf" = [requires_one_of(&["client_id", "audience"])]))]
    OidcEntry, "`oidc`" {
        /// The provider's URL, exactly as its tokens give it in `iss`.
        issuer: Template,
        /// Remora's id at the provider. With it, people sign in there for the console and for clients.
        client_id: Option<Template>,
        /// The secret of `client_id`, usually as a reference.
        client_secret: Option<Template>,
        /// With it, clients may send the provider's own tokens, which must have this in `aud`.
        audience: Option<Template>,
        /// The claim that names a user. Default `sub`.
        user_claim: Option<Text>,
        /// The claim that gives roles to people whom no file lists.
        roles_claim: Option<Text>,
        /// The scopes to ask the provider for. Default for `client_id`: `openid profile email`.
        scopes: Option<List<Text>>,
    }
}
