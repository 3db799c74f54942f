//! Warning of keys with which a model could decide on its own calls.

use super::name_list::name_list;
use crate::config::Desired;

/// `validate` warns of each such key in the files. This also knows those of the console.
pub fn admin_key_warning(desired: &Desired) -> Option<String> {
    let mut names = Vec::new();
    for user in desired.users.iter().filter(|user| user.admin) {
        let keys = user.keys.iter().filter(|key| key.scopes.mcp && key.scopes.admin);
        names.extend(keys.map(|key| format!("{}/{}", user.name, key.name)));
    }
    let has_guards = || desired.all_rights().any(|rights| !rights.guard_list().is_empty());
    (!names.is_empty() && has_guards()).then(|| {
        format!(
            "a key with both `mcp` and `admin` is above every rule, `ask` and `after` too; make two \
             keys of {}",
            name_list(&names)
        )
    })
}
