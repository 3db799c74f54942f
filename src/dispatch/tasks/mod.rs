//! Tool calls that a server answers with a task.
//!
//! A client with the extension is given the task under an `id` of the gateway's (`hand_over`), and
//! comes back with a `request` about it, or has the gateway `follow` it. `live` and `keeper` keep its
//! instance running meanwhile, and log its outcome. For any other client the gateway does the
//! polling, in `wait`.

pub mod follow;
pub mod hand_over;
mod id;
mod keeper;
pub mod live;
mod present;
pub mod request;
pub mod wait;
