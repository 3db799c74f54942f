//! Pointing out the users whom no rule allows anything.

use super::access::Access;
use crate::config::context::Load;
use crate::config::desired::Settings;
use crate::config::diagnostics::{Fault, Severity, Warning};

const MEND: &str =
    "add `allow: [\"*\"]` for everything, or narrower rules, or a role that has some";

/// Call it once all keys are added, since `managed.yaml` may hold those of any user.
pub fn check(load: &mut Load, access: &Access, settings: &Settings) {
    // A rule or a role that has a fault was left out, so a user may only seem to have none.
    if load.report.has_errors() {
        return;
    }
    for &(index, span) in &access.without_rule {
        let user = &access.users[index];
        let problem = format!("no rule allows `{}` anything", user.name);
        // For somebody with no key, an empty list is the way to shut out their tokens.
        let has_lists = ["allow", "roles"].iter().any(|key| user.entry.written.get(key).is_some());
        let fault = if user.keys.iter().any(|key| key.scopes.mcp) {
            Fault::warning(Warning::NoRule, span, format!("{problem}, so their keys get no tool"))
        } else if has_lists {
            continue;
        } else if settings.oidc.is_some() && user.keys.is_empty() {
            Fault::warning(Warning::NoRule, span, format!("{problem}, so their tokens get no tool"))
        } else if load.is_offline() && user.keys.is_empty() && !user.admin {
            // The files do not show whether they have keys from the console, or use `--user`.
            Fault::new(Severity::Note, span, problem)
        } else {
            continue;
        };
        load.add(fault.help(MEND));
    }
}
