//! `remora user add`: a user with a key, written into the file.

use std::process::ExitCode;

use anyhow::{bail, ensure};
use serde_json::json;

use super::Paths;
use super::edit::{load_for_edit, save_entry};
use super::terminal::{note, print};
use crate::config::Desired;
use crate::secret::{hash_key, new_key};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Add a user with a key to the file, and print the key once
    Add {
        name: String,
        /// A role whose rules they get; may be repeated
        #[arg(long, value_name = "ROLE")]
        role: Vec<String>,
        /// A rule of their own, such as 'time/*' or '*'; may be repeated
        #[arg(long, value_name = "RULE")]
        allow: Vec<String>,
    },
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let Command::Add { name, role: roles, allow } = args.command;
    let desired = load_for_edit(paths)?;
    ensure!(
        desired.user(&name).is_none(),
        "there is a user `{name}` already; `remora key new` makes another key"
    );
    check_roles(&desired, &roles)?;

    let key = new_key();
    let mut user = json!({"name": name});
    for (field, values) in [("roles", &roles), ("allow", &allow)] {
        if !values.is_empty() {
            user[field] = json!(values);
        }
    }
    user["keys"] = json!([{"name": "default", "sha256": hash_key(key.expose())}]);
    save_entry(paths, "users", &user)?;

    note!(
        "Added `{name}` to {}. This is their key, which is stored nowhere:",
        paths.config.display()
    );
    print(&format!("{}\n", key.expose()))?;
    if roles.is_empty() && allow.is_empty() {
        note!(
            "warning: they may use nothing yet. Give them `roles` or `allow` in the file; \
             `allow: [\"*\"]` is everything."
        );
    }
    if !desired.has_users() {
        note!(
            "From now on every client on HTTP needs a key. Run `remora client NAME --write` again \
             for those that you have connected."
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn check_roles(desired: &Desired, roles: &[String]) -> anyhow::Result<()> {
    let known: Vec<&str> = desired.roles.iter().map(|role| role.name.as_str()).collect();
    let Some(unknown) = roles.iter().find(|role| !known.contains(&role.as_str())) else {
        return Ok(());
    };
    if known.is_empty() {
        bail!("there is no role `{unknown}`; write it under `roles`, or give a rule with --allow");
    }
    bail!("there is no role `{unknown}`; there are: {}", known.join(", "))
}
