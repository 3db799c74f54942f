//! Keeping a user's replaced credential hidden, although they may not have called with it yet.
//!
//! A hider remembers what it knew before its last change, but a user has none until they call. So
//! one is made for each user whose credentials a reload changes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::config::{Desired, PersonalCredentials};
use crate::secret::{Hider, Hiders};

#[derive(Default)]
pub struct ReplacedCredentials {
    /// By server and user.
    hiders: HashMap<(String, String), Vec<Hider>>,
}

impl ReplacedCredentials {
    pub fn remember(&mut self, before: &Desired, after: &Desired, hiders: &Hiders) {
        let old_credentials = before.personal_credentials();
        let new_credentials = after.personal_credentials();
        let changed_users = before.users_with_other_values(after);
        for (&server, old) in &old_credentials {
            let Some(new) = new_credentials.get(server) else { continue };
            let kept: HashSet<_> = new.iter().map(|credentials| credentials.to_hide()).collect();
            let mut users = changed_users.clone();
            for replaced in old.iter().filter(|old| !kept.contains(&old.to_hide())) {
                users.extend(replaced.holders.keys().map(Arc::as_ref));
            }
            for user in users {
                let hiders_of = |all: &[&Arc<PersonalCredentials>]| -> Vec<_> {
                    let own = all.iter().filter_map(|credentials| credentials.to_hide_from(user));
                    own.map(|credentials| hiders.get(&credentials)).collect()
                };
                // The old ones are in use while the new ones are added, and so are remembered.
                let in_use = hiders_of(old);
                if !in_use.is_empty() {
                    self.hiders.insert((server.into(), user.into()), hiders_of(new));
                }
            }
        }
        self.hiders.retain(|(server, user), _| {
            let mut credentials = new_credentials.get(server.as_str()).into_iter().flatten();
            credentials.any(|credentials| credentials.is_held_by(Some(user)))
        });
    }
}
