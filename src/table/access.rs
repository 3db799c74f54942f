//! The access decision: who a credential stands for, and what they may use.
//!
//! A call tests the bits of its [`Principal`]. [`Table::decide`] tests the same bits and adds the
//! reason, for `can-i`, `test`, `plan` and the console.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use jiff::Timestamp;

use super::credential::{Credential, CredentialError, Token};
use super::entry::Entry;
use super::group::Group;
use super::guard::Target;
use super::principal::Principal;
use super::scope::Scope;
use super::snapshot::Table;
use crate::policy::{Effect, Guard, LabelSet, Place, Rule, Subject, normalize_uri};
use crate::protocol::{Json, Listing, MAX_NAME_BYTES, apps};

/// Whether a principal may use an entry, and why.
pub struct Decision<'a> {
    /// What the rules say.
    pub verdict: Verdict,
    /// The rule behind the verdict. `None` if no rule allows it, or if none is needed.
    pub rule: Option<Arc<Rule>>,
    /// Why they cannot use it even if the rules allow it.
    pub unavailable: Option<Unavailable<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Allowed,
    /// It depends on the arguments or the marks, and no arguments were given.
    Conditional,
    /// A person must approve it. With no arguments given, that may hold only for some calls.
    Ask,
    Denied,
}

pub enum Unavailable<'a> {
    /// The tool or server that is written at this place needs a credential of the user's own.
    MissingCredential(&'a Place),
    /// The files leave it out, or it is in the catalog of other users only.
    NotOffered,
}

impl Decision<'_> {
    pub fn is_allowed(&self) -> bool {
        self.verdict == Verdict::Allowed && self.unavailable.is_none()
    }
}

/// Who is calling.
impl Table {
    /// Whether a caller on this machine needs no key and may use everything.
    pub fn is_open(&self) -> bool {
        self.principals.is_open
    }

    /// The principal of a credential that is valid now.
    pub fn resolve(&self, credential: &Credential) -> Result<Arc<Principal>, CredentialError> {
        let principal = self.principal(credential)?;
        if credential.expires(principal.expires).is_some_and(|expiry| expiry <= Timestamp::now()) {
            return Err(CredentialError::Expired);
        }
        Ok(principal)
    }

    /// The principal of a credential, even if that has expired. Not for letting a caller in.
    pub fn principal(&self, credential: &Credential) -> Result<Arc<Principal>, CredentialError> {
        match credential {
            Credential::Key(hash) => self.key_holder(hash).cloned().ok_or(CredentialError::Wrong),
            Credential::ProviderToken(token) => self.bearer_of(token).ok_or(CredentialError::Wrong),
            Credential::Grant { grant, .. } => {
                self.grant_holder(grant).ok_or(CredentialError::Wrong)
            }
            Credential::Unlisted { user, roles } => Ok(self.unlisted_user(user, roles)),
            Credential::User(name) => self.listed_user(name).cloned().ok_or(CredentialError::Wrong),
            Credential::Operator => Ok(self.operator().clone()),
            Credential::Nothing { is_local: true } if self.is_open() => Ok(self.operator().clone()),
            Credential::Nothing { .. } => self.anonymous().cloned().ok_or(CredentialError::Missing),
        }
    }

    /// The roles of somebody whom only the identity provider knows. `None` for anybody else.
    pub fn unlisted_roles(&self, who: &Principal) -> Option<Vec<String>> {
        self.desired.user(who.user.as_deref()?).is_none().then(|| who.roles.clone())
    }

    fn bearer_of(&self, token: &Token) -> Option<Arc<Principal>> {
        if self.desired.settings.oidc.as_ref() != Some(&token.oidc) {
            return None;
        }
        let user = match self.listed_user(&token.user) {
            Some(listed) => listed.clone(),
            None => self.unlisted_user(&token.user, &token.roles),
        };
        Some(Arc::new(Principal { expires: Some(token.expires), admin: false, ..(*user).clone() }))
    }
}

