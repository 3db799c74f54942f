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
    pub fingerprints: Mutex<HashMap<Scope, ListFingerprints>>,
}

#[derive(PartialEq, Eq, Hash)]
pub struct ListKey {
    pub scope: Scope,
    pub listing: Listing,
    pub is_modern: bool,
}

/// For each [`Feature`], a number that changes when its lists do.
pub type ListFingerprints = [u64; Feature::ALL.len()];
