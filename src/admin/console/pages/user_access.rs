//! What an admin is shown of one user: what they may use of each server, and their rules.

use std::sync::Arc;

use askama::Template;
use bytesize::ByteSize;

use super::catalog::is_tool;
use crate::admin::console::context::RequestContext;
use crate::admin::console::figures::Figures;
use crate::admin::console::layout::Layout;
use crate::admin::console::pager::{Pager, Pagination};
use crate::admin::console::sorter::{SortKey, Sorter};
use crate::admin::console::stats::Stats;
use crate::admin::console::tally::Tally;
use crate::config::User;
use crate::policy::Rule;
use crate::review::count;
use crate::table::{Credential, Verdict};
use crate::util::bytes_and_tokens;

const SERVERS: Pagination = Pagination { param: "servers", page_size: 25, noun: "servers" };
const RULES: Pagination = Pagination { param: "rules", page_size: 12, noun: "rules" };

#[derive(Template)]
#[template(path = "parts/user_access.html")]
pub struct UserAccess<'a> {
    layout: &'a Layout,
    user: &'a str,
    /// What the tools that they may use weigh together.
    total: String,
    servers: Vec<ServerRow<'a>>,
    sorter: Sorter<'a>,
    pager: Pager,
    rules: Vec<Arc<Rule>>,
    rule_sorter: Sorter<'a>,
    rule_pager: Pager,
}

struct ServerRow<'a> {
    name: &'a str,
    tools: Tally,
    /// Of the tools that they may use.
    definitions_size: ByteSize,
    lacks_credential: bool,
    traffic: Figures,
}

impl<'a> UserAccess<'a> {
    /// `stats` are the user's, by server. `None` if the request's table does not have the user yet.
    pub fn new(cx: &'a RequestContext, user: &'a User, stats: &Stats) -> Option<Self> {
        let who = cx.table.principal(&Credential::User(user.name.as_str().into())).ok()?;
        let mut servers = Vec::new();
        for group in cx.table.groups.values().filter(|group| who.rights.reaches(&group.name)) {
            let (mut tools, mut bytes) = (Tally::default(), 0);
            for tool in cx.subjects_of(group).into_iter().filter(|it| is_tool(it.entry)) {
                let verdict = cx.table.decide(&who, tool.index, None).verdict;
                tools.add(verdict);
                if verdict != Verdict::Denied {
                    bytes += tool.entry.definition_size() as u64;
                }
            }
            servers.push(ServerRow {
                name: &group.name,
                tools,
                definitions_size: ByteSize(bytes),
                lacks_credential: !group.is_reached_by(&who),
                traffic: stats.figures_of_server(&group.name),
            });
        }
        let tools = count(servers.iter().map(|it| it.tools.usable()).sum(), "tool");
        let bytes = servers.iter().map(|it| it.definitions_size.as_u64()).sum();
        let sorter = Sorter::new(&cx.query, "servers_by", SERVERS.param).or("name");
        sorter.sort(&mut servers, |server, column| match column {
            "name" => SortKey::text(server.name),
            "tools" => SortKey::count(server.tools.usable()),
            "definitions" => SortKey::Number(server.definitions_size.as_u64()),
            _ => server.traffic.counts.sort_key(column),
        });
        let pager = SERVERS.apply(&cx.query, &mut servers);

        let mut rules: Vec<_> = user.rights.rules().cloned().collect();
        let rule_sorter = Sorter::new(&cx.query, "rules_by", RULES.param);
        rule_sorter.sort(&mut rules, |rule, column| match column {
            "owner" => SortKey::text(&rule.owner),
            _ => SortKey::text(&rule.to_string()),
        });
        let rule_pager = RULES.apply(&cx.query, &mut rules);
        Some(Self {
            layout: &cx.layout,
            user: &user.name,
            total: format!("{tools}: {}", bytes_and_tokens(bytes)),
            servers,
            sorter,
            pager,
            rules,
            rule_sorter,
            rule_pager,
        })
    }
}
