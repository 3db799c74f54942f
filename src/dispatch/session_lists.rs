//! A caller's lists, where servers with `isolation: session` list something else in each session.
//!
//! The table has the entries of all of a user's sessions, so those of the others are left out here.

use super::caller::Caller;
use super::connect::hints;
use super::search;
use crate::protocol::{Feature, Json, Listing, Peer};
use crate::table::{ClientKind, Entry, ListFingerprints, Scope, fingerprints_of, render_list};

/// Rendering an entry takes about as long as parsing this many bytes.
const WORK_PER_ENTRY: usize = 256;

impl Caller {
    /// The entries of one list, as a JSON array.
    pub(super) async fn list(&self, listing: Listing, peer: &Peer) -> Json {
        let client = ClientKind { is_modern: peer.revision.is_modern(), has_apps: self.has_apps };
        if !self.has_session_lists() {
            return self.table.list(&self.principal, &self.scope, listing, client);
        }
        peer.memory.before_work(self.table.entries.len() * WORK_PER_ENTRY).await;
        let entries = self.listed_in_session().filter(|entry| entry.listing == listing);
        render_list(entries, &self.scope, client)
    }

    /// Compared between two tables, these tell whether to send `list_changed`.
    pub(super) fn list_fingerprints(&self) -> ListFingerprints {
        let mut fingerprints = self.fingerprints_of_entries();
        fingerprints[Feature::Tools as usize] ^= hints::fingerprint(self);
        fingerprints
    }

    fn fingerprints_of_entries(&self) -> ListFingerprints {
        if self.scope == Scope::Search {
            return search::fingerprints(self);
        }
        if !self.has_session_lists() {
            return self.table.list_fingerprints(&self.principal, &self.scope, self.has_apps);
        }
        fingerprints_of(self.listed_in_session(), &self.scope, self.has_apps)
    }

    fn has_session_lists(&self) -> bool {
        self.reachable_groups().any(|group| self.session_lists(group).is_some())
    }

    fn listed_in_session(&self) -> impl Iterator<Item = &Entry> {
        self.table.listed(&self.principal, &self.scope).filter(|entry| self.is_in_session(entry))
    }
}
