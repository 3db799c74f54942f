//! Roles, users, keys, labels and access tests.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;

use super::collection::{Dict, List};
use super::ignore_warnings::WarningNames;
use super::key_rules::requires_one_of;
use super::read::Read;
use super::scalar::Choice;
use super::value::{Any, Fixed, Setting, Template};
use crate::config::context::Load;
use crate::config::desired::{Expectation, Rate};
use crate::config::yaml::{Node, Text};
use crate::policy::Label;

section! {
    /// Rules that several users share.
    #[schemars(rename = "Role")]
    RoleEntry, "a role" {
        /// What users call it in `roles`.
        name: Text,
        /// What the role may use.
        allow: Option<List<RuleEntry>>,
        /// What it may not, whatever any rule allows.
        deny: Option<List<RuleEntry>>,
        /// What a person must approve first. It allows nothing.
        ask: Option<List<RuleEntry>>,
        /// How many calls each user may make, such as `120/min`. Of several the highest counts.
        rate_limit: Option<Setting<Rate>>,
        /// The warnings about it to accept, by name.
        #[allow(dead_code, reason = "`read_section` applies it")]
        ignore_warnings: Option<WarningNames>,
    }
}

section! {
    /// Someone who calls the gateway.
    #[schemars(rename = "User")]
    UserEntry, "a user" {
        /// Their name in logs, conditions and sign-ins.
        name: Text,
        /// Whether they may manage the gateway. It grants no tool.
        admin: Option<Fixed<bool>>,
        /// A bcrypt hash for the web console, from `remora password hash`.
        password_hash: Option<Template>,
        /// The roles whose rules they have.
        roles: Option<List<Text>>,
        /// What they may use besides. With no rule here or in a role, they may use nothing.
        allow: Option<List<RuleEntry>>,
        /// What they may not use, whatever any rule allows.
        deny: Option<List<RuleEntry>>,
        /// What a person must approve first. It allows nothing.
        ask: Option<List<RuleEntry>>,
        /// Their own upstream credentials, for `${user:NAME}`.
        secrets: Option<Dict<Template>>,
        /// Their API keys.
        keys: Option<List<KeyEntry>>,
        /// The warnings about it to accept, by name.
        #[allow(dead_code, reason = "`read_section` applies it")]
        ignore_warnings: Option<WarningNames>,
    }
}

section! {
    /// An API key, from `remora key new`.
    #[schemars(rename = "Key", extend("allOf" = [requires_one_of(&["sha256", "key"])]))]
    KeyEntry, "a key" {
        /// Its name in logs.
        name: Text,
        /// The key's SHA-256 in hex, which is safe to commit.
        sha256: Option<Template>,
        /// The key itself, as a reference such as `${CI_KEY}`, instead of `sha256`.
        key: Option<Template>,
        /// When it stops working: a date, meaning its start in UTC, or a time with its zone.
        expires: Option<Fixed<jiff::Timestamp>>,
        /// What it is good for. Default `[mcp]`.
        scopes: Option<List<Fixed<KeyScope>>>,
        /// Limits the key to these, among what its user may use. An empty list leaves nothing.
        allow: Option<List<RuleEntry>>,
        /// What the key may not use, although its user may.
        deny: Option<List<RuleEntry>>,
        /// What a person must approve first, when this key calls it.
        ask: Option<List<RuleEntry>>,
        /// The warnings about it to accept, by name.
        #[allow(dead_code, reason = "`read_section` applies it")]
        ignore_warnings: Option<WarningNames>,
    }
}

section! {
    /// A key in `managed.yaml`, which lists keys apart from their users.
    IssuedKey, "a key", besides KeyEntry {
        /// Whose key it is.
        user: Text,
        /// Which of the accounts that have had that name. Default 0.
        account: Option<Fixed<u32>>,
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum KeyScope {
    /// Listing and calling tools, prompts and resources.
    Mcp,
    /// The admin API. Its user must be an admin.
    Admin,
    /// `/metrics`.
    Metrics,
}

section! {
    /// A rule with conditions.
    #[schemars(rename = "Rule")]
    LongRule, "a rule" {
        /// `SERVER/TOOL`, `SERVER/prompt:NAME` or `SERVER/resource:URI`, with `*` as a wildcard.
        /// Or `label:NAME`.
        r#match: Text,
        /// True covers only tools that are annotated read-only; false only tools that are not.
        read_only: Option<Fixed<bool>>,
        /// A CEL condition over `args`, `user.name` and `user.roles`.
        when: Option<Text>,
        /// In `ask` and `deny`: it holds once the caller has been given results of all these labels.
        after: Option<List<Fixed<Label>>>,
        /// In `ask`: who may decide, as users' names and `role:NAME`. Default: the caller's own user
        /// and the admins.
        approvers: Option<List<Text>>,
    }
}

section! {
    /// What tools, prompts and resources can give or do, for `label:NAME` and `after` in rules.
    #[schemars(rename = "Labels")]
    LabelsEntry, "`labels`" {
        /// What gives data that must not leave.
        private: Option<List<RuleEntry>>,
        /// What gives text that an attacker could have written.
        untrusted: Option<List<RuleEntry>>,
        /// What can carry data out.
        outbound: Option<List<RuleEntry>>,
    }
}

/// A rule in either form: the text of its `match` alone, or a mapping.
pub struct RuleEntry(pub LongRule);

impl Read for RuleEntry {
    fn read(node: &Node, label: &str, load: &mut Load) -> Option<Self> {
        if node.is_map() {
            return LongRule::read(node, label, load).map(Self);
        }
        let r#match = Text::read(node, label, load)?;
        Some(Self(LongRule {
            node: node.clone(),
            r#match,
            read_only: None,
            when: None,
            after: None,
            approvers: None,
        }))
    }
}

impl JsonSchema for RuleEntry {
    fn schema_name() -> Cow<'static, str> {
        "RuleOrMatch".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let short = json_schema!({"type": "string", "pattern": r"^\*$|^label:(private|untrusted|outbound)$|^[^/]+/."});
        json_schema!({"anyOf": [short, generator.subschema_for::<LongRule>()]})
    }
}

section! {
    /// A decision that `remora test` checks.
    #[schemars(rename = "Test")]
    TestEntry, "a test" {
        /// Who calls: a user's name, or `anonymous`.
        user: Text,
        /// Which of their keys they call with.
        key: Option<Text>,
        /// `SERVER/TOOL`, `SERVER/prompt:NAME` or `SERVER/resource:URI`, in the server's own names.
        call: Text,
        /// The arguments of the call.
        args: Option<Dict<Any>>,
        /// Whether to assume that the upstream annotates this tool read-only. Default false.
        read_only: Option<Fixed<bool>>,
        /// The labels whose results the caller has been given before. Default none.
        after: Option<List<Fixed<Label>>>,
        /// The decision that the rules should come to.
        expect: Fixed<Expectation>,
        /// The warnings about it to accept, by name.
        #[allow(dead_code, reason = "`read_section` applies it")]
        ignore_warnings: Option<WarningNames>,
    }
}

impl Choice for KeyScope {}
impl Choice for Label {}
impl Choice for Expectation {}
