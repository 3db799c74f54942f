//! Masking secrets in a server's errors and logs, which may quote the credential that it was sent.

use std::borrow::Cow;

use crate::outbound::Client;
use crate::protocol::{Json, Object, Outcome, RpcError};
use crate::secret::{Hider, MASK, Redactor};

/// An error's message is text of its own, which no charge covers.
pub const MAX_ERROR_MESSAGE: usize = 16 << 10;
/// Of a message that is only quoted or cut, so that a secret in the part that is kept is whole.
pub const MAX_TEXT_TO_MASK: usize = 1 << 20;

/// Knows the secrets of one channel.
pub enum Concealer {
    /// The secrets in the server's launch settings.
    Stdio(Redactor, Hider),
    /// The client knows those too, and also its OAuth tokens and how each is encoded on the wire.
    Http(Client),
}

impl Concealer {
    /// Masks a JSON-RPC error or a failed tool result. Any other result is left to `shape`.
    pub fn conceal_outcome(&self, outcome: Outcome) -> Outcome {
        match outcome {
            Ok(result) if result.is_true("isError") => Ok(self.conceal_tool_error(result)),
            Ok(result) => Ok(result),
            Err(RpcError { code, message, data }) => {
                let data = data.map(|data| self.conceal_value(&data));
                Err(RpcError { code, message: self.redact(&message).into_owned(), data })
            }
        }
    }

    /// Masks a task's status message, its error, and its result if that is a failure.
    pub fn conceal_task(&self, mut task: Object) -> Object {
        if let Some(message) = task.text("statusMessage").map(|text| self.mask_and_cut(&text)) {
            task.set("statusMessage", message.as_str());
        }
        if let Some(error) = task.get("error").filter(|error| !error.is_null()) {
            let RpcError { code, message, data } = RpcError::from_json(error);
            let data = data.map(|data| self.conceal_value(&data));
            let error = RpcError { code, message: self.mask_and_cut(&message), data };
            task.set("error", error.to_object());
        }
        if let Some(result) = task.object("result").filter(|result| result.is_true("isError")) {
            task.set("result", self.conceal_tool_error(result));
        }
        task
    }

    /// Masked first, because a secret that was cut in two would no longer be recognized.
    pub fn mask_and_cut(&self, message: &str) -> String {
        let masked = self.redact(&message[..message.floor_char_boundary(MAX_TEXT_TO_MASK)]);
        if message.len() <= MAX_ERROR_MESSAGE {
            return masked.into_owned();
        }
        format!("{}…", &masked[..masked.floor_char_boundary(MAX_ERROR_MESSAGE)])
    }

    fn conceal_tool_error(&self, mut result: Object) -> Object {
        if let Some(blocks) = result.get("content").and_then(Json::items) {
            let masked = blocks.map(|block| match block.object() {
                Ok(object) => self.conceal_member(object, "text").into(),
                Err(_) => self.conceal_value(&block),
            });
            result.set("content", Json::array(masked));
        }
        self.conceal_member(result, "structuredContent")
    }

    /// Masks the value of `key`, if the object has it.
    pub fn conceal_member(&self, object: Object, key: &'static str) -> Object {
        let Some(value) = object.get(key) else { return object };
        let masked = self.conceal_value(value);
        object.with(key, masked)
    }

    fn conceal_value(&self, value: &Json) -> Json {
        // A string is unescaped first, since a server may escape more of a secret than it has to.
        let text = value.as_str().unwrap_or_else(|| value.to_string().into());
        let masked = self.redact(&text);
        if masked == text {
            value.clone()
        } else if value.is_string() {
            Json::of(&masked)
        } else {
            // If masking has broken the JSON, the whole value is replaced.
            Json::parse(masked.into_owned().into()).unwrap_or_else(|_| MASK.into())
        }
    }

    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self {
            Self::Stdio(redactor, hider) => hider.mask_text(redactor.redact(text)),
            Self::Http(client) => client.redact(text),
        }
    }
}
