//! Sessions are signed cookies, so they outlive a restart and work on every replica.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::{COOKIE, SET_COOKIE};
use http::{HeaderMap, Response};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::admin::Admin;
use crate::config::User;
use crate::http::may_be_https;
use crate::protocol::{Json, unique_id};
use crate::secret::hash_key;
use crate::store::StateFolder;
use crate::table::{Credential, Table};

const LIFE: Duration = Duration::from_secs(7 * 24 * 3600);
const SEALED_AS: &[u8] = b"console session";
const ENDED_FILE: &str = "signed-out.json";
const FORMAT: u32 = 1;
const MAX_ENDED: usize = 10_000;

#[derive(Serialize, Deserialize)]
pub struct Session {
    /// In Unix seconds.
    expires: i64,
    id: u64,
    /// `None` for the operator. With the name goes a digest of the password's hash, so that a new
    /// password ends the session.
    user: Option<(String, String)>,
}

pub struct Sessions {
    ended: Mutex<Ended>,
    /// The digest of the one sign-in link that is out, and when it was printed.
    pub(super) link: Mutex<Option<(String, Instant)>>,
}

/// The sessions that were signed out of before they expired.
#[derive(Serialize, Deserialize)]
struct Ended {
    version: u32,
    #[serde(default)]
    sessions: BTreeSet<(i64, u64)>,
}

impl Session {
    pub fn credential(&self) -> Credential {
        self.user.as_ref().map_or(Credential::Operator, |it| Credential::User(it.0.as_str().into()))
    }

    fn holds(&self, table: &Table) -> bool {
        let mut users = table.desired.users.iter();
        let is_current = match &self.user {
            Some((name, mark)) => users.any(|it| it.name == *name && mark_of(it) == *mark),
            None => !users.any(|it| it.admin && it.password_hash.is_some()),
        };
        is_current && self.expires > Timestamp::now().as_second()
    }
}

fn mark_of(user: &User) -> String {
    hash_key(user.password_hash.as_ref().map_or("", |hash| hash.expose()))
}

impl Sessions {
    pub fn new(state: &StateFolder) -> Self {
        let stored = state.read(ENDED_FILE).ok().flatten();
        let ended = stored.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let ended = ended.unwrap_or(Ended { version: FORMAT, sessions: BTreeSet::new() });
        Self { ended: Mutex::new(ended), link: Mutex::default() }
    }
}

impl Admin {
    pub(super) fn session(&self, table: &Table, headers: &HeaderMap) -> Option<Session> {
        let name = self.cookie_name(table);
        let lines = headers.get_all(COOKIE).iter().map(|line| line.as_bytes());
        let cookies = lines.flat_map(|line| line.split(|byte| *byte == b';'));
        let mut tokens = cookies
            .filter_map(|it| it.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        let payload = tokens.find_map(|token| self.gateway.signer.verify(SEALED_AS, token))?;
        let session: Session = serde_json::from_slice(&payload).ok()?;
        let has_ended =
            self.sessions.ended.lock().sessions.contains(&(session.expires, session.id));
        (!has_ended && session.holds(table)).then_some(session)
    }

    /// For a user, or for the operator.
    pub(super) fn begin_session(
        &self,
        user: Option<&User>,
        headers: &HeaderMap,
        response: Response<Bytes>,
    ) -> Response<Bytes> {
        let session = Session {
            expires: Timestamp::now().as_second() + LIFE.as_secs().cast_signed(),
            id: unique_id(),
            user: user.map(|user| (user.name.clone(), mark_of(user))),
        };
        let token = self.gateway.signer.sign(SEALED_AS, Json::of(&session).as_bytes());
        self.set_cookie(&token, LIFE, headers, response)
    }

    pub(super) async fn end_session(
        &self,
        session: &Session,
        headers: &HeaderMap,
        response: Response<Bytes>,
    ) -> Response<Bytes> {
        let _turn = self.writing.lock().await;
        let contents = {
            let (mut ended, now) = (self.sessions.ended.lock(), Timestamp::now().as_second());
            ended.sessions.retain(|(expires, _)| *expires > now);
            if ended.sessions.len() >= MAX_ENDED {
                ended.sessions.pop_first();
            }
            ended.sessions.insert((session.expires, session.id));
            (ended.version == FORMAT).then(|| Json::of(&*ended))
        };
        let state = self.state.clone();
        let save = move || contents.map_or(Ok(()), |it| state.write(ENDED_FILE, it.as_bytes()));
        if let Ok(Err(error)) = tokio::task::spawn_blocking(save).await {
            tracing::warn!("cannot note a sign-out in the state folder: {error}");
        }
        self.set_cookie("", Duration::ZERO, headers, response)
    }

    /// What each form carries, to show that it came from a page of this session.
    pub(super) fn form_token(&self, session: &Session) -> String {
        self.gateway.signer.sign(Json::of(&("form", session)).as_bytes(), b"")
    }

    pub(super) fn is_form_token(&self, session: &Session, token: &str) -> bool {
        self.gateway
            .signer
            .verify(Json::of(&("form", session)).as_bytes(), token.as_bytes())
            .is_some()
    }

    /// Browsers do not keep the cookies of a host's ports apart.
    fn cookie_name(&self, table: &Table) -> String {
        match table.desired.settings.public_url {
            Some(_) => "remora_session".into(),
            None => format!("remora_session_{}", self.address.port()),
        }
    }

    fn set_cookie(
        &self,
        value: &str,
        life: Duration,
        headers: &HeaderMap,
        mut response: Response<Bytes>,
    ) -> Response<Bytes> {
        let table = self.control.current.load();
        let is_https = may_be_https(&table.desired.settings, headers);
        let cookie = format!(
            "{}={value}; Path=/; Max-Age={}; HttpOnly; SameSite=Lax{}",
            self.cookie_name(&table),
            life.as_secs(),
            if is_https { "; Secure" } else { "" },
        );
        response.headers_mut().extend(cookie.parse().ok().map(|it| (SET_COOKIE, it)));
        response
    }
}
