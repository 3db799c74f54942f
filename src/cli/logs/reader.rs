//! Reading one of the daemon's logs page by page, and remembering how far.

use serde::Deserialize;
use serde_json::Value;
use url::form_urlencoded::Serializer;

use crate::cli::daemon::DaemonClient;

const MAX_PAGE_SIZE: usize = 1000;

pub struct LogReader {
    /// The log's path in the admin API, with the filters as its query.
    path_and_query: String,
    /// The id of the log's newest entry at the last read, or 0 before the first.
    latest_id: u64,
}

/// One response of the admin API.
#[derive(Deserialize)]
struct Page {
    /// Newest first.
    entries: Vec<Value>,
    /// The cursor for the next older page, if there is one.
    next: Option<String>,
    /// The id of the log's newest entry, whether or not it matches the filters.
    latest: u64,
}

impl LogReader {
    /// Parameters without a value are left out of the query.
    pub fn new(path: &str, parameters: &[(&str, Option<&str>)]) -> Self {
        let mut query = Serializer::new(String::new());
        for (name, value) in parameters {
            if let Some(value) = value {
                query.append_pair(name, value);
            }
        }
        Self { path_and_query: format!("{path}?{}", query.finish()), latest_id: 0 }
    }

    /// The last `limit` of the entries that are new since the last read, oldest first.
    pub async fn read_new(
        &mut self,
        daemon: &DaemonClient<'_>,
        limit: usize,
    ) -> anyhow::Result<Vec<Value>> {
        // What is logged after the first page has been read is left for the next read.
        let Page { mut entries, mut next, latest } = self.read_page(daemon, limit, "").await?;
        while let Some(cursor) = next
            && entries.len() < limit
        {
            let page = self.read_page(daemon, limit - entries.len(), &cursor).await?;
            entries.extend(page.entries);
            next = page.next;
        }
        // Ids go back only when the log has been started anew, and then all of it is new.
        self.latest_id = if latest < self.latest_id { 0 } else { latest };
        entries.reverse();
        Ok(entries)
    }

    async fn read_page(
        &self,
        daemon: &DaemonClient<'_>,
        limit: usize,
        cursor: &str,
    ) -> anyhow::Result<Page> {
        let Self { path_and_query, latest_id } = self;
        let limit = limit.clamp(1, MAX_PAGE_SIZE);
        let path = format!("{path_and_query}&after={latest_id}&limit={limit}&cursor={cursor}");
        Ok(serde_json::from_value(daemon.get(&path).await?)?)
    }
}
