//! Reads the query string of a request to the log's API.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use jiff::Timestamp;

use super::error::QueryError;
use crate::store::log::Paging;
use crate::store::split_account_id;
use crate::telemetry::clock::{now_millis, to_millis};

const DEFAULT_PAGE_SIZE: u64 = 100;
const MAX_PAGE_SIZE: u64 = 1000;

/// The parameters that have not been taken yet. An empty value, as a form sends for a blank field,
/// counts as absent.
pub struct QueryParameters {
    values: HashMap<String, String>,
}

impl QueryParameters {
    pub fn parse(query: &str, known_names: &[&str]) -> Result<Self, QueryError> {
        let values: HashMap<_, _> =
            url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        if let Some(name) = values.keys().find(|name| !known_names.contains(&name.as_str())) {
            let known_names = known_names.join(", ");
            return Err(QueryError::BadParameter(format!(
                "unknown parameter {name:?}; use {known_names}"
            )));
        }
        Ok(Self { values })
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.values.remove(name).filter(|value| !value.is_empty())
    }

    pub fn take_number(
        &mut self,
        name: &str,
        range: RangeInclusive<u64>,
    ) -> Result<Option<u64>, QueryError> {
        let Some(text) = self.take(name) else { return Ok(None) };
        match text.parse() {
            Ok(number) if range.contains(&number) => Ok(Some(number)),
            _ => {
                let (min, max) = range.into_inner();
                Err(QueryError::BadParameter(format!(
                    "`{name}` must be a number from {min} to {max}"
                )))
            }
        }
    }

    /// The id of a record.
    fn take_id(&mut self, name: &str) -> Result<Option<u64>, QueryError> {
        let Some(text) = self.take(name) else { return Ok(None) };
        match text.parse() {
            Ok(id) => Ok(Some(id)),
            Err(_) => Err(QueryError::BadParameter(format!(
                "`{name}` must be a number from an earlier answer"
            ))),
        }
    }

    /// How far back `since` reaches, in milliseconds. It may be a time or a duration.
    pub fn take_window(&mut self) -> Result<Option<u64>, QueryError> {
        let Some(text) = self.take("since") else { return Ok(None) };
        if let Ok(time) = text.parse::<Timestamp>() {
            let start = time.as_millisecond().max(0).cast_unsigned();
            return Ok(Some(now_millis().saturating_sub(start)));
        }
        if let Ok(duration) = humantime::parse_duration(&text) {
            return Ok(Some(to_millis(duration)));
        }
        Err(QueryError::BadParameter(
            "`since` must be a duration such as 15m, or a time such as 2026-01-31T12:00:00Z".into(),
        ))
    }

    /// The time in `until`, in Unix milliseconds.
    pub fn take_until(&mut self) -> Result<Option<u64>, QueryError> {
        let Some(text) = self.take("until") else { return Ok(None) };
        match text.parse::<Timestamp>() {
            Ok(time) => Ok(Some(time.as_millisecond().max(0).cast_unsigned())),
            Err(_) => Err(QueryError::BadParameter(
                "`until` must be a time such as 2026-01-31T12:00:00Z".into(),
            )),
        }
    }

    /// The duration in `min_ms`, which may have a fraction.
    pub fn take_min_millis(&mut self) -> Result<Option<f64>, QueryError> {
        let Some(text) = self.take("min_ms") else { return Ok(None) };
        match text.parse() {
            Ok(millis) if millis >= 0.0 => Ok(Some(millis)),
            _ => Err(QueryError::BadParameter("`min_ms` must be a number, such as 2.5".into())),
        }
    }

    /// Takes `since`, `after`, `cursor` and `limit`. No page reaches back further than `retention`,
    /// which hides the records that have expired but are not removed yet.
    pub fn take_paging(&mut self, retention: u64) -> Result<Paging, QueryError> {
        let window = self.take_window()?.unwrap_or(u64::MAX).min(retention);
        let since = now_millis().saturating_sub(window);
        let after = self.take_id("after")?.unwrap_or(0);
        let before = self.take_id("cursor")?.unwrap_or(u64::MAX);
        let limit = self.take_number("limit", 1..=MAX_PAGE_SIZE)?.unwrap_or(DEFAULT_PAGE_SIZE);
        Ok(Paging { after, before, since, limit: limit as usize })
    }

    /// Whose requests to show, or `None` for everybody's. A caller who is restricted to the id
    /// `only_account` gets that whether or not they ask, and may not ask for another user.
    pub fn take_user(&mut self, only_account: Option<&str>) -> Result<Option<Whose>, QueryError> {
        let asked_for = self.take("user");
        let Some(id) = only_account else { return Ok(asked_for.map(Whose::Name)) };
        if asked_for.is_some_and(|user| user != split_account_id(id).0) {
            return Err(QueryError::BadParameter(
                "only an admin can see another user's requests".into(),
            ));
        }
        Ok(Some(Whose::Account(id.to_owned())))
    }
}

/// Whose requests a query is about.
pub enum Whose {
    /// Those of every account that has had this name.
    Name(String),
    /// Those of the account with this id.
    Account(String),
}

impl Whose {
    pub fn name(&self) -> &str {
        match self {
            Self::Name(name) => name,
            Self::Account(id) => split_account_id(id).0,
        }
    }

    pub fn includes(&self, account_id: &str) -> bool {
        match self {
            Self::Name(name) => name == split_account_id(account_id).0,
            Self::Account(id) => id == account_id,
        }
    }
}
