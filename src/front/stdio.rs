//! The stdio transport, for a client that starts its own copy of Remora.

use std::sync::Arc;

use tokio::time::timeout;

use super::Front;
use super::capacity::weight_of;
use super::duplex::Duplex;
use super::exchange::Framing;
use crate::dispatch::Caller;
use crate::protocol::{Frame, Malformed, Outline, RpcError};
use crate::table::{Credential, Scope};
use crate::util::{LineReader, write_lines};

/// Serves until stdin ends or the gateway closes, and then lets the calls in flight finish.
pub async fn serve_stdio(front: Arc<Front>, credential: Credential) {
    let gateway = &front.gateway;
    let limits = || gateway.current.load().desired.settings.limits;
    let (client, queued) = Duplex::new(&front, Framing::Line);
    let mut writing = tokio::spawn(write_lines(queued, tokio::io::stdout()));
    let reading = async {
        let mut lines = LineReader::new(tokio::io::stdin());
        while let Some(frame) = lines.next(|| limits().request_size).await {
            let accepted = match frame {
                Frame::Whole(line) if line.trim_ascii().is_empty() => Ok(()),
                Frame::Whole(line) => {
                    // With one client there is nobody to be fair to, so it is slowed, not refused.
                    let share = front.capacity.wait_for(weight_of(line.len())).await;
                    Caller::new(&gateway.current, credential.clone(), Scope::All)
                        .map_err(|error| Malformed { id: Outline::of(&line).id, error })
                        .and_then(|caller| client.accept(caller, None, &line, share))
                }
                Frame::TooLong(outline) => Err(Malformed {
                    id: outline.id,
                    error: RpcError::too_large(limits().request_size),
                }),
            };
            if let Err(malformed) = accepted {
                client.refuse(malformed).await;
            }
        }
    };
    tokio::select! {
        _ = gateway.closing.run_until_cancelled(reading) => {}
        _ = &mut writing => return,
    }
    timeout(limits().drain_timeout, client.finish_calls()).await.ok();
    drop(client);
    timeout(limits().drain_timeout, writing).await.ok();
}
