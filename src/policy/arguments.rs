//! One call's arguments. Each becomes a CEL value when the first expression reads it, and no other
//! is parsed.

use std::cell::OnceCell;
use std::collections::HashMap;

use cel::common::types::{CelMap, CelMapKey, CelNull};
use cel::common::value::Val;

use super::budget::{Budget, Limit, MAX_VALUES};
use super::from_json::{ParseError, Parsed, from_json};
use super::keys_read::{KeysGiven, KeysRead};
use super::meter::as_text;
use super::size::Size;
use crate::protocol::Json;

/// For each argument of an expression that takes `args` whole.
const STEPS_PER_ARGUMENT: usize = 16;

#[derive(Clone, Copy)]
pub enum ReadError {
    Exceeded(Limit),
    /// As with `1e999`, which no CEL value stands for.
    Unreadable,
}

impl From<Limit> for ReadError {
    fn from(limit: Limit) -> Self {
        Self::Exceeded(limit)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    AsSent,
    /// As Python's SDK reads an argument of an open type: text that holds a JSON list or object is
    /// that.
    JsonTextParsed,
}

pub struct Arguments {
    /// Sorted by name.
    all: Vec<Argument>,
    names: OnceCell<KeysGiven>,
}

struct Argument {
    name: String,
    json: Json,
    /// Null until it is read, which is enough for `has`.
    value: Box<dyn Val>,
    /// Set when it is read.
    size: Option<Result<Size, ReadError>>,
    has_lost_digits: bool,
    /// The keys at any depth inside it.
    fields: OnceCell<KeysGiven>,
    /// Set when its text is tried as JSON, which makes it `None` if it is not.
    parsed_text: Option<Result<Option<Box<dyn Val>>, Limit>>,
}

/// The arguments that one expression looks at, as indices.
pub struct Selection {
    /// Those whose value it may read.
    read: Vec<usize>,
    /// Those of which it only asks whether they are there.
    tested: Vec<usize>,
}

impl Arguments {
    pub fn split(object: &Json, budget: &mut Budget) -> Result<Self, ReadError> {
        let members = object.object().map_err(|_| ReadError::Unreadable)?;
        if members.iter().count() > MAX_VALUES {
            return Err(budget.exceed(Limit::Values).into());
        }
        budget.before_reading(members.iter().map(|(name, _)| name.len() + 1).sum())?;
        let mut all: Vec<_> =
            members.iter().map(|(name, json)| Argument::new(name, json)).collect();
        all.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        Ok(Self { all, names: OnceCell::new() })
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.all.binary_search_by(|argument| argument.name.as_str().cmp(name)).ok()
    }

    /// Parses what an expression with these `keys` may read.
    pub fn read(&mut self, keys: &KeysRead, budget: &mut Budget) -> Result<Selection, ReadError> {
        let mut selection = Selection { read: Vec::new(), tested: Vec::new() };
        if keys.may_read_any_argument() {
            budget.spend(self.all.len() * STEPS_PER_ARGUMENT)?;
            selection.read.extend(0..self.all.len());
        } else {
            for (name, is_value_read) in keys.arguments() {
                let list = if is_value_read { &mut selection.read } else { &mut selection.tested };
                list.extend(self.position(name));
            }
        }
        let mut size = Size::default();
        for &index in &selection.read {
            size = size + self.all[index].read(budget)?;
        }
        // Some work is paid for when it is done, so each of many conditions could do it once.
        budget.require(size.steps())?;
        Ok(selection)
    }

    /// Whether one of the `keys` is there in another spelling, where a condition would miss it.
    pub fn has_lookalike(&self, keys: &KeysRead, selection: &Selection) -> bool {
        let names = || self.all.iter().map(|argument| argument.name.as_str()).collect();
        if keys.has_lookalike_argument(self.names.get_or_init(names)) {
            return true;
        }
        keys.reads_fields()
            && selection.read.iter().any(|&index| {
                let Argument { fields, value, .. } = &self.all[index];
                keys.has_lookalike_field(fields.get_or_init(|| KeysGiven::inside(&**value)))
            })
    }

    pub fn has_lost_digits(&self, selection: &Selection) -> bool {
        selection.read.iter().any(|&index| self.all[index].has_lost_digits)
    }

    /// Prepares [`Reading::JsonTextParsed`], and says whether it differs from what was sent.
    pub fn parse_json_text(
        &mut self,
        selection: &Selection,
        budget: &mut Budget,
    ) -> Result<bool, Limit> {
        let mut differs = false;
        for &index in &selection.read {
            differs |= self.all[index].parse_text(budget)?;
        }
        Ok(differs)
    }

    /// Lends the selected arguments as `args`. A CEL map owns its values, so they move in and back.
    pub fn with_map<T>(
        &mut self,
        selection: &Selection,
        reading: Reading,
        use_map: impl FnOnce(&CelMap) -> T,
    ) -> T {
        let mut members = HashMap::new();
        for &index in selection.read.iter().chain(&selection.tested) {
            let argument = &mut self.all[index];
            let value = std::mem::replace(argument.value_mut(reading), Box::new(CelNull));
            members.insert(CelMapKey::from(argument.name.clone()), value);
        }
        let map = CelMap::from(members);
        let result = use_map(&map);
        for (key, value) in map.into_inner() {
            if let Some(index) = as_text(key.inner()).and_then(|name| self.position(name)) {
                *self.all[index].value_mut(reading) = value;
            }
        }
        result
    }
}

impl Argument {
    fn new(name: &str, json: &Json) -> Self {
        Self {
            name: name.into(),
            json: json.clone(),
            value: Box::new(CelNull),
            size: None,
            has_lost_digits: false,
            fields: OnceCell::new(),
            parsed_text: None,
        }
    }

    fn read(&mut self, budget: &mut Budget) -> Result<Size, ReadError> {
        if let Some(size) = self.size {
            return size;
        }
        let size = parse(self.json.as_bytes(), budget).map(|(parsed, size)| {
            self.value = parsed.value;
            self.has_lost_digits = parsed.has_lost_digits;
            size
        });
        *self.size.insert(size)
    }

    /// Whether it is text that holds a list or an object.
    fn parse_text(&mut self, budget: &mut Budget) -> Result<bool, Limit> {
        let parsed = self.parsed_text.get_or_insert_with(|| {
            let text = as_text(&*self.value).unwrap_or_default();
            if !text.trim_start().starts_with(['[', '{']) {
                return Ok(None);
            }
            match parse(text.as_bytes(), budget) {
                Ok((parsed, _)) => Ok(Some(parsed.value)),
                Err(ReadError::Unreadable) => Ok(None),
                Err(ReadError::Exceeded(limit)) => Err(limit),
            }
        });
        parsed.as_ref().map(Option::is_some).map_err(|limit| *limit)
    }

    fn value_mut(&mut self, reading: Reading) -> &mut Box<dyn Val> {
        match &mut self.parsed_text {
            Some(Ok(Some(parsed))) if reading == Reading::JsonTextParsed => parsed,
            _ => &mut self.value,
        }
    }
}

fn parse(json: &[u8], budget: &mut Budget) -> Result<(Parsed, Size), ReadError> {
    budget.before_reading(json.len())?;
    let parsed = from_json(json, budget.values_left()).map_err(|error| match error {
        ParseError::TooManyValues => budget.exceed(Limit::Values).into(),
        ParseError::Unreadable => ReadError::Unreadable,
    })?;
    let size = Size::of(&*parsed.value);
    budget.after_reading(parsed.count, size);
    Ok((parsed, size))
}
