//! `can-i` and `test`: puts questions to an offline table, and words its decisions.

use std::cell::Cell;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde::Serialize;

use crate::backend::{ArgumentContext, InputSchema, OfflineSchemas};
use crate::config::{
    AccessQuestion, Desired, Expectation, MAX_SUGGESTIONS, Offer, Server, closest,
};
use crate::policy::{
    ANONYMOUS, Alias, Facts, Label, Rights, Rule, Rules, Subject, SubjectKind, normalize_uri,
};
use crate::protocol::{CallError, Json, apps};
use crate::table::{
    Credential, CredentialError, Principal, Table, Unavailable, Verdict, compile_offline,
};

#[derive(Serialize)]
pub struct Answer {
    /// With no approval.
    pub allowed: bool,
    /// Whether it is allowed once a person approves.
    pub ask: bool,
    pub reason: String,
    /// The rule that decided, and its file and line.
    pub rule: Option<String>,
    pub place: Option<String>,
    /// Whether the files or the lockfile show that there is no such thing.
    pub matches_nothing: bool,
    /// The labels that the call has.
    pub labels: Vec<Label>,
}

impl Answer {
    fn new(allowed: bool, reason: impl Into<String>) -> Self {
        Self {
            allowed,
            ask: false,
            reason: reason.into(),
            rule: None,
            place: None,
            matches_nothing: false,
            labels: Vec::new(),
        }
    }

    pub fn outcome(&self) -> Expectation {
        if self.allowed {
            Expectation::Allow
        } else if self.ask {
            Expectation::Ask
        } else {
            Expectation::Deny
        }
    }

    fn no(reason: impl Into<String>) -> Self {
        Self::new(false, reason)
    }

    fn by_rule(allowed: bool, rule: &Rule) -> Self {
        Self {
            rule: Some(rule.to_string()),
            place: Some(rule.place.to_string()),
            ..Self::new(allowed, cite(rule))
        }
    }
}

/// Answers each question, in order. An error is a question about a user, key or server that does
/// not exist.
pub fn answer_all(
    desired: &Arc<Desired>,
    questions: &[&AccessQuestion],
) -> Vec<Result<Answer, String>> {
    let known = KnownOffers::new(desired);
    let topics: Vec<_> = questions.iter().map(|question| known.topic(question)).collect();
    let tools = topics.iter().flatten().flat_map(|topic| known.tools_with_page(topic)).collect();
    let table = TopicTable::new(desired, topics.iter().flatten(), &tools);
    let answer = |(question, topic): (&&AccessQuestion, &Result<Topic, String>)| {
        table.answer(question, topic.as_ref().map_err(String::clone)?)
    };
    questions.iter().zip(&topics).map(answer).collect()
}

/// What a question is about, as far as the files and the lockfile know it.
struct Topic<'a> {
    server: &'a str,
    kind: SubjectKind,
    /// The server's own, whichever name the question used.
    name: String,
    aliases: Arc<[Alias]>,
    is_asked_by_alias: bool,
    /// It starts with the prefix of a server that is not locked, and so could be either name.
    is_own_name_assumed: bool,
    read_only: bool,
    /// Nothing says whether the tool is read-only, so `read_only` is the question's assumption.
    is_read_only_assumed: bool,
    /// It has a page's URI, and its server is not locked.
    may_be_unknown_page: bool,
    /// Set if it is known not to exist, with the words to say so.
    absence: Option<String>,
}

impl Topic<'_> {
    fn subject(&self) -> Subject<'_> {
        Subject {
            server: self.server,
            kind: self.kind,
            name: &self.name,
            aliases: &self.aliases,
            read_only: self.read_only,
        }
    }
}

struct KnownOffers<'a> {
    desired: &'a Desired,
    by_server: HashMap<&'a str, Vec<Offer<'a>>>,
    /// By server, kind and any of its names, the position of an offer among its server's.
    positions: HashMap<(&'a str, SubjectKind, Arc<str>), usize>,
    suggestions_left: Cell<usize>,
}

