//! A grant: one client's sign-in for one user.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI64};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::record::{Files, Owner, Record};
use super::rotation::Rotation;
use crate::store::AccountNumber;
use crate::util::random_bytes;

/// It is no secret: tokens are signed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GrantId(pub [u8; 16]);

impl GrantId {
    pub fn random() -> Self {
        Self(random_bytes())
    }

    pub fn parse(text: &str) -> Option<Self> {
        Some(Self(u128::from_str_radix(text, 16).ok()?.to_be_bytes()))
    }
}

impl fmt::Display for GrantId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

/// What a person agreed to. It holds no rights, which always come from the live files.
///
/// The field names here and below are the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub struct GrantTerms {
    pub id: GrantId,
    pub user: String,
    pub account: AccountNumber,
    pub signed_in_by: SignedInBy,
    pub client: GrantedClient,
    /// The name after `/mcp/`, if its tokens are for that endpoint alone.
    pub endpoint: Option<String>,
    pub narrowing: Narrowing,
    pub created: Timestamp,
    /// The files may bring this forward.
    pub expires: Timestamp,
}

/// How the person showed who they are. The grant holds only while that still would.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SignedInBy {
    /// With a digest of the password's hash.
    Password(String),
    /// With the key's SHA-256, as the files have it.
    Key([u8; 32]),
    Provider {
        /// A digest of the settings that say which user a person is.
        settings: String,
        /// Set if no file listed the user.
        unlisted: Option<Unlisted>,
    },
}

/// What the provider has said of somebody whom no file lists.
#[derive(Clone, Serialize, Deserialize)]
pub struct Unlisted {
    pub roles: Vec<String>,
    /// When it said so.
    pub since: Timestamp,
}

impl Unlisted {
    /// Only the provider knows when they leave or lose a role, so it is asked again daily.
    pub fn expires(&self) -> Timestamp {
        self.since.checked_add(SignedDuration::from_hours(24)).unwrap_or(self.since)
    }
}

impl SignedInBy {
    pub fn unlisted(&self) -> Option<&Unlisted> {
        match self {
            Self::Provider { unlisted, .. } => unlisted.as_ref(),
            Self::Password(_) | Self::Key(_) => None,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct GrantedClient {
    pub id: String,
    /// What the client calls itself.
    pub name: String,
    pub redirect_uri: String,
}

/// The part of their rights that the person gave the client.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Narrowing {
    /// Empty for all of them.
    pub servers: Vec<String>,
    pub read_only: bool,
}

pub struct Grant {
    pub terms: GrantTerms,
    /// In Unix seconds.
    last_used: AtomicI64,
    /// For those who still hold it, such as an open stream.
    has_ended: AtomicBool,
}

/// A grant, which stays the same value through its refreshes, and the state of those.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "StoredGrant", into = "StoredGrant")]
pub(super) struct GrantRecord {
    pub grant: Arc<Grant>,
    pub rotation: Rotation,
}

/// No token is in it, nor anything to make one from.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredGrant {
    pub terms: GrantTerms,
    pub rotation: Rotation,
    pub last_used: Timestamp,
}

impl From<StoredGrant> for GrantRecord {
    fn from(StoredGrant { terms, rotation, last_used }: StoredGrant) -> Self {
        let last_used = AtomicI64::new(last_used.as_second());
        Self { grant: Arc::new(Grant { terms, last_used, has_ended: false.into() }), rotation }
    }
}

impl From<GrantRecord> for StoredGrant {
    fn from(GrantRecord { grant, rotation }: GrantRecord) -> Self {
        Self { terms: grant.terms.clone(), rotation, last_used: grant.last_used() }
    }
}

impl Record for GrantRecord {
    const KIND: &str = "grants";
    const FILES: Files = Files::Plain;

    fn id(&self) -> String {
        self.grant.terms.id.to_string()
    }

    /// It is kept until then even while the files do not bear it out: a dropped include and its
    /// revert must cost nobody their sign-ins.
    fn expires(&self) -> Option<Timestamp> {
        Some(self.grant.terms.expires)
    }

    fn owner(&self) -> Option<Owner<'_>> {
        let terms = &self.grant.terms;
        Some(Owner { user: &terms.user, account: terms.account, since: terms.created })
    }

    fn take_over(&mut self, earlier: &Self) {
        earlier.grant.last_used.fetch_max(self.grant.last_used.load(Relaxed), Relaxed);
        self.grant = earlier.grant.clone();
    }
}

impl Grant {
    pub fn has_ended(&self) -> bool {
        self.has_ended.load(SeqCst)
    }

    /// Returns whether that is new.
    pub(super) fn mark_ended(&self) -> bool {
        !self.has_ended.swap(true, SeqCst)
    }

    /// It is stored with each refresh, so a restart sets it back by an hour at most.
    pub fn last_used(&self) -> Timestamp {
        Timestamp::from_second(self.last_used.load(Relaxed)).unwrap_or_default()
    }

    pub fn note_use(&self, now: Timestamp) {
        // Read first, so that the calls of one second do not contend for it.
        if self.last_used.load(Relaxed) != now.as_second() {
            self.last_used.store(now.as_second(), Relaxed);
        }
    }
}
