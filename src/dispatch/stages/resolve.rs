//! Stage `resolve`: from the name that the caller gave to a server and an entry of the table.
//!
//! It only finds what the caller's lists show, also under the name by which an app's page calls it.
//! Anything else fails like a name that does not exist.

use super::cause;
use crate::dispatch::call::{AskedFor, Call, Route, debug_call};
use crate::dispatch::caller::Caller;
use crate::dispatch::catalogs::is_named_by;
use crate::dispatch::failure::{Failure, unknown_name};
use crate::dispatch::gateway::Gateway;
use crate::dispatch::request::CallerRequest;
use crate::policy::fold_case;
use crate::protocol::{
    CallError, ErrorKind, Json, Listing, Method, Object, RpcError, check_name, clip,
};
use crate::table::{Group, Verdict};
use crate::telemetry;
use crate::upstream::ServerState;

/// The parameters that a decision reads, or that are not passed on as they came.
const GUARDED_KEYS: [&str; 9] =
    ["name", "arguments", "uri", "ref", "type", "task", "_meta", "requestState", "inputResponses"];

pub async fn resolve<'a>(
    gateway: &'a Gateway,
    caller: &'a mut Caller,
    request: &'a mut CallerRequest,
    recorder: &'a mut telemetry::CallRecorder,
) -> Result<Call<'a>, Failure> {
    // The caller was let in before the body arrived, which may have been long ago.
    if !caller.is_current(&gateway.table) {
        caller.refresh(&gateway.table)?;
    }
    let asked_for = read_target(request)?;
    let Some(name) = asked_for.name.as_str() else {
        return Err(RpcError::invalid_params(format!("`{}` must be text", asked_for.key)).into());
    };
    recorder.set_asked_for(&name);
    recorder.set_arguments(&request.params);
    let listing = asked_for.listing;
    // A URI that nobody lists can still be routed, so it would not wait below.
    if caller.principal.awaits_upstreams && asked_for.key == "uri" {
        Box::pin(gateway.wait_for_upstreams(caller)).await?;
    }
    let route = match find_route(caller, listing, &name, None, recorder) {
        Some(route) => route,
        None => {
            Box::pin(gateway.wait_for_name(caller, listing, &name)).await?;
            // Only now is it known that the name is not a listed one, and which apps have it.
            let for_page = match find_listed(caller, listing, &name) {
                Some(_) => None,
                None => caller.find_for_page(listing, &name)?,
            };
            find_route(caller, listing, &name, for_page, recorder)
                .ok_or_else(|| explain_miss(caller, listing, &name, recorder))?
        }
    };
    let call = Call {
        gateway,
        caller,
        request,
        recorder,
        asked_for,
        route,
        arguments: None,
        past_arguments: None,
    };
    debug_call!(call, generation = call.caller.table.generation, "call resolved");
    Ok(call)
}

fn read_target(request: &CallerRequest) -> Result<AskedFor, RpcError> {
    refuse_lookalike_keys(&request.params)?;
    let mut reference = None;
    let listing = match request.method {
        Method::CallTool => Listing::Tools,
        Method::GetPrompt => Listing::Prompts,
        Method::ReadResource => Listing::Resources,
        _ => {
            let given = request.params.small_object("ref").unwrap_or_default();
            completed_listing(reference.insert(given))?
        }
    };
    let key = if matches!(listing, Listing::Tools | Listing::Prompts) { "name" } else { "uri" };
    let name = reference.as_ref().unwrap_or(&request.params).get(key);
    let name = name.cloned().unwrap_or(Json::NULL);
    check_name(key, &name)?;
    Ok(AskedFor { listing, name, key, reference })
}

/// What the `ref` of a completion refers to.
fn completed_listing(reference: &Object) -> Result<Listing, RpcError> {
    refuse_lookalike_keys(reference)?;
    match reference.text("type").as_deref() {
        Some("ref/prompt") => Ok(Listing::Prompts),
        Some("ref/resource") => Ok(Listing::Templates),
        _ => Err(RpcError::invalid_params("`ref` must be a ref/prompt or a ref/resource")),
    }
}

/// A server that ignores letter case would take `Name` for `name`, which no rule has seen.
fn refuse_lookalike_keys(params: &Object) -> Result<(), RpcError> {
    for (key, _) in params.iter() {
        if GUARDED_KEYS.contains(&key) {
            continue;
        }
        let folded = fold_case(key);
        if let Some(right) = GUARDED_KEYS.iter().find(|right| right.eq_ignore_ascii_case(&folded)) {
            let message = format!("The parameter {key:?} must be written {right:?}");
            return Err(RpcError::invalid_params(message));
        }
    }
    Ok(())
}

