//! The upstreams that exist, and carrying out the plan's actions on them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::mode::Mode;
use super::plan::{Action, Handover, ObservedUpstream, UpstreamRole, UpstreamSpec, plan};
use super::replaced::ReplacedCredentials;
use crate::config::{Accounts, Desired, Runtime, Server};
use crate::launch::Job;
use crate::table::{ActiveUsers, CatalogSource, UpstreamId};
use crate::upstream::{Audience, ServerState, Upstream, UpstreamContext};

/// All upstreams of this process.
///
/// A server that runs with each user's own credential counts here as one server for each user
/// who has shown up, and for its first user, whose upstream gives it a status.
pub struct Fleet {
    context: Arc<UpstreamContext>,
    mode: Mode,
    /// `None` before the first configuration.
    desired: Option<Arc<Desired>>,
    active_users: Arc<ActiveUsers>,
    replaced_credentials: ReplacedCredentials,
    /// What the files want running.
    jobs: BTreeMap<UpstreamId, Job>,
    /// Who can call each server that has a job, by its name.
    audiences: BTreeMap<Arc<str>, Audience>,
    /// Each server's upstreams, oldest first.
    members: BTreeMap<UpstreamId, Vec<Member>>,
}

/// An upstream, and its part in the plan.
struct Member {
    upstream: Arc<Upstream>,
    role: UpstreamRole,
    must_restart: bool,
    /// Cancelled once it has drained and stopped. The next pass then forgets it.
    stopped: CancellationToken,
}

/// The names of the servers that a new configuration affects.
#[derive(Default)]
pub struct ServerChanges {
    pub started: Vec<Arc<str>>,
    pub restarted: Vec<Arc<str>>,
    pub stopped: Vec<Arc<str>>,
}

impl Fleet {
    pub fn new(context: Arc<UpstreamContext>, mode: Mode) -> Self {
        Self {
            desired: None,
            active_users: Arc::new(ActiveUsers::new(context.changes.wake_loop.clone())),
            replaced_credentials: ReplacedCredentials::default(),
            context,
            mode,
            jobs: BTreeMap::new(),
            audiences: BTreeMap::new(),
            members: BTreeMap::new(),
        }
    }

    pub fn active_users(&self) -> Arc<ActiveUsers> {
        self.active_users.clone()
    }

    /// Sets what [`Self::converge`] works towards.
    pub fn set_desired(&mut self, desired: &Arc<Desired>) -> ServerChanges {
        if let Some(before) = self.desired.replace(desired.clone()) {
            self.replaced_credentials.remember(&before, desired, self.context.outbound.hiders());
        }
        let jobs = self.jobs_of(desired);
        let previous = std::mem::replace(&mut self.jobs, jobs);
        let mut changes = ServerChanges::default();
        for (id, job) in &self.jobs {
            let (server, user) = id;
            // A value can become a credential with no restart, when its variable is renamed.
            self.context.outbound.hiders().get(&job.launch.http.credentials);
            match previous.get(id) {
                None => changes.started.push(server.clone()),
                Some(old) if old.fingerprint != job.fingerprint => {
                    changes.restarted.push(server.clone());
                }
                Some(_) => tracing::debug!(
                    server = &**server,
                    user = user.as_deref(),
                    reason = "its launch settings have not changed",
                    "keeping a server"
                ),
            }
        }
        for id @ (server, _) in previous.keys() {
            if !self.jobs.contains_key(id) {
                changes.stopped.push(server.clone());
            }
        }
        // The jobs of one server's users are adjacent.
        changes.started.dedup();
        changes.restarted.dedup();
        changes.stopped.dedup();
        // A command may have been given other files than those that the images were built for.
        if self.mode != Mode::Command {
            self.context.launcher.keep_only_images_of(desired);
        }
        self.context.launcher.set_desired(desired, self.jobs.values());
        self.set_audiences(desired);
        changes
    }

