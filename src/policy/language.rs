//! CEL as the library has it: its parser, its standard functions and its variables.

use std::sync::{Arc, LazyLock};

use cel::common::ast::{EntryExpr, Expr};
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use cel::{Context, Env, IdedExpr};

use super::to_json::add_quote;

static STANDARD_LIBRARY: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    // Only a name that is declared twice fails, and the tests call a function of each.
    for extension in [cel::extensions::strings, add_quote] {
        env.add_extension(extension).ok();
    }
    Arc::new(env)
});

pub fn parse(source: &str) -> Result<IdedExpr, String> {
    let program = STANDARD_LIBRARY.compile(source).map_err(|failure| {
        failure.errors.first().map(|error| error.msg.clone()).unwrap_or_default()
    })?;
    Ok(program.expression().clone())
}

pub fn standard_context<'v>() -> Context<'v, 'v> {
    Context::with_env(STANDARD_LIBRARY.clone())
}

/// Lends values to a context, which would otherwise have to own them.
pub struct Variables<'a> {
    pub named: &'a [(&'a str, &'a dyn Val)],
    /// Each goes by the name that [`constant_name`] gives its index.
    pub constants: &'a [Box<dyn Val>],
}

pub fn constant_name(index: usize) -> String {
    format!("@{index}")
}

impl VariableResolver for Variables<'_> {
    fn resolve<'b>(&'b self, wanted: &str) -> Option<CowVal<'b, 'b>> {
        if let Some((_, value)) = self.named.iter().find(|(name, _)| *name == wanted) {
            return Some(CowVal::Borrowed(*value));
        }
        let index: usize = wanted.strip_prefix('@')?.parse().ok()?;
        Some(CowVal::Borrowed(&**self.constants.get(index)?))
    }
}

/// Whether `node` is the `optional` of `optional.of(x)`.
pub fn is_namespace(node: &IdedExpr) -> bool {
    matches!(&node.expr, Expr::Ident(name) if name == "optional")
}

pub fn children(node: &mut IdedExpr) -> Vec<&mut IdedExpr> {
    match &mut node.expr {
        Expr::Select(select) => vec![&mut select.operand],
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => {
            let parts = map.entries.iter_mut().flat_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
                EntryExpr::StructField(field) => vec![&mut field.value],
            });
            parts.collect()
        }
        Expr::Comprehension(each) => vec![
            &mut each.iter_range,
            &mut each.accu_init,
            &mut each.loop_cond,
            &mut each.loop_step,
            &mut each.result,
        ],
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => Vec::new(),
    }
}
