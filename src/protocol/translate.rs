//! Translates what a server sent in its revision into the caller's revision.

use super::error::{text_block, text_content};
use super::tasks::without_related_task;
use super::{Json, JsonError, Method, Object, Outcome, Revision, RpcError, code, meta};

/// When a message is split, each part gets its other members only if they are this small.
const MAX_REPEATED_BYTES: usize = 256;

/// The `resultType` with which a modern server asks questions, instead of sending requests.
pub const INPUT_REQUIRED: Json = Json::literal(r#""input_required""#);

/// Whether the request has to be sent again, with the answers to the questions in `result`.
pub fn needs_input(result: &Object) -> bool {
    result.get("resultType") == Some(&INPUT_REQUIRED)
}

/// Makes the outcome of `method` valid for a client that speaks `revision`.
pub fn outcome(outcome: Outcome, method: &Method, revision: Revision) -> Outcome {
    match outcome {
        Ok(result) if revision.is_modern() => modern_result(result, method),
        Ok(result) => Ok(legacy_result(result, method, revision)),
        Err(error) => Err(translate_error(error, revision)),
    }
}

/// Replaces the error codes that the modern revision does not have.
fn translate_error(mut error: RpcError, revision: Revision) -> RpcError {
    error.code = match error.code {
        code::RESOURCE_NOT_FOUND if revision.is_modern() => code::INVALID_PARAMS,
        code::URL_ELICITATION_REQUIRED if revision.is_modern() => code::INTERNAL,
        other => other,
    };
    error
}

/// Adds the members that the modern revision requires.
fn modern_result(mut result: Object, method: &Method) -> Outcome {
    if !result.has("resultType") {
        result.set("resultType", Json::literal(r#""complete""#));
    }
    let is_cacheable =
        matches!(method, Method::Discover | Method::ReadResource) || method.listing().is_some();
    if is_cacheable && !needs_input(&result) {
        if result.get("ttlMs").and_then(Json::read::<u64>).is_none() {
            result.set("ttlMs", Json::literal("0"));
        }
        // What a caller sees depends on their rights, even if the server's own result is public.
        result.set("cacheScope", Json::literal(r#""private""#));
    }
    let meta = match result.get("_meta").map(Json::object) {
        Some(Ok(meta)) => meta.with(meta::SERVER_INFO, meta::IMPLEMENTATION).into(),
        Some(Err(error @ (JsonError::TooManyMembers(_) | JsonError::KeyTooLong))) => {
            return Err(RpcError::new(code::INTERNAL, format!("The answer's _meta: {error}")));
        }
        _ => meta::ONLY_SERVER_INFO,
    };
    Ok(result.with("_meta", meta))
}

/// Removes the members that only the modern revision has, and downgrades the content.
fn legacy_result(mut result: Object, method: &Method, revision: Revision) -> Object {
    for key in ["resultType", "ttlMs", "cacheScope"] {
        result.remove(key);
    }
    if let Some(mut meta) = result.object("_meta")
        && meta.remove(meta::SERVER_INFO).is_some()
    {
        result.remove("_meta");
        if !meta.is_empty() {
            result.set("_meta", meta);
        }
    }
    match method {
        Method::CallTool => legacy_tool_result(result, revision),
        Method::GetPrompt => downgrade_messages(result, revision),
        _ => result,
    }
}

pub fn legacy_tool_result(result: Object, revision: Revision) -> Object {
    if revision >= Revision::V2025_06_18 {
        wrap_structured_content(result)
    } else {
        without_structured_content(result, revision)
    }
}

/// A legacy `structuredContent` must be an object, so any other value goes under `result`.
fn wrap_structured_content(mut result: Object) -> Object {
    let Some(value) = result.get("structuredContent") else { return result };
    if value.is_null() {
        result.remove("structuredContent");
    } else if !value.is_object() {
        let wrapped = Object::new().with("result", value.clone());
        result.set("structuredContent", wrapped);
    }
    result
}

/// Before 2025-06-18 there is no `structuredContent`. It becomes text if there is no other content.
fn without_structured_content(mut result: Object, revision: Revision) -> Object {
    let given = result.get("content").cloned().unwrap_or(Json::NULL);
    let blocks = given.items().unwrap_or_default();
    let content = match result.remove("structuredContent") {
        Some(value) if blocks.is_empty() => {
            text_content(&String::from_utf8_lossy(value.as_bytes()))
        }
        // A block may grow as it is described, so a flood of them is passed on as it is.
        _ if given.has_too_many_values() => given,
        _ => Json::array(blocks.map(|block| downgrade_block(block, revision))),
    };
    result.with("content", content)
}

/// Rewrites the content of each of `holder`'s messages, for a prompt or a sampling request.
fn downgrade_messages(holder: Object, revision: Revision) -> Object {
    if revision >= Revision::V2025_11_25 {
        return holder;
    }
    // Each block grows into a message, so a flood of them is passed on as it is.
    let messages = holder.get("messages").filter(|messages| !messages.has_too_many_values());
    let Some(messages) = messages.and_then(Json::items) else { return holder };
    let rewritten = messages.flat_map(|message| split_message(&message, revision));
    holder.with("messages", Json::array(rewritten))
}

/// One message for each block of content, since a message holds only one before 2025-11-25.
fn split_message(message: &Json, revision: Revision) -> Vec<Json> {
    let Ok(mut members) = message.object() else { return vec![message.clone()] };
    let content = members.get("content").cloned().unwrap_or(Json::NULL);
    let blocks = content.items().map_or_else(|| vec![content.clone()], Iterator::collect);
    let mut parts = Vec::new();
    for block in blocks {
        parts.push(members.clone().with("content", downgrade_block(block, revision)).into());
        members.set("content", Json::NULL);
        if members.size_hint() > MAX_REPEATED_BYTES {
            let is_assistant = members.text("role").as_deref() == Some("assistant");
            members = Object::new().with("role", if is_assistant { "assistant" } else { "user" });
        }
    }
    parts
}

/// Describes in text a block of content that `revision` does not know.
fn downgrade_block(block: Json, revision: Revision) -> Json {
    let fields = block.object().unwrap_or_default();
    let field = |key| fields.text(key).unwrap_or_default();
    match &*field("type") {
        "resource_link" if revision < Revision::V2025_06_18 => {
            text_block(&format!("[resource {}: {}]", field("name"), field("uri")))
        }
        "audio" if revision < Revision::V2025_03_26 => {
            text_block(&format!("[{} audio, which this client cannot receive]", field("mimeType")))
        }
        _ => block,
    }
}

/// A tool's definition for a legacy client, or `None` if it needs no change.
///
/// A legacy `outputSchema` must describe an object, so any other is left out.
pub fn legacy_tool(definition: &Object) -> Option<Object> {
    let schema = definition.get("outputSchema")?.object().unwrap_or_default();
    if schema.text("type").as_deref() == Some("object") {
        return None;
    }
    let mut definition = definition.clone();
    definition.remove("outputSchema");
    Some(definition)
}

/// The parameters of a server's question, for a client that speaks `revision`.
///
/// `id` becomes the `elicitationId` of a URL elicitation that has none, which 2025-11-25 requires.
pub fn question(params: Object, method: &Method, id: u64, revision: Revision) -> Object {
    let mut params = without_related_task(params);
    params.remove("task");
    match method {
        Method::Elicit if revision.is_modern() => {
            params.remove("elicitationId");
        }
        Method::Elicit if params.has("url") && !params.has("elicitationId") => {
            params.set("elicitationId", id.to_string().as_str());
        }
        Method::Elicit if revision < Revision::V2025_11_25 => {
            params.remove("mode");
        }
        Method::Sample => return downgrade_messages(params, revision),
        _ => {}
    }
    params
}

/// One entry of `inputRequests`.
pub fn input_request(method: &Method, params: Object) -> Object {
    // The id is not used for a modern client.
    let params = question(params, method, 0, Revision::MODERN);
    Object::new().with("method", method.as_str()).with("params", params)
}

/// A result that asks a modern client the questions in `requests`.
pub fn input_required(requests: Object) -> Object {
    Object::new().with("resultType", INPUT_REQUIRED).with("inputRequests", requests)
}
