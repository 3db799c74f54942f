//! The fields of the editor's forms for a server, a role and a user.

use super::field::{Choices, Field, FieldKind};
use crate::config::Section;

pub fn fields_of(section: Section) -> &'static [Field] {
    match section {
        Section::Servers => SERVER_FIELDS,
        Section::Roles => ROLE_FIELDS,
        Section::Users => USER_FIELDS,
    }
}

const fn field(key: &'static str, label: &'static str, kind: FieldKind) -> Field {
    Field { key, label, kind, conditions: &[], placeholder: "", hint: "", is_required: false }
}

const fn text(key: &'static str, label: &'static str, placeholder: &'static str) -> Field {
    field(key, label, FieldKind::Text).placeholder(placeholder)
}

impl Field {
    const fn when(self, conditions: &'static [&'static str]) -> Self {
        Self { conditions, ..self }
    }

    const fn placeholder(self, placeholder: &'static str) -> Self {
        Self { placeholder, ..self }
    }

    const fn hint(self, hint: &'static str) -> Self {
        Self { hint, ..self }
    }

    const fn required(self) -> Self {
        Self { is_required: true, ..self }
    }
}

const SERVER_KINDS: Choices = &[
    ("remote", "Remote"),
    ("http", "External HTTP"),
    ("docker-stdio", "stdio in Docker"),
    ("docker-http", "HTTP in Docker"),
    ("openapi", "OpenAPI"),
    ("process", "Local process"),
];
const IMAGE_SOURCES: Choices =
    &[("image", "An image"), ("package", "A package"), ("build", "A Git repository")];
const AUTH_TYPES: Choices = &[
    ("", "None"),
    ("bearer", "Bearer token"),
    ("api_key", "API key in a header"),
    ("basic", "User name and password"),
    ("private_url", "The URL is the secret"),
    ("oauth", "OAuth"),
];

// Conditions on which a field applies.
const IN_DOCKER: &str = "kind=docker-stdio|docker-http";
const IS_LAUNCHED: &str = "kind=docker-stdio|docker-http|process";
const SPEAKS_HTTP: &str = "kind=remote|http|docker-http|openapi";
const USES_OAUTH: &[&str] = &[SPEAKS_HTTP, "auth.type=oauth"];

const ENCRYPTED_HINT: &str =
    "One on each line. Values are stored encrypted; `***` keeps what is stored.";

const SERVER_FIELDS: &[Field] = &[
    field("kind", "Kind", FieldKind::Mode(SERVER_KINDS)).hint(
        "Remote is a hosted service, and external HTTP one that you run yourself. \
         A local process can only be declared in a file; this form writes its YAML.",
    ),
    text("name", "Name", "github")
        .required()
        .hint("Lowercase letters, digits and `-`. It appears in URLs, tool names and rules."),
    text("display_name", "Display name", ""),
    text("url", "URL", "https://mcp.example.com/mcp").when(&["kind=remote|http"]).required(),
    text("spec", "Document", "https://api.example.com/openapi.json")
        .when(&["kind=openapi"])
        .required(),
    field("source", "Made from", FieldKind::Mode(IMAGE_SOURCES)).when(&[IN_DOCKER]),
    text("image", "Image", "example/server:1.2").when(&[IN_DOCKER, "source=image"]).required(),
    text("package", "Package", "pypi:mcp-server-time")
        .when(&[IN_DOCKER, "source=package"])
        .required()
        .hint("`npm:NAME@VERSION` or `pypi:NAME==VERSION`."),
    text("build.context", "Repository", "https://git.example.com/team/server.git")
        .when(&[IN_DOCKER, "source=build"])
        .required(),
    text("build.dockerfile", "Dockerfile", "Dockerfile").when(&[IN_DOCKER, "source=build"]),
    field("command", "Command", FieldKind::Command)
        .when(&[IS_LAUNCHED])
        .hint("One line, or one word on each line. In a container it follows the entrypoint."),
    text("working_dir", "Working folder", "").when(&[IS_LAUNCHED]),
    field("env", "Environment", FieldKind::Pairs { separator: "=" })
        .when(&[IS_LAUNCHED])
        .placeholder("API_TOKEN=…")
        .hint(ENCRYPTED_HINT),
    field("port", "Port", FieldKind::Number)
        .placeholder("8000")
        .when(&["kind=docker-http"])
        .required(),
    text("path", "Path", "/mcp").when(&["kind=docker-http"]),
    text("health_check", "Health check", "/health").when(&["kind=docker-http"]),
    field("auth.type", "Credential", FieldKind::Select(AUTH_TYPES)).when(&[SPEAKS_HTTP]),
    text("auth.header", "Header", "X-API-Key").when(&[SPEAKS_HTTP, "auth.type=api_key"]),
    text("auth.username", "User name", "").when(&[SPEAKS_HTTP, "auth.type=basic"]),
    field("auth.token", "Secret", FieldKind::Secret)
        .when(&[SPEAKS_HTTP, "auth.type=bearer|api_key|basic"])
        .hint("Stored encrypted, and never shown again."),
    text("auth.client_id", "Client ID", "")
        .when(USES_OAUTH)
        .hint("Without one, Remora registers itself."),
    field("auth.client_secret", "Client secret", FieldKind::Secret).when(USES_OAUTH),
    field("auth.scopes", "Scopes", FieldKind::List).when(USES_OAUTH).hint("One on each line."),
    field("auth.per_user", "Each user signs in for themselves", FieldKind::Checkbox)
        .when(USES_OAUTH),
    field("headers", "Headers", FieldKind::Pairs { separator: ": " })
        .when(&[SPEAKS_HTTP])
        .placeholder("X-Team: platform")
        .hint(ENCRYPTED_HINT),
];

const ALLOW: Field = field("allow", "Allow", FieldKind::List)
    .placeholder("github/*\n{match: \"*\", read_only: true}")
    .hint(
        "One rule on each line: `SERVER/TOOL`, `SERVER/prompt:NAME` or \
         `SERVER/resource:URI`, with `*` as a wildcard.",
    );
const DENY: Field =
    field("deny", "Deny", FieldKind::List).placeholder("github/delete_*").hint("Deny beats allow.");
const ASK: Field = field("ask", "Ask", FieldKind::List)
    .placeholder("home/unlock_*\n{match: \"label:outbound\", after: [private, untrusted]}")
    .hint("What a person must approve first. It allows nothing.");

const ROLE_FIELDS: &[Field] = &[
    text("name", "Name", "engineers").required(),
    ALLOW,
    DENY,
    ASK,
    text("rate_limit", "Rate limit", "120/min").hint("For each user."),
];

const USER_FIELDS: &[Field] = &[
    text("name", "Name", "").required(),
    field("password", "Password", FieldKind::Password)
        .hint("At least 8 characters. It is for this console; clients use keys."),
    field("admin", "Admin", FieldKind::Checkbox).hint("May manage the gateway. It grants no tool."),
    field("roles", "Roles", FieldKind::Roles),
    ALLOW.hint(
        "What they may use besides what their roles allow; `*` is everything. One rule on each \
         line: `SERVER/TOOL`, `SERVER/prompt:NAME` or `SERVER/resource:URI`, with `*` as a \
         wildcard.",
    ),
    DENY,
    ASK,
    field("secrets", "Own credentials", FieldKind::Pairs { separator: "=" })
        .placeholder("github_token=…")
        .hint("For `${user:NAME}` in a server. Stored encrypted; `***` keeps what is stored."),
];