    /// A job for each MCP server that is neither disabled nor stopped through the admin API.
    fn jobs_of(&self, desired: &Desired) -> BTreeMap<UpstreamId, Job> {
        let mut ids = BTreeSet::from_iter(self.jobs.keys().cloned());
        for server in &desired.servers {
            let per_user = server.launch().and_then(|launch| launch.per_user());
            let first_user = per_user.and_then(|per_user| per_user.users().next());
            ids.insert((server.name.as_str().into(), first_user.cloned()));
        }
        let active_users = self.active_users.retain(|user| desired.user(user).is_some());
        ids.extend(personal_ids(desired, &active_users));
        ids.into_iter().filter_map(|id| Some((id.clone(), job_of(desired, &id)?))).collect()
    }

    /// Returns the ids of those jobs.
    pub fn add_jobs_of_new_users(&mut self) -> Vec<UpstreamId> {
        let Some(desired) = &self.desired else { return Vec::new() };
        let ids = personal_ids(desired, &self.active_users.take_new());
        for id in &ids {
            if !self.jobs.contains_key(id)
                && let Some(job) = job_of(desired, id)
            {
                self.jobs.insert(id.clone(), job);
            }
        }
        ids
    }

    /// Of all that is wanted or exists.
    pub fn ids(&self) -> BTreeSet<UpstreamId> {
        self.jobs.keys().chain(self.members.keys()).cloned().collect()
    }

    fn set_audiences(&mut self, desired: &Desired) {
        self.audiences.clear();
        for (server, _) in self.jobs.keys() {
            self.audiences.entry(server.clone()).or_insert_with(|| match self.mode {
                Mode::Daemon => Audience::of(server, desired),
                Mode::Stdio | Mode::Command => Audience::Operator,
            });
        }
        for ((server, _), members) in &self.members {
            let Some(audience) = self.audiences.get(server) else { continue };
            for member in members.iter().filter(|member| member.role != UpstreamRole::Draining) {
                member.upstream.set_audience(audience.clone());
            }
        }
    }

    /// Marks for replacement the upstreams that run in a folder that has been replaced, and returns
    /// whether there are any.
    pub fn notice_lost_folders(&mut self) -> bool {
        let mut has_found = false;
        for ((server, _), members) in &mut self.members {
            for member in members.iter_mut().filter(|member| member.role != UpstreamRole::Draining)
            {
                if !member.must_restart && member.upstream.job().has_lost_folder() {
                    tracing::info!("restarting {server}, because its folder has been replaced");
                    member.must_restart = true;
                    has_found = true;
                }
            }
        }
        has_found
    }

    /// Marks for replacement the upstreams of `server`: that of `user`, or else all.
    pub fn mark_for_restart(&mut self, server: &str, user: Option<&str>) {
        for ((name, owner), members) in &mut self.members {
            if **name == *server && (user.is_none() || user == owner.as_deref()) {
                for member in members {
                    member.must_restart = true;
                }
            }
        }
    }

    /// Carries out every action that is possible now for `ids`. None of them waits.
    pub fn converge(&mut self, ids: &BTreeSet<UpstreamId>) {
        self.forget_stopped(ids);
        let jobs = ids.iter().filter_map(|id| self.jobs.get_key_value(id));
        let desired = jobs.map(|(id, job)| (id.clone(), self.spec(id, job))).collect();
        loop {
            let actions = plan(&desired, &self.observe(ids));
            if actions.is_empty() {
                return;
            }
            for (id, action) in actions {
                log_action(&id, action);
                self.carry_out(id, action);
            }
        }
    }

    fn forget_stopped(&mut self, ids: &BTreeSet<UpstreamId>) {
        for id in ids {
            let Some(members) = self.members.get_mut(id) else { continue };
            members.retain(|member| !member.stopped.is_cancelled());
            if members.is_empty() {
                self.members.remove(id);
            }
        }
    }

    fn observe(&self, ids: &BTreeSet<UpstreamId>) -> BTreeMap<UpstreamId, Vec<ObservedUpstream>> {
        let mut observed = BTreeMap::new();
        for (id, members) in ids.iter().filter_map(|id| self.members.get_key_value(id)) {
            let upstreams = members.iter().map(|member| self.observe_member(id, member));
            observed.insert(id.clone(), upstreams.collect());
        }
        observed
    }

