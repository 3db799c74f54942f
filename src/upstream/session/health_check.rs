//! Checking that a connected server still answers.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::connection::Connection;
use crate::protocol::{CallError, ErrorKind, Method, Object};
use crate::upstream::transport::CloseReason;
use crate::util::Allowance;

const CHECK_INTERVAL: Duration = Duration::from_secs(15);
const CHECK_TIMEOUT: Duration = Duration::from_secs(15);
/// However many calls fail and ask for an early check, checks are at least this far apart.
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// After a burst of ten, they are this far apart.
const CHECK_COST: Duration = Duration::from_secs(2);
const CHECK_BURST: Duration = Duration::from_secs(20);

/// Checks the server regularly and when its channel asks, until a check fails. Returns why.
pub async fn until_unhealthy(connection: &Connection) -> CallError {
    let mut allowance = Allowance::new(CHECK_BURST);
    loop {
        sleep(allowance.overdraft().max(MIN_CHECK_INTERVAL)).await;
        timeout(CHECK_INTERVAL, connection.channel.state.check_health.notified()).await.ok();
        allowance.spend(CHECK_COST);
        if let Err(error) = check(connection).await {
            return error;
        }
    }
}

async fn check(connection: &Connection) -> Result<(), CallError> {
    let channel = &connection.channel;
    let method = if connection.revision().is_modern() { Method::Discover } else { Method::Ping };
    let last_id_before_check = channel.state.mux.last_id();
    let Ok(reply) = timeout(CHECK_TIMEOUT, channel.own_request(method, Object::new())).await else {
        if channel.state.mux.may_be_alive(last_id_before_check) {
            return Ok(());
        }
        return Err(CallError::sent("it stopped answering"));
    };
    match reply {
        Ok(Err(error)) if connection.may_mean_session_lost(&error) => {
            Err(CloseReason::session_lost().to_unsent_error())
        }
        // Any other JSON-RPC error is an answer too.
        Ok(_) => Ok(()),
        // A server that limits the rate of requests is alive.
        Err(error) if error.status == Some(429) => Ok(()),
        // The check did not reach the server, and is made again.
        Err(error) if matches!(error.kind, ErrorKind::NoConnection | ErrorKind::ClosedIdle) => {
            Ok(())
        }
        // A server that is busy with calls may take no more connections.
        Err(error)
            if (error.kind == ErrorKind::ConnectTimeout || error.status == Some(503))
                && channel.state.mux.has_older_call(last_id_before_check) =>
        {
            Ok(())
        }
        Err(error) => Err(error),
    }
}
