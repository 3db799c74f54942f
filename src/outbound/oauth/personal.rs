//! The files that hold each user's own sign-ins, so that they can be erased with the user.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use url::Url;

use super::profile::{Profile, ResourceKind};
use crate::config::{Auth, Desired, HttpOptions, PersonalCredentials, Runtime, ServerKind};
use crate::secret::Secret;

/// By user, the ids of the sign-ins that they could have with these settings.
pub fn personal_sign_ins(desired: &Desired) -> BTreeMap<&str, BTreeSet<String>> {
    let mut by_user = BTreeMap::<_, BTreeSet<_>>::new();
    let mut seen = HashSet::new();
    for (url, credentials, kind) in personal_settings(desired) {
        // Many tools come to the same sign-in, which shows before any user's secrets are filled in.
        let Some(with_blanks) = sign_in_id(url, &credentials.http, kind) else { continue };
        if !seen.insert((with_blanks, Arc::as_ptr(&credentials.holders))) {
            continue;
        }
        for (name, user) in credentials.holders.iter() {
            let id = sign_in_id(url, &credentials.http_for(user), kind);
            by_user.entry(&**name).or_default().extend(id);
        }
    }
    by_user
}

fn personal_settings(
    desired: &Desired,
) -> Vec<(Option<&Secret>, &PersonalCredentials, ResourceKind)> {
    let mut all = Vec::new();
    for server in &desired.servers {
        match &server.kind {
            ServerKind::Mcp(launch) => {
                if let Some(launch) = launch.per_user()
                    && let Runtime::Remote { url } = &launch.with_blanks().runtime
                {
                    all.push((Some(url), &**launch.credentials(), ResourceKind::Mcp));
                }
            }
            ServerKind::OpenApi(api) => {
                if let Some(api) = api.per_user() {
                    let url = api.with_blanks().base_url.as_ref();
                    all.push((url, &**api.credentials(), ResourceKind::Backend));
                }
            }
        }
    }
    for backend in desired.tools.iter().filter_map(|tool| tool.backend.per_user()) {
        let url = &backend.with_blanks().url;
        all.push((Some(url), &**backend.credentials(), ResourceKind::Backend));
    }
    all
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