    fn observe_member(&self, id: &UpstreamId, member: &Member) -> ObservedUpstream {
        let health = member.upstream.health();
        let is_handshake_done = health.revision.is_some();
        ObservedUpstream {
            // Worked out anew, because only its image tells whether a container keeps data.
            spec: self.spec(id, member.upstream.job()),
            role: member.role,
            must_restart: member.must_restart,
            is_released: member.upstream.is_released(),
            is_prepared: health.is_prepared,
            is_ready: is_handshake_done
                && matches!(health.state, ServerState::Ready | ServerState::Idle),
            is_usable: is_handshake_done && health.state != ServerState::Failed,
        }
    }

    /// Whether the server starts only when it is first needed. With a thousand users, one that
    /// runs once for each of them cannot start for all.
    fn starts_on_demand(&self, (_, user): &UpstreamId) -> bool {
        user.is_some() || self.mode == Mode::Command
    }

    fn spec(&self, id: &UpstreamId, job: &Job) -> UpstreamSpec {
        let is_exclusive = job.may_write_shared_data();
        let is_container = matches!(job.launch.runtime, Runtime::Container(_));
        // A container can be slow to pull and start, so its predecessor serves meanwhile. That is
        // of no use for one that starts on demand, because only a call would start it.
        let handover = if !is_container || self.starts_on_demand(id) {
            Handover::AtOnce
        } else if is_exclusive {
            Handover::WhenPrepared
        } else {
            Handover::WhenReady
        };
        let has_egress = job.launch.egress().is_some();
        UpstreamSpec { fingerprint: job.fingerprint, handover, is_exclusive, has_egress }
    }

    fn carry_out(&mut self, id: UpstreamId, action: Action) {
        match action {
            Action::Start => self.add_member(id, UpstreamRole::Serving),
            Action::Replace => self.add_member(id, UpstreamRole::Successor),
            Action::Promote { index } => self.members_mut(id)[index].role = UpstreamRole::Serving,
            Action::Drain { index, .. } => {
                self.members_mut(id)[index].role = UpstreamRole::Draining
            }
            Action::Release { index } => self.members_mut(id)[index].upstream.release(),
        }
    }

    fn members_mut(&mut self, id: UpstreamId) -> &mut Vec<Member> {
        self.members.entry(id).or_default()
    }

    fn add_member(&mut self, id: UpstreamId, role: UpstreamRole) {
        let Some(job) = self.jobs.get(&id) else { return };
        // A successor offers its predecessor's catalog until it has fetched its own.
        let predecessor = self.members.get(&id).and_then(|all| in_role(all, UpstreamRole::Serving));
        let predecessor = predecessor.filter(|upstream| upstream.job().account == job.account);
        let inherited_catalog = predecessor.and_then(|upstream| upstream.catalogs().shared);
        let (server, user) = &id;
        let audience = self.audiences.get(server).cloned().unwrap_or(Audience::Many);
        let job = job.for_new_upstream();
        let upstream = Upstream::new(job, user.clone(), audience, inherited_catalog, &self.context);
        if !self.starts_on_demand(&id) {
            upstream.wake();
        }
        let member =
            Member { upstream, role, must_restart: false, stopped: CancellationToken::new() };
        self.members_mut(id).push(member);
    }

    /// Closes the upstreams that the plan drains, and stops each once its calls have finished.
    ///
    /// Call this after the table has been swapped. A call that a closed upstream refuses looks at
    /// the table again, and must find the replacement there.
    pub fn start_draining(&self) {
        for (id, members) in &self.members {
            for member in members {
                // `close` is true only the first time, so each upstream gets one task.
                if member.role == UpstreamRole::Draining && member.upstream.close() {
                    self.spawn_drain(id, member);
                }
            }
        }
    }

