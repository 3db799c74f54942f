//! The arguments as they will be sent, which is what rules are asked about.

use std::collections::HashSet;

use super::Failure;
use crate::policy::fold;
use crate::protocol::{Json, JsonError, Object, RpcError, clip};
use crate::table::Entry;

/// The parameters that a decision reads, or that are not passed on as they came.
const GUARDED: [&str; 9] =
    ["name", "arguments", "uri", "ref", "type", "task", "_meta", "requestState", "inputResponses"];

pub fn refuse_lookalikes(params: &Object) -> Result<(), RpcError> {
    let lookalike =
        params.iter().filter(|(key, _)| !GUARDED.contains(&&**key)).find_map(|(key, _)| {
            let folded = fold(key);
            Some((key, GUARDED.iter().find(|it| it.eq_ignore_ascii_case(&folded))?))
        });
    match lookalike {
        Some((key, right)) => Err(RpcError::invalid_params(format!(
            "The parameter {key:?} must be written {right:?}"
        ))),
        None => Ok(()),
    }
}

/// `is_ruled` if a condition will read them.
pub fn prepare(
    entry: &Entry,
    given: Option<&Json>,
    is_ruled: bool,
) -> Result<Option<Json>, Failure> {
    let invalid = |error: JsonError| RpcError::invalid_params(format!("arguments: {error}"));
    let mut arguments = given.filter(|given| !given.is_null()).cloned();
    if arguments.as_ref().is_some_and(|given| !given.is_object()) {
        return Err(invalid(JsonError::NotAnObject).into());
    }
    if !entry.fixed_args.is_empty() {
        let mut all = arguments.unwrap_or(Json::EMPTY_OBJECT).object().map_err(invalid)?;
        let fixed: HashSet<_> = entry.fixed_args.iter().map(|(name, _)| fold(name)).collect();
        all.retain(|name| !fixed.contains(&fold(name)));
        entry.fixed_args.iter().for_each(|(name, value)| all.insert(name, value.clone()));
        arguments = Some(all.into());
    }
    if let Some(given) = arguments.as_ref().filter(|_| is_ruled) {
        given.check_keys().map_err(invalid)?;
        let mut seen = HashSet::new();
        if let Some((twin, _)) =
            given.object().map_err(invalid)?.iter().find(|(name, _)| !seen.insert(fold(name)))
        {
            return Err(invalid(JsonError::DuplicateKey(clip(twin).into())).into());
        }
    }
    match &entry.declared {
        Some(tool) => Ok(Some(tool.prepare(arguments.as_ref())?)),
        None => Ok(arguments),
    }
}
