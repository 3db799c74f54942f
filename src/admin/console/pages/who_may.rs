//! The roles and users who may use a server or a tool, as the table decides it.

use std::sync::Arc;

use askama::Template;

use super::catalog::is_tool;
use crate::admin::console::context::RequestContext;
use crate::admin::console::layout::Layout;
use crate::admin::console::pager::{Pager, Pagination};
use crate::admin::console::paths::{encode_segment, entry_path};
use crate::admin::console::sorter::{SortKey, Sorter};
use crate::admin::console::tally::{Tally, class_and_words};
use crate::admin::console::visibility::IndexedEntry;
use crate::admin::rules::RuleOwner;
use crate::config::Section;
use crate::policy::{Rights, Rule};
use crate::table::{Credential, Group, Principal, Unavailable};

const OWNERS: Pagination = Pagination { param: "people", page_size: 12, noun: "roles and users" };

#[derive(Template)]
#[template(path = "parts/who_may.html")]
pub struct WhoMay<'a> {
    layout: &'a Layout,
    /// The query string of the same in the access grid.
    grid_query: String,
    rows: Vec<Row<'a>>,
    sorter: Sorter<'a>,
    pager: Pager,
}

struct Row<'a> {
    name: &'a str,
    /// The page of the role or user.
    path: Option<String>,
    is_role: bool,
    answer: Answer,
}

struct Answer {
    /// CSS classes with their words.
    verdicts: Vec<(&'static str, String)>,
    rule: Option<Arc<Rule>>,
    lacks_credential: bool,
}

impl<'a> WhoMay<'a> {
    /// `None` unless an admin asks.
    pub fn use_server(cx: &'a RequestContext, group: &Group) -> Option<Self> {
        cx.actor.require_admin().ok()?;
        let mut tools = cx.subjects_of(group);
        tools.retain(|it| is_tool(it.entry));
        let answer = |who: &Principal| {
            let mut allows =
                tools.iter().flat_map(|it| who.rights.allows_covering(it.entry.subject()));
            let user = who.user.as_deref();
            Answer {
                verdicts: Tally::new(&cx.table, who, &tools).parts(),
                rule: allows.next().cloned(),
                lacks_credential: user.is_some() && !group.is_reached_by(who),
            }
        };
        let grid_query = format!("server={}", encode_segment(&group.name));
        Some(Self::new(cx, grid_query, |rights| rights.reaches(&group.name), answer))
    }

    /// `None` unless an admin asks. Those whom a deny keeps from it are listed too.
    pub fn use_tool(cx: &'a RequestContext, tool: IndexedEntry) -> Option<Self> {
        cx.actor.require_admin().ok()?;
        let IndexedEntry { index, entry } = tool;
        let answer = |who: &Principal| {
            let decision = cx.table.decide(who, index, None);
            let (class, words) = class_and_words(decision.verdict);
            Answer {
                verdicts: vec![(class, words.into())],
                rule: decision.rule,
                lacks_credential: who.user.is_some()
                    && matches!(decision.unavailable, Some(Unavailable::MissingCredential(_))),
            }
        };
        let has_allow = |rights: &Rights| rights.allows_covering(entry.subject()).next().is_some();
        let [server, name] = [&entry.server, &entry.name].map(|it| encode_segment(it));
        Some(Self::new(cx, format!("server={server}&q={name}"), has_allow, answer))
    }

    /// Only those on the page get an answer, since each may take thousands of decisions.
    fn new(
        cx: &'a RequestContext,
        grid_query: String,
        is_concerned: impl Fn(&Rights) -> bool,
        answer: impl Fn(&Principal) -> Answer,
    ) -> Self {
        let table = &cx.table;
        let mut owners = RuleOwner::all(&table.desired, Section::Roles);
        owners.extend(RuleOwner::all(&table.desired, Section::Users));
        owners.retain(|owner| is_concerned(owner.rights));
        owners.sort_by_key(|owner| (owner.section == Section::Users, owner.name));
        let sorter = Sorter::new(&cx.query, "people_by", OWNERS.param);
        sorter.sort(&mut owners, |owner, _| SortKey::text(owner.name));
        let pager = OWNERS.apply(&cx.query, &mut owners);

        let mut rows = Vec::new();
        if let Ok(keyless) = table.principal(&Credential::Nothing { is_local: true })
            && (table.is_open() || is_concerned(&keyless.rights))
        {
            let name = "Callers with no key";
            rows.push(Row { name, path: None, is_role: false, answer: answer(&keyless) });
        }
        for owner in owners {
            let Some(principal) = owner.principal(table) else { continue };
            let is_role = owner.section == Section::Roles;
            let path = entry_path(owner.section, owner.name) + if is_role { "/edit" } else { "" };
            rows.push(Row {
                name: owner.name,
                path: Some(path),
                is_role,
                answer: answer(&principal),
            });
        }
        Self { layout: &cx.layout, grid_query, rows, sorter, pager }
    }
}
