//! The handler for `POST /api/servers/{name}/pin`, which is behind `remora lock --url`.

use serde::Deserialize;

use super::response::ok;
use crate::admin::Admin;
use crate::admin::actor::Actor;
use crate::admin::error::{HttpResult, forbidden, not_found};
use crate::config::Section;
use crate::http::RequestBody;
use crate::protocol::clip;
use crate::reconcile::{PinAnswer, probe};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    /// For a server that needs a user's own credential: it is asked as the first who has one.
    #[serde(default)]
    users: Vec<String>,
}

/// It only ever asks a server that the gateway's own files define, so a caller can start nothing
/// of their choosing with the gateway's secrets.
pub async fn pin(admin: &Admin, actor: &Actor, name: &str, body: &mut RequestBody) -> HttpResult {
    let Request { users } = body.read_json().await?;
    let desired = admin.desired();
    let server =
        desired.server(name).ok_or_else(|| not_found(Section::Servers.label(clip(name))))?;
    if let Some(unknown) = users.iter().find(|user| desired.user(user).is_none()) {
        return Err(not_found(Section::Users.label(clip(unknown))));
    }
    if desired.settings.admin_read_only && !users.iter().all(|user| actor.is_user(user)) {
        return Err(forbidden(
            "`admin.read_only` is set, so you may use no other user's credentials; name yourself",
        ));
    }
    ok(&match probe(&admin.control, server, &users).await {
        Ok(pin) => PinAnswer::Pin(Box::new(pin)),
        Err(why) => PinAnswer::NotPinned(why),
    })
}
