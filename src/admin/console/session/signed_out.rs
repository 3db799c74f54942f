//! The sessions that were signed out of. Their cookies would otherwise be valid until they expire.

use std::collections::BTreeSet;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::token::Session;
use crate::protocol::Json;
use crate::store::StateFolder;

const FILE_NAME: &str = "signed-out.json";
const FORMAT_VERSION: u32 = 1;
/// Beyond this, the session that expires first is forgotten.
const MAX_SESSIONS: usize = 10_000;

pub struct SignedOutSessions {
    state: StateFolder,
    contents: Mutex<FileContents>,
}

#[derive(Serialize, Deserialize)]
struct FileContents {
    version: u32,
    /// The expiry and the id of each, and so in the order in which they expire.
    #[serde(default)]
    sessions: BTreeSet<(i64, u64)>,
}

impl SignedOutSessions {
    /// A file that is missing or unreadable counts as empty.
    pub fn load(state: StateFolder) -> Self {
        let bytes = state.read(FILE_NAME).ok().flatten();
        let contents = bytes
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .unwrap_or(FileContents { version: FORMAT_VERSION, sessions: BTreeSet::new() });
        Self { state, contents: Mutex::new(contents) }
    }

    pub(super) fn contains(&self, session: &Session) -> bool {
        self.contents.lock().sessions.contains(&(session.expires, session.id))
    }

    /// Also writes the file, so the caller must hold `Admin::write_lock`.
    pub(super) async fn add(&self, session: &Session, now: Timestamp) {
        let json = {
            let mut contents = self.contents.lock();
            contents.sessions.retain(|(expires, _)| *expires > now.as_second());
            if contents.sessions.len() >= MAX_SESSIONS {
                contents.sessions.pop_first();
            }
            contents.sessions.insert((session.expires, session.id));
            // A file in another release's format is not overwritten.
            if contents.version != FORMAT_VERSION {
                return;
            }
            Json::of(&*contents)
        };
        let state = self.state.clone();
        let task = tokio::task::spawn_blocking(move || state.write(FILE_NAME, json.as_bytes()));
        if let Ok(Err(error)) = task.await {
            tracing::warn!("cannot note a sign-out in the state folder: {error}");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::token::SESSION_LIFETIME;
    use super::*;

    #[tokio::test]
    async fn a_sign_out_survives_a_restart_and_is_forgotten_once_its_session_has_expired() {
        let folder = tempfile::tempdir().unwrap();
        let load = || SignedOutSessions::load(StateFolder::at(folder.path()).unwrap());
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
    async fn a_file_in_a_newer_format_is_left_as_it_is() {
        let folder = tempfile::tempdir().unwrap();
        let state = StateFolder::at(folder.path()).unwrap();
        state.write(FILE_NAME, br#"{"version":2}"#).unwrap();
        let signed_out = SignedOutSessions::load(state.clone());
        let session = Session::new(None, Timestamp::now());
        signed_out.add(&session, Timestamp::now()).await;
        assert!(signed_out.contains(&session));
        assert_eq!(state.read(FILE_NAME).unwrap().unwrap(), br#"{"version":2}"#);
    }
}
