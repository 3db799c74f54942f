//! Rewriting the `${…}` references of other clients in Remora's syntax.

use crate::config::variable_name;

/// Remora's reference to an environment variable.
pub fn reference_to(variable: &str) -> String {
    format!("${{{variable}}}")
}

/// Rewrites every reference in `text`. `workspace` is what `${workspaceFolder}` stands for.
pub fn rewrite_references(text: &str, workspace: &str) -> String {
    let mut pieces = text.split("${");
    let mut rewritten = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('}') {
            Some((reference, rest)) => {
                rewritten += &rewrite(reference, workspace);
                rewritten += rest;
            }
            // Without a closing brace it is plain text, which Remora needs escaped.
            None => {
                rewritten += "$${";
                rewritten += piece;
            }
        }
    }
    rewritten
}

/// `reference` is what stands between the braces.
fn rewrite(reference: &str, workspace: &str) -> String {
    match reference {
        "workspaceFolder" | "workspaceRoot" => workspace.into(),
        "workspaceFolderBasename" => workspace.rsplit('/').next().unwrap_or_default().into(),
        "userHome" => reference_to("HOME"),
        "pathSeparator" | "/" => "/".into(),
        _ => {
            let name = reference.strip_prefix("env:").unwrap_or(reference);
            if is_environment_variable(name) {
                reference_to(name)
            } else {
                // Such as `${input:api-key}`, for which VS Code prompts. It becomes a variable.
                reference_to(&variable_name(name.trim_start_matches("input:")))
            }
        }
    }
}

/// Whether it is `NAME` or `NAME:-default`.
fn is_environment_variable(reference: &str) -> bool {
    let name = reference.split(":-").next().unwrap_or_default();
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
