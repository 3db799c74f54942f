//! Command lines and environment variables, as processes and containers both take them.

use std::collections::BTreeMap;

use super::scope::Scope;
use super::url::add_url_secrets;
use crate::config::context::{Expanded, Load};
use crate::config::diagnostics::Fault;
use crate::config::format::{Dict, List, SHELL_CHARACTERS, Template};
use crate::config::yaml::{Node, Text};
use crate::secret::{Secret, credentials_in_command, secret_arguments};

/// The words of `server`'s `key`, which is a list or a single line. `None` if it is absent.
pub fn command(
    scope: &mut Scope,
    server: &Node,
    key: &str,
    list: &Option<List<Template>>,
) -> Option<Vec<Secret>> {
    let list = list.as_ref()?;
    let words = match server.get(key).and_then(Node::to_text) {
        Some(line) => split_line(scope.load, key, &line),
        None => list.to_vec(),
    };
    let words: Vec<String> = words.iter().map(|word| scope.expand(word).text).collect();
    for (_, secret) in secret_arguments(&words) {
        scope.mask(secret);
    }
    scope.hide(credentials_in_command(&words));
    for word in &words {
        add_url_secrets(scope, word);
    }
    Some(words.into_iter().map(Secret::new).collect())
}

fn split_line(load: &mut Load, key: &str, line: &Template) -> Vec<Template> {
    if line.contains(SHELL_CHARACTERS) {
        let message = format!("no shell reads `{key}`, so quotes and operators mean nothing");
        let help = "write it as a list, such as `[sh, -c, \"…\"]`";
        load.add(Fault::error(line.span, message).help(help));
    }
    line.split_whitespace().map(|word| Text { text: word.into(), span: line.span }).collect()
}

/// Environment variables or build arguments. `expand` decides whether `${user:…}` is allowed.
pub fn variables<'a>(
    scope: &mut Scope<'a>,
    written: &Option<Dict<Template>>,
    expand: fn(&mut Scope<'a>, &Template) -> Expanded,
) -> BTreeMap<String, Secret> {
    let mut variables = BTreeMap::new();
    for (name, value) in written.iter().flatten() {
        if name.is_empty() || name.contains(['=', '\0']) {
            scope.load.error(name.span, "a variable's name cannot be empty or hold `=`");
        }
        let value = expand(scope, value);
        scope.add_named_value(name, &value.text);
        variables.insert(name.to_string(), value.into_secret());
    }
    variables
}
