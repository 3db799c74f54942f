//! The top of the page on which somebody who is not an admin lands: their servers with what each
//! still needs, how to connect a client, and their calls that wait for a person.

use std::collections::HashMap;

use askama::Template;

use super::approvals::ApprovalTable;
use super::connect::ClientSetups;
use super::oauth::OAuthAccount;
use super::server::ServerSummary;
use crate::admin::console::context::RequestContext;
use crate::admin::console::layout::Layout;
use crate::admin::console::pager::{Pager, Pagination};
use crate::admin::console::sorter::Sorter;
use crate::admin::given_secrets::NeededSecret;
use crate::reconcile::ServerStatus;
use crate::table::Group;
use crate::upstream::ServerState;

const SERVERS: Pagination = Pagination { param: "servers", page_size: 25, noun: "servers" };

#[derive(Template)]
#[template(path = "parts/own_page.html")]
pub struct OwnSections<'a> {
    layout: &'a Layout,
    servers: Vec<OwnServer<'a>>,
    sorter: Sorter<'a>,
    pager: Pager,
    clients: ClientSetups<'a>,
    approvals: ApprovalTable<'a>,
}

struct OwnServer<'a> {
    server: ServerSummary<'a>,
    /// A server has no page for them until they have its secrets.
    has_page: bool,
    need: Need,
}

/// What stands between the user and a server. Those that they can mend themselves come first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    /// With the secrets' names.
    OwnSecrets(String),
    OwnSignIn,
    /// They are settings and not credentials, so only a file can have them.
    SecretsFromAdmin(String),
    SharedSignIn,
    Repair,
    Start,
    Nothing,
}

impl<'a> OwnSections<'a> {
    pub async fn new(cx: &'a RequestContext<'_>) -> Self {
        let approvals = ApprovalTable::new(cx).await;
        let statuses = cx.admin.control.status().servers.into_iter();
        let mut statuses: HashMap<_, _> = statuses.map(|it| (it.name.clone(), it)).collect();
        let mut servers = Vec::new();
        for group in cx.table.groups.values() {
            if group.is_reached_by(&cx.principal)
                || !cx.table.own_credentials(&cx.principal, group).is_empty()
            {
                servers.push(OwnServer::new(cx, group, statuses.remove(&*group.name)));
            }
        }
        servers.sort_by(|a, b| a.need.cmp(&b.need));
        let sorter = Sorter::new(&cx.query, "servers_by", SERVERS.param);
        sorter.sort(&mut servers, |own, column| own.server.sort_key(column));
        let pager = SERVERS.apply(&cx.query, &mut servers);
        let clients = ClientSetups::new(cx, None);
        Self { layout: &cx.layout, servers, sorter, pager, clients, approvals }
    }
}

impl<'a> OwnServer<'a> {
    fn new(cx: &'a RequestContext, group: &'a Group, status: Option<ServerStatus>) -> Self {
        let mut server = ServerSummary::new(cx, group, status);
        let account = OAuthAccount::find(cx, &group.name);
        server.shows_sign_in = account.as_ref().is_some_and(|account| account.needs_login);
        server.shows_sign_out = account.is_some_and(|account| !account.needs_login);
        let mut missing = NeededSecret::all(&cx.table, &cx.principal, group);
        missing.retain(NeededSecret::is_missing);
        let names = |can_be_given| {
            let secrets = missing.iter().filter(|it| it.can_be_given() == can_be_given);
            secrets.map(|it| it.name).collect::<Vec<_>>().join(", ")
        };
        let need = match server.state {
            ServerState::Disabled | ServerState::Stopped => Need::Start,
            _ if missing.iter().any(NeededSecret::can_be_given) => Need::OwnSecrets(names(true)),
            _ if !missing.is_empty() => Need::SecretsFromAdmin(names(false)),
            _ if server.shows_sign_in => Need::OwnSignIn,
            ServerState::NeedsLogin => Need::SharedSignIn,
            ServerState::Failed => Need::Repair,
            ServerState::Idle | ServerState::Starting | ServerState::Ready => Need::Nothing,
        };
        Self { server, has_page: group.is_reached_by(&cx.principal), need }
    }

    /// A CSS class and its words.
    fn state(&self) -> (&'static str, &'static str) {
        match self.need {
            Need::OwnSecrets(_) | Need::SecretsFromAdmin(_) | Need::OwnSignIn => {
                ("needs_login", "not connected")
            }
            _ => (self.server.state.as_str(), self.server.state_label()),
        }
    }
}
