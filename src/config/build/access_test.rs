//! Building the access tests that `remora test` runs.

use super::access::Access;
use super::names::Names;
use crate::config::context::Load;
use crate::config::desired::{AccessQuestion, AccessTest, Expectation, Settings};
use crate::config::diagnostics::{Fault, Warning};
use crate::config::format::{TestEntry, value_of};
use crate::config::yaml::{Text, to_json};
use crate::policy::ANONYMOUS;

pub fn build(
    load: &mut Load,
    entry: &TestEntry,
    names: &Names,
    access: &Access,
    settings: &Settings,
) -> AccessTest {
    let TestEntry { user, key, call, .. } = entry;
    let expect = entry.expect.0;
    if user.as_str() != ANONYMOUS {
        names.users.check_declared(load, "user", user, user.span);
    } else if expect != Expectation::Deny && settings.anonymous.is_none() {
        let fault =
            Fault::warning(Warning::NoRule, user.span, "callers who send no key have no role");
        load.add(fault.help("give them one with the top-level key `anonymous`"));
    }
    if let Some(key) = key {
        access.check_key(load, user, key);
    }
    match AccessQuestion::parse_call(call) {
        Ok((server, ..)) => names.check_server(load, server, call.span),
        Err(why) => load.error(call.span, why),
    }
    let args = entry.args.iter().flatten();
    let question = AccessQuestion {
        user: user.to_string(),
        key: key.as_ref().map(Text::to_string),
        call: call.to_string(),
        args: args
            .map(|(name, value)| (name.to_string(), to_json(&value.0, &mut load.report)))
            .collect(),
        read_only: value_of(&entry.read_only).unwrap_or(false),
        after: entry.after.iter().flatten().map(|label| label.0).collect(),
    };
    AccessTest { place: load.place(entry.node.span), question, expect }
}
