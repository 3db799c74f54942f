//! Works out where a declared tool's arguments go, and reports those that go nowhere.

use http::Method;
use url::form_urlencoded;

use super::graphql::variable_names;
use crate::config::context::Load;
use crate::config::desired::{
    ArgumentPlaces, Auth, Backend, BackendCall, BodyFormat, Mapping, Rest, RpcProtocol,
    UnknownArguments,
};
use crate::config::diagnostics::{Fault, Warning};
use crate::config::format::{ToolEntry, value_of};

pub fn build(load: &mut Load, entry: &ToolEntry, backend: &Backend) -> ArgumentPlaces {
    let places = places_of(backend);
    match value_of(&entry.unknown_arguments).unwrap_or_default() {
        // A mapping with a fault reads nothing, and may be what was to send the argument.
        UnknownArguments::Refuse if load.report.has_errors() => {}
        UnknownArguments::Refuse => warn_of_unsent_arguments(load, entry, &places),
        UnknownArguments::Drop => {}
        UnknownArguments::Send => {
            if let Some(why) = why_nothing_can_be_added(entry, backend) {
                let message = format!("`send` has no place for an unknown argument: {why}");
                let fault = Fault::error(entry.node.span_of("unknown_arguments"), message);
                load.add(fault.help("write `refuse` or `drop`"));
            }
        }
    }
    places
}

fn warn_of_unsent_arguments(load: &mut Load, entry: &ToolEntry, places: &ArgumentPlaces) {
    for (name, _) in entry.input.iter().flatten().filter(|(name, _)| !places.has_place(name)) {
        let message = format!("nothing sends `{name}`, so a call that gives it is refused");
        load.add(Fault::warning(Warning::UnusedArgument, name.span, message).help(format!(
            "use it as `$.input.{name}`, remove it, or set `unknown_arguments: drop`"
        )));
    }
}

fn why_nothing_can_be_added(entry: &ToolEntry, backend: &Backend) -> Option<&'static str> {
    let mapping = match &backend.call {
        BackendCall::Rest(rest) if has_arguments_in_query(rest) => return None,
        BackendCall::Rest(rest) if rest.body_format == BodyFormat::Text => {
            return Some("the body is text");
        }
        BackendCall::Rest(rest) => &rest.body,
        BackendCall::GraphQl { variables, .. } => variables,
        BackendCall::Rpc(rpc) => {
            let is_grpc = matches!(rpc.protocol, RpcProtocol::Grpc(_));
            if is_grpc && rpc.request.is_none() && entry.input.is_none() {
                return Some("every field of the gRPC message is an argument already");
            }
            &rpc.request
        }
    };
    match mapping {
        None | Some(Mapping::Object(_)) => None,
        Some(whole) if whole.arguments_read().is_none() => None,
        Some(_) => Some("the request is one value, and not a mapping of fields"),
    }
}

fn places_of(backend: &Backend) -> ArgumentPlaces {
    let mut places = ArgumentPlaces::default();
    match &backend.call {
        BackendCall::Rest(rest) => add_rest(&mut places, backend, rest),
        // A GraphQL server ignores a variable that the query does not define.
        BackendCall::GraphQl { query, variables } if is_all_arguments(variables.as_ref()) => {
            places.named = variable_names(&apollo_parser::Parser::new(query).parse().document());
        }
        BackendCall::GraphQl { variables, .. } => add_message(&mut places, variables.as_ref()),
        BackendCall::Rpc(rpc) => add_message(&mut places, rpc.request.as_ref()),
    }
    for (_, mapping) in &backend.mapped_headers {
        add_arguments(&mut places, mapping);
    }
    places
}

fn add_rest(places: &mut ArgumentPlaces, backend: &Backend, rest: &Rest) {
    let url = backend.url.expose();
    let (location, query) = url.split_once('?').unwrap_or((url, ""));
    // A `$cel` in `params` takes the place of the argument that the URL names.
    let is_argument = |name: &String| {
        let mut params = rest.params.iter();
        !params.any(|(field, mapping)| field == name && matches!(mapping, Mapping::Computed(_)))
    };
    places.named.extend(placeholders(query).filter(is_argument));
    for (field, value) in form_urlencoded::parse(query.as_bytes()) {
        if placeholders(&value).next().is_none() {
            places.fixed_fields.push(field.into());
        } else if value != format!("{{{field}}}") {
            places.mapped_fields.push(field.into());
        }
    }
    if let Auth::Param { name, .. } = &backend.http.auth {
        places.fixed_fields.push(name.clone());
    }
    add_fields(places, &rest.params);
    // So far, all that is named is in the query.
    if !rest.method.is_safe() {
        places.filters = places.named.clone();
        places.others_are_filters = has_arguments_in_query(rest);
    }
    places.deletes = rest.method == Method::DELETE;
    places.named.extend(placeholders(location).filter(is_argument));

    match &rest.body {
        // The body holds every argument, also one that has the name of a field of the query.
        Some(body) if body.arguments_read().is_none() => {
            places.takes_others = true;
            places.fixed_fields.clear();
            places.mapped_fields.clear();
        }
        Some(body) if has_arguments_in_query(rest) => {
            places.takes_others = true;
            add_arguments(places, body);
        }
        body => add_message(places, body.as_ref()),
    }
}

/// `message` builds a body, variables or a request message. Without it, the arguments are that.
fn add_message(places: &mut ArgumentPlaces, message: Option<&Mapping>) {
    match message {
        None => places.takes_others = true,
        Some(whole @ Mapping::Object(fields)) if whole.arguments_read().is_some() => {
            add_fields(places, fields);
        }
        Some(other) => add_arguments(places, other),
    }
}

fn add_fields(places: &mut ArgumentPlaces, fields: &[(String, Mapping)]) {
    for (field, mapping) in fields {
        add_arguments(places, mapping);
        if mapping.arguments_read().is_some_and(|names| names.is_empty()) {
            places.fixed_fields.push(field.clone());
        } else if !mapping.is_path(&["input", field]) {
            places.mapped_fields.push(field.clone());
        }
    }
}

fn add_arguments(places: &mut ArgumentPlaces, mapping: &Mapping) {
    match mapping.arguments_read() {
        Some(names) => places.named.extend(names),
        None => places.takes_others = true,
    }
}

fn is_all_arguments(mapping: Option<&Mapping>) -> bool {
    mapping.is_none_or(|mapping| mapping.is_path(&["input"]))
}

fn has_arguments_in_query(rest: &Rest) -> bool {
    rest.method.is_safe() || rest.method == Method::DELETE
}

/// The `name` of each `{name}`.
fn placeholders(text: &str) -> impl Iterator<Item = String> {
    text.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0.to_owned()))
}
