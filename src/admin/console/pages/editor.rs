//! The form that adds, changes or deletes a server, a role or a user.
//!
//! A `name` of `None` stands for a new entry.

use askama::Template;
use serde_json::{Value, json};

use crate::admin::console::alert::Alert;
use crate::admin::console::context::RequestContext;
use crate::admin::console::form::{
    Control, FieldKind, MORE_SETTINGS, fields_of, fill_form, read_form,
};
use crate::admin::console::layout::Layout;
use crate::admin::console::paths::entry_path;
use crate::admin::console::render::render_with_alert;
use crate::admin::describe::DeclaredEntry;
use crate::admin::entries::SaveMode;
use crate::admin::error::{HttpResult, bad_request};
use crate::admin::merge_patch::merge_patch;
use crate::admin::passwords::replace_password_with_hash;
use crate::config::Section;
use crate::http::Params;
use crate::table::Table;

#[derive(Template)]
#[template(path = "editor.html")]
struct EditorPage<'a> {
    layout: &'a Layout,
    noun: &'static str,
    existing: Option<DeclaredEntry<'a>>,
    cancel_path: String,
    delete_path: String,
    notice: Option<&'static str>,
    controls: Vec<Control>,
    more_settings: &'a str,
    alert: Option<Alert>,
}

impl EditorPage<'_> {
    /// If not, submitting the form only shows the YAML to paste into a file.
    fn can_save(&self) -> bool {
        self.layout.can_write() && self.existing.is_none_or(|existing| existing.entry.managed)
    }
}

pub fn show(cx: &RequestContext, section: Section, name: Option<&str>) -> HttpResult {
    cx.actor.require_admin()?;
    let existing = find_existing(cx, section, name)?;
    let entry = match existing {
        Some(existing) => existing.entry.masked(),
        // The operator is here to add the first admin.
        None if section == Section::Users && cx.actor.is_operator() => {
            json!({"admin": true, "allow": ["*"]})
        }
        None if section == Section::Users => json!({"allow": ["*"]}),
        None => json!({}),
    };
    let mut form = Params::default();
    if section == Section::Servers {
        fill_server_modes(&mut form, &entry);
    }
    // The form does not show these two. `base_entry` puts them back.
    let entry = merge_patch(entry, json!({"type": null, "password_hash": null}));
    fill_form(&mut form, fields_of(section), entry);
    render_form(cx, section, existing, &form, None)
}

pub async fn submit(cx: &RequestContext<'_>, section: Section, name: Option<&str>) -> HttpResult {
    cx.actor.require_admin()?;
    let existing = find_existing(cx, section, name)?;
    let render_alert = |alert| render_form(cx, section, existing, &cx.form, Some(alert));
    let entry = match submitted_entry(cx, section, existing).await {
        Ok(entry) => entry,
        Err(error) => return render_alert(Alert::new(&error)),
    };
    let mode = if existing.is_some() { SaveMode::Replace } else { SaveMode::Create };
    if let Err(error) = cx.admin.save_entry(&cx.actor, section, mode, entry.clone()).await {
        let is_hand_written = existing.is_some_and(|existing| !existing.entry.managed);
        let belongs_in_file = is_hand_written || error.needs_hand_written_file();
        let mut alert = Alert::new(&error.into());
        if belongs_in_file {
            alert = alert.with_yaml(section, entry);
        }
        return render_alert(alert);
    }
    let name = entry["name"].as_str().unwrap_or_default();
    let path = return_path(section, Some(name));
    Ok(match section {
        Section::Servers => cx.layout.redirect(&format!("{path}?saved=1")),
        Section::Users if !cx.actor.is_user(name) => cx.redirect_after_password_change(name, &path),
        Section::Users | Section::Roles => cx.layout.redirect(&path),
    })
}

pub async fn delete(cx: &RequestContext<'_>, section: Section, name: &str) -> HttpResult {
    cx.admin.delete_entry(&cx.actor, section, name).await?;
    Ok(cx.redirect_back(&return_path(section, None)))
}

