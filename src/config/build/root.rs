//! Builds the parts of [`Desired`], each after those that it refers to.

use std::sync::Arc;

use super::access::Access;
use super::holders::Holders;
use super::managed::ManagedEntries;
use super::names::{self, Names};
use super::{
    access_test, approvals, entry, lint, no_rule, scope, server, settings, sharing, tool,
    undecidable,
};
use crate::config::context::Load;
use crate::config::desired::{AsWritten, Desired, Indexes};
use crate::config::format::{IncludedFile, TopFile};
use crate::config::lock::Lock;
use crate::config::source::ReadError;

/// The result is only valid if `load` has no errors afterwards.
pub fn desired(
    load: &mut Load,
    top: &TopFile,
    files: &[IncludedFile],
    lock: Option<Lock>,
    managed_text: Option<Result<Arc<str>, ReadError>>,
) -> Desired {
    // Before `managed.yaml` is added, which differs from machine to machine.
    let hash = load.hash_files();
    for name in top.ignore_warnings.iter().flat_map(|names| names.iter()) {
        load.ignored_warnings.add_everywhere(name);
    }
    let settings = settings::build(load, top);
    load.own_https_port = settings.tls.as_ref().map(|_| settings.listen.port());
    let mut names = Names::with_servers(load, files);
    let mut access = hand_written_access(load, top, files, &mut names);
    let tests = files
        .iter()
        .flat_map(IncludedFile::tests)
        .map(|test| access_test::build(load, test, &names, &access, &settings))
        .collect();

    // After all hand-written names are checked, so that none can refer to a managed entry.
    let mut managed = match managed_text {
        Some(text) => ManagedEntries::read(load, text, &mut names),
        None => ManagedEntries::default(),
    };
    managed.add_access(load, &mut access, &mut names);
    managed.assign_accounts(load, files, &access);
    managed.add_keys(load, &mut access, &names);
    no_rule::check(load, &access, &settings);

    // After all users are known, since a tool or server may need each user's secrets.
    let holders = Holders::new(load, access.secrets);
    let tools = tool::build_all(load, files, &settings, &holders);
    let mut servers = Vec::new();
    for entry in files.iter().flat_map(IncludedFile::servers) {
        let pin = lock.as_ref().and_then(|lock| lock.servers.get(entry.name.as_str()));
        servers.extend(server::build(load, entry, &holders, pin).map(Arc::new));
    }
    names::check_renames(load, files);
    approvals::check_notify(load, top, files, (&tools, &servers));
    servers.extend(managed.build_servers(load, &holders));
    scope::report_disabled(load);

    let mut desired = Desired {
        settings,
        tools,
        servers,
        roles: access.roles,
        users: access.users,
        labels: access.rules.labels,
        accounts: Arc::new(std::mem::take(&mut load.accounts)),
        user_values: holders.users,
        given_secrets_fault: load.given_secrets_fault.take(),
        tests,
        stopped: managed.stopped_servers(files),
        managed_faults: managed.faults,
        managed_update: managed.update,
        has_served_users: load.has_served_users,
        lock,
        written: AsWritten::default(),
        variables: load.variables.clone(),
        hash,
        indexes: Indexes::default(),
    };
    // These only help whoever reviews the files, so the daemon does not spend time on them.
    if load.is_offline() && !load.report.has_errors() {
        desired.written = entry::settings_and_tools(load, top, files);
        if !load.skipped_a_file {
            lint::check(load, &desired, files, &access.rules.all);
            undecidable::check(load, &desired, &access.rules.all);
            sharing::check(load, &desired, files);
        }
    }
    desired
}

fn hand_written_access(
    load: &mut Load,
    top: &TopFile,
    files: &[IncludedFile],
    names: &mut Names,
) -> Access {
    let mut access = Access::default();
    let roles = files.iter().flat_map(IncludedFile::roles);
    access.rules.role_names.extend(roles.map(|role| role.name.to_string()));
    let users = files.iter().flat_map(IncludedFile::users);
    access.rules.user_names.extend(users.map(|user| user.name.to_string()));
    if let Some(labels) = &top.labels {
        access.rules.add_labels(load, names, labels);
    }
    for role in files.iter().flat_map(IncludedFile::roles) {
        access.add_role(load, role, names);
    }
    for user in files.iter().flat_map(IncludedFile::users) {
        access.add_user(load, user, names);
    }
    if let Some(role) = &top.anonymous {
        names.check_role(load, role);
    }
    access
}
