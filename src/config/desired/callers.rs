//! Whether the rules let one user into a server, or several.

use super::root::Desired;

#[derive(PartialEq)]
pub enum Callers<'a> {
    /// Also on an open gateway, whose callers need no rule.
    Nobody,
    /// Only those with no key, who count as one user.
    Anonymous,
    User(&'a str),
    Several,
}

impl Desired {
    /// Those whom the rules could allow anything on the server.
    pub fn callers_of(&self, server: &str) -> Callers<'_> {
        let settings = &self.settings;
        let mut roles = self.roles.iter().filter(|role| role.rights.reaches(server));
        if settings.has_roles_claim() && roles.clone().next().is_some() {
            return Callers::Several;
        }
        let anonymous = settings.anonymous.as_ref();
        let has_anonymous = anonymous.is_some_and(|name| roles.any(|role| role.name == *name));
        let users = self.users.iter().filter(|user| user.rights.reaches(server));
        let users = users.map(|user| Callers::User(&user.name));
        let mut callers = users.chain(has_anonymous.then_some(Callers::Anonymous));
        match (callers.next(), callers.next()) {
            (None, _) => Callers::Nobody,
            (Some(caller), None) => caller,
            (Some(_), Some(_)) => Callers::Several,
        }
    }
}
