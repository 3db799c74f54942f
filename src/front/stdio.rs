//! The stdio transport, for a client that starts a Remora process of its own.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::duplex::Duplex;
use super::outgoing::Framing;
use super::shared::Front;
use crate::capacity::REQUEST_COST;
use crate::config::Limits;
use crate::dispatch::{Caller, Gateway};
use crate::protocol::{Frame, Malformed, Outline, RpcError};
use crate::table::{Credential, Scope};
use crate::util::{LineReader, write_lines};

/// The lines behind it wait too, and one of them may be the answer that the other calls wait for.
const ROOM_TIMEOUT: Duration = Duration::from_secs(30);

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
        Frame::TooLong(outline) | Frame::NoRoom(outline, _) => {
            let error = RpcError::too_large(current_limits(front).request_size);
            return Err(Malformed { id: outline.id, error });
        }
    };
    if line.trim_ascii().is_empty() {
        return Ok(());
    }
    let refuse = |error| Malformed { id: Outline::of(&line).id, error };
    // Resolved for each line, because a reload may have changed or removed the user.
    let caller =
        Caller::new(&front.gateway.table, credential.clone(), Scope::All).map_err(refuse)?;
    // The only client cannot crowd out another, so without room it is slowed rather than refused.
    let memory = front.memory_of(&caller);
    let charged = memory.charge_within(REQUEST_COST + line.len(), ROOM_TIMEOUT).await;
    let mut charge = charged.map_err(|no_room| refuse(no_room.into()))?;
    let line = charge.split_off(line.len()).attach(line);
    client.receive(caller, None, &line, charge)
}

fn current_limits(front: &Front) -> Limits {
    front.gateway.table.load().desired.settings.limits
}
