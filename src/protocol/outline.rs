//! Finds out which call a message belongs to, when it is too long or too broken to parse.

use bytes::Bytes;

use super::json::Json;
use super::message::is_id;

/// How many bytes are kept of each top-level member. An id that is longer is not found.
const MAX_MEMBER_BYTES: usize = 256;

/// As much of a message as is needed to fail the right call when the rest cannot be read.
#[derive(Debug, Default, PartialEq)]
pub struct Outline {
    pub id: Option<Json>,
    /// It has a `result` or an `error`.
    pub is_response: bool,
}

impl Outline {
    pub fn of(bytes: &[u8]) -> Self {
        let mut scanner = OutlineScanner::default();
        scanner.feed(bytes);
        scanner.finish()
    }
}

/// Finds an [`Outline`] in constant memory. The id may come before or after the payload.
#[derive(Default)]
pub struct OutlineScanner {
    /// How many brackets are open. The message's own members are at 1.
    depth: usize,
    in_string: bool,
    /// The last byte was a backslash in a string.
    escaped: bool,
    /// The start of the top-level member being read, without white space.
    member: Vec<u8>,
    outline: Outline,
}

impl OutlineScanner {
    pub fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let top_level = self.depth == 1;
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b',' | b'}' if top_level => {
                    if byte == b'}' {
                        self.depth = 0;
                    }
                    self.end_member();
                    continue;
                }
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ if byte.is_ascii_whitespace() => continue,
                _ => {}
            }
            if top_level && self.member.len() < MAX_MEMBER_BYTES {
                self.member.push(byte);
            }
        }
    }

    pub fn finish(self) -> Outline {
        self.outline
    }

    fn end_member(&mut self) {
        let member = std::mem::take(&mut self.member);
        if let Some(id) = member.strip_prefix(br#""id":"#) {
            // The start of a longer number would be another id.
            let is_whole = member.len() < MAX_MEMBER_BYTES;
            let id = Json::parse(Bytes::copy_from_slice(id)).ok();
            self.outline.id = id.filter(|id| is_whole && is_id(id));
        }
        self.outline.is_response |=
            member.starts_with(br#""result":"#) || member.starts_with(br#""error":"#);
    }
}
