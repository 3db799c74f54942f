//! Decrypting `encrypted:` values with the gateway's key.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use crate::config::source::Recorder;
use crate::secret::MasterKey;
use crate::store::StateFolder;

/// Decrypts for one load, each value once.
pub struct Decryptor {
    state: StateFolder,
    /// `None` until a value needs the key.
    key: Option<Result<MasterKey, String>>,
    /// By ciphertext.
    plaintexts: HashMap<Vec<u8>, Result<String, String>>,
}

impl Decryptor {
    pub fn new(state: StateFolder) -> Self {
        Self { state, key: None, plaintexts: HashMap::new() }
    }

    pub fn decrypt(&mut self, ciphertext: Vec<u8>, recorder: &Recorder) -> Result<String, String> {
        let key = self.key.get_or_insert_with(|| find_key(&self.state, recorder));
        let plaintext = self.plaintexts.entry(ciphertext).or_insert_with_key(|ciphertext| {
            let bytes = key.as_ref()?.decrypt(ciphertext).map_err(|error| error.to_string())?;
            String::from_utf8(bytes).map_err(|_| "it is not UTF-8 text".into())
        });
        plaintext.clone()
    }
}

fn find_key(state: &StateFolder, recorder: &Recorder) -> Result<MasterKey, String> {
    // Through the recorder, so that a key which appears or becomes readable causes a reload.
    let read = |path: &Path| match recorder.read_state(&std::path::absolute(path)?) {
        Ok(text) => Ok(text.to_string()),
        Err(error) => Err(io::Error::new(error.kind, error)),
    };
    let key = MasterKey::find_with(state, read).map_err(|error| format!("{error:#}"))?;
    key.ok_or_else(|| "there is no key; set REMORA_AGE_KEY or REMORA_AGE_KEY_FILE".into())
}
