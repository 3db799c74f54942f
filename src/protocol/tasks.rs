//! The extension Tasks: a server answers `tools/call` with a task, which its client then polls.
//!
//! Throughout, `task` is such an answer, the result of a `tasks/get`, or the `task` of 2025-11-25.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::meta::RELATED_TASK;
use super::{Json, Object, RpcError, code};

pub const EXTENSION: &str = "io.modelcontextprotocol/tasks";

/// Whatever interval a server asks for, it is polled no more often than this.
pub const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// For a server that names none. It is also the longest while a task is younger than this.
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(1);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(30);
const MAX_TIME_BYTES: usize = 64;

/// How a task has ended.
#[derive(Clone)]
pub enum TaskEnd {
    /// With the tool's result, which may have `isError`.
    Completed(Object),
    Failed(RpcError),
    Cancelled,
}

/// What tells a task from its server's others. A server that counts its tasks gives an id out again
/// after a restart. The field names are part of the gateway's own ids.
#[derive(Clone, Serialize, Deserialize)]
pub struct TaskIdentity {
    #[serde(rename = "i")]
    pub id: String,
    #[serde(rename = "c")]
    created_at: Option<String>,
}

impl TaskIdentity {
    /// `None` if it has no id.
    pub fn of(task: &Object) -> Option<Self> {
        Some(Self { id: task.text("taskId")?.into(), created_at: created_at(task) })
    }

    /// Whether `task`, which the server has given for this id, was created at another time.
    pub fn differs_from(&self, task: &Object) -> bool {
        match (&self.created_at, created_at(task)) {
            (Some(first), Some(now)) => !is_same_time(first, &now),
            _ => false,
        }
    }
}

fn created_at(task: &Object) -> Option<String> {
    task.text("createdAt").map(|text| text[..text.floor_char_boundary(MAX_TIME_BYTES)].into())
}

/// A time that has been through a server's database may come back in another zone, or rounded.
fn is_same_time(first: &str, stored: &str) -> bool {
    let (Ok(first), Ok(stored)) = (first.parse::<Timestamp>(), stored.parse::<Timestamp>()) else {
        return first == stored;
    };
    let (first, stored) = (first.as_nanosecond(), stored.as_nanosecond());
    let precision = [1_000_000_000, 1_000_000, 1000].into_iter().find(|unit| stored % unit == 0);
    (first - stored).abs() < precision.unwrap_or(1)
}

/// Whether a result is a task, in place of what the request would have returned.
pub fn is_task(result: &Object) -> bool {
    result.text("resultType").is_some_and(|kind| kind == "task")
}

/// `None` while it runs, and for a new task whose result has yet to be fetched.
pub fn end(task: &Object) -> Option<TaskEnd> {
    let fault = |message: &str| TaskEnd::Failed(RpcError::new(code::INTERNAL, message));
    Some(match &*task.text("status")? {
        "cancelled" => TaskEnd::Cancelled,
        _ if is_task(task) && !task.has("result") && !task.has("error") => return None,
        "completed" => match task.object("result") {
            Some(result) => TaskEnd::Completed(as_final(result)),
            None => fault("The task has completed without a result"),
        },
        "failed" => match task.get("error").filter(|error| !error.is_null()) {
            Some(error) => TaskEnd::Failed(RpcError::from_json(error)),
            None => fault(&task.text("statusMessage").unwrap_or("The task has failed".into())),
        },
        _ => return None,
    })
}

/// A task's result can be neither a question nor another task.
fn as_final(mut result: Object) -> Object {
    if result.text("resultType").is_some_and(|kind| kind != "complete") {
        result.remove("resultType");
    }
    without_related_task(result)
}

/// Removes the server's own id for a task from `_meta`, where 2025-11-25 repeats it.
pub fn without_related_task(mut message: Object) -> Object {
    if let Some(mut meta) = message.object("_meta")
        && meta.remove(RELATED_TASK).is_some()
    {
        message.remove("_meta");
        if !meta.is_empty() {
            message.set("_meta", meta);
        }
    }
    message
}

/// How long after its creation the server keeps the task. `None` for no limit.
pub fn ttl(task: &Object) -> Option<Duration> {
    task.get("ttlMs")?.read().map(Duration::from_millis)
}

/// How long to wait before the next poll of a task that is `age` old. A long interval is shortened
/// while the task is young, so that quick work is not held up by it.
pub fn poll_interval(task: &Object, age: Duration) -> Duration {
    let asked = task.get("pollIntervalMs").or(task.get("pollInterval")).and_then(Json::read);
    let longest = age.clamp(DEFAULT_POLL_INTERVAL, MAX_POLL_INTERVAL);
    asked.map_or(DEFAULT_POLL_INTERVAL, Duration::from_millis).clamp(MIN_POLL_INTERVAL, longest)
}

/// Also for a task of somebody else's, or one that the caller may no longer use.
pub fn unknown_task() -> RpcError {
    RpcError::invalid_params("Unknown task: it does not exist, or has expired")
}

/// The error for a client that needs the extension, and has not declared it.
pub fn missing_extension() -> RpcError {
    let extensions = Object::new().with(EXTENSION, Json::EMPTY_OBJECT);
    let required = Object::new().with("extensions", extensions);
    RpcError::new(code::MISSING_CAPABILITY, format!("This needs the extension {EXTENSION}"))
        .with_data(Object::new().with("requiredCapabilities", required))
}

/// Whether that is what a server's error says.
pub fn is_missing_extension(error: &RpcError) -> bool {
    let required = || error.data.as_ref()?.member("requiredCapabilities")?.object().ok();
    error.code == code::MISSING_CAPABILITY && required().is_some_and(|all| is_declared_in(&all))
}

pub fn is_declared_in(capabilities: &Object) -> bool {
    capabilities.object("extensions").is_some_and(|extensions| extensions.has(EXTENSION))
}

/// Whether a tool of 2025-11-25 runs only as a task.
pub fn is_required_by(definition: &Object) -> bool {
    let execution = definition.object("execution").unwrap_or_default();
    execution.text("taskSupport").is_some_and(|support| support == "required")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_creation_time_is_the_same_in_any_zone_and_at_a_coarser_precision() {
        let first = "2026-08-01T10:00:00.123456Z";
        for same in
            ["2026-08-01T12:00:00.123456+02:00", "2026-08-01T10:00:00.123Z", "2026-08-01T10:00:00Z"]
        {
            assert!(is_same_time(first, same), "{same}");
        }
        for other in ["2026-08-01T10:00:00.123457Z", "2026-08-01T10:00:02Z", "today"] {
            assert!(!is_same_time(first, other), "{other}");
        }
        assert!(!is_same_time("2026-08-01T10:00:00Z", "2026-08-01T10:00:01Z"));
    }

    #[test]
    fn a_servers_poll_interval_holds_within_bounds_that_widen_with_age() {
        let interval = |asked: u64, age: u64| {
            let task = Object::new().with("pollIntervalMs", asked);
            poll_interval(&task, Duration::from_secs(age)).as_millis()
        };
        assert_eq!([interval(0, 0), interval(700, 0), interval(700, 99)], [100, 700, 700]);
        assert_eq!([interval(5000, 0), interval(5000, 2), interval(5000, 99)], [1000, 2000, 5000]);
        assert_eq!(interval(u64::MAX, 9999), 30_000);
        assert_eq!(poll_interval(&Object::new(), Duration::from_secs(99)).as_millis(), 1000);
    }
}
