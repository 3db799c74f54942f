//! Decodes protobuf within an allowance. Two bytes on the wire can be a message of hundreds in
//! memory, so the wire is walked and counted first.

use prost::encoding::{WireType, decode_key, decode_varint};
use prost_reflect::prost_types::Any;
use prost_reflect::{
    DescriptorPool, DynamicMessage, Kind, MessageDescriptor, ReflectMessage, Value,
};

const MAX_ANSWER_MESSAGES: usize = 50_000;
/// The descriptors of the largest public APIs have fewer.
const MAX_DESCRIPTOR_MESSAGES: usize = 100_000;
const MAX_VALUES: usize = 500_000;
/// prost's own limit, which would start again inside each `Any`.
const MAX_DEPTH: usize = 100;
/// What is in an `Any` is copied once for each `Any` that it is in. The copies may take this much
/// more than the answer.
const SPARE_ANY_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it holds more than {0} messages; ask for less at a time")]
    TooManyMessages(usize),
    #[error("it holds more than {MAX_VALUES} values; ask for less at a time")]
    TooManyValues,
    #[error("its messages nest more than {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("it has more than {} MiB in an Any that is inside another", SPARE_ANY_BYTES >> 20)]
    NestedAny,
    #[error("a field is cut short")]
    Truncated,
    #[error(transparent)]
    Invalid(#[from] prost::DecodeError),
}

pub struct Allowance {
    max_messages: usize,
    messages: usize,
    values: usize,
    any_bytes_left: usize,
}

impl Allowance {
    pub fn for_answer(size: usize) -> Self {
        let any_bytes_left = size + SPARE_ANY_BYTES;
        Self { max_messages: MAX_ANSWER_MESSAGES, messages: 0, values: 0, any_bytes_left }
    }

    /// For all the replies about one service.
    pub fn for_descriptors() -> Self {
        Self { max_messages: MAX_DESCRIPTOR_MESSAGES, ..Self::for_answer(0) }
    }

    pub fn decode(
        &mut self,
        descriptor: MessageDescriptor,
        wire: &[u8],
    ) -> Result<DynamicMessage, Unreadable> {
        self.decode_at(descriptor, wire, 0)
    }

    /// Counts a message without decoding it.
    pub fn count(
        &mut self,
        descriptor: Option<MessageDescriptor>,
        mut wire: &[u8],
    ) -> Result<(), Unreadable> {
        self.count_message(descriptor, &mut wire, 0)
    }

    fn decode_at(
        &mut self,
        descriptor: MessageDescriptor,
        wire: &[u8],
        depth: usize,
    ) -> Result<DynamicMessage, Unreadable> {
        self.count_message(Some(descriptor.clone()), &mut &*wire, depth)?;
        let message = DynamicMessage::decode(descriptor, wire)?;
        self.count_any_in_message(&message, depth)?;
        Ok(message)
    }

    /// Reads to the end of `wire`, or of the group that it is in.
    fn count_message(
        &mut self,
        descriptor: Option<MessageDescriptor>,
        wire: &mut &[u8],
        depth: usize,
    ) -> Result<(), Unreadable> {
        self.messages += 1;
        if self.messages > self.max_messages {
            return Err(Unreadable::TooManyMessages(self.max_messages));
        }
        if depth > MAX_DEPTH {
            return Err(Unreadable::TooDeep);
        }
        let descriptor = descriptor.map(as_decoded_for_json);
        while !wire.is_empty() {
            let (number, wire_type) = decode_key(wire)?;
            let kind = descriptor.as_ref().and_then(|message| field_kind(message, number));
            let inner = kind.as_ref().and_then(Kind::as_message).cloned();
            match wire_type {
                WireType::Varint => drop(decode_varint(wire)?),
                WireType::ThirtyTwoBit => drop(take(wire, 4)?),
                WireType::SixtyFourBit => drop(take(wire, 8)?),
                WireType::StartGroup => self.count_message(inner, wire, depth + 1)?,
                WireType::EndGroup => return Ok(()),
                WireType::LengthDelimited => {
                    let length = decode_varint(wire)?;
                    let mut content = take(wire, length)?;
                    match kind {
                        Some(Kind::Message(_)) => {
                            self.count_message(inner, &mut content, depth + 1)?
                        }
                        Some(kind) => self.values += packed_count(&kind, content),
                        None => {}
                    }
                }
            }
            self.values += 1;
            if self.values > MAX_VALUES {
                return Err(Unreadable::TooManyValues);
            }
        }
        Ok(())
    }

    /// An `Any` is decoded as it is written as JSON. Its type is only certain once the message
    /// around it has been decoded, because the wire may give that more than once.
    fn count_any_in_message(
        &mut self,
        message: &DynamicMessage,
        depth: usize,
    ) -> Result<(), Unreadable> {
        let descriptor = message.descriptor();
        if descriptor.full_name() == "google.protobuf.Any" {
            let Any { type_url, value } = message.transcode_to()?;
            self.any_bytes_left =
                self.any_bytes_left.checked_sub(value.len()).ok_or(Unreadable::NestedAny)?;
            if let Some(inner) = message_of_url(descriptor.parent_pool(), &type_url) {
                self.decode_at(inner, &value, depth + 1)?;
            }
            return Ok(());
        }
        let extensions = message.extensions().map(|(_, value)| value);
        let mut values = message.fields().map(|(_, value)| value).chain(extensions);
        values.try_for_each(|value| self.count_any(value, depth + 1))
    }

    fn count_any(&mut self, value: &Value, depth: usize) -> Result<(), Unreadable> {
        match value {
            Value::Message(message) => self.count_any_in_message(message, depth),
            Value::List(items) => items.iter().try_for_each(|item| self.count_any(item, depth)),
            Value::Map(map) => map.values().try_for_each(|item| self.count_any(item, depth)),
            _ => Ok(()),
        }
    }
}

/// The message that an `Any` names.
pub fn message_of_url(pool: &DescriptorPool, type_url: &str) -> Option<MessageDescriptor> {
    pool.get_message_by_name(type_url.rsplit('/').next()?)
}

/// These are decoded by their real definition, whatever a server's reflection says of them.
fn as_decoded_for_json(message: MessageDescriptor) -> MessageDescriptor {
    match message.full_name().strip_prefix("google.protobuf.") {
        Some("Struct" | "ListValue" | "Value" | "FieldMask") => {
            DescriptorPool::global().get_message_by_name(message.full_name()).unwrap_or(message)
        }
        _ => message,
    }
}

fn field_kind(message: &MessageDescriptor, number: u32) -> Option<Kind> {
    match message.get_field(number) {
        Some(field) => Some(field.kind()),
        None => Some(message.get_extension(number)?.kind()),
    }
}

/// How many numbers of `kind` are packed into `content`.
fn packed_count(kind: &Kind, content: &[u8]) -> usize {
    match kind.wire_type() {
        WireType::Varint => content.iter().filter(|&&byte| byte < 0x80).count(),
        WireType::ThirtyTwoBit => content.len() / 4,
        WireType::SixtyFourBit => content.len() / 8,
        _ => 0,
    }
}

fn take<'a>(wire: &mut &'a [u8], length: u64) -> Result<&'a [u8], Unreadable> {
    let length = usize::try_from(length).unwrap_or(usize::MAX);
    wire.split_off(..length).ok_or(Unreadable::Truncated)
}
