//! Evaluates a mapping's `$cel` for one call.

use super::arguments::{PreparedArguments, invalid_arguments};
use crate::capacity::{LARGE_WORK, Share};
use crate::config::Computed;
use crate::protocol::{CallError, Json};

/// `None` if the field is to be left out.
pub fn compute(
    computed: &Computed,
    arguments: &PreparedArguments,
) -> Result<Option<Json>, CallError> {
    let Computed { field, expression } = computed;
    expression
        .evaluate(&arguments.facts)
        .map_err(|why| invalid_arguments(format!("`{field}` cannot be computed: {why}")))
}

/// Builds a request on the async worker, or elsewhere if its `$cel`s turn out to be much work.
pub async fn with_time_to_compute<'a, T>(
    share: &Share,
    split: impl Fn() -> Result<PreparedArguments<'a>, CallError>,
    build: impl Fn(&PreparedArguments) -> Result<T, CallError>,
) -> Result<T, CallError> {
    {
        let mut arguments = split()?;
        arguments.facts = arguments.facts.brief();
        let built = build(&arguments);
        if arguments.facts.exceeded().is_none() {
            return built;
        }
    }
    share.before_work(LARGE_WORK).await;
    build(&split()?)
}
