//! The routes under `/api`, for a caller who is known to be an admin.

use bytes::Bytes;
use clap::ValueEnum;
use http::header::ALLOW;
use http::request::Parts;
use http::{HeaderValue, Response, StatusCode};
use hyper::body::Incoming;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::entries::{Declared, Write};
use super::request::{bad, failed, not_found, read_json};
use super::{Actor, Admin, Client, plan};
use crate::config::Section;
use crate::http::{HttpError, json_response};
use crate::protocol::clip;

type Answer = Result<Response<Bytes>, HttpError>;

impl Admin {
    pub(super) async fn api(
        &self,
        actor: &Actor,
        (head, body): (&Parts, Incoming),
        path: &[&str],
    ) -> Answer {
        let query = head.uri.query().unwrap_or_default();
        match (head.method.as_str(), path) {
            ("GET", ["status"]) => ok(&self.control.status()),
            ("POST", ["plan"]) => plan::answer(&self.control, body).await,
            ("GET", ["logs"]) => ok(&self.logs(actor, query).await?),
            ("GET", ["stats"]) => ok(&self.stats(actor, query).await?),
            ("GET", ["servers", name, "stderr"]) => ok(&self.stderr(actor, name, query).await?),
            ("POST", ["servers", name, verb @ ("start" | "stop")]) => {
                self.set_stopped(actor, name, *verb == "stop").await?;
                self.show(StatusCode::OK, Section::Servers, name)
            }
            ("GET", ["client", client]) => self.client(head, client, None),
            ("GET", ["servers", name, "client", client]) => self.client(head, client, Some(name)),
            ("GET", ["users", user, "keys"]) => ok(&json!({"keys": self.keys(actor, user)?})),
            ("POST", ["users", user, "keys"]) => {
                let settings: Map<String, Value> = read_json(body).await?;
                let name = settings.get("name").cloned().unwrap_or_default();
                let made = self.issue_key(actor, user, settings).await?;
                let listed = self.keys(actor, user).unwrap_or_default();
                let listed = listed.into_iter().find(|key| key["name"] == name);
                let mut key = listed.unwrap_or_else(|| json!({"name": name}));
                made.into_iter().for_each(|made| key["key"] = made.expose().into());
                Ok(json_response(StatusCode::CREATED, key.to_string()))
            }
            ("DELETE", ["users", user, "keys", name]) => {
                self.revoke_key(actor, user, name).await.map(|()| no_content())
            }
            (method, [plural, rest @ ..])
                if let Some(section) = Section::named(plural)
                    && rest.len() <= 1 =>
            {
                self.entries(actor, method, section, rest.first().copied(), body).await
            }
            (
                _,
                ["status" | "logs" | "stats"]
                | ["client", _]
                | ["servers", _, "stderr"]
                | ["servers", _, "client", _],
            ) => Ok(only("GET")),
            (_, ["plan"] | ["servers", _, "start" | "stop"]) => Ok(only("POST")),
            (_, ["users", _, "keys"]) => Ok(only("GET, POST")),
            (_, ["users", _, "keys", _]) => Ok(only("DELETE")),
            _ => Err(not_found("such route")),
        }
    }

    async fn entries(
        &self,
        actor: &Actor,
        method: &str,
        section: Section,
        name: Option<&str>,
        body: Incoming,
    ) -> Answer {
        match (method, name) {
            ("GET", None) => ok(&json!({section.key(): self.describe(section, None)})),
            ("POST", None) => {
                let entry: Value = read_json(body).await?;
                let name = entry["name"].as_str().unwrap_or_default().to_owned();
                self.save(actor, section, Write::Create, entry).await?;
                self.show(StatusCode::CREATED, section, &name)
            }
            (_, None) => Ok(only("GET, POST")),
            ("GET", Some(name)) => self.show(StatusCode::OK, section, name),
            ("PUT" | "PATCH", Some(name)) => {
                let mut entry: Map<String, Value> = read_json(body).await?;
                if entry.shift_insert(0, "name".into(), name.into()).is_some_and(|it| it != name) {
                    return Err(bad("`name` cannot be changed; add a new entry and delete this"));
                }
                let write = if method == "PUT" { Write::Replace } else { Write::Merge };
                self.save(actor, section, write, entry.into()).await?;
                self.show(StatusCode::OK, section, name)
            }
            ("DELETE", Some(name)) => {
                self.delete(actor, section, name).await.map(|()| no_content())
            }
            (_, Some(_)) => Ok(only("GET, PUT, PATCH, DELETE")),
        }
    }

    fn show(&self, status: StatusCode, section: Section, name: &str) -> Answer {
        let entry = self.describe(section, Some(name)).pop();
        Ok(json_response(
            status,
            entry.ok_or_else(|| not_found(section.label(clip(name))))?.to_string(),
        ))
    }

    fn client(&self, head: &Parts, client: &str, server: Option<&str>) -> Answer {
        let client = Client::from_str(client, false).map_err(|_| {
            let known = json!(Client::value_variants());
            not_found(format!("client `{}`; choose from {known}", clip(client)))
        })?;
        let table = self.control.current.load();
        if let Some(name) = server.filter(|it| *it != "_search" && !table.groups.contains_key(*it))
        {
            Declared::find(&table.desired, Section::Servers, name)?;
        }
        ok(&client.setup(server, &self.way_in(&head.headers, server)))
    }
}

fn ok(answer: &impl Serialize) -> Answer {
    Ok(json_response(StatusCode::OK, serde_json::to_vec(answer).map_err(failed)?))
}

fn no_content() -> Response<Bytes> {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    response
}

fn only(methods: &'static str) -> Response<Bytes> {
    let refusal =
        HttpError::new(StatusCode::METHOD_NOT_ALLOWED, format!("This route takes {methods}"));
    let mut response = refusal.to_response();
    response.headers_mut().insert(ALLOW, HeaderValue::from_static(methods));
    response
}
