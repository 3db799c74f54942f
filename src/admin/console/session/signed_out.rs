//! The sessions that were signed out of. Their cookies would otherwise be valid until they expire.
//!
//! The folder has those of this gateway, and the shared state those of every replica.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::token::Session;
use crate::protocol::Json;
use crate::state::{Record, Records, State};
use crate::store::StateFolder;

const FILE_NAME: &str = "signed-out.json";
const FORMAT_VERSION: u32 = 1;
/// Beyond this, the session that expires first is forgotten.
const MAX_SESSIONS: usize = 10_000;
const SHARING_INTERVAL: Duration = Duration::from_secs(1);

pub struct SignedOutSessions {
    state: StateFolder,
    known: Mutex<Known>,
    fleet: State,
    of_fleet: Records<SignOut>,
}

/// The field names are the stored format.
#[derive(Serialize, Deserialize)]
struct SignOut {
    expires: i64,
    session: u64,
}

impl Record for SignOut {
    const KIND: &str = "sign-outs";

    fn id(&self) -> String {
        format!("{}-{}", self.expires, self.session)
    }

    fn expires(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.expires).ok()
    }
}

/// The expiry and the id of each session, and so in the order in which they expire.
type Sessions = BTreeSet<(i64, u64)>;

#[derive(Default)]
struct Known {
    signed_out: Sessions,
    /// Until the file has been read, any session may be in it, and it is not overwritten.
    has_read_file: bool,
    /// The sessions that began here while the file could not be read, and so are not in it.
    begun_since: Sessions,
}

#[derive(Serialize, Deserialize)]
struct FileContents {
    version: u32,
    #[serde(default)]
    sessions: Sessions,
}

impl SignedOutSessions {
    pub fn load(state: StateFolder, fleet: &State) -> Self {
        let mut known = Known::default();
        if let Err(error) = known.read_file(&state) {
            tracing::warn!(
                "earlier console sessions must sign in again, because {} cannot be used: {error}; \
                 mend it or move it away",
                state.path(FILE_NAME).display()
            );
        }
        Self { state, known: Mutex::new(known), fleet: fleet.clone(), of_fleet: fleet.records() }
    }

    /// The time to put in a session that begins `now`, which is after any loss.
    pub(super) fn issue_time(&self, now: Timestamp) -> Timestamp {
        self.fleet.lost_at().map_or(now, |lost_at| now.max(lost_at + Duration::from_secs(1)))
    }

    /// Passes on what the fleet lacks: sign-outs from before `shared_state`, or during an outage.
    pub async fn keep_sharing(&self) {
        while self.fleet.is_shared() {
            self.share().await;
            tokio::time::sleep(SHARING_INTERVAL).await;
        }
    }

    pub(super) async fn share(&self) {
        if !self.fleet.is_shared() {
            return;
        }
        let unexpired = (Timestamp::now().as_second(), 0)..;
        let own: Vec<_> = self.known.lock().signed_out.range(unexpired).copied().collect();
        for sign_out in own.into_iter().map(|(expires, session)| SignOut { expires, session }) {
            if self.of_fleet.get(&sign_out.id()).is_none()
                && self.of_fleet.put(sign_out).await.is_err()
            {
                return;
            }
        }
    }

    /// Call it for each session that begins.
    pub(super) fn note_new(&self, session: &Session) {
        let mut known = self.known.lock();
        if !known.has_read_file {
            insert(&mut known.begun_since, session);
        }
    }

    /// Also true of a session that may be in a file that cannot be read, or among lost records.
    pub(super) fn contains(&self, session: &Session) -> bool {
        let id = SignOut { expires: session.expires, session: session.id }.id();
        let is_from_before_loss =
            self.fleet.lost_at().is_some_and(|it| session.issued() <= it.as_second());
        if is_from_before_loss || self.of_fleet.get(&id).is_some() || self.of_fleet.is_damaged(&id)
        {
            return true;
        }
        let entry = (session.expires, session.id);
        let mut known = self.known.lock();
        let is_certain = known.begun_since.contains(&entry) || known.read_file(&self.state).is_ok();
        !is_certain || known.signed_out.contains(&entry)
    }

