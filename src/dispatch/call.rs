//! A request on its way to a server or a backend. Every stage works on this one value.

use std::borrow::Cow;
use std::sync::Arc;

use super::caller::Caller;
use super::failure::unknown_name;
use super::gateway::Gateway;
use super::request::CallerRequest;
use crate::protocol::{Json, Listing, Method, Object, RpcError};
use crate::table::{Entry, Group, PastArguments, Target};
use crate::telemetry;

/// How much longer than parsing it takes to ask conditions about arguments.
pub const CONDITION_SLOWDOWN: usize = 32;

/// A tool call, a prompt, a resource read or a completion, whose name has been resolved.
pub struct Call<'a> {
    pub gateway: &'a Gateway,
    pub caller: &'a mut Caller,
    pub request: &'a mut CallerRequest,
    pub recorder: &'a mut telemetry::CallRecorder,
    pub asked_for: AskedFor,
    pub route: Route,
    /// The arguments as they will be sent. `prepare` sets them.
    pub arguments: Option<Json>,
    /// For a request about a task, those of the call that has made it.
    pub past_arguments: Option<Box<PastArguments>>,
}

/// What the request names, in the caller's own words.
pub struct AskedFor {
    pub listing: Listing,
    /// A JSON string: the name, or the URI.
    pub name: Json,
    /// The member that holds `name`.
    pub key: &'static str,
    /// A completion's `ref`, which has that member. Other requests have it in `params`.
    pub reference: Option<Object>,
}

/// Where the call goes.
pub struct Route {
    pub group: Arc<Group>,
    /// Its index in the caller's table. `None` for a resource, which need not be listed.
    pub entry: Option<usize>,
    /// A JSON string: what the upstream calls it.
    pub upstream_name: Json,
}

impl Route {
    /// What rules are asked about. `upstream_name` is that field's text.
    pub fn target<'a>(&'a self, upstream_name: &'a str) -> Target<'a> {
        match self.entry {
            Some(index) => Target::Entry(index),
            None => Target::Resource { group: &self.group, uri: upstream_name },
        }
    }
}

impl AskedFor {
    pub fn name(&self) -> Cow<'_, str> {
        self.name.as_str().unwrap_or_default()
    }

    pub fn unknown(&self) -> RpcError {
        unknown_name(self.listing, &self.name())
    }
}

impl Call<'_> {
    pub fn entry(&self) -> Option<&Entry> {
        Some(&self.caller.table.entries[self.route.entry?])
    }

    /// The index of the tool or prompt that is called. `None` for a resource read or a completion,
    /// which have no arguments.
    pub fn entry_with_arguments(&self) -> Option<usize> {
        if self.request.method == Method::Complete { None } else { self.route.entry }
    }

    /// As rules see them: `{}` if there are none.
    pub fn arguments_or_empty(&self) -> &Json {
        static EMPTY: Json = Json::EMPTY_OBJECT;
        self.arguments.as_ref().unwrap_or(&EMPTY)
    }

    /// For asking the rules about it again later.
    pub fn arguments_to_keep(&self) -> PastArguments {
        match &self.past_arguments {
            Some(past) => PastArguments::clone(past),
            None => PastArguments::Kept(self.arguments_or_empty().detached()),
        }
    }

    /// Whether a condition reads the arguments, which can be much work even if they are small.
    pub fn is_conditional(&self) -> bool {
        self.entry_with_arguments().is_some_and(|index| self.caller.principal.is_conditional(index))
    }

    /// What a stage that looks at the arguments may cost, in bytes of parsing.
    pub fn work_on_arguments(&self) -> usize {
        self.cost_of_reading_arguments().unwrap_or_else(|| self.request.params.size_hint())
    }

    /// In bytes of parsing. `None` if neither a schema nor a condition reads them.
    pub fn cost_of_reading_arguments(&self) -> Option<usize> {
        let index = self.entry_with_arguments()?;
        let is_conditional = self.caller.principal.is_conditional(index);
        let size = self.request.params.size_hint();
        match self.caller.table.entries[index].input(is_conditional) {
            Some(input) => Some(input.work(size)),
            None => is_conditional.then_some(size * CONDITION_SLOWDOWN),
        }
    }
}

/// A debug event about a call, with the fields that tell it from other calls.
macro_rules! debug_call {
    ($call:expr, $($rest:tt)+) => {
        tracing::debug!(
            user = $call.caller.user(),
            server = &*$call.route.group.name,
            name = $crate::protocol::clip(&$call.asked_for.name()),
            $($rest)+
        )
    };
}
pub(super) use debug_call;
