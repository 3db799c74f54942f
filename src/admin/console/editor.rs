//! Adding, changing and deleting a server, a role or a user.

use askama::Template;
use http::StatusCode;
use serde_json::{Value, json};

use super::form::{self, Control, REST};
use super::page::{Frame, Page, Setback, html_as, path_of, status_of};
use super::query::Query;
use super::{Visit, fields};
use crate::admin::entries::{Declared, Write, hash_password, merged};
use crate::admin::request::bad;
use crate::config::Section;
use crate::http::HttpError;

#[derive(Template)]
#[template(path = "editor.html")]
struct Editor<'a> {
    frame: &'a Frame,
    noun: &'static str,
    existing: Option<Declared<'a>>,
    /// Where the entry is shown, and where it is deleted.
    home: String,
    removal: String,
    caution: Option<&'static str>,
    controls: Vec<Control>,
    rest: &'a str,
    setback: Option<Setback>,
}

impl Editor<'_> {
    fn can_save(&self) -> bool {
        self.frame.can_write() && self.existing.is_none_or(|it| it.entry.managed)
    }
}

impl Visit<'_> {
    fn existing(
        &self,
        section: Section,
        name: Option<&str>,
    ) -> Result<Option<Declared<'_>>, HttpError> {
        self.actor.require_admin()?;
        name.map(|name| Declared::find(&self.table.desired, section, name)).transpose()
    }

    pub(super) fn editor(&self, section: Section, name: Option<&str>) -> Page {
        let existing = self.existing(section, name)?;
        let mut entry = existing.map_or_else(|| json!({}), |it| it.entry.masked());
        let mut values = Query::default();
        if section == Section::Servers {
            let source =
                ["image", "package", "build"].into_iter().find(|it| entry.get(it).is_some());
            values.add("kind", kind_of(&entry, source.is_some()));
            values.add("source", source.unwrap_or("image"));
        }
        if section == Section::Users && existing.is_none() && self.actor.user.is_none() {
            entry["admin"] = true.into();
        }
        let entry = merged(entry, json!({"type": null, "password_hash": null}));
        form::fill(fields::of(section), entry, &mut values);
        self.show_editor(section, existing, &values, None)
    }

    fn show_editor(
        &self,
        section: Section,
        existing: Option<Declared>,
        values: &Query,
        setback: Option<Setback>,
    ) -> Page {
        let desired = &self.table.desired;
        let roles: Vec<_> = desired.roles.iter().map(|role| role.name.as_str()).collect();
        // A password is changed on the user's own page, which may ask for the old one.
        let fields =
            fields::of(section).iter().filter(|it| it.key != "password" || existing.is_none());
        let controls = fields.map(|field| Control {
            is_fixed: field.key == "name" && existing.is_some(),
            ..field.control(values, &roles)
        });
        let caution = match section {
            Section::Users if self.table.is_open() => {
                Some("With the first user the gateway stops being open: every client needs a key.")
            }
            Section::Users if roles.is_empty() => {
                Some("While there is no role, a user with nothing under Allow may use everything.")
            }
            Section::Roles if roles.is_empty() && !desired.users.is_empty() => {
                Some("With the first role, users who have no role and no rule may use nothing.")
            }
            _ => None,
        };
        let name = existing.map(|it| it.name);
        let page = Editor {
            frame: &self.frame,
            noun: section.noun(),
            existing,
            home: home_of(section, name),
            removal: path_of(section, name.unwrap_or_default()) + "/delete",
            caution,
            controls: controls.collect(),
            rest: values.get(REST),
            setback,
        };
        html_as(status_of(page.setback.as_ref()), &page)
    }

    pub(super) async fn submit(&self, section: Section, name: Option<&str>) -> Page {
        let existing = self.existing(section, name)?;
        let again = |setback| self.show_editor(section, existing, &self.form, Some(setback));
        let entry = match self.submitted(section, existing).await {
            Ok(entry) => entry,
            Err(refusal) => return again(Setback::new(&refusal)),
        };
        let write = if existing.is_some() { Write::Replace } else { Write::Create };
        if let Err(refusal) = self.admin.save(&self.actor, section, write, entry.clone()).await {
            let is_for_a_file = existing.is_some_and(|it| !it.entry.managed)
                || refusal.status == StatusCode::FORBIDDEN
                || refusal.needs_hand_written_file;
            let setback = Setback::new(&refusal);
            return again(if is_for_a_file { setback.offering(section, entry) } else { setback });
        }
        let name = entry["name"].as_str().unwrap_or_default();
        let home = home_of(section, Some(name));
        Ok(match section {
            Section::Servers => self.frame.redirect(&(home + "?saved=1")),
            Section::Users if !self.actor.is(name) => self.carry_on(name, &home),
            _ => self.frame.redirect(&home),
        })
    }

    async fn submitted(
        &self,
        section: Section,
        existing: Option<Declared<'_>>,
    ) -> Result<Value, HttpError> {
        let mut start = json!({"name": ""});
        if section == Section::Servers {
            let kind = self.form.get("kind");
            start["type"] = kind.trim_start_matches("docker-").replace("process", "stdio").into();
        }
        if let Some(hash) = existing.and_then(|it| it.entry.masked().get("password_hash").cloned())
        {
            start["password_hash"] = hash;
        }
        let mut entry = form::read(fields::of(section), &self.form, start).map_err(bad)?;
        existing.into_iter().for_each(|existing| entry["name"] = existing.name.into());
        if section == Section::Users {
            hash_password(&mut entry).await?;
            if self.actor.user.is_none()
                && entry["admin"] == true
                && entry["password_hash"].is_null()
            {
                return Err(bad("The first admin needs a password, or nobody could sign in"));
            }
        }
        Ok(entry)
    }

    pub(super) async fn delete(&self, section: Section, name: &str) -> Page {
        self.admin.delete(&self.actor, section, name).await?;
        Ok(self.frame.redirect(self.form.get_or("back", &home_of(section, None))))
    }
}

fn kind_of(server: &Value, is_container: bool) -> String {
    match server["type"].as_str().unwrap_or("remote") {
        kind if is_container => format!("docker-{kind}"),
        "stdio" => "process".into(),
        kind => kind.into(),
    }
}

fn home_of(section: Section, name: Option<&str>) -> String {
    match (section, name) {
        (Section::Servers, None) => "/".into(),
        (Section::Roles, _) | (_, None) => "/users".into(),
        (_, Some(name)) => path_of(section, name),
    }
}
