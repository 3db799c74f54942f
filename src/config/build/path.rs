//! Reading the gjson paths of mappings and of `select`.

use crate::config::diagnostics::{Fault, Span};
use crate::config::yaml::Text;
use crate::protocol::{GjsonPath, PathError};

/// `None` selects the whole response.
pub fn select(text: &Text) -> Result<Option<GjsonPath>, Fault> {
    match text.trim() {
        "" | "$" | "$." => Ok(None),
        written => parse(written, text.span).map(Some),
    }
}

/// `written` may start with `$.`.
pub fn parse(written: &str, span: Span) -> Result<GjsonPath, Fault> {
    if written.contains("${") {
        let fault = Fault::error(span, "references are not expanded in a path");
        return Err(fault.help("write the value itself"));
    }
    if without_root(written).contains("$.input.") {
        let help = "a multipath's members start where it stands, as in `$.input.{a,b}`; \
                    to compare with an argument, use `filter` in a mapping's `$cel`";
        return Err(Fault::error(span, "a path cannot hold another path").help(help));
    }
    GjsonPath::parse(without_root(written)).map_err(|error| {
        let rewritten = if error == PathError::JsonPath { from_json_path(written) } else { None };
        Fault::error(span, error.to_string())
            .maybe_help(rewritten.map(|path| format!("write `{path}`")))
            .help(error.help())
    })
}

fn without_root(path: &str) -> &str {
    path.strip_prefix("$.").unwrap_or(path)
}

/// The same path in gjson, if each of its subscripts has a counterpart there.
fn from_json_path(written: &str) -> Option<String> {
    let mut path = String::new();
    let mut rest = written;
    while let Some((before, after_opening)) = rest.split_once('[') {
        let (subscript, after) = after_opening.split_once(']')?;
        let step = match subscript {
            // As the last step, `#` would count the items.
            "*" | "" if after.is_empty() => "@this".into(),
            "*" | "" => "#".into(),
            "-1" => "@reverse.0".into(),
            _ if subscript.starts_with('?') => query_for(subscript)?,
            _ => plain_key(subscript)?.into(),
        };
        path += &format!("{}.{step}", before.trim_end_matches('.'));
        rest = after;
    }
    path += rest;
    GjsonPath::parse(without_root(&path)).ok()?;
    Some(path.strip_suffix(".@this").unwrap_or(&path).into())
}

/// From a filter such as `?(@.state=='open')`, if it compares a member with a constant.
fn query_for(filter: &str) -> Option<String> {
    let comparison = filter.trim_matches(['?', '(', ')', ' ']).strip_prefix("@.")?;
    (!comparison.contains(['@', '$', '~']))
        .then(|| format!("#({})#", comparison.replace('\'', "\"")))
}

/// An index, or a key that needs no escape.
fn plain_key(subscript: &str) -> Option<&str> {
    let key = subscript.trim_matches(['\'', '"']);
    let is_plain = key.chars().all(|c| c.is_alphanumeric() || "_- ".contains(c));
    (is_plain && !subscript.starts_with('-')).then_some(key)
}
