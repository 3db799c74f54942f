//! Access rules and rate limits. No I/O.
//!
//! A [`Rule`] covers some [`Subject`]s, perhaps on a [`Condition`]. A caller's [`Rights`] are lists
//! of rules, and [`Permissions`] are the same rights worked out once, as one bit for each subject. Rules
//! and patterns are looked up in a [`PatternIndex`], and never tried one by one.
//!
//! A *guard* is an `ask`, or a deny with `after`. It is asked about a call that the other rules allow.
//! [`Labels`] are lists of rules too, which hold for every caller.
//!
//! An [`Expression`] is a condition's language, used to compute a value for a request.
//!
//! Both are evaluated on a call's [`Facts`], within its budget. For how that is counted, read
//! `budget.rs` and then `metering.rs`.

mod alias;
mod arguments;
mod budget;
mod check;
mod condition;
mod costly_methods;
mod equality;
mod expression;
mod facts;
mod from_json;
mod functions;
mod keys_read;
mod label;
mod labelled;
mod labels;
mod language;
mod limiter;
mod lookalike;
mod matches;
mod meter;
mod metering;
mod operation;
mod path;
mod pattern;
mod pattern_index;
mod permissions;
mod probes;
mod program;
mod re2;
mod regex;
mod rights;
mod rule;
mod rule_list;
mod size;
mod subject;
mod target;
#[cfg(test)]
mod tests;
mod to_json;
mod uri;

pub use alias::{Alias, spells_prefix};
pub use budget::Limit;
pub use condition::Condition;
pub use expression::{Expression, ExpressionError};
pub use facts::Facts;
pub use label::{Label, LabelSet};
pub use labels::Labels;
pub use limiter::RateLimiter;
pub use lookalike::{fold_case, fold_words, may_be_read_as};
pub use operation::{HttpOperation, selector, unmatched_selectors};
pub use pattern::Pattern;
pub use pattern_index::{PatternIndex, PatternList, PatternMap};
pub use permissions::{Permissions, Resolver};
pub use rights::{ANONYMOUS, Guard, Rights};
pub use rule::{Approvers, Effect, Place, Rule};
pub use rule_list::{RuleList, Rules, distinct_lists};
pub use subject::{Subject, SubjectKind};
pub use target::{Matching, RuleTarget};
pub use uri::{loose_uri_pattern, normalize_uri, uri_readings};
