//! A server that fails or logs may quote the credential that it was sent.

use std::borrow::Cow;

use super::channel::{Channel, Wire};
use crate::protocol::{Json, Object, Outcome, RpcError};
use crate::secret::MASK;

impl Channel {
    /// A result that is no failure passes untouched.
    pub fn conceal(&self, outcome: Outcome) -> Outcome {
        match outcome {
            Ok(mut result) if result.is_true("isError") => {
                if let Some(blocks) = result.get("content").and_then(Json::items) {
                    let masked = |block: Json| {
                        block.object().map_or(block, |it| self.conceal_member(it, "text").into())
                    };
                    result.set("content", Json::array(blocks.into_iter().map(masked)));
                }
                Ok(self.conceal_member(result, "structuredContent"))
            }
            Ok(result) => Ok(result),
            Err(RpcError { code, message, data }) => {
                let data = data.map(|data| self.conceal_value(&data));
                Err(RpcError { code, message: self.redact(&message).into_owned(), data })
            }
        }
    }

    pub fn conceal_member(&self, object: Object, key: &'static str) -> Object {
        match object.get(key).map(|value| self.conceal_value(value)) {
            Some(masked) => object.with(key, masked),
            None => object,
        }
    }

    fn conceal_value(&self, value: &Json) -> Json {
        // Text is unescaped first, since a server may escape more of a secret than it has to.
        let text = value.as_str().unwrap_or_else(|| value.to_string().into());
        match self.redact(&text) {
            masked if masked == text => value.clone(),
            masked if value.is_string() => Json::of(&masked),
            masked => Json::parse(masked.into_owned().into()).unwrap_or_else(|_| MASK.into()),
        }
    }

    fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match &self.wire {
            Wire::Pipe(_) => self.instance.site.redact(text),
            Wire::Streamable(wire) => wire.client.redact(text),
            Wire::LegacySse(wire) => wire.client.redact(text),
        }
    }
}
