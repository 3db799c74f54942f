//! Checking a GraphQL tool's query, and the variables that are sent with it.

use apollo_parser::cst::{Definition, Document};

use super::placeholder;
use crate::config::context::Load;
use crate::config::diagnostics::Fault;
use crate::config::format::{Argument, CEL_KEY, Dict, MappingEntry};
use crate::config::yaml::Text;

pub fn check(
    load: &mut Load,
    query: &Text,
    variables: Option<&MappingEntry>,
    input: Option<&Dict<Argument>>,
) {
    let tree = apollo_parser::Parser::new(query).parse();
    if let Some(error) = tree.errors().next() {
        let line = query.get(..error.index()).unwrap_or(query).matches('\n').count() + 1;
        let problem = error.message();
        let message = format!("this is not valid GraphQL: {problem}, on line {line} of the query");
        return load.error(query.span, message);
    }
    check_strings(load, query, input);
    if let Some(MappingEntry(node)) = variables
        && !node.has(CEL_KEY)
    {
        let sent: Vec<_> = node.entries().iter().map(|entry| &entry.key).collect();
        check_names(load, &sent, &variable_names(&tree.document()));
    }
}

/// The query is sent as it is written, so nothing in its strings is filled.
fn check_strings(load: &mut Load, query: &Text, input: Option<&Dict<Argument>>) {
    let placeholders = placeholder::find(query, input);
    for string in placeholder::quoted_strings(query) {
        let unfilled = match placeholders.iter().find(|one| string.contains(&one.range.start)) {
            Some(placeholder) => &query[placeholder.range.clone()],
            None if query[string].contains("${") => "${…}",
            None => continue,
        };
        let fault = Fault::error(query.span, format!("nothing fills `{unfilled}` in a query"));
        load.add(fault.help(
            "make the string a variable, as in `query($name: String!) { user(name: $name) { id } }`, \
             and give its value under `variables`",
        ));
    }
}

/// A server ignores a variable that the query does not declare. That is a mistake if it leaves one
/// of the query's own without a value.
fn check_names(load: &mut Load, sent: &[&Text], declared: &[String]) {
    let is_sent = |name: &str| sent.iter().any(|sent| sent.as_str() == name);
    let unset: Vec<_> = declared.iter().map(String::as_str).filter(|name| !is_sent(name)).collect();
    let Some(first_unset) = unset.first() else { return };
    for name in sent.iter().filter(|name| !declared.iter().any(|own| own == name.as_str())) {
        let message =
            format!("the query has no variable `${name}`, and nothing sets its `${first_unset}`");
        let fault = Fault::error(name.span, message)
            .suggest(name, unset.iter().copied())
            .help("rename it, or remove it");
        load.add(fault);
    }
}

pub fn variable_names(document: &Document) -> Vec<String> {
    let lists = document.definitions().filter_map(|definition| match definition {
        Definition::OperationDefinition(operation) => operation.variable_definitions(),
        _ => None,
    });
    let definitions = lists.flat_map(|list| list.variable_definitions());
    definitions.filter_map(|one| Some(one.variable()?.name()?.text().to_string())).collect()
}
