//! One model behind one endpoint: its vectors, and whether searches can count on it.

use std::sync::{Arc, Weak};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::cache::{CACHE_FILE, Cache};
use super::endpoint::Endpoint;
use super::status::{EmbeddingsState, EmbeddingsStatus};
use super::text::{TextKey, start_of};
use super::vector::{QueryVector, Vector};
use crate::capacity::Share;
use crate::config::EmbeddingSettings;
use crate::outbound::Outbound;
use crate::protocol::{CallError, Culprit};
use crate::store::StateFolder;
use crate::table::{Entry, Table};

const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
/// For the background. A server may first have to load its model.
const BATCH_TIMEOUT: Duration = Duration::from_secs(60);
/// A model can be swapped under its name. That shows in the embedding of this text.
const PROBE: &str = "Find the tool that fits a task.";
const MIN_PROBE_SIMILARITY: f32 = 0.98;
/// While there are searches, the endpoint is checked this often.
const CHECK_INTERVAL: Duration = Duration::from_mins(10);

pub struct Embedder {
    pub settings: EmbeddingSettings,
    /// An error says why there is none.
    endpoint: Result<Endpoint, CallError>,
    folder: StateFolder,
    cache: RwLock<Cache>,
    state: Mutex<State>,
    /// Wakes the background task, which looks at `State::is_check_due`.
    check_wanted: Notify,
}

#[derive(Default)]
struct State {
    /// Set from a failure until a check passes. Searches do not ask the endpoint meanwhile.
    failure: Option<String>,
    checked_at: Option<Instant>,
    /// The entries that are being embedded, and the keys of their texts.
    entries: Weak<Vec<Entry>>,
    wanted: Arc<[TextKey]>,
    /// Whether each of those has been embedded or refused, and the file has been written.
    is_finished: bool,
    /// Why the endpoint last refused a text.
    refusal: Option<String>,
    /// The cache's version that the file has.
    saved_version: u64,
}

/// A query's vector, with the embedder whose vectors it can be compared with.
pub struct EmbeddedQuery {
    embedder: Arc<Embedder>,
    vector: QueryVector,
}

impl EmbeddedQuery {
    /// For each text, its similarity to the query. `None` if it has no embedding.
    pub fn similarities(&self, keys: impl Iterator<Item = Option<TextKey>>) -> Vec<Option<f32>> {
        let cache = self.embedder.cache.read();
        // All are looked up first, so that the processor waits for their memory side by side.
        let vectors: Vec<_> = keys.map(|key| cache.get(key?)).collect();
        vectors.into_iter().map(|vector| vector?.similarity(&self.vector)).collect()
    }
}

impl State {
    fn is_check_due(&self) -> bool {
        self.failure.is_some() || self.checked_at.is_some_and(|at| at.elapsed() > CHECK_INTERVAL)
    }

    fn has_finished(&self, table: &Arc<Table>) -> bool {
        self.is_finished && self.entries.as_ptr() == Arc::as_ptr(&table.entries)
    }
}

