//! One server's page: its state, its traffic, its catalog, its users, its stderr and its configuration.

use askama::Template;
use bytesize::ByteSize;
use serde::Deserialize;

use super::catalog::{Catalog, is_tool};
use super::oauth::OAuthAccount;
use super::traffic::Traffic;
use super::who_may::WhoMay;
use crate::admin::console::context::RequestContext;
use crate::admin::console::format::{RichText, Time, entry_yaml};
use crate::admin::console::layout::Layout;
use crate::admin::console::render::render;
use crate::admin::console::sorter::{SortKey, Sorter};
use crate::admin::console::stats::StatsQuery;
use crate::admin::console::visibility::IndexedEntry;
use crate::admin::error::HttpResult;
use crate::config::{Runtime, Section, Server, ServerKind};
use crate::policy::{Place, SubjectKind};
use crate::reconcile::ServerStatus;
use crate::review::differences_as_text;
use crate::table::Group;
use crate::upstream::ServerState;

const MAX_WARNINGS: usize = 20;

#[derive(Template)]
#[template(path = "server.html")]
struct ServerPage<'a> {
    layout: &'a Layout,
    server: ServerSummary<'a>,
    is_just_saved: bool,
    needs_own_credentials: bool,
    /// Oldest first.
    stderr: Vec<StderrLine>,
    /// Only for an admin. That of a group of declared tools is its first tool's.
    place: Option<&'a Place>,
    /// Of all its tools.
    definitions_size: ByteSize,
    refusal_sorter: Sorter<'a>,
    traffic: Traffic<'a>,
    catalog: Catalog<'a>,
    /// Only for an admin.
    who_may: Option<WhoMay<'a>>,
}

#[derive(Deserialize)]
struct StderrLine {
    time: Option<Time>,
    line: String,
}

/// What both the dashboard and the server's own page show of a server.
pub struct ServerSummary<'a> {
    pub name: &'a str,
    pub title: &'a str,
    pub state: ServerState,
    pub tools: usize,
    pub prompts: usize,
    pub resources: usize,
    pub shows_sign_in: bool,
    pub shows_sign_out: bool,
    /// Only for an admin, since it counts the calls of all users.
    pub hidden_credentials: Option<u64>,
    /// Only for an admin, and never for a group of declared tools.
    pub details: Option<ServerDetails<'a>>,
}

pub struct ServerDetails<'a> {
    pub config: &'a Server,
    pub status: ServerStatus,
    pub warnings: Vec<RichText>,
}

pub async fn show(cx: &RequestContext<'_>, name: &str) -> HttpResult {
    let group = cx.visible_group(name)?;
    let logged_stderr = logged_stderr(cx, name).await;
    let status = cx.admin.control.status().servers.into_iter().find(|status| status.name == name);
    let mut server = ServerSummary::new(cx, group, status);
    // Unlike the dashboard, this page also offers to replace a sign-in that works.
    let account = OAuthAccount::find(cx, name);
    server.shows_sign_in = account.is_some();
    server.shows_sign_out = account.is_some_and(|account| !account.needs_login);
    let refusal_sorter = Sorter::new(&cx.query, "refused", "").or("-count");
    if let Some(details) = &mut server.details {
        refusal_sorter.sort(&mut details.status.egress_refused, |refused, column| match column {
            "host" => SortKey::text(&refused.host),
            _ => SortKey::Number(refused.count),
        });
    }
    let entries = cx.visible_entries(group.entries.clone());
    let tools = entries.iter().filter(|it| is_tool(it.entry));
    let definitions_size = ByteSize(tools.map(|it| it.entry.definition_size() as u64).sum());
    let first_declared = entries.iter().find_map(|it| Some(&it.entry.declaration.as_ref()?.place));
    let place = group.server.as_ref().map(|server| &server.place).or(first_declared);
    let stderr = match (logged_stderr, &server.details) {
        (Some(lines), _) => lines,
        (None, Some(details)) => details.stderr_in_memory(),
        (None, None) => Vec::new(),
    };
    render(&ServerPage {
        layout: &cx.layout,
        server,
        is_just_saved: !cx.query.get("saved").is_empty(),
        needs_own_credentials: !cx.table.own_credentials(&cx.principal, group).is_empty(),
        stderr,
        place: place.filter(|_| cx.actor.is_admin),
        definitions_size,
        refusal_sorter,
        traffic: Traffic::fetch(cx, StatsQuery { server: name, ..Default::default() }).await,
        catalog: Catalog::new(cx, Some(group)).await,
        who_may: WhoMay::use_server(cx, group),
    })
}

