//! Who may decide on a held call. It is always asked of the live files.

use std::iter::once;

use crate::config::Desired;
use crate::policy::{LabelSet, Rule};
use crate::protocol::{Json, Listing, Method};
use crate::state::{Approval, Ask, Decider};
use crate::table::{Credential, Guard, Table, Target};

/// One approval, with the `ask` rules that it must satisfy.
pub struct Quorum<'a> {
    pub desired: &'a Desired,
    pub approval: &'a Approval,
    pub asks: Vec<Ask>,
}

pub fn ask_of(rule: &Rule) -> Ask {
    Ask {
        rule: rule.to_string(),
        source: format!("{}, {}", rule.owner, rule.place),
        approvers: rule.approvers.clone(),
    }
}

impl<'a> Quorum<'a> {
    /// With the rules that would hold the same call now, whichever of its keys made it, or else with
    /// those that did.
    pub fn live(table: &'a Table, approval: &'a Approval) -> Self {
        let key = approval.call.key.as_ref();
        let other_keys = approval.made_with.iter().map(Some).filter(|other| *other != key);
        let mut asks = Vec::new();
        for key in once(key).chain(other_keys) {
            let mut of_key = live_asks(table, approval, key).unwrap_or_default();
            of_key.retain(|ask| !asks.contains(ask));
            asks.append(&mut of_key);
        }
        if asks.is_empty() {
            asks.clone_from(&approval.asks);
        }
        Self { desired: &table.desired, approval, asks }
    }

    /// The rules that no approver of theirs has approved.
    pub fn unmet(&self) -> impl Iterator<Item = &Ask> {
        let approved_by = &self.approval.approved_by;
        self.asks.iter().filter(|ask| !approved_by.iter().any(|it| self.is_approver(ask, it)))
    }

    pub fn is_undecided(&self) -> bool {
        self.approval.refusal.is_none() && self.unmet().next().is_some()
    }

    pub fn may_decide(&self, decider: &Decider) -> bool {
        self.asks.iter().any(|ask| self.is_approver(ask, decider))
    }

    /// Whether a model may have that key.
    pub fn has_made_call(&self, decider: &Decider) -> bool {
        decider.user == self.approval.call.user
            && decider.key.as_ref().is_some_and(|key| self.approval.made_with.contains(key))
    }

    pub fn is_approver(&self, ask: &Ask, decider: &Decider) -> bool {
        // The operator counts as an admin.
        let Some(name) = &decider.user else { return ask.approvers.is_none() };
        let (roles, is_admin) = match (self.desired.user(name), &decider.unlisted_roles) {
            (Some(user), None) => (&user.roles, user.admin),
            (None, Some(roles)) => (roles, false),
            _ => return false,
        };
        if self.desired.accounts.of(name).number != decider.account || self.has_made_call(decider) {
            return false;
        }
        let call = &self.approval.call;
        match &ask.approvers {
            Some(named) => {
                named.users.contains(name) || named.roles.iter().any(|it| roles.contains(it))
            }
            None => is_admin || (decider.user == call.user && decider.account == call.account),
        }
    }

    /// The first rule none of whose approvers has a way to sign in, or an admin key.
    pub fn undecidable(&self) -> Option<&Ask> {
        self.asks.iter().find(|ask| !self.has_approver(ask))
    }

    fn has_approver(&self, ask: &Ask) -> bool {
        let settings = &self.desired.settings;
        let has_provider = settings.sign_in_provider().is_some();
        let may_be_unlisted = match &ask.approvers {
            Some(named) => !named.roles.is_empty() && settings.has_roles_claim(),
            None => self.approval.call.unlisted_roles.is_some(),
        };
        if has_provider && may_be_unlisted {
            return true;
        }
        let now = jiff::Timestamp::now();
        self.desired.users.iter().any(|user| {
            let admin_keys = user.keys.iter().filter(|key| key.scopes.admin);
            let valid_keys = admin_keys.filter(|key| key.expires.is_none_or(|expiry| expiry > now));
            let session = (has_provider || user.password_hash.is_some()).then_some(None);
            let mut ways = valid_keys.map(|key| Some(key.name.clone())).chain(session);
            ways.any(|key| {
                let account = self.desired.accounts.of(&user.name).number;
                let user = Some(user.name.clone());
                self.is_approver(ask, &Decider { user, account, key, unlisted_roles: None })
            })
        })
    }
}

/// `None` if the caller or the tool is not in this table, or no `ask` matches.
fn live_asks(table: &Table, approval: &Approval, key_name: Option<&String>) -> Option<Vec<Ask>> {
    let call = &approval.call;
    let credential = match (&call.user, &call.unlisted_roles) {
        (None, _) => Credential::Nothing { is_local: false },
        (Some(user), Some(roles)) => {
            Credential::Unlisted { user: user.as_str().into(), roles: roles[..].into() }
        }
        (Some(user), None) => {
            let mut keys = table.desired.user(user)?.keys.iter();
            match keys.find(|key| key_name == Some(&key.name)) {
                Some(key) => Credential::Key(key.sha256),
                None => Credential::User(user.as_str().into()),
            }
        }
    };
    let who = table.principal(&credential).ok()?;
    let group = table.groups.get(call.server.as_str())?;
    let target = match Method::parse(&call.method) {
        Method::CallTool => {
            Target::Entry(table.find_again(&who, group, Listing::Tools, &call.name)?)
        }
        Method::GetPrompt => {
            Target::Entry(table.find_again(&who, group, Listing::Prompts, &call.name)?)
        }
        _ => Target::Resource { group, uri: &call.name },
    };
    // They may be large, and only a condition reads them.
    let arguments = match target {
        Target::Entry(index) if !who.is_conditional(index) => Json::EMPTY_OBJECT,
        _ => Json::parse(call.arguments.to_string().into()).ok()?,
    };
    let marks: LabelSet = approval.labels.iter().copied().collect();
    match table.guard(&who, target, Some(&arguments), marks) {
        Guard::Ask(rules) => Some(rules.iter().map(|rule| ask_of(rule)).collect()),
        Guard::Pass | Guard::Deny(_) => None,
    }
}
