//! Finding the users who have the secrets that a tool or a server needs.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use http::HeaderValue;

use crate::config::context::Load;
use crate::config::desired::{
    CredentialHolders, HttpOptions, PersonalCredentials, UserValues, split_blanks,
};
use crate::secret::Secret;

/// Each user's `secrets`, by the user's name and the secret's. `None` if it is missing or empty.
pub type SecretsByUser = BTreeMap<String, BTreeMap<String, Option<Secret>>>;

/// What a tool or a server asks of a user's secrets.
#[derive(PartialEq, Eq, Hash)]
pub struct Needs {
    pub secrets: BTreeSet<String>,
    pub headers: Vec<HeaderNeeds>,
}

/// Of a header's value that has blanks.
#[derive(PartialEq, Eq, Hash)]
pub struct HeaderNeeds {
    secrets: Vec<String>,
    is_rest_valid: bool,
}

impl HeaderNeeds {
    /// `None` if `value` has no blank.
    pub fn of(value: &str) -> Option<Self> {
        let (names, rest) = split_blanks(value);
        let secrets: Vec<_> = names.into_iter().map(String::from).collect();
        (!secrets.is_empty()).then(|| Self { secrets, is_rest_valid: is_header_value(&rest) })
    }

    fn is_invalid_for(&self, user: &UserValues) -> bool {
        let values: Option<Vec<_>> =
            self.secrets.iter().map(|name| user.secrets.get(name)?.as_ref()).collect();
        // What an offline load could not read cannot be checked.
        values.is_some_and(|values| {
            !self.is_rest_valid || !values.iter().all(|value| is_header_value(value.expose()))
        })
    }
}

pub fn is_header_value(text: &str) -> bool {
    HeaderValue::from_bytes(text.as_bytes()).is_ok()
}

pub struct Found {
    pub holders: Arc<CredentialHolders>,
    /// For each of [`Needs::headers`], the users whose secrets do not fit in it.
    pub invalid: Vec<Vec<Arc<str>>>,
}

/// The address of the holders, the server, and all else that credentials are made of.
type CredentialsKey = (usize, Arc<str>, Arc<HttpOptions>, Vec<Secret>, Vec<(String, Secret)>);

/// Answers once for all tools and servers that have the same needs.
pub struct Holders {
    pub users: BTreeMap<Arc<str>, Arc<UserValues>>,
    /// By the name of a secret, the users who have it.
    by_secret: HashMap<String, Vec<Arc<UserValues>>>,
    is_offline: bool,
    found: RefCell<HashMap<Needs, Rc<Found>>>,
    credentials: RefCell<HashMap<CredentialsKey, Arc<PersonalCredentials>>>,
}

impl Holders {
    /// Call it once accounts have been assigned.
    pub fn new(load: &Load, secrets_by_user: SecretsByUser) -> Self {
        let is_offline = load.is_offline();
        let mut users = BTreeMap::new();
        let mut by_secret = HashMap::<_, Vec<_>>::new();
        for (name, mut secrets) in secrets_by_user {
            // An offline load disables nothing.
            secrets.retain(|_, value| value.is_some() || is_offline);
            let account = load.accounts.of(&name).number;
            let user = Arc::new(UserValues { name: name.into(), account, secrets });
            for secret in user.secrets.keys() {
                by_secret.entry(secret.clone()).or_default().push(user.clone());
            }
            users.insert(user.name.clone(), user);
        }
        Self {
            users,
            by_secret,
            is_offline,
            found: RefCell::default(),
            credentials: RefCell::default(),
        }
    }

    pub fn find(&self, needs: Needs) -> Rc<Found> {
        let mut found = self.found.borrow_mut();
        found.entry(needs).or_insert_with_key(|needs| Rc::new(self.search(needs))).clone()
    }

    fn search(&self, needs: &Needs) -> Found {
        let with_secret = |name| self.by_secret.get(name).map(Vec::as_slice).unwrap_or_default();
        let rarest = needs.secrets.iter().map(with_secret).min_by_key(|users| users.len());
        let candidates = match rarest {
            Some(users) => Vec::from_iter(users),
            None => Vec::from_iter(self.users.values()),
        };
        let mut holders = CredentialHolders::new();
        let mut invalid = vec![Vec::new(); needs.headers.len()];
        for user in candidates {
            if !needs.secrets.iter().all(|name| user.secrets.contains_key(name)) {
                continue;
            }
            let mut is_usable = true;
            for (header, invalid) in needs.headers.iter().zip(&mut invalid) {
                if header.is_invalid_for(user) {
                    invalid.push(user.name.clone());
                    is_usable = false;
                }
            }
            if is_usable || self.is_offline {
                holders.insert(user.name.clone(), user.clone());
            }
        }
        Found { holders: Arc::new(holders), invalid }
    }

    /// The same `Arc` for all that are equal.
    pub fn share(&self, new: PersonalCredentials) -> Arc<PersonalCredentials> {
        let PersonalCredentials { holders, http, named_values } = &new;
        let key = (
            Arc::as_ptr(holders).addr(),
            http.credentials.server.clone(),
            http.clone(),
            http.credentials.values.clone(),
            named_values.clone(),
        );
        self.credentials.borrow_mut().entry(key).or_insert_with(|| Arc::new(new)).clone()
    }
}