pub async fn start(cx: &RequestContext<'_>, name: &str) -> HttpResult {
    cx.admin.start_server(&cx.actor, name).await?;
    Ok(cx.redirect_back("/"))
}

pub async fn stop(cx: &RequestContext<'_>, name: &str) -> HttpResult {
    cx.admin.stop_server(&cx.actor, name).await?;
    Ok(cx.redirect_back("/"))
}

pub async fn restart(cx: &RequestContext<'_>, name: &str) -> HttpResult {
    cx.admin.restart_server(&cx.actor, name).await?;
    Ok(cx.redirect_back("/"))
}

/// Oldest first. `None` if the request log is unavailable, or the actor is not an admin.
async fn logged_stderr(cx: &RequestContext<'_>, server: &str) -> Option<Vec<StderrLine>> {
    let response = cx.admin.stderr(&cx.actor, server, "limit=200").await.ok()?;
    let mut lines = Vec::<StderrLine>::deserialize(&response["entries"]).ok()?;
    lines.reverse();
    Some(lines)
}

impl<'a> ServerSummary<'a> {
    /// `status` is `None` for a group of declared tools.
    pub fn new(cx: &RequestContext, group: &'a Group, status: Option<ServerStatus>) -> Self {
        let config = group.server.as_deref();
        let entries = cx.visible_entries(group.entries.clone());
        let count = |kind| entries.iter().filter(|item| item.entry.subject().kind == kind).count();

        let state = state_for_actor(cx, group, status.as_ref(), &entries);
        let may_need_sign_in = is_per_user(group) || state == ServerState::NeedsLogin;
        let shows_sign_in = may_need_sign_in
            && OAuthAccount::find(cx, &group.name).is_some_and(|account| account.needs_login);
        let details = match (config, status) {
            (Some(config), Some(status)) if cx.actor.is_admin => {
                Some(ServerDetails::new(config, status))
            }
            _ => None,
        };
        Self {
            name: &group.name,
            title: config.and_then(|config| config.display_name.as_deref()).unwrap_or(&group.name),
            state,
            tools: count(SubjectKind::Tool),
            prompts: count(SubjectKind::Prompt),
            resources: count(SubjectKind::Resource),
            shows_sign_in,
            shows_sign_out: false,
            hidden_credentials: cx
                .actor
                .is_admin
                .then(|| cx.admin.control.context.outbound.hiders().count(&group.name)),
            details,
        }
    }