impl Embedder {
    /// With the vectors that the state folder has for the model.
    pub async fn load(
        settings: &EmbeddingSettings,
        outbound: &Outbound,
        folder: &StateFolder,
    ) -> Self {
        let api = settings.api.as_ref().map_err(CallError::gateway);
        let (source, model) = (folder.clone(), settings.model.clone());
        let cache = spawn_blocking(move || Cache::decode(&source.read(CACHE_FILE).ok()??, &model));
        Self {
            settings: settings.clone(),
            endpoint: api.and_then(|api| Endpoint::new(outbound, api, &settings.model)),
            folder: folder.clone(),
            cache: RwLock::new(cache.await.ok().flatten().unwrap_or_default()),
            state: Mutex::default(),
            check_wanted: Notify::new(),
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.endpoint.is_ok()
    }

    /// Whether a search should ask the endpoint.
    pub fn takes_queries(&self) -> bool {
        self.is_enabled() && self.state.lock().failure.is_none() && self.has(TextKey::of(PROBE))
    }

    /// `None` if the search has to go on without it. The answer is charged to `memory`.
    pub async fn embed_query(
        self: Arc<Self>,
        query: &str,
        memory: &Share,
    ) -> Option<EmbeddedQuery> {
        let outcome = self.embed(&[start_of(query)], memory, QUERY_TIMEOUT).await;
        // What is wrong with one query, or with its caller's share, must not affect other callers.
        if let Err(error) = &outcome
            && error.culprit == Culprit::Upstream
            && !matches!(error.status, Some(400 | 413 | 422))
        {
            self.on_failure(error);
        }
        if self.state.lock().is_check_due() {
            self.check_wanted.notify_one();
        }
        Some(EmbeddedQuery { vector: outcome.ok()?.first()?.to_query(), embedder: self })
    }

    pub async fn embed_texts(&self, batch: &[(TextKey, String)]) -> Result<(), CallError> {
        let texts: Vec<_> = batch.iter().map(|(_, text)| text.as_str()).collect();
        let vectors = self.embed(&texts, &Share::unlimited(), BATCH_TIMEOUT).await?;
        let mut cache = self.cache.write();
        for ((key, _), vector) in batch.iter().zip(vectors) {
            cache.insert(*key, vector);
        }
        Ok(())
    }

    /// Fails unless the vectors have the dimensions of those in the cache.
    async fn embed(
        &self,
        texts: &[&str],
        memory: &Share,
        time_limit: Duration,
    ) -> Result<Vec<Vector>, CallError> {
        let vectors = self.endpoint()?.embed(texts, memory, time_limit).await?;
        let expected = self.cache.read().get(TextKey::of(PROBE)).map_or(0, |it| it.values.len());
        if let Some(odd) = vectors.iter().find(|vector| vector.values.len() != expected) {
            let message = format!("it gave {} dimensions instead of {expected}", odd.values.len());
            return Err(CallError::sent(message));
        }
        Ok(vectors)
    }

    fn endpoint(&self) -> Result<&Endpoint, CallError> {
        self.endpoint.as_ref().map_err(Clone::clone)
    }

    /// Passes if the endpoint is quick enough for a search. Empties the cache if it has another model.
    pub async fn check(&self) -> Result<(), CallError> {
        let began = Instant::now();
        let vectors = self.endpoint()?.embed(&[PROBE], &Share::unlimited(), BATCH_TIMEOUT).await?;
        if began.elapsed() > QUERY_TIMEOUT {
            return Err(CallError::sent(format!(
                "it took longer than {QUERY_TIMEOUT:?} to answer"
            )));
        }
        for vector in vectors {
            self.compare_probe(vector)?;
        }
        let mut state = self.state.lock();
        state.checked_at = Some(Instant::now());
        // Texts that were refused get another try.
        state.is_finished = false;
        if state.failure.take().is_some() {
            tracing::info!("the embeddings endpoint works again");
        }
        Ok(())
    }

    /// Fails once for another model, so that a round that is under way starts again.
    fn compare_probe(&self, vector: Vector) -> Result<(), CallError> {
        let key = TextKey::of(PROBE);
        let mut cache = self.cache.write();
        let Some(known) = cache.get(key) else {
            cache.insert(key, vector);
            return Ok(());
        };
        let is_close = known.similarity(&vector.to_query()) >= Some(MIN_PROBE_SIMILARITY);
        if is_close || known.values == vector.values {
            return Ok(());
        }
        cache.clear();
        Err(CallError::sent("it now has another model under that name, so all is embedded again"))
    }

    /// Returns once a search has found that the endpoint fails, or has not been checked for long.
    pub async fn until_check_is_due(&self) {
        while !self.state.lock().is_check_due() {
            self.check_wanted.notified().await;
        }
    }

    pub fn on_failure(&self, error: &CallError) {
        if self.state.lock().failure.replace(error.message.clone()).is_none() {
            tracing::warn!("searching by keywords alone; the embeddings endpoint: {error}");
        }
    }

    pub fn on_text_refused(&self, error: &CallError) {
        self.state.lock().refusal = Some(error.message.clone());
    }

    pub fn has(&self, key: TextKey) -> bool {
        self.cache.read().get(key).is_some()
    }

    pub fn start_table(&self, table: &Arc<Table>, wanted: Arc<[TextKey]>) {
        let kept = wanted.iter().copied().chain([TextKey::of(PROBE)]);
        self.cache.write().prune(kept, Timestamp::now());
        let mut state = self.state.lock();
        state.entries = Arc::downgrade(&table.entries);
        state.wanted = wanted;
        state.is_finished = false;
    }

    pub fn finish_table(&self) {
        self.state.lock().is_finished = true;
    }

    pub fn has_finished(&self, table: &Arc<Table>) -> bool {
        self.state.lock().has_finished(table)
    }

    /// Writes the file, if the cache has changed. A failure only costs time at the next start.
    pub async fn save(self: &Arc<Self>) {
        let version = self.cache.read().version;
        if version == self.state.lock().saved_version {
            return;
        }
        let this = self.clone();
        let written = spawn_blocking(move || {
            let file = this.cache.read().encode(&this.settings.model);
            this.folder.write(CACHE_FILE, &file)
        });
        if let Ok(Err(error)) = written.await {
            tracing::warn!("cannot save {CACHE_FILE} in the state folder: {error}");
        }
        self.state.lock().saved_version = version;
    }

    pub fn status(&self, table: &Arc<Table>) -> EmbeddingsStatus {
        let state = self.state.lock();
        let cache = self.cache.read();
        let texts = state.wanted.len();
        let embedded = state.wanted.iter().filter(|&&key| cache.get(key).is_some()).count();
        let refusal = state.refusal.clone().filter(|_| embedded < texts);
        let (state, error) = match (&self.endpoint, &state.failure) {
            (Err(error), _) => (EmbeddingsState::Disabled, Some(error.message.clone())),
            (_, Some(failure)) => (EmbeddingsState::Failed, Some(failure.clone())),
            _ if state.has_finished(table) => (EmbeddingsState::Ready, refusal),
            _ => (EmbeddingsState::Indexing, None),
        };
        EmbeddingsStatus { model: self.settings.model.clone(), state, texts, embedded, error }
    }
}
