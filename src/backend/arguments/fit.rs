//! Fits arguments to a schema at every depth: converts them, fills in defaults, and deals with the
//! members that an object does not have.
//!
//! The methods return `None` for "leave it as it is", so that what already fits is not copied.

use std::fmt;

use super::budget::{NAMES_PER_STEP, spend, spend_on_scan};
use super::coerce::coerce;
use super::prepared::invalid_arguments;
use super::shape::Shape;
use super::unknown::unknown_argument;
use crate::config::UnknownArguments;
use crate::policy::Condition;
use crate::protocol::{CallError, Json, JsonError, MAX_DEPTH, Object, clip};
use crate::secret::holds_marker;

/// A default may be an object whose members have defaults, and a schema may refer to itself.
const MAX_NESTED_DEFAULTS: usize = 3;

/// Another name under which a caller may send an argument, or a member of one.
pub struct ArgumentAlias {
    pub alias: String,
    /// Its name in the schema.
    pub name: String,
}

#[derive(Clone, Copy)]
pub struct Fitter<'a> {
    pub unknown: UnknownArguments,
    /// An MCP server's schema is taken at its word. For an API, which ignores the fields that it
    /// does not list, an object has only those, unless its schema says otherwise.
    pub is_proxied: bool,
    pub aliases: &'a [ArgumentAlias],
    /// Whether every absent argument gets its default, even if no condition reads it.
    pub fills_all_arguments: bool,
    /// A default is filled in where one of these reads it.
    pub conditions: &'a [&'a Condition],
    /// The arguments that get no default, and whose members get none.
    pub never_filled: &'a [String],
    /// The arguments that the caller cannot see, and so is not told of.
    pub fixed: &'a Object,
}

/// Where a value lies in the arguments.
#[derive(Clone, Copy, Default)]
struct Location<'a> {
    /// Its container and its place in that. `None` for the arguments themselves.
    step: Option<(&'a Location<'a>, Step<'a>)>,
    depth: usize,
    /// How many defaults it lies in.
    defaults: usize,
}

#[derive(Clone, Copy)]
enum Step<'a> {
    Member(&'a str),
    Item(usize),
}

type Fitted<T> = Result<Option<T>, CallError>;

