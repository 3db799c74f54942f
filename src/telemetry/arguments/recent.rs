//! The secret arguments of a server's latest calls, for masking them in its stderr.
//!
//! A line of stderr belongs to no one call, and is often written before the call fails. Masking all
//! values there would cost every call and every line, so only those are kept whose name suggests a
//! secret.

use std::collections::VecDeque;

use parking_lot::Mutex;

use super::mask::mask_arguments;
use super::values::scalars;
use crate::protocol::Json;
use crate::secret::is_sensitive_name;
use crate::telemetry::text::truncate;

const MAX_VALUES: usize = 64;
/// Only the start of a longer value is kept.
const MAX_VALUE_BYTES: usize = 4096;

#[derive(Default)]
pub struct RecentSecrets {
    /// JSON strings, oldest first.
    values: Mutex<VecDeque<Json>>,
}

impl RecentSecrets {
    /// Keeps the values at and below each key that is named like a secret.
    pub fn remember(&self, arguments: &Json) {
        // The depth of that key, while its value is being read.
        let mut secret_depth = None;
        let mut kept = 0;
        for scalar in scalars(arguments.as_bytes()) {
            secret_depth = secret_depth
                .filter(|&depth| scalar.depth > depth || scalar.depth == depth && !scalar.is_key);
            if scalar.is_key {
                if secret_depth.is_none()
                    && str::from_utf8(&scalar.text()).is_ok_and(is_sensitive_name)
                {
                    secret_depth = Some(scalar.depth);
                }
            } else if secret_depth.is_some() && kept < MAX_VALUES {
                self.keep(&String::from_utf8_lossy(&scalar.text()));
                kept += 1;
            }
        }
    }

    fn keep(&self, value: &str) {
        let value = Json::from(truncate(value, MAX_VALUE_BYTES));
        let mut values = self.values.lock();
        values.retain(|known| *known != value);
        if values.len() == MAX_VALUES {
            values.pop_front();
        }
        values.push_back(value);
    }

    /// The first `max_bytes` of `line`, without any of the values.
    pub fn mask(&self, line: &str, max_bytes: usize) -> String {
        // Cloned, so that no call waits while a line is searched.
        let values = self.values.lock().clone();
        if values.is_empty() {
            return truncate(line, max_bytes).into();
        }
        mask_arguments(line, max_bytes, values.iter().map(Json::as_bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_lies_under_a_secret_name_is_masked() {
        let recent = RecentSecrets::default();
        recent.remember(&Json::literal(
            r#"{"a":"first","auth":{"b":["second"],"c":"third"},"d":[{"pass":"fourth"},"fifth"]}"#,
        ));
        assert_eq!(recent.mask("first second third fourth fifth", 99), "first *** *** *** fifth");
    }
}
