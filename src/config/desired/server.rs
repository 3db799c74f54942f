//! Upstream servers and how to start or reach them.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest::{Context, SHA256};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Annotations, HttpOptions, Resolved};
use crate::config::{Entry, Pin};
use crate::policy::{Kind, Pattern, Place, may_name, normalize_uri};
use crate::secret::Secret;

pub struct Server {
    pub name: String,
    pub display_name: Option<String>,
    pub place: Place,
    pub entry: Entry,
    /// What its tools and prompts start with at `/mcp`.
    pub prefix: String,
    /// `None` exposes everything.
    pub expose: Option<Vec<Pattern>>,
    pub hide: Vec<Pattern>,
    /// By the upstream's own tool name.
    pub overrides: BTreeMap<String, Override>,
    /// Replaces `limits.call_timeout`.
    pub timeout: Option<Duration>,
    pub kind: ServerKind,
    /// What the lockfile holds for it. `kind` already has the pinned image.
    pub pin: Option<Arc<Pin>>,
}

/// Where a server's tools come from.
pub enum ServerKind {
    /// An MCP server, which Remora starts or connects to.
    Mcp(Resolved<Launch>),
    /// An OpenAPI document, whose operations Remora serves as declared tools.
    OpenApi(Resolved<OpenApi>),
}

impl Server {
    /// `None` unless it is an MCP server.
    pub fn launch(&self) -> Option<&Resolved<Launch>> {
        match &self.kind {
            ServerKind::Mcp(launch) => Some(launch),
            ServerKind::OpenApi(_) => None,
        }
    }

    /// Why nobody can use it: it is switched off, or a secret is missing.
    pub fn disabled_reason(&self) -> Option<&str> {
        match &self.kind {
            ServerKind::Mcp(launch) => launch.disabled_reason(),
            ServerKind::OpenApi(api) => api.disabled_reason(),
        }
    }

    /// Whether it needs each user's own credential.
    pub fn is_per_user(&self) -> bool {
        matches!(
            self.kind,
            ServerKind::Mcp(Resolved::PerUser(_)) | ServerKind::OpenApi(Resolved::PerUser(_))
        )
    }

    /// Whether it needs a credential of the user's own, which they do not have.
    pub fn lacks_credential(&self, user: Option<&str>) -> bool {
        match &self.kind {
            ServerKind::Mcp(launch) => launch.lacks_credential(user),
            ServerKind::OpenApi(api) => api.lacks_credential(user),
        }
    }

