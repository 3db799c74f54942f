//! One access decision and the reason for it, as the daemon would make it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use crate::backend;
use crate::config::{ANONYMOUS, Desired, Offer, Question, Resolved, closest};
use crate::policy::{Facts, Kind, Rights, Rule, Subject};

#[derive(Serialize)]
pub struct Answer {
    pub allowed: bool,
    pub reason: String,
    /// The rule that decided, and its file and line.
    pub rule: Option<String>,
    pub place: Option<String>,
    /// Whether the files or the lockfile show that there is no such thing.
    pub matches_nothing: bool,
}

impl Answer {
    fn no(reason: impl Into<String>) -> Self {
        Self {
            allowed: false,
            reason: reason.into(),
            rule: None,
            place: None,
            matches_nothing: false,
        }
    }

    fn by(allowed: bool, rule: &Rule) -> Self {
        let reason = format!("{rule}, in {}, {}", rule.owner, rule.place);
        Self {
            allowed,
            rule: Some(rule.to_string()),
            place: Some(rule.place.to_string()),
            ..Self::no(reason)
        }
    }
}

struct Caller {
    rights: Arc<Rights>,
    roles: Vec<String>,
}

pub struct Oracle<'a> {
    desired: &'a Desired,
    offers: HashMap<&'a str, Vec<Offer<'a>>>,
}

impl<'a> Oracle<'a> {
    pub fn new(desired: &'a Desired) -> Self {
        let mut offers: HashMap<_, Vec<_>> = HashMap::new();
        for offer in desired.offers() {
            offers.entry(offer.server).or_default().push(offer);
        }
        Self { desired, offers }
    }

    /// An error is a question about a user, key or server that does not exist.
    pub fn answer(&self, question: &Question) -> Result<Answer, String> {
        let (server, kind, name) = Question::subject_of(&question.call).map_err(|why| {
            let hint =
                self.as_ruled(&question.call).map(|meant| format!("; did you mean `{meant}`?"));
            format!("{why}{}", hint.unwrap_or_default())
        })?;
        let upstream = self.desired.server(server);
        if upstream.is_none() && !self.offers.contains_key(server) {
            let servers = self.desired.servers.iter().map(|server| &*server.name);
            return Err(unknown("server", server, servers.chain(self.offers.keys().copied())));
        }
        let caller = self.caller(question)?;
        let offers =
            || self.offers.get(server).into_iter().flatten().filter(|offer| offer.kind == kind);
        let offer = offers().find(|offer| offer.name == name);
        let is_complete = upstream.is_none_or(|server| {
            server
                .pin
                .as_ref()
                .is_some_and(|pin| kind != Kind::Resource || pin.resource_templates.is_empty())
        });
        let matches_nothing = offer.is_none() && is_complete;
        // Resources come and go, so the lockfile does not withhold one that it does not list.
        if matches_nothing && kind != Kind::Resource {
            let what = if kind == Kind::Tool { "tool" } else { "prompt" };
            let reason = unknown(what, &name, offers().map(|offer| &*offer.name));
            return Ok(Answer { matches_nothing, ..Answer::no(reason) });
        }
        let stated = upstream.and_then(|server| server.overrides.get(&name)?.annotations.read_only);
        let read_only = offer.map(|offer| offer.read_only).or(stated).unwrap_or(question.read_only);
        let subject = Subject { server, kind, name: &name, read_only };
        let answer = caller.map_or_else(Answer::no, |caller| {
            let mut answer = self.decide(question, &caller, subject);
            let is_a_guess = kind == Kind::Tool && offer.is_none() && stated.is_none();
            let if_read_only = Subject { read_only: true, ..subject };
            if is_a_guess && !answer.allowed && self.decide(question, &caller, if_read_only).allowed
            {
                answer.reason += "; `remora lock` finds out whether it is read-only";
            }
            answer
        });
        Ok(Answer { matches_nothing, ..answer })
    }

    /// What rules call the tool that `remora tools` lists under this name.
    fn as_ruled(&self, listed: &str) -> Option<String> {
        let Desired { tools, servers, .. } = self.desired;
        let declared = tools.iter().find(|tool| tool.name == listed);
        declared.map(|tool| format!("{}/{listed}", tool.server)).or_else(|| {
            servers.iter().filter(|server| !server.prefix.is_empty()).find_map(|server| {
                let name = listed.strip_prefix(&server.prefix)?;
                let mut overrides = server.overrides.iter();
                let renamed = overrides.find(|(_, changes)| changes.name.as_deref() == Some(name));
                Some(format!("{}/{}", server.name, renamed.map_or(name, |(own, _)| own)))
            })
        })
    }