    pub fn state_label(&self) -> &'static str {
        if self.state == ServerState::NeedsLogin { "needs sign-in" } else { self.state.as_str() }
    }

    pub fn kind_label(&self) -> &'static str {
        self.details.as_ref().map_or("Declared", ServerDetails::kind_label)
    }

    pub fn sort_key(&self, column: &str) -> SortKey {
        match column {
            "state" => SortKey::text(self.state_label()),
            "kind" => SortKey::text(self.kind_label()),
            "tools" => SortKey::count(self.tools),
            "prompts" => SortKey::count(self.prompts),
            "resources" => SortKey::count(self.resources),
            _ => SortKey::text(self.title),
        }
    }

    pub fn needs_attention(&self) -> bool {
        matches!(self.state, ServerState::Failed | ServerState::NeedsLogin)
            || self.details.as_ref().is_some_and(|it| !it.status.egress_refused.is_empty())
    }

    /// Whether something runs, or is meant to, that a restart would replace.
    pub fn can_restart(&self) -> bool {
        self.details.is_some()
            && !matches!(self.state, ServerState::Disabled | ServerState::Stopped)
    }

    /// Whether it is starting or being replaced. The script refreshes the page faster meanwhile.
    pub fn is_busy(&self) -> bool {
        self.state == ServerState::Starting
            || self.details.as_ref().is_some_and(|details| details.status.replacing)
    }

    /// What it is busy with, or else why it does not work.
    pub fn status_message(&self) -> Option<RichText> {
        match &self.details.as_ref()?.status.progress {
            Some(progress) => Some(RichText::sentence(progress)),
            None => self.current_error(),
        }
    }

    /// The last error, unless it is over, a sign-in would fix it, or a new start is in progress.
    fn current_error(&self) -> Option<RichText> {
        let status = &self.details.as_ref()?.status;
        let is_current =
            status.replacing || !matches!(self.state, ServerState::Ready | ServerState::NeedsLogin);
        if !is_current || status.progress.is_some() {
            return None;
        }
        status.last_error.as_deref().map(RichText::sentence)
    }
}

fn is_per_user(group: &Group) -> bool {
    group.server.as_ref().is_some_and(|server| server.is_per_user())
}

/// Of a per-user server, a user who is not an admin is shown the state of their own instance.
fn state_for_actor(
    cx: &RequestContext,
    group: &Group,
    status: Option<&ServerStatus>,
    entries: &[IndexedEntry],
) -> ServerState {
    if !cx.actor.is_admin
        && is_per_user(group)
        && let Some(source) = group.source(cx.actor.user.as_deref())
        && let Some(health) = source.health()
    {
        return health.state;
    }
    if let Some(status) = status {
        return status.state;
    }
    // A group of declared tools is judged by those that the actor can see.
    let tools = || entries.iter().filter_map(|item| item.entry.declared.as_ref());
    if tools().any(|tool| tool.needs_login()) {
        ServerState::NeedsLogin
    } else if tools().any(|tool| tool.outage().is_some()) {
        ServerState::Failed
    } else {
        ServerState::Ready
    }
}

impl<'a> ServerDetails<'a> {
    fn new(config: &'a Server, mut status: ServerStatus) -> Self {
        // Refusals have a table of their own.
        let refused = &status.egress_refused;
        status.warnings.retain(|warning| !refused.iter().any(|it| it.warning == *warning));
        let warnings = status.warnings.iter().take(MAX_WARNINGS);
        let warnings = warnings.map(|warning| RichText::sentence(warning)).collect();
        Self { config, status, warnings }
    }

    /// Empty if the server has no usable settings.
    pub fn kind_label(&self) -> &'static str {
        match &self.config.kind {
            ServerKind::Mcp(launch) => match launch.any_copy().map(|launch| &launch.runtime) {
                Some(Runtime::Process(_)) => "Process",
                Some(Runtime::Container(_)) => "Container",
                Some(Runtime::Remote { .. }) => "Remote",
                None => "",
            },
            ServerKind::OpenApi(api) if api.any_copy().is_some() => "OpenAPI",
            ServerKind::OpenApi(_) => "",
        }
    }

    /// The last few lines, which are kept even without the request log.
    fn stderr_in_memory(&self) -> Vec<StderrLine> {
        self.status
            .stderr
            .iter()
            .map(|line| StderrLine { time: None, line: line.clone() })
            .collect()
    }

    fn lockfile_drift(&self) -> String {
        let in_color = false;
        differences_as_text(&self.status.drift, in_color)
    }

    fn yaml(&self) -> String {
        entry_yaml(Section::Servers, &self.config.entry.masked())
    }
}
