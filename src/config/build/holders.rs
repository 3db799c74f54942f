//! Finding the users who have the secrets that a tool or a server needs.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::sync::Arc;

use http::HeaderValue;

use crate::config::context::Load;
use crate::config::desired::{
    CredentialHolders, HttpOptions, NamedSecrets, PersonalCredentials, SecretUse, UserValues,
    split_blanks,
};
use crate::secret::Secret;
use crate::state::GivenSecret;

/// Each user's `secrets`, by the user's name and the secret's. `None` if it is missing or empty.
pub type SecretsByUser = BTreeMap<String, BTreeMap<String, Option<Secret>>>;

/// What a tool or a server asks of a user's secrets.
#[derive(PartialEq, Eq, Hash)]
pub struct Needs {
    pub secrets: BTreeMap<String, SecretUse>,
    pub headers: Vec<HeaderNeeds>,
    /// The server or group of tools.
    pub server: Option<Arc<str>>,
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
    /// By server, the users who have given a secret for it.
    givers: HashMap<String, Vec<Arc<UserValues>>>,
    is_offline: bool,
    found: RefCell<HashMap<Needs, Rc<Found>>>,
    credentials: RefCell<HashMap<CredentialsKey, Arc<PersonalCredentials>>>,
}

impl Holders {
    /// Call it once accounts have been assigned.
    pub fn new(load: &mut Load, secrets_by_user: SecretsByUser) -> Self {
        let is_offline = load.is_offline();
        let mut users = BTreeMap::new();
        let mut by_secret = HashMap::<_, Vec<_>>::new();
        let mut givers = HashMap::<_, Vec<_>>::new();
        let mut given_by_user = given_secrets(load, &secrets_by_user);
        for (name, mut secrets) in secrets_by_user {
            // An offline load disables nothing.
            secrets.retain(|_, value| value.is_some() || is_offline);
            let account = load.accounts.of(&name).number;
            let given = given_by_user.remove(&name).unwrap_or_default();
            let user = Arc::new(UserValues { name: name.into(), account, secrets, given });
            for server in user.given.keys() {
                givers.entry(server.clone()).or_default().push(user.clone());
            }
            for secret in user.secrets.keys() {
                by_secret.entry(secret.clone()).or_default().push(user.clone());
            }
            users.insert(user.name.clone(), user);
        }
        Self {
            users,
            by_secret,
            givers,
            is_offline,
            found: RefCell::default(),
            credentials: RefCell::default(),
        }
    }

    pub fn find(&self, mut needs: Needs) -> Rc<Found> {
        // All servers for which nobody has given anything share an answer.
        needs.server.take_if(|server| !self.givers.contains_key(&**server));
        let mut found = self.found.borrow_mut();
        found.entry(needs).or_insert_with_key(|needs| Rc::new(self.search(needs))).clone()
    }

    fn search(&self, needs: &Needs) -> Found {
        let with_secret = |name| self.by_secret.get(name).map(Vec::as_slice).unwrap_or_default();
        let rarest = needs.secrets.keys().map(with_secret).min_by_key(|users| users.len());
        let mut candidates = match rarest {
            Some(users) => Vec::from_iter(users),
            None => Vec::from_iter(self.users.values()),
        };
        let mut givers = Vec::new();
        if let Some(server) = needs.server.as_deref() {
            candidates.retain(|user| !user.given.contains_key(server));
            let users = self.givers.get(server).into_iter().flatten();
            givers.extend(users.map(|user| Arc::new(with_given(user, server, needs))));
        }
        let mut holders = CredentialHolders::new();
        let mut invalid = vec![Vec::new(); needs.headers.len()];
        for user in candidates.into_iter().chain(&givers) {
            if !needs.secrets.keys().all(|name| user.secrets.contains_key(name)) {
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
        let PersonalCredentials { holders, http, named_values, uses: _ } = &new;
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

/// By user and server, what the listed users have given in the accounts that they have now.
fn given_secrets(
    load: &mut Load,
    users: &SecretsByUser,
) -> HashMap<String, BTreeMap<String, NamedSecrets>> {
    let mut by_user = HashMap::<_, BTreeMap<_, NamedSecrets>>::new();
    for given in load.given_secrets.clone().iter() {
        let GivenSecret { user, account, server, name, .. } = given;
        if !users.contains_key(user) || load.accounts.of(user).number != *account {
            continue;
        }
        match load.decrypt_given(given) {
            Ok(value) => {
                let of_user = by_user.entry(user.clone()).or_default();
                of_user.entry(server.clone()).or_default().insert(name.clone(), value);
            }
            Err(why) => {
                load.given_secrets_fault.get_or_insert_with(|| {
                    format!("the secret `{name}` that `{user}` gave for {server} cannot be decrypted: {why}")
                });
            }
        }
    }
    by_user
}

/// The user's secrets for `server`: those of the files, and else the given ones that fit its settings.
/// They were checked when they were given, but the settings may have changed since.
fn with_given(user: &UserValues, server: &str, needs: &Needs) -> UserValues {
    let mut secrets = user.secrets.clone();
    for (name, value) in user.given.get(server).into_iter().flatten() {
        let fits = |used_as: &SecretUse| match value {
            Some(value) => used_as.check(value.expose()).is_ok(),
            None => used_as.can_be_given(),
        };
        if needs.secrets.get(name).is_some_and(fits) {
            secrets.entry(name.clone()).or_insert_with(|| value.clone());
        }
    }
    UserValues { name: user.name.clone(), account: user.account, secrets, given: BTreeMap::new() }
}
