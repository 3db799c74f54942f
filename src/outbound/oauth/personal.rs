//! The files that hold each user's own sign-ins, so that they can be erased with the user.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use url::Url;

use super::profile::{Profile, ResourceKind};
use crate::config::{Auth, Desired, HttpOptions, Runtime, ServerKind};
use crate::secret::Secret;

/// By user, the ids of the sign-ins that they could have with these settings.
pub fn personal_sign_ins(desired: &Desired) -> BTreeMap<&str, BTreeSet<String>> {
    let mut by_user = BTreeMap::<_, BTreeSet<_>>::new();
    let mut add = |user, id| {
        if let (Some(user), Some(id)) = (user, id) {
            by_user.entry(user).or_default().insert(id);
        }
    };
    for server in &desired.servers {
        match &server.kind {
            ServerKind::Mcp(launches) => {
                for (user, launch) in launches.copies() {
                    if let Runtime::Remote { url } = &launch.runtime {
                        add(user, sign_in_id(Some(url), &launch.http, ResourceKind::Mcp));
                    }
                }
            }
            ServerKind::OpenApi(apis) => {
                for (user, api) in apis.copies() {
                    add(user, sign_in_id(api.base_url.as_ref(), &api.http, ResourceKind::Backend));
                }
            }
        }
    }
    for (user, backend) in desired.tools.iter().flat_map(|tool| tool.backend.copies()) {
        add(user, sign_in_id(Some(&backend.url), &backend.http, ResourceKind::Backend));
    }
    by_user
}

fn sign_in_id(
    url: Option<&Secret>,
    options: &Arc<HttpOptions>,
    kind: ResourceKind,
) -> Option<String> {
    let Auth::OAuth(settings) = &options.auth else { return None };
    if settings.user.is_none() || settings.client_credentials {
        return None;
    }
    // With `token_url`, a backend's own URL is no part of the id, so any will do.
    let url = url.map(Secret::expose).or(settings.token_url.as_deref())?;
    Some(Profile::new(&Url::parse(url).ok()?, settings, options, kind).id())
}
