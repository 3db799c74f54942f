//! Cutting a result that is over its cap, and keeping all of it for `read`.

use std::sync::Arc;

use super::blocks::{TextBlock, blocks};
use super::body::Body;
use super::page::{MAX_NOTICE_BYTES, Page};
use super::store::{HANDLE_BYTES, KeptResult, Origin, Query};
use crate::dispatch::call::{Call, debug_call};
use crate::protocol::{Json, Object, text_block, translate};
use crate::util::{hex, random_bytes};

/// A backend's headers leave at least this much room for the body, or else they are cut with it.
const MIN_PAGE_BYTES: usize = 64;

/// The beginning of a result, and a notice.
pub struct Cut {
    answer: Object,
    /// All of it, by its handle, if there was room.
    kept: Option<(String, Arc<KeptResult>)>,
}

impl Cut {
    /// Returns once the handle works on any replica.
    pub async fn into_answer(self, call: &Call<'_>) -> Object {
        if let Some((handle, kept)) = &self.kept {
            let (account, memory) = (&call.caller.principal.account_id, &call.request.peer.memory);
            // Boxed, so that it does not enlarge the future of every call.
            Box::pin(call.gateway.share_result(account, handle, kept, memory)).await;
        }
        self.answer
    }
}

/// `None` if `result` is within the cap. Its credentials must be hidden already.
pub fn cut_if_over(call: &Call, result: &Object, cap: usize) -> Option<Cut> {
    let entry = call.entry()?;
    // What counts is what the client gets, and an older one gets some blocks as text.
    let revision = call.request.peer.revision;
    let translated =
        (!revision.is_modern()).then(|| translate::legacy_tool_result(result.clone(), revision));
    let result = translated.as_ref().unwrap_or(result);
    if result.size_hint() <= cap {
        return None;
    }
    // A declared tool's second block has its backend's headers.
    let headers = entry.declared.as_ref().and_then(|_| TextBlock::of(&blocks(result).nth(1)?));
    let headers = headers.map(|block| block.text());
    let headers = headers.filter(|text| text.len() + MAX_NOTICE_BYTES + MIN_PAGE_BYTES <= cap);
    let room = cap - headers.as_ref().map_or(0, String::len);
    let body_blocks = || blocks(result).take(if headers.is_some() { 1 } else { usize::MAX });

    let (mut body, text_size) = Body::of_blocks(body_blocks());
    let structured = result.get("structuredContent").filter(|value| !value.is_null());
    if text_size + structured.map_or(0, |value| value.as_bytes().len()) <= room {
        return None;
    }
    if let Some(structured) = structured {
        body.add_structured(structured);
    }
    body.shrink_to_fit();
    let origin = Origin {
        server: entry.server.clone(),
        tool: entry.upstream_name.clone(),
        arguments: call.arguments_to_keep(),
    };
    let kept = KeptResult { origin, query: Query::default(), body }.into();
    let handle = hex(&random_bytes::<HANDLE_BYTES>());
    let account = &call.caller.principal.account_id;
    let is_kept = call.gateway.kept_results.keep(account, &handle, &kept).is_ok();
    debug_call!(call, size = kept.body.text.len(), is_kept, "result cut");

    let page = Page::new(&kept.body.text, 0, room, is_kept.then_some(&handle));
    let mut cut = result.clone();
    cut.remove("structuredContent");
    let after_body = headers.iter().chain([&page.notice]).map(|text| text_block(text));
    let has_text = body_blocks().any(|block| TextBlock::of(&block).is_some());
    let new_block = (!has_text).then(|| text_block(page.text));
    let content = new_block.into_iter().chain(with_only_text(body_blocks(), page.text));
    let answer = cut.with("content", Json::array(content.chain(after_body)));
    Some(Cut { answer, kept: is_kept.then(|| (handle.clone(), kept.clone())) })
}

/// The first block that has text gets `text`, and later ones are left out. Other blocks stay.
fn with_only_text(blocks: impl Iterator<Item = Json>, text: &str) -> impl Iterator<Item = Json> {
    let mut text = Some(text);
    blocks.filter_map(move |block| match TextBlock::of(&block) {
        Some(block) => Some(block.with_text(text.take()?)),
        None => Some(block),
    })
}