impl<'a> KnownOffers<'a> {
    fn new(desired: &'a Desired) -> Self {
        let mut by_server: HashMap<_, Vec<_>> = HashMap::new();
        for offer in desired.offers() {
            by_server.entry(offer.server).or_default().push(offer);
        }
        let mut positions = HashMap::new();
        for (&server, offers) in &by_server {
            // An own name wins over an alias, and an earlier offer over a later one.
            for (position, offer) in offers.iter().enumerate() {
                positions.entry((server, offer.kind, Arc::from(&*offer.name))).or_insert(position);
            }
            for (position, offer) in offers.iter().enumerate() {
                for alias in offer.aliases.iter() {
                    positions.entry((server, offer.kind, alias.name.clone())).or_insert(position);
                }
            }
        }
        Self { desired, by_server, positions, suggestions_left: Cell::new(MAX_SUGGESTIONS) }
    }

    /// The tools through which the topic may be read, if it is a page.
    fn tools_with_page(&self, topic: &Topic) -> impl Iterator<Item = Subject<'_>> {
        let is_page = topic.kind == SubjectKind::Resource && apps::is_page(&topic.name);
        let offers = self.by_server.get(topic.server).filter(|_| is_page).into_iter().flatten();
        let has_it = |tool: &&Offer| tool.pages.iter().any(|uri| normalize_uri(uri) == topic.name);
        offers.filter(has_it).map(Offer::subject)
    }

    fn topic<'q>(&self, question: &'q AccessQuestion) -> Result<Topic<'q>, String> {
        let (server_name, kind, asked) =
            AccessQuestion::parse_call(&question.call).map_err(|why| {
                match name_in_rules(self.desired, &question.call) {
                    Some(meant) => format!("{why}; did you mean `{meant}`?"),
                    None => why.to_owned(),
                }
            })?;
        let server = self.desired.server(server_name);
        if server.is_none() && !self.by_server.contains_key(server_name) {
            let servers = self.desired.servers.iter().map(|server| &*server.name);
            return Err(unknown(
                "server",
                server_name,
                servers.chain(self.by_server.keys().copied()),
            ));
        }
        let of_server = self.by_server.get(server_name).map_or(&[][..], Vec::as_slice);
        let qualified = apps::unqualify(&asked).filter(|(name, _)| *name == server_name);
        let own_uri = qualified.map(|(_, own)| normalize_uri(&own));
        let position_of = |name: &str| self.positions.get(&(server_name, kind, name.into()));
        let position = position_of(&asked).or_else(|| position_of(own_uri.as_ref()?));
        let offer = position.map(|&position| &of_server[position]);
        let name = match (offer, server) {
            (Some(offer), _) => offer.name.to_string(),
            (None, _) if let Some(own) = own_uri => own,
            (None, Some(server)) if server.pin.is_none() => {
                server.likely_own_name(kind, &asked).to_owned()
            }
            (None, _) => asked.clone(),
        };
        let are_all_known = match server {
            // A group of declared tools.
            None => true,
            Some(server) if kind == SubjectKind::Resource => !server.may_have_unlocked_resources(),
            Some(server) => server.pin.is_some(),
        };
        let mut absence = None;
        if offer.is_none() && are_all_known {
            let left = self.suggestions_left.get();
            self.suggestions_left.set(left.saturating_sub(1));
            let known = if left > 0 { of_server } else { &[] };
            let names = known.iter().filter(|offer| offer.kind == kind).map(|offer| &*offer.name);
            absence = Some(unknown(noun(kind), &name, names));
        }
        let overridden = server.and_then(|server| server.overrides.read_only(&name));
        let read_only = offer.map(|offer| offer.read_only).or(overridden);
        let may_be_prefixed = |server: &Server| {
            server.pin.is_none() && !server.prefix.is_empty() && name.starts_with(&server.prefix)
        };
        Ok(Topic {
            server: server_name,
            kind,
            aliases: self.desired.aliases(server_name, kind, &name),
            is_asked_by_alias: name != asked,
            is_own_name_assumed: kind != SubjectKind::Resource
                && server.is_some_and(may_be_prefixed),
            may_be_unknown_page: apps::is_page(&name) && server.is_some_and(|it| it.pin.is_none()),
            name,
            read_only: read_only.unwrap_or(question.read_only),
            is_read_only_assumed: kind == SubjectKind::Tool && read_only.is_none(),
            absence,
        })
    }
}

