//! An approval: one call that waits for people's decision, and what they have decided.
//!
//! The field names are the stored format.

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::marks::Mark;
use super::record::{Files, Owner, Record};
use crate::capacity::Charge;
use crate::policy::{ANONYMOUS, Approvers, Label};
use crate::protocol::Method;
use crate::store::AccountNumber;

#[derive(Clone, Serialize, Deserialize)]
pub struct Approval {
    /// It is in the link that the model sees, and so proves nothing.
    pub id: String,
    /// Equal for the calls that repeat this one, and for no other.
    pub digest: String,
    pub call: HeldCall,
    /// The names of the user's keys that have made the call. None of them can approve it.
    pub made_with: BTreeSet<String>,
    /// The rules that held it, for when the live table cannot tell.
    pub asks: Vec<Ask>,
    /// What the caller was marked with, and the calls that are known to have done it.
    pub labels: Vec<Label>,
    pub marks: Vec<Mark>,
    pub created: Timestamp,
    pub expires: Timestamp,
    pub approved_by: Vec<Decider>,
    pub refusal: Option<Refusal>,
    /// A call has run on it, or has been told of the refusal. It then has no file and no arguments.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_spent: bool,
    /// For its arguments.
    #[serde(skip)]
    pub charge: Option<Arc<Charge>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HeldCall {
    /// `None` for a caller with no key.
    pub user: Option<String>,
    pub account: AccountNumber,
    /// As the request log names it.
    pub key: Option<String>,
    /// The roles of somebody whom no file lists.
    pub unlisted_roles: Option<Vec<String>>,
    pub server: String,
    pub method: String,
    /// The server's own name for the tool or prompt, or the URI, with any credential hidden.
    pub name: String,
    /// JSON, as it would be sent. As text, so that no number loses a digit.
    pub arguments: Arc<str>,
}

/// An `ask` rule that matches a call.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Ask {
    pub rule: String,
    /// Whose rule it is, and where it was written.
    pub source: String,
    /// `None` for the caller's own user and the admins.
    pub approvers: Option<Approvers>,
}

/// Who approves or refuses.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Decider {
    /// `None` for the operator.
    pub user: Option<String>,
    pub account: AccountNumber,
    /// The admin key that they did it with, if any.
    pub key: Option<String>,
    pub unlisted_roles: Option<Vec<String>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Refusal {
    pub by: Decider,
    pub note: String,
}

impl Record for Approval {
    const KIND: &str = "approvals";
    const FILES: Files = Files::Encrypted;

    fn id(&self) -> String {
        self.id.clone()
    }

    fn expires(&self) -> Option<Timestamp> {
        Some(self.expires)
    }

    fn owner(&self) -> Option<Owner<'_>> {
        Some(Owner { user: self.call.user_name(), account: self.call.account, since: self.created })
    }

    fn take_over(&mut self, earlier: &Self) {
        self.charge = earlier.charge.clone().filter(|_| !self.is_spent);
    }

    fn needs_file(&self) -> bool {
        !self.is_spent
    }
}

impl Approval {
    /// Whether it can still be decided, joined or spent.
    pub fn is_open(&self, now: Timestamp) -> bool {
        !self.is_spent && now < self.expires
    }

    /// With the keys, rules and labels of `repeat` too. `None` if that adds nothing.
    pub fn merged_with(&self, repeat: &Self) -> Option<Self> {
        let mut merged = self.clone();
        merged.made_with.extend(repeat.made_with.iter().cloned());
        merged.asks.extend(repeat.asks.iter().filter(|ask| !self.asks.contains(ask)).cloned());
        let is_new = |label: &Label| !self.labels.contains(label);
        merged.labels.extend(repeat.labels.iter().copied().filter(is_new));
        merged.marks.extend(repeat.marks.iter().filter(|mark| is_new(&mark.label)).cloned());
        let size = |it: &Self| it.made_with.len() + it.asks.len() + it.labels.len();
        (size(&merged) > size(self)).then_some(merged)
    }

    /// Who has decided, for the request log. Empty if nobody has.
    pub fn deciders(&self) -> String {
        match &self.refusal {
            Some(refusal) => refusal.by.name().into(),
            None => self.approved_by.iter().map(Decider::name).collect::<Vec<_>>().join(", "),
        }
    }
}

impl HeldCall {
    pub fn user_name(&self) -> &str {
        self.user.as_deref().unwrap_or(ANONYMOUS)
    }

    /// The tool's or the prompt's name. A URI is left out, because it is the caller's own text.
    pub fn public_name(&self) -> &str {
        if self.method == Method::ReadResource.as_str() { "resource" } else { &self.name }
    }

    /// One line, which holds nothing that the caller wrote.
    pub fn summary(&self) -> String {
        let (user, server, name) = (self.user_name(), &self.server, self.public_name());
        match Method::parse(&self.method) {
            Method::ReadResource => format!("{user} wants to read a resource of {server}"),
            Method::GetPrompt => format!("{user} wants the prompt {server}/{name}"),
            _ => format!("{user} wants to call {server}/{name}"),
        }
    }
}

impl Decider {
    pub fn name(&self) -> &str {
        self.user.as_deref().unwrap_or("the operator")
    }
}
