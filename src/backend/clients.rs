//! Which HTTP client, and so whose credentials, a call goes out with.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::config::Resolved;
use crate::outbound::Client;
use crate::protocol::CallError;

/// A tool's clients. Where one could not be made, its error is kept and fails each call.
#[derive(Clone)]
pub enum ToolClients {
    Shared(Result<Client, CallError>),
    /// By user name. A user who has no credential has no entry.
    PerUser(Arc<BTreeMap<String, Result<Client, CallError>>>),
}

impl ToolClients {
    /// Calls `make_client` once for the shared settings, or once for each user's.
    pub fn new<T>(
        resolved: &Resolved<T>,
        make_client: impl Fn(&T) -> Result<Client, CallError>,
    ) -> Self {
        match resolved {
            Resolved::Disabled(reason) => Self::Shared(Err(CallError::gateway(reason))),
            Resolved::Shared(settings) => Self::Shared(make_client(settings)),
            Resolved::PerUser(users) => {
                let clients =
                    users.iter().map(|(user, settings)| (user.clone(), make_client(settings)));
                Self::PerUser(Arc::new(clients.collect()))
            }
        }
    }

    pub fn for_user(&self, user: Option<&str>) -> Result<&Client, CallError> {
        let client = match self {
            Self::Shared(client) => client,
            Self::PerUser(users) => user.and_then(|user| users.get(user)).ok_or_else(|| {
                CallError::gateway("this tool needs a user with a credential of their own")
            })?,
        };
        client.as_ref().map_err(CallError::clone)
    }
}