    /// Whether `expose` and `hide` leave this tool, by the upstream's own name.
    pub fn exposes(&self, tool: &str) -> bool {
        let any = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(tool));
        self.expose.as_deref().is_none_or(any) && !any(&self.hide)
    }

    /// `expose` is about tools. `hide` reaches the other kinds when it names them as a rule would.
    pub fn hides(&self, kind: Kind, name: &str) -> bool {
        let mut patterns =
            self.hide.iter().filter_map(|it| it.as_str().strip_prefix(kind.prefix()));
        match kind {
            Kind::Tool => !self.exposes(name),
            Kind::Prompt => patterns.any(|it| Pattern::new(it).matches(name)),
            Kind::Resource => patterns.any(|it| may_name(&normalize_uri(name), &normalize_uri(it))),
        }
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct Override {
    pub name: Option<String>,
    pub description: Option<String>,
    pub annotations: Annotations,
    pub fixed_args: Map<String, Value>,
    pub select: Option<String>,
}

/// Everything about an MCP server that it must be restarted to change.
#[derive(Hash)]
pub struct Launch {
    pub runtime: Runtime,
    pub http: Arc<HttpOptions>,
    pub isolation: Isolation,
    /// One of the five revisions.
    pub protocol_version: Option<String>,
    pub forward_roots: bool,
    pub idle_timeout: Option<Duration>,
}

/// An API that is described by an OpenAPI document.
#[derive(Hash)]
pub struct OpenApi {
    pub spec: Spec,
    /// Replaces the document's own `servers`.
    pub base_url: Option<Secret>,
    pub http: Arc<HttpOptions>,
}

impl Launch {
    /// Covers every field, secrets included. Catalogs and container labels store it, so it must
    /// stay the same for the same settings, in every run and every release.
    pub fn fingerprint(&self) -> [u8; 32] {
        fingerprint(self)
    }
}

impl OpenApi {
    /// Covers every field, secrets included.
    pub fn fingerprint(&self) -> [u8; 32] {
        fingerprint(self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    Shared,
    User,
    Session,
}

#[derive(Hash)]
pub enum Runtime {
    Process(Process),
    Container(Box<Container>),
    Remote { url: Secret },
}

#[derive(Hash)]
pub enum Spec {
    /// The contents of a file.
    Text(Arc<str>),
    Url(Secret),
}

#[derive(Hash)]
pub struct Process {
    /// Never empty.
    pub command: Vec<Secret>,
    /// Absolute; by default the folder of the file that declares the server.
    pub working_dir: PathBuf,
    pub env: BTreeMap<String, Secret>,
}

pub struct Container {
    pub image: Image,
    pub pull: Pull,
    pub entrypoint: Option<Vec<Secret>>,
    pub command: Option<Vec<Secret>>,
    pub working_dir: Option<String>,
    pub env: BTreeMap<String, Secret>,
    /// `None` for a server that speaks stdio.
    pub http: Option<ContainerHttp>,
    pub network: Option<String>,
    /// `SOURCE:TARGET[:MODE]` or `TARGET`, with host paths made absolute.
    pub volumes: Vec<String>,
    /// `HOST:ADDRESS`.
    pub extra_hosts: Vec<String>,
    pub user: Option<String>,
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    pub read_only: bool,
    pub cap_add: Vec<String>,
}

/// Written out because `cpus` is a float. The pattern is exhaustive, so no field is forgotten.
impl Hash for Container {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Self {
            image,
            pull,
            entrypoint,
            command,
            working_dir,
            env,
            http,
            network,
            volumes,
            extra_hosts,
            user,
            memory,
            cpus,
            read_only,
            cap_add,
        } = self;
        (image, pull, entrypoint, command, working_dir, env, http, network).hash(state);
        (volumes, extra_hosts, user, memory, cpus.map(f64::to_bits), read_only, cap_add)
            .hash(state);
    }
}

#[derive(Hash)]
pub struct ContainerHttp {
    pub port: u16,
    pub path: String,
    pub health_check: Option<String>,
}

#[derive(Hash)]
pub enum Image {
    Named(String),
    Build {
        context: BuildContext,
        dockerfile: Option<String>,
        args: BTreeMap<String, Secret>,
    },
    /// `base` is the `base_image` setting.
    Package {
        registry: Registry,
        name: String,
        version: Option<String>,
        base: Option<String>,
    },
}

#[derive(Hash)]
pub enum BuildContext {
    Folder(PathBuf),
    Git(Secret),
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Registry {
    Npm,
    PyPi,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pull {
    Always,
    #[default]
    Missing,
    Never,
}

/// Unlike the standard hasher's result, this is the same in every run and cannot be forged.
fn fingerprint(value: impl Hash) -> [u8; 32] {
    struct Sha256(Context);

    impl Hasher for Sha256 {
        fn write(&mut self, bytes: &[u8]) {
            self.0.update(bytes);
        }

        fn finish(&self) -> u64 {
            self.0.clone().finish().as_ref().first_chunk().copied().map_or(0, u64::from_be_bytes)
        }
    }

    let mut hasher = Sha256(Context::new(&SHA256));
    value.hash(&mut hasher);
    let digest = hasher.0.finish();
    std::array::from_fn(|index| digest.as_ref()[index])
}