    /// Also writes the file, so the caller must hold `Admin::write_lock`.
    pub(super) async fn add(&self, session: &Session, now: Timestamp) {
        let json = {
            let mut known = self.known.lock();
            let may_write = known.read_file(&self.state).is_ok();
            known.signed_out.retain(|(expires, _)| *expires > now.as_second());
            insert(&mut known.signed_out, session);
            if !may_write {
                return;
            }
            Json::of(&FileContents { version: FORMAT_VERSION, sessions: known.signed_out.clone() })
        };
        let state = self.state.clone();
        let task = tokio::task::spawn_blocking(move || state.write(FILE_NAME, json.as_bytes()));
        if let Ok(Err(error)) = task.await {
            tracing::warn!("cannot note a sign-out in the state folder: {error}");
        }
    }
}

impl Known {
    /// Does nothing once it has succeeded.
    fn read_file(&mut self, state: &StateFolder) -> anyhow::Result<()> {
        if self.has_read_file {
            return Ok(());
        }
        if let Some(bytes) = state.read(FILE_NAME)? {
            let contents: FileContents = serde_json::from_slice(&bytes)?;
            anyhow::ensure!(contents.version == FORMAT_VERSION, "a newer Remora wrote it");
            self.signed_out.extend(contents.sessions);
        }
        self.has_read_file = true;
        Ok(())
    }
}

fn insert(sessions: &mut Sessions, session: &Session) {
    if sessions.len() >= MAX_SESSIONS {
        sessions.pop_first();
    }
    sessions.insert((session.expires, session.id));
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::token::SESSION_LIFETIME;
    use super::*;

    fn open(folder: StateFolder) -> SignedOutSessions {
        SignedOutSessions::load(folder, &State::in_memory())
    }

    #[tokio::test]
    async fn a_sign_out_survives_a_restart_and_is_forgotten_once_its_session_has_expired() {
        let folder = tempfile::tempdir().unwrap();
        let load = || open(StateFolder::at(folder.path()).unwrap());
        let start = Timestamp::now();
        let first = Session::new(None, start);
        load().add(&first, start).await;

        let expiry = start + SESSION_LIFETIME;
        let second = Session::new(None, expiry);
        load().add(&second, expiry - Duration::from_secs(1)).await;
        assert!(load().contains(&first));

        load().add(&Session::new(None, expiry), expiry).await;
        assert!(!load().contains(&first));
        assert!(load().contains(&second));
    }

    #[tokio::test]
    async fn while_the_file_is_damaged_only_new_sessions_count_and_it_is_left_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateFolder::at(folder.path()).unwrap();
        let now = Timestamp::now();
        let [ended, live, new] = [(); 3].map(|()| Session::new(None, now));
        open(state.clone()).add(&ended, now).await;
        let whole = state.read(FILE_NAME).unwrap().unwrap();
        state.write(FILE_NAME, &whole[..20]).unwrap();

        let signed_out = open(state.clone());
        signed_out.note_new(&new);
        let refused = || [&ended, &live, &new].map(|session| signed_out.contains(session));
        assert_eq!(refused(), [true, true, false]);
        signed_out.add(&new, now).await;
        assert_eq!(state.read(FILE_NAME).unwrap().unwrap(), whole[..20]);

        state.write(FILE_NAME, &whole).unwrap();
        assert_eq!(refused(), [true, false, true]);
    }

    #[tokio::test]
    async fn a_file_in_a_newer_format_is_left_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateFolder::at(folder.path()).unwrap();
        state.write(FILE_NAME, br#"{"version":2}"#).unwrap();
        let signed_out = open(state.clone());
        let session = Session::new(None, Timestamp::now());
        signed_out.add(&session, Timestamp::now()).await;
        assert!(signed_out.contains(&session));
        assert_eq!(state.read(FILE_NAME).unwrap().unwrap(), br#"{"version":2}"#);
    }
}
