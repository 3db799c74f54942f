//! A client, and the metadata (RFC 7591) in which it describes itself.

use serde::{Deserialize, Serialize};

use crate::util::is_invisible;

/// In bytes. A longer name is cut, so that it cannot push the rest of the consent page out of view.
const MAX_NAME_SIZE: usize = 80;

/// Its JSON is the payload of a registered client's id.
#[derive(Clone, Serialize, Deserialize)]
pub struct Client {
    /// Anybody can choose any.
    pub name: String,
    #[serde(rename = "uris")]
    pub(super) redirect_uris: Vec<String>,
    /// The host of its metadata document, which is all that vouches for it.
    #[serde(skip)]
    pub publisher: Option<String>,
}

/// What Remora reads of a registration or a document. Clients list more than Remora has, so it takes
/// what fits.
#[derive(Deserialize)]
pub struct ClientMetadata {
    pub client_id: Option<String>,
    client_name: Option<String>,
    pub redirect_uris: Option<Vec<String>>,
    grant_types: Option<Vec<String>>,
    response_types: Option<Vec<String>>,
    token_endpoint_auth_method: Option<String>,
    token_endpoint_auth_methods_supported: Option<Vec<String>>,
}

impl ClientMetadata {
    pub fn name(&self) -> Option<String> {
        let words: Vec<_> = self.client_name.as_deref()?.split_whitespace().collect();
        let mut name = words.join(" ").replace(|c: char| c.is_control() || is_invisible(c), "");
        name.truncate(name.floor_char_boundary(MAX_NAME_SIZE));
        if name.is_empty() { None } else { Some(name) }
    }

    pub fn uses_code_flow(&self) -> bool {
        let includes = |list: &Option<Vec<String>>, wanted| {
            list.as_ref().is_none_or(|list| list.is_empty() || list.iter().any(|it| it == wanted))
        };
        includes(&self.grant_types, "authorization_code") && includes(&self.response_types, "code")
    }

    pub fn can_be_public(&self) -> bool {
        let mut others = self.token_endpoint_auth_methods_supported.iter().flatten();
        match &self.token_endpoint_auth_method {
            Some(method) => method == "none" || others.any(|method| method == "none"),
            None => others.clone().next().is_none() || others.any(|method| method == "none"),
        }
    }
}
