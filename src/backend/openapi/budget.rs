//! What one document may cost. Aliases and `$ref`s let a small one ask for any amount of memory and
//! time, so both are counted as they are spent.

use std::cell::Cell;

use serde_json::Value;

/// Within serde_json's own limit, whose error would not name it.
const MAX_DEPTH: usize = 120;
/// Keys count too. Each takes about a hundred bytes in the tree.
const MAX_VALUES: usize = 2_000_000;
const VALUES_FOR_ALIASES: usize = 200_000;
const MAX_TEXT_BYTES: usize = 64 << 20;
/// A step is the time that it takes to look at one value, or at [`BYTES_PER_STEP`] of text.
const MAX_STEPS: usize = 500_000_000;
const BYTES_PER_STEP: usize = 8;

/// The size of a tree that is being built, with its aliases written out.
pub struct TreeBudget {
    max_values: usize,
    values: usize,
    text_bytes: usize,
}

impl TreeBudget {
    /// Only aliases can make more values than `text` has bytes, and a small document is refused
    /// before they have taken much memory.
    pub fn for_text(text: &str) -> Self {
        let max_values = MAX_VALUES.min(VALUES_FOR_ALIASES + text.len());
        Self { max_values, values: 0, text_bytes: 0 }
    }

    /// Counts a value or a key, without what is inside it. The root has a `depth` of 0.
    pub fn add(&mut self, text_bytes: usize, depth: usize) -> Result<(), String> {
        self.values += 1;
        self.text_bytes += text_bytes;
        if depth > MAX_DEPTH {
            return Err(format!("the document nests more than {MAX_DEPTH} deep"));
        }
        let limit = if self.values > self.max_values {
            format!("{} keys and values", self.max_values)
        } else if self.text_bytes > MAX_TEXT_BYTES {
            format!("{} MiB of text", MAX_TEXT_BYTES >> 20)
        } else {
            return Ok(());
        };
        Err(format!(
            "the document has more than {limit}, with any aliases written out; \
             give `spec` a part of it"
        ))
    }

    /// Counts all of `value`, before a copy of it is made.
    pub fn add_copy(&mut self, value: &Value, depth: usize) -> Result<(), String> {
        self.add(value.as_str().map_or(0, str::len), depth)?;
        match value {
            Value::Array(items) => items.iter().try_for_each(|item| self.add_copy(item, depth + 1)),
            Value::Object(members) => members.iter().try_for_each(|(key, member)| {
                self.add(key.len(), depth)?;
                self.add_copy(member, depth + 1)
            }),
            _ => Ok(()),
        }
    }
}

/// The time that making tools has taken, counted wherever a part of the document may be used again.
#[derive(Default)]
pub struct WorkBudget {
    steps: Cell<usize>,
}

impl WorkBudget {
    pub fn spend(&self, steps: usize) -> Result<(), String> {
        self.steps.set(self.steps.get().saturating_add(steps));
        self.check()
    }

    pub fn spend_on_text(&self, text: &str) -> Result<(), String> {
        self.spend(text.len() / BYTES_PER_STEP)
    }

    /// For going through all of `value`.
    pub fn spend_on(&self, value: &Value) -> Result<(), String> {
        self.spend(steps_for(value))
    }

    /// Fails from the moment that too much has been spent.
    pub fn check(&self) -> Result<(), String> {
        if self.steps.get() <= MAX_STEPS {
            return Ok(());
        }
        Err(format!(
            "following the document's references takes more than {MAX_STEPS} steps; \
             give `spec` a part of it"
        ))
    }
}

fn steps_for(value: &Value) -> usize {
    let contents = match value {
        Value::String(text) => text.len() / BYTES_PER_STEP,
        Value::Array(items) => items.iter().map(steps_for).sum(),
        Value::Object(members) => {
            members.iter().map(|(key, member)| key.len() / BYTES_PER_STEP + steps_for(member)).sum()
        }
        _ => 0,
    };
    1 + contents
}
