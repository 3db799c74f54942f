//! The id under which a client knows a task.
//!
//! It holds all that is needed to reach the task and to check its caller's rights, so it outlives
//! the process. It is encrypted, since arguments may be secret, and is bound to its user.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::dispatch::caller::Caller;
use crate::protocol::tasks::TaskIdentity;
use crate::protocol::{CallError, Json, Object};
use crate::secret::Signer;
use crate::table::{Entry, Outcomes, PastArguments};
use crate::upstream::Owner;
use crate::util::random_bytes;

/// A payload is this byte, the id as JSON, a newline, and the arguments if they fit.
const VERSION: u8 = 1;
/// The id is repeated in a header, of which proxies take 8 KiB.
const MAX_ARGUMENT_BYTES: usize = 512;
const MAX_OWN_ID_BYTES: usize = 4096;
const MAX_ID_BYTES: usize = 8192;

#[derive(Serialize, Deserialize)]
pub struct TaskId {
    /// Tells it from the user's other tasks.
    #[serde(rename = "n")]
    pub serial: u64,
    #[serde(rename = "c")]
    pub created: Timestamp,
    #[serde(rename = "s")]
    pub server: String,
    /// The server's own names for the tool and the task.
    #[serde(rename = "t")]
    pub tool: String,
    #[serde(rename = "i")]
    pub own: TaskIdentity,
    /// That of the call, which leads to its instance under `isolation: session`.
    #[serde(rename = "e")]
    session: Option<u64>,
    /// `None` unless a condition has read the call's arguments.
    #[serde(rename = "o")]
    outcomes: Option<Outcomes>,
    /// A person has approved the call.
    #[serde(rename = "a")]
    pub is_approved: bool,
    /// An app's page may read its result, and needs all of that.
    #[serde(rename = "p")]
    pub is_for_page: bool,
    /// As they were sent. `None` if they are too large.
    #[serde(skip)]
    pub arguments: Option<Json>,
}

impl TaskId {
    /// For the `task` with which a server has answered a call of the tool at `index`.
    pub fn new(
        caller: &Caller,
        index: usize,
        arguments: &Json,
        task: &Object,
    ) -> Result<Self, CallError> {
        let Entry { server, upstream_name, .. } = &caller.table.entries[index];
        let Some(own) = TaskIdentity::of(task).filter(|own| own.id.len() <= MAX_OWN_ID_BYTES)
        else {
            return Err(CallError::sent(format!(
                "server `{server}`: its task has no `taskId` of up to {MAX_OWN_ID_BYTES} bytes"
            )));
        };
        let has_small_arguments = arguments.as_bytes().len() <= MAX_ARGUMENT_BYTES;
        let who = &caller.principal;
        Ok(Self {
            serial: u64::from_be_bytes(random_bytes()),
            created: who.account.issue_time(Timestamp::now()),
            server: server.to_string(),
            tool: upstream_name.to_string(),
            own,
            session: caller.session,
            outcomes: who.is_conditional(index).then(|| Outcomes::of(who, index, arguments)),
            is_approved: false,
            is_for_page: false,
            arguments: has_small_arguments.then(|| arguments.detached()),
        })
    }

    pub fn to_text(&self, signer: &Signer, caller: &Caller) -> Result<Json, CallError> {
        let arguments = self.arguments.as_ref().map_or(&[][..], Json::as_bytes);
        let payload = [&[VERSION][..], Json::of(self).as_bytes(), b"\n", arguments].concat();
        let text = signer.encrypt(binding(caller).as_bytes(), payload);
        Ok(text
            .ok_or_else(|| CallError::sent("the task's id cannot be encrypted"))?
            .as_str()
            .into())
    }

    /// `None` unless the gateway gave this id to the caller's account.
    pub fn from_text(text: &Json, signer: &Signer, caller: &Caller) -> Option<Self> {
        let text = text.as_str().filter(|text| text.len() <= MAX_ID_BYTES)?;
        let payload = signer.decrypt(binding(caller).as_bytes(), text.as_bytes())?;
        let payload = payload.strip_prefix(&[VERSION])?;
        let (id, arguments) = payload.split_at(memchr::memchr(b'\n', payload)?);
        let mut id: Self = serde_json::from_slice(id).ok()?;
        id.arguments = Json::parse(arguments.trim_ascii_start().to_vec().into()).ok();
        caller.principal.account.owns_token(id.created.as_second()).then_some(id)
    }

    pub fn age(&self) -> Duration {
        Timestamp::now().duration_since(self.created).try_into().unwrap_or_default()
    }

    /// Whose instance has the task.
    pub fn owner(&self, caller: &Caller) -> Owner {
        Owner { session: self.session, ..caller.owner() }
    }

    /// For allows and denies.
    pub fn past_arguments(&self) -> PastArguments {
        match &self.arguments {
            Some(arguments) => PastArguments::Kept(arguments.clone()),
            None => PastArguments::Gone(self.outcomes.clone().unwrap_or_default()),
        }
    }

    /// For labels and guards. Only arguments that a condition has read have their defaults and their
    /// right types.
    pub fn prepared_arguments(&self) -> PastArguments {
        match self.outcomes {
            Some(_) => self.past_arguments(),
            None => PastArguments::Gone(Outcomes::default()),
        }
    }
}

fn binding(caller: &Caller) -> Json {
    Json::of(&("task", caller.user()))
}
