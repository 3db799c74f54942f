//! The entries that a principal sees, and the lists that have been rendered from them.

use std::collections::BTreeSet;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::scope::Scope;
use crate::protocol::{Feature, Json, Listing};

/// Shared by all principals who see the same entries, so that their lists are rendered once.
pub struct View {
    /// By index in the table.
    pub visible: Arc<FixedBitSet>,
    /// Those whose name at `/mcp` another of the user's own entries has.
    pub shadowed: BTreeSet<usize>,
    pub lists: Mutex<HashMap<ListKey, Json>>,
    /// By route, and by whether the client has MCP Apps.
    pub fingerprints: Mutex<HashMap<(Scope, bool), ListFingerprints>>,
}

#[derive(PartialEq, Eq, Hash)]
pub struct ListKey {
    pub scope: Scope,
    pub listing: Listing,
    pub client: ClientKind,
}

/// What a client's lists depend on, beside its rights and its route.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ClientKind {
    pub is_modern: bool,
    pub has_apps: bool,
}

impl ClientKind {
    /// A model that is shown definitions as they are, with no client to translate for.
    pub const MODEL: Self = Self { is_modern: true, has_apps: false };
    /// A client that needs nothing translated or left out.
    pub const FULL: Self = Self { is_modern: true, has_apps: true };
}

/// For each [`Feature`], a number that changes when its lists do.
pub type ListFingerprints = [u64; Feature::ALL.len()];
