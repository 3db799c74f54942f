//! How to start or reach an MCP server.
//!
//! Every type here derives `Hash`, so a new field cannot be left out of the fingerprint.
//! The order of fields and variants is part of it too.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::egress::EgressList;
use super::fingerprint::{UnlessUnset, fingerprint};
use super::http::HttpOptions;
use super::package::Package;
use super::per_user::Personalize;
use super::personal::UserValues;
use super::volume::Volume;
use crate::secret::Secret;

/// The settings of an MCP server that it must be restarted to change.
#[derive(Clone, Hash)]
pub struct Launch {
    pub runtime: Runtime,
    pub http: Arc<HttpOptions>,
    pub isolation: Isolation,
    /// One of the five revisions. `None` negotiates.
    pub protocol_version: Option<String>,
    pub forward_roots: bool,
    pub idle_timeout: Option<Duration>,
}

impl Launch {
    pub fn speaks_stdio(&self) -> bool {
        match &self.runtime {
            Runtime::Process(_) => true,
            Runtime::Container(container) => container.http.is_none(),
            Runtime::Remote { .. } => false,
        }
    }

    pub fn container(&self) -> Option<&Container> {
        match &self.runtime {
            Runtime::Container(container) => Some(container),
            Runtime::Process(_) | Runtime::Remote { .. } => None,
        }
    }

    pub fn egress(&self) -> Option<&EgressList> {
        self.container()?.egress.0.as_ref()
    }

    /// Covers every field, secrets included. Catalogs and container labels store it, so it must
    /// stay the same for the same settings, in every run and every release. A field that is added
    /// later must therefore be an [`UnlessUnset`].
    pub fn fingerprint(&self) -> [u8; 32] {
        fingerprint(self)
    }

    /// The fingerprint of the same settings with `isolation: shared`.
    pub fn fingerprint_if_shared(&self) -> [u8; 32] {
        let Self { runtime, http, isolation: _, protocol_version, forward_roots, idle_timeout } =
            self;
        let isolation = Isolation::Shared;
        fingerprint(&(runtime, http, isolation, protocol_version, forward_roots, idle_timeout))
    }
}

impl Personalize for Launch {
    fn http(&self) -> &Arc<HttpOptions> {
        &self.http
    }

    fn filled(&self, user: &UserValues, http: Arc<HttpOptions>) -> Self {
        let mut launch = Self { http, ..self.clone() };
        let env = match &mut launch.runtime {
            Runtime::Process(process) => &mut process.env,
            Runtime::Container(container) => &mut container.env,
            Runtime::Remote { .. } => return launch,
        };
        for value in env.values_mut() {
            *value = user.fill_secret(value);
        }
        launch
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Isolation {
    Shared,
    User,
    Session,
}

#[derive(Clone, Hash)]
pub enum Runtime {
    Process(Process),
    Container(Box<Container>),
    Remote { url: Secret },
}

#[derive(Clone, Hash)]
pub struct Process {
    /// Never empty.
    pub command: Vec<Secret>,
    /// Absolute; by default the folder of the file that declares the server.
    pub working_dir: PathBuf,
    pub env: BTreeMap<String, Secret>,
}

#[derive(Clone, Hash)]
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
    pub volumes: Vec<Volume>,
    /// `HOST:ADDRESS`.
    pub extra_hosts: Vec<String>,
    pub user: Option<String>,
    /// In bytes.
    pub memory: Option<u64>,
    pub cpus: Option<Cpus>,
    pub read_only: bool,
    pub cap_add: Vec<String>,
    /// With `None`, it reaches whatever its network does.
    pub egress: UnlessUnset<Option<EgressList>>,
}

impl Container {
    pub fn has_writable_volume(&self) -> bool {
        self.volumes.iter().any(Volume::is_shared_and_writable)
    }
}

/// A number of processors, such as 0.5. It is a type of its own because `f64` is not `Hash`.
#[derive(Clone, Copy)]
pub struct Cpus(pub f64);

impl Hash for Cpus {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}

#[derive(Clone, Hash)]
pub struct ContainerHttp {
    pub port: u16,
    pub path: String,
    pub health_check: Option<String>,
}

#[derive(Clone, Hash)]
pub enum Image {
    Named(String),
    Build { context: BuildContext, dockerfile: Option<String>, args: BTreeMap<String, Secret> },
    Package(Package),
}

#[derive(Clone, Hash)]
pub enum BuildContext {
    Folder(PathBuf),
    Git(Secret),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pull {
    Always,
    #[default]
    Missing,
    Never,
}
