//! The lists of `managed.yaml` whose entries can be added, replaced and removed by name.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Section {
    Servers,
    Roles,
    Users,
}

impl Section {
    pub fn from_key(key: &str) -> Option<Self> {
        [Self::Servers, Self::Roles, Self::Users].into_iter().find(|section| section.key() == key)
    }

    /// Its key in the files.
    pub fn key(self) -> &'static str {
        match self {
            Self::Servers => "servers",
            Self::Roles => "roles",
            Self::Users => "users",
        }
    }

    /// What one of its entries is called.
    pub fn noun(self) -> &'static str {
        self.key().trim_end_matches('s')
    }

    /// One of its entries for a message, such as "user `ann`".
    pub fn label(self, name: &str) -> String {
        format!("{} `{name}`", self.noun())
    }
}
