//! The background task that embeds the tools of each table, and finds out when a failed endpoint is back.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::embeddings::{Embedder, TextKey, text_of};
use super::service::Search;
use crate::config::EmbeddingSettings;
use crate::outbound::Outbound;
use crate::protocol::CallError;
use crate::store::StateFolder;
use crate::table::TableHandle;
use crate::util::Backoff;

const BATCH_SIZE: usize = 32;
/// Further tools are found by keywords alone.
const MAX_TEXTS: usize = 50_000;
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);
/// After working for this long, an endpoint's earlier failures are forgotten.
const STABLE_AFTER: Duration = Duration::from_secs(120);
/// The most work that a crash can cost.
const SAVE_INTERVAL: Duration = Duration::from_secs(30);

/// Follows `search.embeddings` and the tools, until the gateway closes.
pub async fn keep_embeddings_current(
    search: Arc<Search>,
    tables: Arc<TableHandle>,
    outbound: Outbound,
    state: StateFolder,
    closing: CancellationToken,
) {
    while !closing.is_cancelled() {
        let settings = tables.load().desired.settings.embeddings.clone();
        let mut embedder = None;
        if let Some(settings) = &settings {
            embedder = Some(Arc::new(Embedder::load(settings, &outbound, &state).await));
        }
        search.embedder.store(embedder.clone());
        let changed = closing.run_until_cancelled(until_changed(&tables, &settings));
        let Some(embedder) = embedder.filter(|embedder| embedder.is_enabled()) else {
            changed.await;
            continue;
        };
        let worker = Worker { search: search.clone(), tables: tables.clone(), embedder };
        tokio::select! {
            _ = changed => {}
            () = worker.run() => {}
        }
        worker.embedder.save().await;
    }
}

async fn until_changed(tables: &TableHandle, settings: &Option<EmbeddingSettings>) {
    let mut published = tables.subscribe();
    while tables.load().desired.settings.embeddings == *settings {
        published.changed().await.ok();
    }
}

#[derive(Clone)]
struct Worker {
    search: Arc<Search>,
    tables: Arc<TableHandle>,
    embedder: Arc<Embedder>,
}

impl Worker {
    async fn run(&self) {
        let mut backoff = Backoff::new(FIRST_RETRY_DELAY, MAX_RETRY_DELAY);
        loop {
            let began = Instant::now();
            let outcome = self.follow_tables().await;
            if began.elapsed() > STABLE_AFTER {
                backoff.reset();
            }
            if let Err(error) = outcome {
                self.embedder.on_failure(&error);
            }
            self.embedder.save().await;
            sleep(backoff.next_delay()).await;
        }
    }

    /// Embeds the new texts of each table, until the endpoint fails or is due for another check.
    async fn follow_tables(&self) -> Result<(), CallError> {
        self.embedder.check().await?;
        let mut refused = HashSet::new();
        let mut published = self.tables.subscribe();
        loop {
            if !self.embedder.has_finished(&self.tables.load()) {
                self.embed_table(&mut refused).await?;
            }
            tokio::select! {
                _ = published.changed() => {}
                () = self.embedder.until_check_is_due() => return Ok(()),
            }
        }
    }

    /// Adds to `refused` each text that the endpoint fails on, although it works for others.
    async fn embed_table(&self, refused: &mut HashSet<TextKey>) -> Result<(), CallError> {
        let worker = self.clone();
        let Ok(mut texts) = spawn_blocking(move || worker.missing_texts()).await else {
            return Err(CallError::gateway("the tools could not be read"));
        };
        texts.retain(|(key, _)| !refused.contains(key));
        let mut batches: Vec<_> = texts.chunks(BATCH_SIZE).rev().collect();
        let mut saved_at = Instant::now();
        while let Some(batch) = batches.pop() {
            if let Err(error) = self.embedder.embed_texts(batch).await {
                if error.status == Some(429) {
                    return Err(error);
                }
                // If the check passes, the batch is too large, or one of its texts is to blame.
                self.embedder.check().await?;
                if let [(key, _)] = batch {
                    refused.insert(*key);
                    self.embedder.on_text_refused(&error);
                } else {
                    let (first, second) = batch.split_at(batch.len() / 2);
                    batches.extend([second, first]);
                }
            }
            if saved_at.elapsed() > SAVE_INTERVAL {
                self.embedder.save().await;
                saved_at = Instant::now();
            }
        }
        self.embedder.save().await;
        self.embedder.finish_table();
        Ok(())
    }

    /// Starts on the newest table, and returns those of its texts that have no embedding. Blocks.
    fn missing_texts(&self) -> Vec<(TextKey, String)> {
        let table = self.tables.load();
        let index = self.search.index(&table);
        let mut seen = HashSet::new();
        let tools = index.text_keys(&table).iter().zip(table.entries.iter());
        let distinct =
            tools.filter_map(|(key, entry)| Some((key.filter(|&it| seen.insert(it))?, entry)));
        let wanted: Vec<_> = distinct.take(MAX_TEXTS).collect();
        self.embedder.start_table(&table, wanted.iter().map(|&(key, _)| key).collect());
        let missing = wanted.into_iter().filter(|&(key, _)| !self.embedder.has(key));
        missing.map(|(key, entry)| (key, text_of(entry))).collect()
    }
}
