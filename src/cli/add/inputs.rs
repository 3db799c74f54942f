//! Turning the registry's variables, headers and arguments into values for the file.
//!
//! Its text stays text: the only references are those that are made here.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;

use crate::config::{is_gateway_variable, variable_name};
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
        self.value(&input.name, input)
    }

    /// The value of a header or an argument. `None` if the server can do without.
    pub fn setting(&mut self, input: &Input) -> anyhow::Result<Option<String>> {
        let name = if input.name.is_empty() { &input.value_hint } else { &input.name };
        self.value(&self.with_prefix(name), input)
    }

    fn value(&mut self, variable: &str, input: &Input) -> anyhow::Result<Option<String>> {
        if let Some(value) = &input.value {
            return self.fill(value, &input.variables).map(Some);
        }
        match &input.default {
            Some(default) if !input.is_secret => self.fill(default, &BTreeMap::new()).map(Some),
            _ if input.is_required || input.is_secret => {
                Ok(Some(format!("${{{}}}", self.need(variable, input, false))))
            }
            _ => {
                let name = if input.name.is_empty() { &input.value_hint } else { &input.name };
                self.left_out.push(name.clone());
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
            match input.value.as_ref().or(input.default.as_ref().filter(|_| !input.is_secret)) {
                Some(fixed) => literal += fixed,
                None => {
                    // A `$` before the reference would escape it.
                    value += &escape(std::mem::take(&mut literal).trim_end_matches('$'));
                    value += &format!("${{{}}}", self.need(&self.with_prefix(name), input, false));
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
        format!("${{{}}}", self.need(&self.with_prefix("token"), &input, false))
    }

    fn with_prefix(&self, name: &str) -> String {
        let (prefix, name) = (variable_name(self.server), variable_name(name));
        if name.starts_with(&prefix) { name } else { variable_name(&format!("{prefix} {name}")) }
    }

    /// The variable to refer to, which is never one of Remora's own or another server's.
    fn need(&mut self, wanted: &str, input: &Input, is_optional: bool) -> String {
        let is_free = |name: &String| !is_gateway_variable(name) && !self.taken.contains(name);
        let preferred = [variable_name(wanted), self.with_prefix(wanted)];
        let numbered = (1..).map(|number| format!("MCP_{}_{number}", preferred[1]));
        let variable = preferred.iter().cloned().chain(numbered).find(is_free).unwrap_or_default();
        if !self.needed.iter().any(|needed| needed.variable == variable) {
            let description = input.description.chars().take(200).collect();
            self.needed.push(Needed { variable: variable.clone(), description, is_optional });
        }
        variable
    }
}

fn escape(literal: &str) -> String {
    literal.replace("${", "$${")
}