/// An offline table with an entry for each topic, and another as if that were read-only.
struct TopicTable<'a> {
    table: Table,
    /// The subject of each entry, sorted.
    subjects: Vec<Subject<'a>>,
    /// The input schema of each entry, where that is known.
    inputs: Vec<Option<InputSchema>>,
    /// The tools that may be left out by a tag, path or method that is not known.
    unknown_operations: BTreeSet<Subject<'a>>,
}

/// Whether the gateway would let in the user or key that a question is about.
enum Admission {
    Admitted(Arc<Principal>),
    /// With the reason.
    Refused(String),
}

impl<'a> TopicTable<'a> {
    /// `tools_with_pages` get entries too, since they let their pages be read.
    fn new(
        desired: &Arc<Desired>,
        topics: impl Iterator<Item = &'a Topic<'a>>,
        tools_with_pages: &BTreeSet<Subject<'a>>,
    ) -> Self {
        let mut subjects = tools_with_pages.clone();
        for topic in topics {
            subjects.insert(topic.subject());
            subjects.insert(Subject { read_only: true, ..topic.subject() });
        }
        let mut schemas = OfflineSchemas::new(desired);
        let mut unknown_operations = BTreeSet::new();
        let offer = |&subject: &Subject<'a>| {
            let Subject { server, kind, name, aliases, read_only } = subject;
            let hidden = desired.server(server).is_some_and(|server| {
                let operation = schemas.operation(server, name);
                if server.selects_operations() && operation.is_none() {
                    unknown_operations.insert(subject);
                }
                server.hides_among(kind, name, operation.as_ref(), &|_| true)
            });
            let with_pages = desired.server(server).filter(|_| tools_with_pages.contains(&subject));
            let pages = with_pages.map(|server| server.locked_pages(name)).unwrap_or_default();
            let (name, aliases) = (name.into(), aliases.into());
            Offer { server, kind, name, aliases, read_only, hidden, pages }
        };
        let offers: Vec<_> = subjects.iter().map(offer).collect();
        let input = |subject: &Subject| match subject.kind {
            SubjectKind::Tool => schemas.of_tool(subject.server, subject.name),
            SubjectKind::Prompt | SubjectKind::Resource => None,
        };
        let inputs: Vec<_> = subjects.iter().map(input).collect();
        let listed =
            |input: &InputSchema| Some(input.listed(input.to_json().object().ok()?).into());
        let input_schemas: Vec<_> = inputs.iter().map(|it| it.as_ref().and_then(listed)).collect();
        Self {
            table: compile_offline(desired, &offers, &input_schemas),
            inputs,
            subjects: subjects.into_iter().collect(),
            unknown_operations,
        }
    }

    fn answer(&self, question: &AccessQuestion, topic: &Topic) -> Result<Answer, String> {
        let admission = self.admission(question)?;
        let mut answer = match (&topic.absence, admission) {
            // Resources come and go, so one that the lockfile does not list is still served.
            (Some(absence), _) if topic.kind != SubjectKind::Resource => Answer::no(absence),
            (_, Admission::Refused(why)) => Answer::no(why),
            (_, Admission::Admitted(_)) if let Some(why) = self.why_off(topic.server) => {
                Answer::no(why)
            }
            (_, Admission::Admitted(who)) => {
                let mut answer = self.ask(&who, topic.subject(), question);
                let if_read_only = Subject { read_only: true, ..topic.subject() };
                if topic.is_read_only_assumed
                    && self.ask(&who, if_read_only, question).outcome() != answer.outcome()
                {
                    answer.reason += "; `remora lock` finds out whether it is read-only";
                }
                if answer.outcome() == Expectation::Deny
                    && answer.rule.is_none()
                    && topic.may_be_unknown_page
                {
                    answer.reason += "; `remora lock` finds out whether it is the page of a tool";
                }
                if self.assumes_fixed_arguments(&who, topic.subject()) {
                    answer.reason += "; `remora lock` finds out which arguments a pattern fixes";
                }
                if answer.outcome() != Expectation::Deny
                    && self.unknown_operations.contains(&topic.subject())
                {
                    answer.reason +=
                        "; `remora lock` finds out whether its tag, path or method leaves it out";
                }
                answer
            }
        };
        if topic.is_asked_by_alias {
            answer.reason += &format!("; the name stands for `{}`", topic.subject());
        } else if topic.is_own_name_assumed {
            answer.reason += "; `remora lock` finds out whether this is the server's own name";
        }
        answer.matches_nothing = topic.absence.is_some();
        Ok(answer)
    }

    /// Whether a condition was shown an argument that a pattern fixes, and that the tool may not have.
    fn assumes_fixed_arguments(&self, who: &Principal, subject: Subject) -> bool {
        let index = self.subjects.partition_point(|other| *other < subject);
        let Some(server) = self.table.desired.server(subject.server) else { return false };
        let own = server.overrides.by_name.get(subject.name).map_or(0, |own| own.fixed_args.len());
        who.is_conditional(index)
            && self.inputs[index].is_none()
            && self.table.entries[index].fixed_args.iter().count() > own
    }

    /// Why a server serves nobody, whatever the rules say.
    fn why_off(&self, name: &str) -> Option<String> {
        let desired = &self.table.desired;
        let server = desired.server(name)?;
        if let Some(reason) = server.disabled_reason() {
            return Some(format!("the server is disabled: {reason}, {}", server.place));
        }
        desired.stopped.contains(name).then(|| "an admin has stopped the server".into())
    }

    fn admission(&self, question: &AccessQuestion) -> Result<Admission, String> {
        if question.user == ANONYMOUS {
            return Ok(match self.table.resolve(&Credential::Nothing { is_local: true }) {
                Ok(who) => Admission::Admitted(who),
                Err(_) => {
                    Admission::Refused("callers need a key, since `anonymous` names no role".into())
                }
            });
        }
        let users = &self.table.desired.users;
        let no_user = || unknown("user", &question.user, users.iter().map(|user| &*user.name));
        let user = self.table.desired.user(&question.user).ok_or_else(no_user)?;
        let Some(key_name) = &question.key else {
            let who = self.table.resolve(&Credential::User(user.name.as_str().into()));
            return who.map(Admission::Admitted).map_err(|_| no_user());
        };
        let no_key = || unknown("key", key_name, user.keys.iter().map(|key| &*key.name));
        let key = user.keys.iter().find(|key| key.name == *key_name).ok_or_else(no_key)?;
        match (self.table.resolve(&Credential::Key(key.sha256)), key.expires) {
            (Ok(who), _) if who.scopes.mcp => Ok(Admission::Admitted(who)),
            (Ok(_), _) => {
                Ok(Admission::Refused(format!("the key lacks the `mcp` scope, {}", key.place)))
            }
            (Err(CredentialError::Expired), Some(time)) => {
                Ok(Admission::Refused(format!("the key expired at {time}, {}", key.place)))
            }
            (Err(_), _) => Err(no_key()),
        }
    }

    /// `subject` must be one that the table was compiled with.
    fn ask(&self, who: &Principal, subject: Subject, question: &AccessQuestion) -> Answer {
        let index = self.subjects.partition_point(|other| *other < subject);
        let arguments = match self.arguments_as_sent(who, index, question) {
            Ok(arguments) => arguments,
            Err(error) => return Answer::no(error.message),
        };
        if let Err(limit) = who.allows(index, &who.facts(&arguments)) {
            return Answer::no(limit.refusal());
        }
        let decision = self.table.decide_call(who, index, &arguments, question.after);
        let mut answer = match (&decision.unavailable, &decision.rule) {
            (Some(Unavailable::MissingCredential(place)), _) => {
                Answer::no(format!("it needs a credential of {}'s own, {place}", question.user))
            }
            (Some(Unavailable::NotOffered), _) => {
                let server = self.table.desired.server(subject.server);
                let place = server.map(|server| server.place.to_string()).unwrap_or_default();
                Answer::no(format!("`expose` or `hide` leaves it out, {place}"))
            }
            (None, Some(rule)) => Answer {
                ask: decision.verdict == Verdict::Ask,
                ..Answer::by_rule(decision.is_allowed(), rule)
            },
            (None, None) if decision.is_allowed() => {
                Answer::new(true, "the gateway has no users, so it is open on loopback")
            }
            (None, None) => {
                Answer::no(why_no_rule_allows(&who.rights, subject, &who.facts(&arguments)))
            }
        };
        if answer.outcome() != Expectation::Deny
            && let Some(tool) = self.table.tool_behind(who, index)
        {
            answer.reason += &format!("; it is the page of `{}`", self.subjects[tool]);
        }
        let labels = self.table.labels_of(who, self.table.target(index), Some(&arguments));
        answer.labels = labels.iter().collect();
        answer
    }

    /// As a call's rules see them, or why a call would be refused before it got that far.
    fn arguments_as_sent(
        &self,
        who: &Principal,
        index: usize,
        question: &AccessQuestion,
    ) -> Result<Json, CallError> {
        let entry = &self.table.entries[index];
        let given = Json::of(&question.args).object().unwrap_or_default();
        let mut arguments = entry.with_fixed_args(given).to_json();
        if let Some(input) = &self.inputs[index]
            && who.lists(index)
            && (who.is_conditional(index) || !matches!(input, InputSchema::Proxied(_)))
        {
            let conditions = &who.conditions(index);
            let context =
                ArgumentContext { is_partial: true, ..entry.argument_context(conditions) };
            arguments = input.prepare(Some(&arguments), &context)?;
        }
        Ok(arguments)
    }
}

