//! Measures a tree of JSON, for bounding what the validator makes of it.

use serde_json::Value;

/// The separator before a step of a path, and the digits of an index.
const STEP_BYTES: usize = 4;

#[derive(Clone, Copy, Default)]
pub struct Extent {
    pub depth: usize,
    /// About the bytes of the longest JSON pointer into it.
    pub longest_path: usize,
    /// About the bytes that a clone takes.
    pub bytes: usize,
}

impl Extent {
    pub fn of(value: &Value) -> Self {
        let mut extent = Self { bytes: size_of::<Value>(), ..Self::default() };
        match value {
            Value::String(text) => extent.bytes += text.len(),
            Value::Array(items) => {
                for item in items {
                    extent.add("", item);
                }
            }
            Value::Object(members) => {
                for (key, member) in members {
                    extent.add(key, member);
                }
            }
            _ => {}
        }
        extent
    }

    fn add(&mut self, key: &str, value: &Value) {
        let inner = Self::of(value);
        self.depth = self.depth.max(1 + inner.depth);
        self.longest_path = self.longest_path.max(STEP_BYTES + key.len() + inner.longest_path);
        self.bytes += key.len() + inner.bytes;
    }
}