    /// The inner error is why this caller may use nothing at all.
    fn caller(&self, question: &Question) -> Result<Result<Caller, String>, String> {
        let Desired { users, roles, settings, .. } = self.desired;
        if question.user == ANONYMOUS {
            return Ok(
                match roles.iter().find(|role| Some(&role.name) == settings.anonymous.as_ref()) {
                    Some(role) => {
                        Ok(Caller { rights: role.rights.clone(), roles: vec![role.name.clone()] })
                    }
                    None if is_open(self.desired) => {
                        Ok(Caller { rights: Rights::everything().into(), roles: Vec::new() })
                    }
                    None => Err("callers need a key, since `anonymous` names no role".into()),
                },
            );
        }
        let user = users.iter().find(|user| user.name == question.user);
        let user = user
            .ok_or_else(|| unknown("user", &question.user, users.iter().map(|user| &*user.name)))?;
        let caller =
            |rights: &Arc<Rights>| Caller { rights: rights.clone(), roles: user.roles.clone() };
        let Some(name) = &question.key else { return Ok(Ok(caller(&user.rights))) };
        let key = user.keys.iter().find(|key| key.name == *name);
        let key =
            key.ok_or_else(|| unknown("key", name, user.keys.iter().map(|key| &*key.name)))?;
        Ok(match key.expires.filter(|&time| time <= jiff::Timestamp::now()) {
            Some(time) => Err(format!("the key expired at {time}, {}", key.place)),
            None if !key.scopes.mcp => Err(format!("the key lacks the `mcp` scope, {}", key.place)),
            None => Ok(caller(&key.rights)),
        })
    }

    fn decide(&self, question: &Question, caller: &Caller, subject: Subject) -> Answer {
        let args = match self.arguments(question, subject) {
            Ok(args) => args,
            Err(reason) => return Answer::no(reason),
        };
        let facts = Facts { args: &args, user: &question.user, roles: &caller.roles };
        let decision = caller.rights.decide(subject, &facts);
        match decision.rule {
            Some(rule) => Answer::by(decision.allowed, &rule),
            None if decision.allowed => Answer {
                allowed: true,
                ..Answer::no("the files define no role, and no rule restricts it")
            },
            None => Answer::no(why_not(&caller.rights, subject, &facts)),
        }
    }

    /// What would be sent, or why the call would not get as far as the rules.
    fn arguments(&self, question: &Question, subject: Subject) -> Result<Value, String> {
        let mut args = question.args.clone();
        let lacking = |place| format!("it needs a credential of {}'s own, {place}", question.user);
        let Some(server) = self.desired.server(subject.server) else {
            let tool = self.desired.tools.iter().find(|tool| tool.name == subject.name);
            return match tool {
                Some(tool) if !is_available(&tool.backend, &question.user) => {
                    Err(lacking(&tool.place))
                }
                Some(tool) => Ok(backend::fitted(tool, args.into())),
                None => Ok(args.into()),
            };
        };
        if server.lacks_credential(Some(&question.user)) {
            return Err(lacking(&server.place));
        }
        if server.hides(subject.kind, subject.name) {
            return Err(format!("`expose` or `hide` leaves it out, {}", server.place));
        }
        if subject.kind == Kind::Tool {
            args.extend(
                server
                    .overrides
                    .get(subject.name)
                    .into_iter()
                    .flat_map(|changes| changes.fixed_args.clone()),
            );
        }
        Ok(args.into())
    }
}

/// Whether the files let callers in without a key or a role.
pub(super) fn is_open(desired: &Desired) -> bool {
    let settings = &desired.settings;
    desired.users.is_empty()
        && settings.anonymous.is_none()
        && settings.oidc.is_none()
        && settings.public_url.is_none()
}

fn is_available<T>(provision: &Resolved<T>, user: &str) -> bool {
    !matches!(provision, Resolved::PerUser(users) if !users.contains_key(user))
}

/// Looks at the list of allow rules that let nothing through.
fn why_not(rights: &Rights, subject: Subject, facts: &Facts) -> String {
    let is_closed = |gate: &&[Arc<Rule>]| {
        !Rights::new(Some(gate.to_vec()), Vec::new()).decide(subject, facts).allowed
    };
    let gate = rights.gates().find(is_closed).unwrap_or_default();
    let near = |subject| gate.iter().find(move |rule| rule.covers(subject));
    let owners: BTreeSet<_> = gate.iter().map(|rule| &*rule.owner).collect();
    match (near(subject), near(Subject { read_only: !subject.read_only, ..subject })) {
        (Some(rule), _) => {
            format!("the condition does not hold: {rule}, in {}, {}", rule.owner, rule.place)
        }
        (_, Some(rule)) => {
            let not = if subject.read_only { "" } else { " not" };
            format!("it is{not} known to be read-only: {rule}, in {}, {}", rule.owner, rule.place)
        }
        _ if owners.is_empty() => "no rule allows it".into(),
        _ => format!("no rule allows it in {}", Vec::from_iter(owners).join(" or ")),
    }
}

fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let hint = closest(name, known).map(|meant| format!("; did you mean `{meant}`?"));
    format!("there is no {what} `{name}`{}", hint.unwrap_or_default())
}