/// Finds the allow list that let nothing through, and in it the rule that came closest.
fn why_no_rule_allows(rights: &Rights, subject: Subject, facts: &Facts) -> String {
    let no_rules = Rules::default();
    let list = rights.refusing_list(subject, facts).unwrap_or(&no_rules);
    if let Some(rule) = list.covering(subject).next() {
        return format!("the condition does not hold: {}", cite(rule));
    }
    let annotated_otherwise = Subject { read_only: !subject.read_only, ..subject };
    if let Some(rule) = list.covering(annotated_otherwise).next() {
        let is = if subject.read_only { "is" } else { "is not" };
        return format!("it {is} known to be read-only: {}", cite(rule));
    }
    let first_rules = list.parts().iter().filter_map(|part| part.rules().first());
    let owners: BTreeSet<_> = first_rules.map(|rule| &*rule.owner).collect();
    if owners.is_empty() {
        return "no rule allows it".into();
    }
    format!("no rule allows it in {}", Vec::from_iter(owners).join(" or "))
}

/// What rules call the tool that `/mcp` lists under this name.
fn name_in_rules(desired: &Desired, listed: &str) -> Option<String> {
    if let Some(tool) = desired.tool(listed) {
        return Some(format!("{}/{}", tool.server, tool.name));
    }
    for server in desired.servers.iter().filter(|server| !server.prefix.is_empty()) {
        if let Some(name) = listed.strip_prefix(&server.prefix) {
            let own = server.likely_own_name(SubjectKind::Tool, name);
            return Some(format!("{}/{own}", server.name));
        }
    }
    None
}

fn cite(rule: &Rule) -> String {
    format!("{rule}, in {}, {}", rule.owner, rule.place)
}

fn noun(kind: SubjectKind) -> &'static str {
    match kind {
        SubjectKind::Tool => "tool",
        SubjectKind::Prompt => "prompt",
        SubjectKind::Resource => "resource",
    }
}

fn unknown<'a>(noun: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let hint = closest(name, known).map(|meant| format!("; did you mean `{meant}`?"));
    format!("there is no {noun} `{name}`{}", hint.unwrap_or_default())
}
