//! The handlers for `/api/approvals` and `/api/users/{user}/marks`.

use http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::response::{no_content, ok};
use crate::admin::Admin;
use crate::admin::actor::Actor;
use crate::admin::error::HttpResult;
use crate::dispatch::Quorum;
use crate::http::{RequestBody, json_response};
use crate::protocol::{Json, Object};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DecisionBody {
    decision: String,
    note: Option<String>,
}

/// Not through serde's tree, in which a number of the arguments could lose digits.
pub async fn list(admin: &Admin, actor: &Actor) -> HttpResult {
    admin.before_reading_approvals(actor).await;
    let table = admin.table();
    let approvals = admin.gateway.undecided_approvals().into_iter().map(|approval| {
        let call = &approval.call;
        let quorum = Quorum::live(&table, &approval);
        let rules: Vec<_> = quorum.asks.iter().map(|ask| ask.rule.as_str()).collect();
        let description = Object::new()
            .with("id", &*approval.id)
            .with("user", Json::of(&call.user))
            .with("key", Json::of(&call.key))
            .with("server", &*call.server)
            .with("method", &*call.method)
            .with("name", &*call.name)
            .with("arguments", Json::parse(call.arguments.to_string().into()).unwrap_or(Json::NULL))
            .with("rule", &*rules.join("; "))
            .with("marks", Json::of(&approval.marks))
            .with("expires", Json::of(&approval.expires));
        description.into()
    });
    let body = Object::new().with("approvals", Json::array(approvals)).to_json();
    Ok(json_response(StatusCode::OK, body.into_bytes()))
}

pub async fn decide(admin: &Admin, actor: &Actor, id: &str, body: &mut RequestBody) -> HttpResult {
    let DecisionBody { decision, note } = body.read_json().await?;
    let state = admin.decide(actor, id, (&decision, &note.unwrap_or_default())).await?;
    ok(&json!({"id": id, "state": state}))
}

pub fn list_marks(admin: &Admin, actor: &Actor, user: &str) -> HttpResult {
    ok(&admin.list_marks(actor, user)?)
}

pub async fn clear_marks(admin: &Admin, actor: &Actor, user: &str) -> HttpResult {
    admin.clear_marks(actor, user).await?;
    no_content()
}
