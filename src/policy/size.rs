//! How large a CEL value is, which is what work on it costs.

use std::iter::Sum;
use std::ops::Add;

use cel::common::types::{CelBytes, CelList, CelMap, CelOptional, CelString};
use cel::common::value::Val;

/// This much text is copied or searched in one step.
pub const BYTES_PER_STEP: usize = 16;
/// Each value is an allocation of its own.
const STEPS_PER_VALUE: usize = 4;
const MEMORY_PER_VALUE: usize = 80;

#[derive(Clone, Copy, Default)]
pub struct Size {
    /// At any depth, with the keys of maps.
    pub values: usize,
    /// Of all the text in it.
    pub bytes: usize,
}

impl Size {
    pub fn of(value: &dyn Val) -> Self {
        let inside = if let Some(text) = value.downcast_ref::<CelString>() {
            Self::text(text.len())
        } else if let Some(list) = value.downcast_ref::<CelList>() {
            list.iter().map(|item| Self::of(&**item)).sum()
        } else if let Some(map) = value.downcast_ref::<CelMap>() {
            map.iter().map(|(key, member)| Self::of(key.inner()) + Self::of(&**member)).sum()
        } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
            optional.option().map(Self::of).unwrap_or_default()
        } else {
            Self::text(value.downcast_ref::<CelBytes>().map_or(0, |bytes| bytes.inner().len()))
        };
        Self { values: inside.values + 1, ..inside }
    }

    pub fn text(bytes: usize) -> Self {
        Self { values: 0, bytes }
    }

    /// Its values, with each step's worth of text as one more.
    pub fn weight(self) -> usize {
        self.values + self.bytes / BYTES_PER_STEP
    }

    pub fn steps(self) -> usize {
        self.values * STEPS_PER_VALUE + self.bytes / BYTES_PER_STEP
    }

    pub fn memory(self) -> usize {
        self.bytes.saturating_add(self.values * MEMORY_PER_VALUE)
    }
}

impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { values: self.values + other.values, bytes: self.bytes.saturating_add(other.bytes) }
    }
}

impl Sum for Size {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), Add::add)
    }
}
