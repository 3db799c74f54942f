//! Telling approvers of each new approval.
//!
//! No call waits for it, so a notification that fails loses no approval.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use crate::backend::apply_mapping;
use crate::config::Notify;
use crate::dispatch::caller::Caller;
use crate::dispatch::gateway::Gateway;
use crate::dispatch::request::CallerRequest;
use crate::policy::{RateLimiter, SubjectKind};
use crate::protocol::{Json, Method, Object, clip};
use crate::state::Approval;
use crate::table::{Credential, Scope};
use crate::telemetry::ApprovalEvent;

/// For each user, so that a misled model cannot make a phone useless.
const MAX_NOTIFICATIONS: NonZeroU32 = NonZeroU32::new(10).unwrap();
const THROTTLE_PERIOD: Duration = Duration::from_mins(5);

impl Gateway {
    /// Runs until the gateway closes.
    pub async fn keep_announcing_approvals(self: Arc<Self>) {
        let notified = RateLimiter::default();
        let mut new_approvals = self.new_approvals.subscribe();
        loop {
            let approval = tokio::select! {
                Ok(approval) = new_approvals.recv() => approval,
                () = self.closing.cancelled() => return,
            };
            let desired = self.table.load().desired.clone();
            let url = self.approval_url(&approval);
            let Some(approval) = self.approvals.get(&approval) else { continue };
            tracing::info!("{}; decide at {url}", approval.call.summary());
            if desired.settings.approvals.notify.is_none() {
                continue;
            }
            if notified
                .take(approval.call.user.clone(), MAX_NOTIFICATIONS, THROTTLE_PERIOD)
                .is_err()
            {
                self.telemetry.count_approval(ApprovalEvent::NotificationSkipped);
                continue;
            }
            let sending = self.clone().notify(facts(&approval, &url));
            tokio::spawn(self.closing.clone().run_until_cancelled_owned(sending));
        }
    }

    async fn notify(self: Arc<Self>, facts: Object) {
        let desired = self.table.load().desired.clone();
        let Some(notify) = &desired.settings.approvals.notify else { return };
        match self.call_notify_tool(notify, facts).await {
            Ok(()) => self.telemetry.count_approval(ApprovalEvent::Notified),
            Err(why) => {
                self.telemetry.count_approval(ApprovalEvent::NotificationFailed);
                tracing::warn!("approvals.notify failed: {}", clip(&why));
            }
        }
    }

    async fn call_notify_tool(
        self: &Arc<Self>,
        notify: &Notify,
        facts: Object,
    ) -> Result<(), String> {
        let arguments = apply_mapping(&notify.arguments, facts).map_err(|error| error.message)?;
        let scope = Scope::Server(notify.server.as_str().into());
        let caller =
            Caller::new(&self.table, Credential::Operator, scope).map_err(|it| it.message)?;
        let name = match caller.table.desired.server(&notify.server) {
            Some(server) => server.listed_name(SubjectKind::Tool, &notify.tool),
            None => &notify.tool,
        };
        let params = Object::new().with("name", name).with("arguments", arguments);
        // As a trait object, or its type would nest deeper than the compiler follows.
        let call =
            self.serve_internal(caller, CallerRequest::new(Method::CallTool, params)).boxed();
        let result = call.await.map_err(|error| error.message)?;
        if result.is_true("isError") {
            return Err("its tool answered with an error, which is in the request log".into());
        }
        Ok(())
    }
}

/// What `notify.args` can read. It holds nothing that the caller wrote.
fn facts(approval: &Approval, url: &str) -> Object {
    let call = &approval.call;
    let fields = [
        ("id", &*approval.id),
        ("url", url),
        ("summary", &call.summary()),
        ("user", call.user_name()),
        ("server", &call.server),
        ("name", call.public_name()),
    ];
    let fields = fields.into_iter().map(|(name, text)| (name, Json::from(text)));
    Object::new().with("approval", fields.collect::<Object>())
}
