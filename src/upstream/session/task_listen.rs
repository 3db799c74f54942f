//! The `subscriptions/listen` by which a modern server announces the changes of one task.

use std::pin::pin;

use tokio::sync::Notify;
use tokio::time::timeout;

use super::connection::Connection;
use super::listens::ACKNOWLEDGE_TIMEOUT;
use crate::protocol::{Json, Method, Object};

/// Notifies `changed` of each announcement. Returns if the server makes none, or no more.
pub async fn listen_to_task(connection: &Connection, id: &str, changed: &Notify) {
    let state = &connection.channel.state;
    let _turn = match connection.client {
        Some(_) => state.tasks.http_listens.acquire().await.ok(),
        None => None,
    };
    let mut announcements = state.tasks.watch(id);
    let filter = Object::new().with("taskIds", Json::array([id.into()]));
    let params = Object::new().with("notifications", filter);
    let mut listening = pin!(connection.channel.own_request(Method::Listen, params));

    let opening = connection.opening_listen.lock().await;
    state.honoured_filter.lock().take();
    tokio::select! {
        _ = timeout(ACKNOWLEDGE_TIMEOUT, state.listen_acknowledged.notified()) => {}
        _ = &mut listening => return,
    }
    if !state.honoured_filter.lock().take().is_some_and(|filter| filter.has("taskIds")) {
        return;
    }
    drop(opening);
    loop {
        // The first time, for what has happened before the server took the request.
        changed.notify_one();
        tokio::select! {
            Ok(()) = announcements.changed() => {}
            _ = &mut listening => return,
        }
    }
}