    fn spawn_drain(&self, id: &UpstreamId, member: &Member) {
        let (server, user) = id.clone();
        let upstream = member.upstream.clone();
        let stopped = member.stopped.clone();
        let context = self.context.clone();
        let drain_timeout = self.context.limits.load().drain_timeout;
        tokio::spawn(async move {
            let started = Instant::now();
            upstream.drain(drain_timeout).await;
            tracing::debug!(
                server = &*server,
                user = user.as_deref(),
                elapsed = ?started.elapsed(),
                "a server has drained and stopped"
            );
            stopped.cancel();
            // An exclusive successor is waiting to be released.
            context.changes.add((server, user));
        });
    }

    /// Stops the instances of the accounts that are no longer in use, and forgets their catalogs.
    pub fn retain_accounts(&self, ids: &BTreeSet<UpstreamId>, accounts: &Accounts) {
        for member in ids.iter().filter_map(|id| self.members.get(id)).flatten() {
            member.upstream.retain_accounts(accounts);
        }
    }

    /// The upstreams that serve, each with what it offers now.
    pub fn sources(&self) -> BTreeMap<UpstreamId, CatalogSource> {
        self.members.keys().filter_map(|id| Some((id.clone(), self.source(id)?))).collect()
    }

    pub fn source(&self, id: &UpstreamId) -> Option<CatalogSource> {
        let upstream = in_role(self.members.get(id)?, UpstreamRole::Serving)?;
        let catalogs = upstream.catalogs();
        Some(CatalogSource { catalogs, upstream: Some(upstream.clone()), is_from_lock: false })
    }

    /// The upstreams that are waiting to take over, by server name.
    pub fn successors(&self) -> BTreeMap<Arc<str>, Arc<Upstream>> {
        let mut successors = BTreeMap::new();
        for ((server, _), members) in &self.members {
            if let Some(upstream) = in_role(members, UpstreamRole::Successor) {
                successors.insert(server.clone(), upstream.clone());
            }
        }
        successors
    }

    /// Stops every upstream at once. At shutdown, calls have had their time to finish before this.
    pub async fn stop(self) {
        let members = self.members.values().flatten();
        join_all(members.map(|member| member.upstream.drain(Duration::ZERO))).await;
        self.context.launcher.shut_down().await;
    }
}

fn in_role(members: &[Member], role: UpstreamRole) -> Option<&Arc<Upstream>> {
    members.iter().find(|member| member.role == role).map(|member| &member.upstream)
}

/// For each of `users`, the servers that run with a credential that they have.
fn personal_ids(desired: &Desired, users: &[Arc<str>]) -> Vec<UpstreamId> {
    let mut ids = Vec::new();
    for server in desired.servers.iter().filter(|server| server.is_per_user()) {
        let name: Arc<str> = server.name.as_str().into();
        let holders = users.iter().filter(|user| !server.lacks_credential(Some(user)));
        ids.extend(holders.map(|user| (name.clone(), Some(user.clone()))));
    }
    ids
}

/// `None` if the files do not want that upstream.
fn job_of(desired: &Desired, (name, user): &UpstreamId) -> Option<Job> {
    let is_wanted = |server: &&Server| {
        server.is_per_user() == user.is_some() && !desired.stopped.contains(&server.name)
    };
    let launch = desired.server(name).filter(is_wanted)?.launch()?.for_user(user.as_deref())?;
    let account = user.as_ref().map(|user| desired.accounts.of(user).number).unwrap_or_default();
    Some(Job::new(name, &launch, &desired.settings.docker).for_account(account))
}

/// Logs names only. Launch settings hold secrets, and the fingerprint is derived from them.
fn log_action((server, user): &UpstreamId, action: Action) {
    let (message, reason) = match action {
        Action::Start => ("starting a server", "it is wanted and does not run"),
        Action::Replace => ("replacing a server", "its launch settings changed"),
        Action::Promote { .. } => {
            ("routing a server's calls to its replacement", "the old one takes no more")
        }
        Action::Drain { reason, .. } => ("stopping a server", reason.as_str()),
        Action::Release { .. } => {
            ("allowing a server to run", "no older one could write the same data")
        }
    };
    tracing::debug!(server = &**server, user = user.as_deref(), reason, "{message}");
}