/// What they may use.
impl Table {
    /// Decides on the entry at `index`: for one call by a caller with no marks if `arguments` are
    /// given, or else for calls in general.
    pub fn decide(&self, who: &Principal, index: usize, arguments: Option<&Json>) -> Decision<'_> {
        if let Some(arguments) = arguments {
            return self.decide_call(who, index, arguments, LabelSet::default());
        }
        let entry = &self.entries[index];
        let (verdict, mut rule) = verdict_for_any_call(who, index, entry.subject());
        if verdict == Verdict::Allowed {
            rule = rule.or_else(|| self.rule_behind_page(who, index));
        }
        Decision { verdict, rule: rule.cloned(), unavailable: self.why_unavailable(entry, who) }
    }

    /// Decides on one call by a caller who has these marks.
    pub fn decide_call(
        &self,
        who: &Principal,
        index: usize,
        arguments: &Json,
        marks: LabelSet,
    ) -> Decision<'_> {
        let entry = &self.entries[index];
        let for_page = self.rule_behind_page(who, index);
        let rule =
            for_page.cloned().or(who.rights.decide(entry.subject(), &who.facts(arguments)).rule);
        let is_allowed = for_page.is_some() || who.permissions.allows(index, &who.facts(arguments));
        let (verdict, rule) = if is_allowed {
            match self.guard(who, self.target(index), Some(arguments), marks) {
                Guard::Pass => (Verdict::Allowed, rule),
                Guard::Deny(deny) => (Verdict::Denied, Some(deny)),
                Guard::Ask(asks) => (Verdict::Ask, asks.into_iter().next()),
            }
        } else {
            (Verdict::Denied, rule)
        };
        Decision { verdict, rule, unavailable: self.why_unavailable(entry, who) }
    }

    /// The rule that allows the tool through which a page may be read.
    fn rule_behind_page<'a>(&self, who: &'a Principal, index: usize) -> Option<&'a Arc<Rule>> {
        let tool = &self.entries[self.tool_behind(who, index)?];
        if self.groups[&tool.server].forbids_reading(who, self.entries[index].subject().name) {
            return None;
        }
        who.rights.allows_covering(tool.subject()).min_by_key(|rule| rule.is_conditional())
    }

    /// What a request for the entry at `index` uses. A resource is read by its URI.
    pub fn target(&self, index: usize) -> Target<'_> {
        let entry = &self.entries[index];
        match self.groups.get(&entry.server) {
            Some(group) if entry.listing == Listing::Resources => {
                Target::Resource { group, uri: &entry.upstream_name }
            }
            _ => Target::Entry(index),
        }
    }

    /// Adds the entries that a rule of this table's configuration covers.
    pub fn add_covered(&self, rule: &Rule, indices: &mut FixedBitSet) {
        self.principals.resolver.add_covered(rule, indices);
    }

    /// The server of a resource that the principal may read, and the URI to send to it.
    pub fn readable_resource(
        &self,
        who: &Principal,
        scope: &Scope,
        uri: &str,
    ) -> Option<(Arc<Group>, String)> {
        if uri.len() > MAX_NAME_BYTES {
            return None;
        }
        let normal = normalize_uri(uri);
        if !matches!(scope, Scope::Server(_))
            && let Some((server, own)) = apps::unqualify(uri).or_else(|| apps::unqualify(&normal))
        {
            return self.readable_resource(who, &Scope::Server(server.into()), &own);
        }
        let group = self
            .group_for_uri(who, scope, uri)
            .or_else(|| self.group_for_uri(who, scope, &normal))?;
        if !group.lets_read(who, &normal) {
            return None;
        }
        // The rules are asked about the server's own URI too, or hiding a part would undo a deny.
        if let Some(own) = group.catalog(who.user.as_deref()).and_then(|all| all.own_uri(uri)) {
            let own_normal = normalize_uri(own.expose());
            let is_allowed = match group.tool_with_page(who, &normal) {
                Some(_) => !group.forbids_reading(who, &own_normal),
                None => group.lets_read(who, &own_normal),
            };
            return is_allowed.then(|| (group.clone(), own.expose().to_owned()));
        }
        // A server may read an odd spelling in its own way, so it only gets the caller's spelling
        // if it lists that itself, or if the rules allow that too.
        let is_listed = self.find(who, scope, Listing::Resources, uri).is_some();
        let to_send = if is_listed || group.lets_read(who, uri) { uri.to_owned() } else { normal };
        Some((group.clone(), to_send))
    }

    fn why_unavailable<'a>(&'a self, entry: &'a Entry, who: &Principal) -> Option<Unavailable<'a>> {
        let group = self.groups.get(&entry.server)?;
        let user = who.user.as_deref();
        if group.exists_for(entry, user) {
            return None;
        }
        let missing = group.missing_credential(entry, user);
        Some(missing.map_or(Unavailable::NotOffered, Unavailable::MissingCredential))
    }
}

impl Group {
    /// A URI need not be listed to be read, so it has no bit, and the rules are asked directly.
    /// The page of a tool that they may use needs no allow of its own.
    pub fn lets_read(&self, who: &Principal, uri: &str) -> bool {
        if self.tool_with_page(who, uri).is_some() {
            return !self.forbids_reading(who, uri);
        }
        let facts = who.facts(&Json::EMPTY_OBJECT);
        !self.hides_resource(uri)
            && self.with_resource(uri, |resource| who.rights.decide(resource, &facts).allowed)
    }
}

/// With the rule behind it.
fn verdict_for_any_call<'a>(
    who: &'a Principal,
    index: usize,
    subject: Subject,
) -> (Verdict, Option<&'a Arc<Rule>>) {
    let mut denies = who.rights.denies_covering(subject);
    if !who.permissions.listed().contains(index) && !who.lists(index) {
        return (Verdict::Denied, denies.find(|rule| !rule.is_conditional()));
    }
    // An ask before a deny, and of those the one that holds most often.
    let guard = who.rights.guard_list().covering(subject).min_by_key(|rule| {
        (rule.effect != Effect::Ask, !rule.after.is_empty(), rule.is_conditional())
    });
    // The first without a condition, or else the first.
    let allow = who.rights.allows_covering(subject).min_by_key(|rule| rule.is_conditional());
    match guard {
        Some(ask) if ask.effect == Effect::Ask => (Verdict::Ask, guard),
        Some(_) => (Verdict::Conditional, guard),
        None if who.permissions.is_conditional(index) => {
            (Verdict::Conditional, allow.filter(|rule| rule.is_conditional()).or(denies.next()))
        }
        None => (Verdict::Allowed, allow),
    }
}
