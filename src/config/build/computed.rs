//! Compiling `{$cel: EXPRESSION}`, and finding what would make it fail on every call.

use serde_json::{Value, json};

use crate::config::context::Load;
use crate::config::diagnostics::{Fault, Span};
use crate::config::format::{Argument, CEL_KEY, Dict, Read};
use crate::config::yaml::{Node, Text};
use crate::policy::{Expression, ExpressionError, Facts};
use crate::protocol::Json;

/// `node` is the mapping that has the key. Returns the expression, and where it is written.
pub fn compile(
    load: &mut Load,
    node: &Node,
    input: Option<&Dict<Argument>>,
) -> Option<(Expression, Span)> {
    let (Some(written), [_]) = (node.get(CEL_KEY), node.entries()) else {
        let fault = Fault::error(node.span, "a computed value has the one key `$cel`");
        return load.reject(fault.help("write `NAME: {$cel: EXPRESSION}` for each such field"));
    };
    let source = Text::read(written, CEL_KEY, load)?;
    if source.contains("${") {
        let help =
            "give the reference a field of its own; for the text `${`, write `\"$\" + \"{\"`";
        let fault = Fault::error(source.span, "references are not expanded in `$cel`");
        return load.reject(fault.help(help));
    }
    let expression = match Expression::compile(&source) {
        Ok(expression) => expression,
        Err(why) => return load.fail(source.span, format!("this `$cel` is not valid: {why}")),
    };

    // CEL checks types only as it runs.
    let facts = Facts::new(&Json::of(&sample_arguments(input)), "", &[]);
    if let Err(ExpressionError::WrongType(why)) = expression.evaluate(&facts) {
        let fault = Fault::error(source.span, format!("this `$cel` mixes types: {why}"));
        load.add(fault.help("convert a value with `string(…)`, `int(…)` or `double(…)`"));
    }
    Some((expression, source.span))
}

fn sample_arguments(input: Option<&Dict<Argument>>) -> Value {
    let arguments = input.into_iter().flatten();
    arguments
        .filter_map(|(name, Argument(schema))| Some((name.as_str(), sample(schema)?)))
        .collect()
}

/// A value for a schema that can have only one type in CEL. A `number` has two.
fn sample(schema: &Node) -> Option<Value> {
    Some(match schema.get_str("type")? {
        "string" => json!("1"),
        "integer" => json!(1),
        "boolean" => json!(true),
        "array" => schema.get("items").and_then(sample).into_iter().collect(),
        "object" => json!({}),
        _ => return None,
    })
}
