//! `remora_read_result`: the next part of a result that was cut, or just what a model asks for.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};

use super::body::Body;
use super::page::Page;
use super::query::{ReadArguments, answer};
use super::store::{HANDLE_BYTES, KeptResult, Origin, Query};
use crate::capacity::{LARGE_WORK, Share};
use crate::config::ResultSize;
use crate::dispatch::caller::Caller;
use crate::dispatch::failure::Failure;
use crate::dispatch::gateway::Gateway;
use crate::dispatch::request::CallerRequest;
use crate::protocol::{CallError, Json, Listing, Method, Object, text_block, text_result};
use crate::table::{Entry, Group, RESULT_READER, Scope, Table, Target};
use crate::telemetry;
use crate::util::hex;

/// Also for another user's handle, of which a caller learns nothing.
const GONE: &str = "no result has this handle: it has expired after an hour, has made room for \
                    newer ones, or is from before a restart; call the tool again";
const NO_LONGER_ALLOWED: &str = "you may no longer make the call that this result came from";

/// Whether the caller's route lists the reader: a cap applies to one of their tools there.
pub fn lists_reader(caller: &Caller) -> bool {
    let scope = if caller.scope == Scope::Search { &Scope::All } else { &caller.scope };
    caller.table.listed(&caller.principal, scope).any(|entry| entry.needs_reader(caller.has_apps))
}

/// Whether a request calls the reader, and not a server's tool of that name.
pub fn is_read(caller: &Caller, request: &CallerRequest) -> bool {
    let has_its_name = || request.params.text("name").is_some_and(|name| name == RESULT_READER);
    if request.method != Method::CallTool || !has_its_name() {
        return false;
    }
    // Somebody whose tools with a cap have gone, or are not listed yet, still hears of their handle.
    lists_reader(caller)
        || (has_any_cap(&caller.table) && caller.find(Listing::Tools, RESULT_READER).is_none())
}

fn has_any_cap(table: &Table) -> bool {
    let of_servers = table.desired.servers.iter().filter_map(|server| server.result_size);
    let mut sizes = of_servers.chain([table.desired.settings.limits.result_size]);
    sizes.any(|size| size != ResultSize::Unlimited) || table.entries.iter().any(Entry::has_cap)
}

pub async fn read_result(
    gateway: &Gateway,
    caller: &mut Caller,
    request: &CallerRequest,
    recorder: &mut telemetry::CallRecorder,
) -> Result<Object, Failure> {
    // The caller was let in before the body arrived, which may have been long ago.
    caller.refresh(&gateway.table)?;
    recorder.set_asked_for(RESULT_READER);
    recorder.set_arguments(&request.params);
    gateway.count_call(&caller.principal).await?;
    let ReadArguments { mut handle, offset, query } = ReadArguments::of(&request.params)?;
    let (store, account) = (&gateway.kept_results, &caller.principal.account_id.clone());
    let memory = &request.peer.memory;

    let found = gateway.find_result(account, &handle, memory).await?;
    let mut kept = found.ok_or_else(|| CallError::bad_arguments(GONE))?;
    recorder.set_route(&kept.origin.server, Some(&RESULT_READER.into()));
    if find_tool(caller, &kept.origin).is_none() {
        // Another replica may have made the call, and this one have yet to list the server's tools.
        gateway.wait_for_server(caller, &kept.origin.server).await?;
    }
    let allowed = allowed_tool(caller, &kept.origin, memory).await;
    let (group, index) = allowed.ok_or_else(|| CallError::bad_arguments(NO_LONGER_ALLOWED))?;
    // The reader may be another of the user's keys than the one that made the call.
    gateway.mark_unconditionally(caller, Target::Entry(index)).await?;
    let entry = &caller.table.entries[index];
    let cap = entry.result_size.max_bytes();

    // A model that reads on in an answer may well repeat its question.
    if query != Query::default() && query != kept.query {
        handle = handle_of_answer(&handle, &query);
        kept = match store.get(account, &handle) {
            Some(known) => known,
            None => {
                memory.before_work(LARGE_WORK).await;
                let text = answer(&kept.body, &query, caller.hider(group, Some(entry)).as_deref())?;
                let body = Body::of_text(text);
                let new = Arc::new(KeptResult { origin: kept.origin.clone(), query, body });
                if new.body.text.len() > cap {
                    store.keep(account, &handle, &new).map_err(CallError::from)?;
                    gateway.share_result(account, &handle, &new, memory).await;
                }
                new
            }
        };
    }
    memory.before_work(kept.body.text.len().min(cap)).await;
    Ok(part(&kept.body.text, offset, cap, &handle)?)
}

/// The tool that a result came from, if the caller could make the same call now.
async fn allowed_tool<'a>(
    caller: &'a Caller,
    origin: &Origin,
    memory: &Share,
) -> Option<(&'a Group, usize)> {
    let Caller { table, principal, .. } = caller;
    let (group, index) = find_tool(caller, origin)?;
    if principal.has_condition_on(index) {
        memory.before_work(LARGE_WORK).await;
    }
    let is_allowed = origin.arguments.are_allowed(table, principal, index);
    is_allowed.then_some((group, index))
}

fn find_tool<'a>(caller: &'a Caller, origin: &Origin) -> Option<(&'a Group, usize)> {
    let group = caller.table.groups.get(&origin.server)?;
    Some((group, caller.table.find_again(&caller.principal, group, Listing::Tools, &origin.tool)?))
}

/// The same for the same question, so that an answer is worked out once for all its pages.
fn handle_of_answer(handle: &str, query: &Query) -> String {
    let question = Json::of(&(handle, &query.select, &query.find));
    hex(&digest(&SHA256, question.as_bytes()).as_ref()[..HANDLE_BYTES])
}

/// The text from `offset` on, with a notice unless all that fits.
fn part(text: &str, offset: usize, cap: usize, handle: &str) -> Result<Object, CallError> {
    if offset > text.len() {
        let message = format!("`offset` is past the end of these {} bytes; start at 0", text.len());
        return Err(CallError::bad_arguments(message));
    }
    let offset = text.floor_char_boundary(offset);
    if text.len() - offset <= cap {
        return Ok(text_result(&text[offset..]));
    }
    let page = Page::new(text, offset, cap, Some(handle));
    Ok(Object::new().with("content", Json::array([page.text, &page.notice].map(text_block))))
}
