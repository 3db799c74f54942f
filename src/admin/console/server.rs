//! One server: its state, what it offers and what it says.

use askama::Template;
use serde::Deserialize;

use super::Visit;
use super::catalog::{Catalog, kind_of};
use super::page::{Frame, Page, as_yaml, html};
use super::text::{Prose, Time};
use crate::config::{Runtime, Section, Server, ServerKind};
use crate::reconcile::{ServerStatus, Status};
use crate::review::differences_as_text;
use crate::table::Group;
use crate::upstream::State;

/// What both the dashboard and a server's page say of it.
pub struct Overview<'a> {
    pub name: &'a str,
    pub title: &'a str,
    pub state: State,
    pub tools: usize,
    pub prompts: usize,
    pub resources: usize,
    pub can_sign_in: bool,
    /// For an admin alone, and not for a group of declared tools.
    pub inside: Option<Inside<'a>>,
}

pub struct Inside<'a> {
    pub server: &'a Server,
    pub status: ServerStatus,
    pub warnings: Vec<Prose>,
}

#[derive(Template)]
#[template(path = "server.html")]
struct ServerPage<'a> {
    frame: &'a Frame,
    server: Overview<'a>,
    is_just_saved: bool,
    /// Oldest first.
    stderr: Vec<Line>,
    catalog: Catalog<'a>,
}

#[derive(Deserialize)]
struct Line {
    time: Option<Time>,
    line: String,
}

impl Overview<'_> {
    pub fn state_name(&self) -> &'static str {
        if self.state == State::NeedsLogin { "needs sign-in" } else { self.state.as_str() }
    }

    /// What it is busy with, or else why it does not work.
    pub fn remark(&self) -> Option<Prose> {
        let progress = self.inside.as_ref()?.status.progress.as_deref();
        progress.map(Prose::sentence).or_else(|| self.trouble())
    }

    /// An error that is over, or that a sign-in mends, is none.
    fn trouble(&self) -> Option<Prose> {
        let status = &self.inside.as_ref()?.status;
        let is_current =
            status.replacing || !matches!(self.state, State::Ready | State::NeedsLogin);
        let error =
            status.last_error.as_deref().filter(|_| is_current && status.progress.is_none());
        error.map(Prose::sentence)
    }

    pub fn is_busy(&self) -> bool {
        self.state == State::Starting || self.inside.as_ref().is_some_and(|it| it.status.replacing)
    }
}

impl Inside<'_> {
    pub fn kind(&self) -> &'static str {
        let launch = match &self.server.kind {
            ServerKind::Mcp(launch) => launch.any(),
            ServerKind::OpenApi(api) => return if api.any().is_some() { "OpenAPI" } else { "" },
        };
        match launch.map(|launch| &launch.runtime) {
            Some(Runtime::Process(_)) => "Process",
            Some(Runtime::Container(_)) => "Container",
            Some(Runtime::Remote { .. }) => "Remote",
            None => "",
        }
    }

    pub fn drift(&self) -> String {
        differences_as_text(&self.status.drift, false)
    }

    fn yaml(&self) -> String {
        as_yaml(Section::Servers, &self.server.entry.masked())
    }
}

impl Visit<'_> {
    /// Takes the server's own status out of `all`.
    pub(super) fn overview<'a>(&'a self, group: &'a Group, all: &mut Status) -> Overview<'a> {
        let at = all.servers.iter().position(|it| it.name == *group.name);
        let (status, server) = (at.map(|at| all.servers.swap_remove(at)), group.server.as_deref());
        let entries = self.entries(group.entries.clone());
        let count = |kind| entries.iter().filter(|(_, entry)| kind_of(entry) == kind).count();
        let is_personal = server.is_some_and(|it| it.is_per_user());
        let own = group.upstream(self.actor.user.as_deref()).filter(|_| is_personal);
        let mut declared = entries.iter().filter_map(|(_, entry)| entry.declared.as_ref());
        let state = match (own, &status) {
            (Some(upstream), _) if !self.actor.is_admin => upstream.health().state,
            (_, Some(status)) => status.state,
            _ if declared.any(|tool| tool.needs_login()) => State::NeedsLogin,
            _ => State::Ready,
        };
        let may_lack_sign_in = is_personal || state == State::NeedsLogin;
        let inside = server.zip(status).filter(|_| self.actor.is_admin);
        Overview {
            name: &group.name,
            title: server.and_then(|it| it.display_name.as_deref()).unwrap_or(&group.name),
            state,
            tools: count("tool"),
            prompts: count("prompt"),
            resources: count("resource"),
            can_sign_in: may_lack_sign_in
                && self.account(&group.name).is_some_and(|it| it.is_needed),
            inside: inside.map(|(server, status)| Inside {
                server,
                warnings: status.warnings.iter().take(20).map(|it| Prose::sentence(it)).collect(),
                status,
            }),
        }
    }

    pub(super) async fn server(&self, name: &str) -> Page {
        let group = self.group(name)?;
        let logged = self.admin.stderr(&self.actor, name, "limit=200").await.ok();
        let mut server = self.overview(group, &mut self.admin.control.status());
        server.can_sign_in = self.account(name).is_some();
        let stderr = match logged.and_then(|it| Vec::<Line>::deserialize(&it["entries"]).ok()) {
            Some(lines) => lines.into_iter().rev().collect(),
            // Without the log, the last lines are still in memory.
            None => (server.inside.iter().flat_map(|it| &it.status.stderr))
                .map(|line| Line { time: None, line: line.clone() })
                .collect(),
        };
        html(&ServerPage {
            frame: &self.frame,
            server,
            is_just_saved: !self.query.get("saved").is_empty(),
            stderr,
            catalog: self.catalog_of(Some(group)),
        })
    }
}
