//! Finding the roles that a condition tests for by name.

use cel::IdedExpr;
use cel::common::ast::{Expr, LiteralValue, operators};

/// The `NAME` of each `"NAME" in user.roles`.
pub fn roles_tested(root: &IdedExpr) -> Vec<&str> {
    let mut roles = Vec::new();
    let mut pending = vec![root];
    while let Some(node) = pending.pop() {
        match &node.expr {
            Expr::Call(call) => {
                if let (operators::IN, [name, list]) = (&*call.func_name, &call.args[..])
                    && let Expr::Literal(LiteralValue::String(name)) = &name.expr
                    && is_user_roles(list)
                {
                    let name: &str = name;
                    roles.push(name);
                }
                pending.extend(&call.args);
            }
            Expr::Comprehension(comprehension) => pending.push(&comprehension.loop_step),
            _ => {}
        }
    }
    roles
}

fn is_user_roles(node: &IdedExpr) -> bool {
    let Expr::Select(select) = &node.expr else { return false };
    select.field == "roles" && matches!(&select.operand.expr, Expr::Ident(name) if name == "user")
}
