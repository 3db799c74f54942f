//! The stdio transport, for a client that starts a Remora process of its own.

use std::sync::Arc;

use tokio::time::timeout;

use super::capacity::request_weight;
use super::duplex::Duplex;
use super::outgoing::Framing;
use super::shared::Front;
use crate::config::Limits;
use crate::dispatch::{Caller, Gateway};
use crate::protocol::{Frame, Malformed, Outline, RpcError};
use crate::table::{Credential, Scope};
use crate::util::{LineReader, write_lines};

/// Serves until stdin ends or the gateway closes, and then lets the calls in flight finish.
pub async fn serve_stdio(gateway: Arc<Gateway>, credential: Credential) {
    let front = Front::new(gateway);
    let (client, output) = Duplex::new(&front, Framing::Line);
    let mut writer = tokio::spawn(write_lines(output, tokio::io::stdout()));
    let reading = read_stdin(&front, &client, &credential);
    tokio::select! {
        _ = front.gateway.closing.run_until_cancelled(reading) => {}
        // Stdout is closed, so no call could be answered.
        _ = &mut writer => return,
    }
    timeout(current_limits(&front).drain_timeout, client.wait_for_calls()).await.ok();
    // This closes the queue, so the writer ends once it has written what is left.
    drop(client);
    timeout(current_limits(&front).drain_timeout, writer).await.ok();
}

async fn read_stdin(front: &Front, client: &Duplex, credential: &Credential) {
    let mut lines = LineReader::new(tokio::io::stdin());
    while let Some(frame) = lines.next(|| current_limits(front).request_size).await {
        if let Err(malformed) = receive_line(front, client, credential, frame).await {
            client.send_error(malformed).await;
        }
    }
}

async fn receive_line(
    front: &Front,
    client: &Duplex,
    credential: &Credential,
    frame: Frame,
) -> Result<(), Malformed> {
    let line = match frame {
        Frame::Whole(line) => line,
        Frame::TooLong(outline) => {
            let error = RpcError::too_large(current_limits(front).request_size);
            return Err(Malformed { id: outline.id, error });
        }
    };
    if line.trim_ascii().is_empty() {
        return Ok(());
    }
    // The only client cannot crowd out another, so at capacity it is slowed rather than refused.
    let permit = front.capacity.acquire(request_weight(line.len())).await;
    // Resolved for each line, because a reload may have changed or removed the user.
    match Caller::new(&front.gateway.table, credential.clone(), Scope::All) {
        Ok(caller) => client.receive(caller, None, &line, permit),
        Err(error) => Err(Malformed { id: Outline::of(&line).id, error }),
    }
}

fn current_limits(front: &Front) -> Limits {
    front.gateway.table.load().desired.settings.limits
}