impl Fitter<'_> {
    pub fn arguments(&self, given: &Object, shape: &Shape) -> Fitted<Object> {
        self.members(given, shape, Location::default())
    }

    fn value(&self, value: &Json, shape: &Shape, at: Location) -> Fitted<Json> {
        // JSON inside a string nests on top of what the message was allowed.
        if at.depth > MAX_DEPTH {
            return Err(invalid_arguments(JsonError::TooDeep));
        }
        spend_on_scan(value.as_bytes());
        let coerced = coerce(value, shape).map_err(invalid_arguments)?;
        let value = coerced.as_ref().unwrap_or(value);
        let with_fitted_contents = if value.is_object() && shape.describes_contents() {
            self.members(&value.object().map_err(invalid_arguments)?, shape, at)?.map(Json::from)
        } else if value.is_array() && shape.describes_contents() {
            self.items(value.items().unwrap_or_default().collect(), shape, at)?
        } else {
            None
        };
        Ok(with_fitted_contents.or(coerced))
    }

    fn items(&self, mut items: Vec<Json>, shape: &Shape, at: Location) -> Fitted<Json> {
        let tuple_length = shape.tuple_length();
        let later_items = shape.item(tuple_length);
        let mut is_changed = false;
        for (index, item) in items.iter_mut().enumerate() {
            let own_shape = (index < tuple_length).then(|| shape.item(index));
            let item_shape = own_shape.as_ref().unwrap_or(&later_items);
            if let Some(fitted) = self.value(item, item_shape, at.inside(Step::Item(index)))? {
                *item = fitted;
                is_changed = true;
            }
        }
        Ok(is_changed.then(|| Json::array(items)))
    }

    fn members(&self, given: &Object, shape: &Shape, at: Location) -> Fitted<Object> {
        let shape = shape.narrowed_to(given);
        let is_api_arguments = at.depth == 0 && !self.is_proxied;
        let mut members = Vec::new();
        let mut is_changed = false;
        for (given_name, value) in given.iter() {
            let name = self.name_in_schema(given_name, &shape);
            let here = at.inside(Step::Member(given_name));
            if name != given_name {
                spend(given.len() / NAMES_PER_STEP);
                if given.get(name).is_some() {
                    let here = here.to_string();
                    let here = clip(&here);
                    return Err(invalid_arguments(format!("`{here}` is `{name}` a second time")));
                }
                is_changed = true;
            }
            if !shape.declares(name) && !self.keeps_undeclared(name, &shape, here)? {
                is_changed = true;
                continue;
            }
            let member_shape = shape.member(name);
            // Models send null for an argument that they mean to leave out. Of a proxied tool it is
            // not known whether that would remove a filter, so there the validator refuses it.
            if is_api_arguments && value.is_null() && !member_shape.allows("null") {
                is_changed = true;
                continue;
            }
            let fitted = self.for_member(name, at).value(value, &member_shape, here)?;
            is_changed |= fitted.is_some();
            members.push((name, fitted.unwrap_or_else(|| value.clone())));
        }
        let may_fill = !self.conditions.is_empty() || (self.fills_all_arguments && at.depth == 0);
        for name in shape.properties().take_while(|_| may_fill) {
            if let Some(default) = self.for_member(name, at).default(name, &members, &shape, at)? {
                members.push((name, default));
                is_changed = true;
            }
        }
        if is_changed && is_api_arguments {
            // A query's fields come in the same order, whichever of them are defaults.
            members.sort_by_cached_key(|(name, _)| {
                shape.properties().position(|other| other == *name).unwrap_or(usize::MAX)
            });
        }
        Ok(is_changed.then(|| members.into_iter().collect()))
    }

    fn name_in_schema<'n>(&'n self, given: &'n str, shape: &Shape) -> &'n str {
        spend(self.aliases.len() / NAMES_PER_STEP);
        let mut aliases = self.aliases.iter();
        match aliases.find(|known| known.alias == given && shape.declares(&known.name)) {
            Some(known) if !shape.declares(given) => &known.name,
            _ => given,
        }
    }

    /// Whether a member that `shape` does not declare is sent. An error if it is refused.
    fn keeps_undeclared(&self, name: &str, shape: &Shape, at: Location) -> Result<bool, CallError> {
        let is_argument = at.depth == 1;
        let is_closed = shape.forbids_others()
            || (!self.is_proxied && !is_argument && shape.lists_all_members());
        match self.unknown {
            UnknownArguments::Refuse if is_closed => {
                let is_visible = |known: &&str| !is_argument || self.fixed.get(known).is_none();
                let known: Vec<_> = shape.properties().filter(is_visible).collect();
                Err(unknown_argument(&at.to_string(), name, &known))
            }
            UnknownArguments::Drop => Ok(!is_closed),
            UnknownArguments::Refuse | UnknownArguments::Send => Ok(true),
        }
    }

    /// The fitter for the member `name` of the object at `at`.
    fn for_member(&self, name: &str, at: Location) -> Self {
        let is_never_filled = at.depth == 0
            && !self.conditions.is_empty()
            && self.never_filled.iter().any(|other| other == name);
        if is_never_filled { Self { conditions: &[], ..*self } } else { *self }
    }

    /// What to add to `members` as `name`, if they lack it.
    fn default(
        &self,
        name: &str,
        members: &[(&str, Json)],
        shape: &Shape,
        at: Location,
    ) -> Fitted<Json> {
        let is_always_filled = self.fills_all_arguments && at.depth == 0;
        let is_read = || self.conditions.iter().any(|condition| condition.reads_value_of(name));
        if !(is_always_filled || is_read()) || at.defaults == MAX_NESTED_DEFAULTS {
            return Ok(None);
        }
        spend(members.len() / NAMES_PER_STEP);
        if members.iter().any(|(given, _)| *given == name) {
            return Ok(None);
        }
        let Some(default) = shape.default_of(name) else { return Ok(None) };
        let member_shape = shape.member(name);
        if default.is_null() {
            // Null is how pydantic says "not given". It must not make `has` true, and inside an
            // object it could clear a stored value.
            let must_stay_absent = at.depth > 0
                || self.conditions.iter().any(|condition| condition.tests_presence_of(name));
            if !member_shape.allows("null") || (must_stay_absent && !is_always_filled) {
                return Ok(None);
            }
        }
        let default = Json::of(default);
        spend(default.as_bytes().len());
        // Only the server knows a default whose credential was hidden in its list.
        if holds_marker(&default) {
            return Ok(None);
        }
        let here = Location { defaults: at.defaults + 1, ..at.inside(Step::Member(name)) };
        // What the schema's own default holds is not the caller's mistake.
        let lenient = Self { unknown: UnknownArguments::Send, ..*self };
        Ok(Some(lenient.value(&default, &member_shape, here)?.unwrap_or(default)))
    }
}

impl<'a> Location<'a> {
    fn inside(&'a self, step: Step<'a>) -> Self {
        Self { step: Some((self, step)), depth: self.depth + 1, defaults: self.defaults }
    }
}

/// As in `rows.0.id`.
impl fmt::Display for Location<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((container, step)) = self.step else { return Ok(()) };
        if container.depth > 0 {
            write!(f, "{container}.")?;
        }
        match step {
            Step::Member(name) => f.write_str(name),
            Step::Item(index) => write!(f, "{index}"),
        }
    }
}
