//! Access rules and rate limits. No I/O.
//!
//! A [`Rule`] covers some [`Subject`]s, perhaps on a [`Condition`]. A caller's [`Rights`] are lists
//! of rules, and a [`Grant`] is the same rights worked out once, as one bit for each subject. Rules
//! and patterns are looked up in a [`PatternIndex`], and never tried one by one.
//!
//! An [`Expression`] is a condition's language, used to compute a value for a request.

mod alias;
mod check;
mod condition;
mod equality;
mod expression;
mod functions;
mod grant;
mod keys_read;
mod language;
mod limiter;
mod lookalike;
mod matches;
mod path;
mod pattern;
mod pattern_index;
mod rights;
mod rule;
mod rule_list;
#[cfg(test)]
mod tests;
mod to_json;
mod uri;

pub use alias::{Alias, spells_prefix};
pub use condition::Condition;
pub use expression::{Expression, ExpressionError};
pub use grant::{Grant, Resolver};
pub use language::Facts;
pub use limiter::RateLimiter;
pub use lookalike::{fold_case, may_be_read_as};
pub use pattern::Pattern;
pub use pattern_index::{PatternIndex, PatternList, PatternMap};
pub use rights::Rights;
pub use rule::{Effect, Place, Rule, RuleTarget, Subject, SubjectKind};
pub use rule_list::{RuleList, Rules, distinct_lists};
pub use uri::{loose_uri_pattern, normalize_uri, uri_readings};
