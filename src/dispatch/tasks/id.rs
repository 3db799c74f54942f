//! The id under which a client knows a task.
//!
//! It holds all that is needed to reach the task and to check its caller's rights, so it outlives
//! the process. It is encrypted, since arguments may be secret, and is bound to its user.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::dispatch::caller::Caller;
use crate::protocol::{CallError, Json, Object};
use crate::secret::{Signer, hash_key};
use crate::table::Entry;
use crate::upstream::Owner;
use crate::util::random_bytes;

/// A payload is this byte, the id as JSON, a newline, and the arguments if they fit.
const VERSION: u8 = 1;
/// The id is repeated in a header, of which proxies take 8 KiB.
const MAX_ARGUMENT_BYTES: usize = 512;
const MAX_OWN_ID_BYTES: usize = 4096;
const MAX_ID_BYTES: usize = 8192;
const DIGEST_LENGTH: usize = 24;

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
    pub own_id: String,
    /// That of the call, which leads to its instance under `isolation: session`.
    #[serde(rename = "e")]
    session: Option<u64>,
    /// A digest of the rules that allowed the call, if a condition read its arguments.
    #[serde(rename = "r")]
    rules: Option<String>,
    /// A person has approved the call.
    #[serde(rename = "a")]
    pub is_approved: bool,
    /// An app's page has made the call, and needs all of its result.
    #[serde(rename = "p")]
    pub is_from_page: bool,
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
        let Some(own_id) = task.text("taskId").filter(|id| id.len() <= MAX_OWN_ID_BYTES) else {
            return Err(CallError::sent(format!(
                "server `{server}`: its task has no `taskId` of up to {MAX_OWN_ID_BYTES} bytes"
            )));
        };
        let has_small_arguments = arguments.as_bytes().len() <= MAX_ARGUMENT_BYTES;
        Ok(Self {
            serial: u64::from_be_bytes(random_bytes()),
            created: caller.principal.account.issue_time(Timestamp::now()),
            server: server.to_string(),
            tool: upstream_name.to_string(),
            own_id: own_id.into(),
            session: caller.session,
            rules: caller.principal.is_conditional(index).then(|| digest_of_rules(caller, index)),
            is_approved: false,
            is_from_page: false,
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

    /// Whether the caller could make the same call now. `index` is the tool's in their table.
    pub fn is_allowed(&self, caller: &Caller, index: usize) -> bool {
        let Caller { table, principal, .. } = caller;
        if !principal.lists(index) {
            return false;
        }
        if !principal.has_condition_on(index) {
            return true;
        }
        match &self.arguments {
            Some(arguments) => table.allows_again(principal, index, arguments),
            // The same rules would decide the same.
            None => self.rules == Some(digest_of_rules(caller, index)),
        }
    }

    /// The arguments, if a label's or a guard's condition can be asked about them: only those that
    /// a condition has read have their defaults and their right types.
    pub fn prepared_arguments(&self) -> Option<&Json> {
        self.arguments.as_ref().filter(|_| self.rules.is_some())
    }
}

fn binding(caller: &Caller) -> Json {
    Json::of(&("task", caller.user()))
}

/// Of all that bears on whether the caller may call the tool at `index` with given arguments.
fn digest_of_rules(caller: &Caller, index: usize) -> String {
    let (principal, subject) = (&caller.principal, caller.table.entries[index].subject());
    let lists = principal.rights.allow_lists().chain([principal.rights.deny_list()]);
    let rules: Vec<Vec<_>> =
        lists.map(|list| list.covering(subject).map(ToString::to_string).collect()).collect();
    let conditions = principal.conditions(index);
    let sources: Vec<_> = conditions.iter().map(|condition| condition.source()).collect();
    hash_key(&Json::of(&(rules, sources, &principal.roles)).to_string())[..DIGEST_LENGTH].into()
}
