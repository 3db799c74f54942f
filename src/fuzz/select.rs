//! Any gjson path on any JSON, as `select` applies one to a backend's answer.

use bytes::Bytes;
use serde_json::Value;

use crate::protocol::{GjsonPath, Json};

/// The first line of `input` is the path, without its `$.`, and the rest is the answer.
pub fn check_select(input: &[u8]) {
    let Some((path, answer)) = str::from_utf8(input).ok().and_then(|text| text.split_once('\n'))
    else {
        return;
    };
    let Ok(parsed) = GjsonPath::parse(path) else { return };
    let Ok(json) = Json::parse(Bytes::from(answer.to_owned())) else { return };
    let found = parsed.find(&json.to_string());

    // A path of plain keys finds what serde_json does, unless a key is there twice.
    let (Some(keys), Ok(()), Some(tree)) = (parsed.as_keys(), json.check_keys(), json.read())
    else {
        return;
    };
    let mut expected: Option<&Value> = Some(&tree);
    for key in keys {
        expected = match expected {
            Some(Value::Array(items)) => key.parse().ok().and_then(|at: usize| items.get(at)),
            parent => parent.and_then(|parent| parent.get(key)),
        };
    }
    assert_eq!(
        found.unwrap().and_then(|found| found.read()).as_ref(),
        expected,
        "{path:?} in {answer:?}"
    );
}
