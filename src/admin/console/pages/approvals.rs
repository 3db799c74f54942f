//! The calls that wait for a person, and the page on which one is decided.

use std::sync::Arc;

use askama::Template;

use crate::admin::approvals::no_such_approval;
use crate::admin::console::context::RequestContext;
use crate::admin::console::format::Time;
use crate::admin::console::layout::Layout;
use crate::admin::console::pager::{Pager, Pagination};
use crate::admin::console::paths::encode_segment;
use crate::admin::console::render::render;
use crate::admin::console::sorter::{SortKey, Sorter};
use crate::admin::error::HttpResult;
use crate::dispatch::{MAX_NOTE_SIZE, Quorum};
use crate::protocol::Json;
use crate::state::{Approval, Ask};
use crate::util::spell_out_blanks;

const APPROVALS: Pagination = Pagination { param: "approvals", page_size: 50, noun: "approvals" };
/// Indenting could make a larger value, if it is deeply nested, a hundred times as long.
const MAX_INDENTED_SIZE: usize = 32 << 10;

#[derive(Template)]
#[template(path = "approvals.html")]
struct ListPage<'a> {
    layout: &'a Layout,
    approvals: ApprovalTable<'a>,
}

/// The undecided calls that the signed-in user has made, or may decide.
#[derive(Template)]
#[template(path = "parts/approvals.html")]
pub struct ApprovalTable<'a> {
    layout: &'a Layout,
    approvals: Vec<Arc<Approval>>,
    sorter: Sorter<'a>,
    pager: Pager,
}

#[derive(Template)]
#[template(path = "approval.html")]
struct ApprovalPage<'a> {
    layout: &'a Layout,
    approval: &'a Approval,
    arguments: Vec<Argument>,
    asks: &'a [Ask],
    is_undecided: bool,
    /// Whether the viewer's approval is one that is still missing.
    is_theirs_to_give: bool,
}

struct Argument {
    name: String,
    /// A string's own text, and JSON for any other value.
    value: String,
    is_text: bool,
}

impl<'a> ApprovalTable<'a> {
    pub async fn new(cx: &'a RequestContext<'_>) -> Self {
        cx.admin.before_reading_approvals(&cx.actor).await;
        let mut approvals = cx.admin.gateway.undecided_approvals();
        approvals.retain(|approval| may_see(cx, &Quorum::live(&cx.table, approval)));
        let sorter = Sorter::new(&cx.query, "approvals_by", APPROVALS.param);
        sorter.sort(&mut approvals, |approval, column| match column {
            "call" => SortKey::text(&approval.call.summary()),
            "key" => SortKey::text(approval.call.key.as_deref().unwrap_or_default()),
            "expires" => SortKey::Time(approval.expires),
            _ => SortKey::Time(approval.created),
        });
        let pager = APPROVALS.apply(&cx.query, &mut approvals);
        Self { layout: &cx.layout, approvals, sorter, pager }
    }

    pub fn is_empty(&self) -> bool {
        self.approvals.is_empty()
    }
}

pub async fn list(cx: &RequestContext<'_>) -> HttpResult {
    render(&ListPage { layout: &cx.layout, approvals: ApprovalTable::new(cx).await })
}

pub async fn show(cx: &RequestContext<'_>, id: &str) -> HttpResult {
    cx.admin.before_reading_approvals(&cx.actor).await;
    let found = cx.admin.gateway.approvals.get_unexpired(id);
    let approval = &found.ok_or_else(|| no_such_approval(id))?;
    let quorum = Quorum::live(&cx.table, approval);
    if !may_see(cx, &quorum) {
        return Err(no_such_approval(id));
    }
    let viewer = cx.admin.decider(&cx.actor);
    let is_theirs_to_give = quorum.unmet().any(|ask| quorum.is_approver(ask, &viewer));
    render(&ApprovalPage {
        layout: &cx.layout,
        approval,
        arguments: arguments(&approval.call.arguments),
        asks: &quorum.asks,
        is_undecided: !approval.is_spent && quorum.is_undecided(),
        is_theirs_to_give,
    })
}

pub async fn decide(cx: &RequestContext<'_>, id: &str) -> HttpResult {
    cx.admin.decide(&cx.actor, id, (cx.form.get("decision"), cx.form.get("note"))).await?;
    Ok(cx.layout.redirect(&format!("/approvals/{}", encode_segment(id))))
}

fn may_see(cx: &RequestContext, quorum: &Quorum) -> bool {
    let call = &quorum.approval.call;
    let is_own =
        cx.actor.user.as_deref() == call.user.as_deref() && cx.actor.account.number == call.account;
    cx.actor.is_admin || is_own || quorum.may_decide(&cx.admin.decider(&cx.actor))
}

fn arguments(json: &str) -> Vec<Argument> {
    let members = Json::parse(json.to_owned().into()).and_then(|json| json.object());
    let Ok(members) = members else {
        return vec![Argument { name: String::new(), value: json.into(), is_text: false }];
    };
    let argument = |(name, value): (&str, &Json)| {
        let text = value.as_str();
        let is_text = text.is_some();
        let value: String = match text {
            Some(text) => text.into(),
            None if json.len() > MAX_INDENTED_SIZE => value.to_string(),
            None => gjson::get(&value.to_string(), "@pretty").json().trim_end().into(),
        };
        Argument { name: spell_out_blanks(name), value: spell_out_blanks(&value), is_text }
    };
    members.iter().map(argument).collect()
}