fn find_existing<'a>(
    cx: &'a RequestContext,
    section: Section,
    name: Option<&str>,
) -> HttpResult<Option<DeclaredEntry<'a>>> {
    name.map(|name| DeclaredEntry::find(&cx.table.desired, section, name)).transpose()
}

async fn submitted_entry(
    cx: &RequestContext<'_>,
    section: Section,
    existing: Option<DeclaredEntry<'_>>,
) -> HttpResult<Value> {
    let base = base_entry(&cx.form, section, existing);
    let mut entry = read_form(&cx.form, fields_of(section), base)?;
    if let Some(existing) = existing {
        entry["name"] = existing.name.into();
    }
    if section == Section::Users {
        replace_password_with_hash(&mut entry).await?;
        if cx.actor.is_operator() && entry["admin"] == true && entry["password_hash"].is_null() {
            return Err(bad_request("The first admin needs a password, or nobody could sign in"));
        }
    }
    Ok(entry)
}

/// The keys that no field sets, after an empty `name` that keeps the name in first place.
fn base_entry(form: &Params, section: Section, existing: Option<DeclaredEntry>) -> Value {
    let mut entry = json!({"name": ""});
    if section == Section::Servers {
        entry["type"] = server_type(form.get("kind")).into();
    }
    if let Some(existing) = existing
        && let Some(hash) = existing.entry.masked().get("password_hash")
    {
        entry["password_hash"] = hash.clone();
    }
    entry
}

/// Sets the radio buttons `kind` and `source` from a server's entry.
fn fill_server_modes(form: &mut Params, server: &Value) {
    let image_source =
        ["image", "package", "build"].into_iter().find(|key| server.get(key).is_some());
    let kind = match server["type"].as_str().unwrap_or("remote") {
        server_type if image_source.is_some() => format!("docker-{server_type}"),
        "stdio" => "process".into(),
        server_type => server_type.into(),
    };
    form.add("kind", kind);
    form.add("source", image_source.unwrap_or("image"));
}

/// The entry's `type` for the form's `kind`: the reverse of [`fill_server_modes`].
fn server_type(kind: &str) -> String {
    kind.trim_start_matches("docker-").replace("process", "stdio")
}

fn render_form(
    cx: &RequestContext,
    section: Section,
    existing: Option<DeclaredEntry>,
    form: &Params,
    alert: Option<Alert>,
) -> HttpResult {
    let roles: Vec<_> = cx.table.desired.roles.iter().map(|role| role.name.as_str()).collect();
    let mut controls = Vec::new();
    for field in fields_of(section) {
        // A password is changed on the user's own page, which may ask for the old one.
        if existing.is_some() && field.kind == FieldKind::Password {
            continue;
        }
        let mut control = field.control(form, &roles);
        control.is_read_only = existing.is_some() && field.key == "name";
        controls.push(control);
    }
    let name = existing.map(|existing| existing.name);
    let page = EditorPage {
        layout: &cx.layout,
        noun: section.noun(),
        existing,
        cancel_path: return_path(section, name),
        delete_path: format!("{}/delete", entry_path(section, name.unwrap_or_default())),
        notice: access_notice(&cx.table, section),
        controls,
        more_settings: form.get(MORE_SETTINGS),
        alert,
    };
    render_with_alert(&page, page.alert.as_ref())
}

fn access_notice(table: &Table, section: Section) -> Option<&'static str> {
    if section == Section::Users && table.is_open() {
        return Some("With the first user the gateway stops being open: every client needs a key.");
    }
    None
}

/// Where the editor returns to: the entry's own page if it has one, or else the page that lists it.
fn return_path(section: Section, name: Option<&str>) -> String {
    match (section, name) {
        (Section::Servers | Section::Users, Some(name)) => entry_path(section, name),
        (Section::Servers, None) => "/".into(),
        (Section::Users, None) | (Section::Roles, _) => "/users".into(),
    }
}