fn find_listed(caller: &Caller, listing: Listing, name: &str) -> Option<usize> {
    caller.find(listing, name).filter(|&index| caller.principal.lists(index))
}

/// `None` if there is no such name, as far as the caller may know. `for_page` is the tool that a
/// page would mean by it.
fn find_route(
    caller: &Caller,
    listing: Listing,
    name: &str,
    for_page: Option<usize>,
    recorder: &mut telemetry::CallRecorder,
) -> Option<Route> {
    let for_page = for_page.filter(|&index| caller.principal.lists(index));
    let index = find_listed(caller, listing, name).or(for_page);
    let entry = index.map(|index| &caller.table.entries[index]);
    // A completion may refer to a plain URI as well as to a template.
    let is_uri =
        listing == Listing::Resources || (listing == Listing::Templates && entry.is_none());
    if is_uri {
        let (group, uri) = caller.readable_resource(name)?;
        recorder.set_route(&group.name, entry.map(|entry| &entry.upstream_name));
        return Some(Route { group, entry: None, upstream_name: uri.as_str().into() });
    }
    let entry = entry?;
    recorder.set_route(&entry.server, Some(&entry.upstream_name));
    let group = caller.table.groups.get(&entry.server)?.clone();
    Some(Route { group, entry: index, upstream_name: entry.upstream_name_json.clone() })
}

/// Why a name was not found: they have yet to give a secret, it is denied, its server has never been
/// up, or it does not exist.
pub fn explain_miss(
    caller: &Caller,
    listing: Listing,
    name: &str,
    recorder: &mut telemetry::CallRecorder,
) -> Failure {
    if let Some(group) = caller.group_awaiting_secret(listing, name)
        && let Some(not_connected) = caller.not_connected(group)
    {
        recorder.set_route(&group.name, None);
        return not_connected.into();
    }
    let table = &caller.table;
    let for_page = || caller.find_for_page(listing, name).ok().flatten();
    if let Some(index) = caller.find(listing, name).or_else(for_page) {
        let entry = &table.entries[index];
        let decision = table.decide(&caller.principal, index, None);
        if let Some(why) = decision.unavailable.filter(|_| decision.verdict != Verdict::Denied) {
            // With no route, their own log shows it as it shows any unknown name.
            recorder.set_cause(&cause::of_unavailable(&why));
            return unknown_name(listing, name).into();
        }
        recorder.set_route(&entry.server, Some(&entry.upstream_name));
        recorder.set_cause(&cause::of_rule(decision.rule.as_deref()));
        tracing::debug!(
            user = caller.user(),
            server = &*entry.server,
            name = clip(name),
            rule = decision.rule.map(|rule| rule.to_string()),
            "call denied"
        );
        return Failure::Denied(unknown_name(listing, name));
    }
    let never_listed = caller.reachable_groups().find(|group| {
        is_named_by(group, &caller.scope, name) && group.catalog(caller.user()).is_none()
    });
    if let Some(group) = never_listed
        && let Some(error) = why_unavailable(group, caller.user())
    {
        recorder.set_route(&group.name, None);
        return caller.with_link(group, error.into());
    }
    if listing == Listing::Resources
        && let Some(group) = table.group_for_uri(&caller.principal, &caller.scope, name)
    {
        recorder.set_route(&group.name, None);
        let facts = caller.principal.facts(&Json::EMPTY_OBJECT);
        let ruling = group.with_resource(name, |it| caller.principal.rights.decide(it, &facts));
        if !ruling.allowed {
            recorder.set_cause(&cause::of_rule(ruling.rule.as_deref()));
        }
        return Failure::Denied(unknown_name(listing, name));
    }
    if let Some(cause) = cause::of_absence(caller, listing, name) {
        recorder.set_cause(&cause);
    }
    unknown_name(listing, name).into()
}

/// What keeps a server from answering, if its health shows a cause.
pub fn why_unavailable(group: &Group, user: Option<&str>) -> Option<CallError> {
    let health = group.upstream(user)?.health();
    let why = match health.state {
        ServerState::Starting => health.progress.unwrap_or_else(|| "it is still starting".into()),
        _ => health.last_error?,
    };
    let kind =
        if group.awaits_own_login(user) { ErrorKind::NeedsOwnLogin } else { ErrorKind::Other };
    Some(CallError::unsent(format!("server `{}`: {why}", group.name)).with_kind(kind))
}

/// The failure of a request that depends on lists which its server has yet to give.
pub fn not_listed_yet(caller: &Caller, group: &Group) -> Failure {
    let error = why_unavailable(group, caller.user()).unwrap_or_else(|| {
        CallError::unsent(format!("server `{}`: it has not listed its tools yet", group.name))
    });
    caller.with_link(group, error.into())
}
