//! Results that were cut. They are too large to mirror, so a replica fetches one when it is asked.

use std::io;
use std::sync::LazyLock;
use std::time::Duration;

use redis::Script;

use super::mirror::Mirror;
use crate::secret::hash_key;

static KEEP: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("results.lua")));
static FETCH: LazyLock<Script> = LazyLock::new(|| Script::new("return redis.call('GET', KEYS[1])"));

/// Bounded, since a Valkey that they had filled could take no mark.
const MAX_BYTES: usize = 256 << 20;
const MAX_BYTES_PER_ACCOUNT: usize = 64 << 20;

impl Mirror {
    /// A handle that is taken keeps its result.
    pub async fn keep_result(
        &self,
        account: &str,
        handle: &str,
        contents: Vec<u8>,
        lifetime: Duration,
    ) -> io::Result<()> {
        let (link, account) = (&self.link, &hash_key(account)[..32]);
        let sealed = self.sealer.seal(&format!("result:{account}:{handle}"), contents);
        let mut script = KEEP.key(link.key("results"));
        script
            .key(link.key("result-sizes"))
            .arg((link.key("result:"), account, handle, sealed.ok_or(io::ErrorKind::InvalidData)?))
            .arg((lifetime.as_secs() * 1000, MAX_BYTES_PER_ACCOUNT, MAX_BYTES));
        link.run_bulk(&script).await
    }

    pub async fn fetch_result(&self, account: &str, handle: &str) -> io::Result<Option<Vec<u8>>> {
        let name = format!("result:{}:{handle}", &hash_key(account)[..32]);
        let sealed: Option<Vec<u8>> = self.link.run_bulk(&FETCH.key(self.link.key(&name))).await?;
        Ok(sealed.and_then(|sealed| self.sealer.open(&name, &sealed)))
    }
}
