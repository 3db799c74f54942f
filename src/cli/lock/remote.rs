//! `remora lock --url`: has a running gateway ask its servers, so that no secret is needed here.

use percent_encoding::utf8_percent_encode;
use serde_json::{from_value, json};

use crate::cli::daemon::DaemonClient;
use crate::config::{Bundle, Pin};
use crate::reconcile::{NotPinned, PinAnswer};
use crate::review::Plan;
use crate::util::COMPONENT;

pub struct RemoteProber<'a> {
    daemon: DaemonClient<'a>,
    /// How the files here differ from those that the gateway serves.
    plan: Plan,
}

impl<'a> RemoteProber<'a> {
    pub async fn new(daemon: DaemonClient<'a>, files: Bundle) -> anyhow::Result<Self> {
        let plan = from_value(daemon.post("/api/plan", &serde_json::to_value(files)?).await?)?;
        Ok(Self { daemon, plan })
    }

    pub async fn probe(&self, server: &str, users: &[String]) -> Result<Pin, NotPinned> {
        // What the gateway's server offers says nothing of another program or address.
        let change = self.plan.servers.iter().find(|change| change.name == server);
        if let Some(field) = change.and_then(|change| change.field_bearing_on_lock()) {
            return Err(NotPinned::Failed(format!(
                "the gateway does not run it with this `{field}` yet; lock it once that is \
                 deployed, or without --url"
            )));
        }
        let path = format!("/api/servers/{}/pin", utf8_percent_encode(server, COMPONENT));
        let answer = self.daemon.post(&path, &json!({"users": users})).await;
        match answer.and_then(|answer| Ok(from_value(answer)?)) {
            Ok(PinAnswer::Pin(pin)) => Ok(*pin),
            Ok(PinAnswer::NotPinned(why)) => Err(why),
            Err(error) => Err(NotPinned::Failed(format!("{error:#}"))),
        }
    }
}
