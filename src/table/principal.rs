//! One caller, with their rights resolved against the table's entries.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use jiff::Timestamp;

use super::owners::OwnerId;
use super::view::View;
use crate::capacity::Holder;
use crate::config::{Accounts, Rate, Scopes, UserAccount};
use crate::policy::{ANONYMOUS, Condition, Facts, Limit, Permissions, Rights};
use crate::protocol::Json;

/// A user, one of their keys, the operator, or an anonymous caller. Its methods take an entry's
/// index, so it is only good for the table that it came from.
#[derive(Clone)]
pub struct Principal {
    /// `None` for the operator and for anonymous callers.
    pub user: Option<Arc<str>>,
    /// Which of the people who have had that name they are.
    pub account: UserAccount,
    /// What their requests are counted and logged under. `None` if `user` is.
    pub account_id: Option<Arc<str>>,
    pub key: Option<Arc<str>>,
    pub roles: Vec<String>,
    pub admin: bool,
    pub scopes: Scopes,
    pub expires: Option<Timestamp>,
    pub rate_limit: Option<Rate>,
    pub rights: Arc<Rights>,
    /// A server runs with their own credential, and only a later table will have their upstream.
    pub awaits_upstreams: bool,
    /// What `rights` allow.
    pub(super) permissions: Arc<Permissions>,
    /// What `permissions` list, less the entries that do not exist for this user, and with their
    /// tools' pages.
    pub(super) view: Arc<View>,
    /// Those of the entries of their own catalogs.
    pub(super) owners: Vec<OwnerId>,
}

impl Principal {
    pub(super) const ONLY_MCP: Scopes = Scopes { mcp: true, admin: false, metrics: false };

    /// With the account that their name has.
    pub(super) fn with_account(mut self, accounts: &Accounts) -> Self {
        if let Some(user) = &self.user {
            self.account = accounts.of(user);
            self.account_id = Some(self.account.number.id(user).into());
        }
        self
    }

    /// Whose share of the gateway's capacity their requests take.
    pub fn holder(&self) -> Holder {
        Holder::Caller(self.account_id.clone())
    }

    /// The entries that they may use, always or on a condition.
    pub fn listed(&self) -> &FixedBitSet {
        &self.view.visible
    }

    pub fn lists(&self, index: usize) -> bool {
        self.listed().contains(index)
    }

    /// Whether the entry's name at `/mcp` leads to their own entry of another server.
    pub fn is_shadowed(&self, index: usize) -> bool {
        self.view.shadowed.contains(&index)
    }

    /// Whether a rule or a label reads the arguments of a call to a listed entry.
    pub fn is_conditional(&self, index: usize) -> bool {
        self.permissions.is_conditional(index) || self.permissions.is_observed(index)
    }

    /// Whether it depends on those arguments if they may make the call.
    pub fn has_condition_on(&self, index: usize) -> bool {
        self.permissions.is_conditional(index)
    }

    /// The conditions that read them.
    pub fn conditions(&self, index: usize) -> Vec<&Condition> {
        let mut conditions = self.permissions.conditions(index);
        conditions.extend(self.permissions.observing_conditions(index));
        conditions
    }

    /// Whether they may use an entry in a call, leaving guards aside. An error if they may not, and
    /// a condition was cut short by a limit.
    pub fn allows(&self, index: usize, facts: &Facts) -> Result<bool, Limit> {
        if self.lists(index) && self.permissions.allows(index, facts) {
            return Ok(true);
        }
        facts.exceeded().map_or(Ok(false), Err)
    }

    /// What a condition sees of a call of theirs, with the arguments as they would be sent.
    pub fn facts(&self, arguments: &Json) -> Facts<'_> {
        Facts::new(arguments, self.user.as_deref().unwrap_or(ANONYMOUS), &self.roles)
    }
}
