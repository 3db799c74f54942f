//! How a client reaches the gateway, and how it says whose it is.

use percent_encoding::utf8_percent_encode;

use crate::config::Settings;
use crate::util::COMPONENT;

pub enum ClientTransport {
    Http {
        url: String,
        auth: ClientAuth,
    },
    /// The client starts a stdio instance of its own.
    Stdio {
        program: String,
        arguments: Vec<String>,
        /// What that instance needs of the client's environment.
        variables: Vec<String>,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum ClientAuth {
    Nothing,
    Key,
    /// It finds `oauth_server`, or the `oidc` provider, by itself. A key would keep it from that.
    SignIn,
}

impl ClientTransport {
    /// To the endpoint of one server, or of all of them.
    pub fn http(settings: &Settings, base: &str, server: Option<&str>, needs_key: bool) -> Self {
        let url = match server {
            Some(server) => {
                format!("{base}{}/{}", settings.http_path, utf8_percent_encode(server, COMPONENT))
            }
            None => format!("{base}{}", settings.http_path),
        };
        // A client only signs in once it is refused, and with `anonymous` it never is.
        let signs_in = settings.takes_tokens() && settings.anonymous.is_none();
        let auth = match (needs_key, signs_in) {
            (false, _) => ClientAuth::Nothing,
            (true, true) => ClientAuth::SignIn,
            (true, false) => ClientAuth::Key,
        };
        Self::Http { url, auth }
    }

    pub fn auth(&self) -> ClientAuth {
        match self {
            Self::Http { auth, .. } => *auth,
            Self::Stdio { .. } => ClientAuth::Nothing,
        }
    }
}
