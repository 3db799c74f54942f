//! Turning the registry's variables, headers and arguments into values for the file.
//!
//! Its text stays text: the only references are those that are made here. Their names are ones
//! that nobody has by accident, so to set such a variable is to consent to the server getting it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;

use crate::config::variable_name;
use crate::registry::Input;

/// A variable that the new entry refers to.
pub struct Needed {
    pub variable: String,
    pub description: String,
    pub is_optional: bool,
}

pub struct Inputs<'a> {
    server: &'a str,
    /// The variables that other entries refer to, whose values are not for this server.
    taken: &'a BTreeSet<String>,
    pub needed: Vec<Needed>,
    /// The names of what is optional, and has no place in the entry.
    pub left_out: Vec<String>,
}

impl<'a> Inputs<'a> {
    pub fn new(server: &'a str, taken: &'a BTreeSet<String>) -> Self {
        Self { server, taken, needed: Vec::new(), left_out: Vec::new() }
    }

    /// The value of an environment variable. `None` if the server can do without.
    pub fn variable(&mut self, input: &Input) -> anyhow::Result<Option<String>> {
        if input.value.is_none() && input.is_secret && !input.is_required {
            let variable = self.need(&input.name, input, true);
            return Ok(Some(format!("${{{variable}:-}}")));
        }
        self.value(input)
    }

    /// The value of a header or an argument. `None` if the server can do without.
    pub fn setting(&mut self, input: &Input) -> anyhow::Result<Option<String>> {
        if has_only_optional_blanks(input) {
            self.left_out.push(name_of(input).into());
            return Ok(None);
        }
        self.value(input)
    }

    fn value(&mut self, input: &Input) -> anyhow::Result<Option<String>> {
        if let Some(value) = &input.value {
            return self.fill(value, &input.variables).map(Some);
        }
        match fixed_value(input) {
            Some(default) => self.fill(default, &BTreeMap::new()).map(Some),
            None if input.is_required => {
                Ok(Some(format!("${{{}}}", self.need(name_of(input), input, false))))
            }
            None => {
                self.left_out.push(name_of(input).into());
                Ok(None)
            }
        }
    }

    /// `template`, with each `{name}` that is among `variables` filled in.
    pub fn fill(
        &mut self,
        template: &str,
        variables: &BTreeMap<String, Input>,
    ) -> anyhow::Result<String> {
        let mut value = String::new();
        // Escaped as a whole, since two harmless pieces could make a reference together.
        let mut literal = String::new();
        let mut rest = template;
        while let Some((before, after)) = rest.split_once('{') {
            literal += before;
            let known = after
                .split_once('}')
                .and_then(|(name, after)| Some((name, variables.get(name)?, after)));
            let Some((name, input, after)) = known else {
                literal.push('{');
                rest = after;
                continue;
            };
            match fixed_value(input) {
                Some(fixed) => literal += fixed,
                None => {
                    // A `$` before the reference would escape it.
                    value += &escape(std::mem::take(&mut literal).trim_end_matches('$'));
                    value += &format!("${{{}}}", self.need(name, input, false));
                }
            }
            rest = after;
        }
        value += &escape(&(literal + rest));
        ensure!(!value.starts_with("encrypted:"), "the registry's entry holds an encrypted value");
        Ok(value)
    }

    /// Asks for a token that the server wants, and that no registry has told of.
    pub fn token(&mut self) -> String {
        let input = Input { description: "Its bearer token".into(), ..Input::default() };
        format!("${{{}}}", self.need("token", &input, false))
    }

    /// The variable to refer to: `MCP_<SERVER>_<NAME>`, with a number if another entry has that.
    fn need(&mut self, name: &str, input: &Input, is_optional: bool) -> String {
        let name = variable_name(name);
        let name = name.strip_prefix(&format!("{}_", variable_name(self.server))).unwrap_or(&name);
        let preferred = variable_name(&format!("{} {name}", variable_prefix(self.server)));
        let numbered = (2..).map(|number| format!("{preferred}_{number}"));
        let mut candidates = std::iter::once(preferred.clone()).chain(numbered);
        let variable = candidates.find(|it| !self.taken.contains(it)).unwrap_or_default();
        if !self.needed.iter().any(|needed| needed.variable == variable) {
            let description = input.description.chars().take(200).collect();
            self.needed.push(Needed { variable: variable.clone(), description, is_optional });
        }
        variable
    }
}

/// The start of every variable that is made for this server.
pub fn variable_prefix(server: &str) -> String {
    variable_name(&format!("mcp {server}"))
}

fn name_of(input: &Input) -> &str {
    if input.name.is_empty() { &input.value_hint } else { &input.name }
}

/// What the registry gives, so that the user need not. A secret's default is only an example.
fn fixed_value(input: &Input) -> Option<&str> {
    input.value.as_deref().or(input.default.as_deref().filter(|_| !input.is_secret))
}

/// Whether its value, such as `Bearer {token}`, waits for the user, who is not required to give any.
fn has_only_optional_blanks(input: &Input) -> bool {
    let template = input.value.as_deref().unwrap_or_default();
    let used = input.variables.iter().filter(|(name, _)| template.contains(&format!("{{{name}}}")));
    let blanks = Vec::from_iter(used.map(|(_, it)| it).filter(|it| fixed_value(it).is_none()));
    !input.is_required && !blanks.is_empty() && blanks.iter().all(|it| !it.is_required)
}

fn escape(literal: &str) -> String {
    literal.replace("${", "$${")
}
