//! Passing the results that were cut to other replicas, and reading theirs.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::body::Body;
use super::store::{Account, KeptResult, LIFETIME, Origin, Query};
use crate::capacity::Share;
use crate::dispatch::gateway::Gateway;
use crate::protocol::{CallError, Json};
use crate::state::explain_failure;
use crate::table::{Outcomes, PastArguments};

const FORMAT_VERSION: u32 = 1;
/// A larger one would not arrive in time, and stays on its replica.
const MAX_SHARED_BYTES: usize = 16 << 20;

/// The field names are the stored format. JSON is kept as text, so that no number loses a digit.
#[derive(Serialize, Deserialize)]
struct SharedResult<'a> {
    version: u32,
    server: Arc<str>,
    tool: Arc<str>,
    /// One of these two is set.
    arguments: Option<String>,
    outcomes: Option<Outcomes>,
    select: Option<String>,
    find: Option<String>,
    text: Cow<'a, str>,
    json_blocks: Vec<Range<usize>>,
    structured: Option<String>,
}

impl Gateway {
    /// Returns once any replica can read it. If that fails, this one still can.
    pub(super) async fn share_result(
        &self,
        account: &Account,
        handle: &str,
        kept: &KeptResult,
        memory: &Share,
    ) {
        if !self.state.is_shared() || !self.state.is_recent() || kept.size() > MAX_SHARED_BYTES {
            return;
        }
        // For the copies on their way.
        let Ok(_charge) = memory.charge(2 * kept.size()) else { return };
        let KeptResult { origin, query, body } = kept;
        let (arguments, outcomes) = match &origin.arguments {
            PastArguments::Kept(arguments) => (Some(arguments.to_string()), None),
            PastArguments::Gone(outcomes) => (None, Some(outcomes.clone())),
        };
        let shared = Json::of(&SharedResult {
            version: FORMAT_VERSION,
            server: origin.server.clone(),
            tool: origin.tool.clone(),
            arguments,
            outcomes,
            select: query.select.clone(),
            find: query.find.clone(),
            text: Cow::Borrowed(&body.text),
            json_blocks: body.json_blocks.clone(),
            structured: body.structured.as_ref().map(Json::to_string),
        });
        let (account, contents) =
            (account.as_deref().unwrap_or_default(), shared.into_bytes().into());
        if let Err(error) = self.state.share_result(account, handle, contents, LIFETIME).await {
            tracing::debug!("a result that was cut stays on this replica: {error}");
        }
    }

    /// This replica's own, or else another's.
    pub(super) async fn find_result(
        &self,
        account: &Account,
        handle: &str,
        memory: &Share,
    ) -> Result<Option<Arc<KeptResult>>, CallError> {
        if let Some(kept) = self.kept_results.get(account, handle) {
            return Ok(Some(kept));
        }
        let fetched = self.state.fetch_result(account.as_deref().unwrap_or_default(), handle).await;
        let fetched = fetched.map_err(|error| {
            let why = explain_failure("a result", &error);
            CallError::gateway(format!(
                "another replica may have this result, and the gateway {why}"
            ))
        })?;
        let Some(bytes) = fetched else { return Ok(None) };
        let charge = memory.charge(bytes.len())?;
        memory.before_work(bytes.len()).await;
        let Some(kept) = decode(&bytes).map(Arc::new) else { return Ok(None) };
        drop((bytes, charge));
        self.kept_results.keep(account, handle, &kept)?;
        Ok(Some(kept))
    }
}

fn decode(bytes: &[u8]) -> Option<KeptResult> {
    let shared: SharedResult = serde_json::from_slice(bytes).ok()?;
    let SharedResult { version, server, tool, select, find, json_blocks, .. } = shared;
    let arguments = match shared.arguments {
        Some(text) => PastArguments::Kept(Json::parse(text.into()).ok()?),
        None => PastArguments::Gone(shared.outcomes?),
    };
    let origin = Origin { server, tool, arguments };
    let structured = shared.structured.and_then(|text| Json::parse(text.into()).ok());
    let body = Body { text: shared.text.into(), json_blocks, structured };
    (version == FORMAT_VERSION).then_some(KeptResult {
        origin,
        query: Query { select, find },
        body,
    })
}
