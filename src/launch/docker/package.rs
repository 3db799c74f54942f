//! The build context for a server that is published as a package.

use std::collections::BTreeMap;
use std::io;

use serde_json::{Value, json};

use super::archive::{DEFAULT_DOCKERFILE, archive_files};
use crate::config::{Package, PackageVersions, Registry, split_npm_requirement};

/// A link to the package's program, whose name is only known once the package is installed.
const ENTRYPOINT: &str = "/usr/local/bin/remora-entry";
/// Where the certificates that the installer is to trust stand, in the context and in the image.
const CA_FILE: &str = "remora-ca.pem";

/// These two scripts take a package's name and a path, and make that path a link to the package's
/// program. They prefer the program of the package's own name, and then one with `mcp` in its name.
const PYTHON_LINK_SCRIPT: &str = "import importlib.metadata as m, os, shutil, sys; \
    name, link = sys.argv[1:]; \
    all = [e.name for e in m.distribution(name).entry_points if e.group == 'console_scripts']; \
    all or sys.exit('the package has no program'); \
    os.symlink(shutil.which(max(all, key=lambda n: (n == name, 'mcp' in n))), link)";
const NODE_LINK_SCRIPT: &str = "const [name, link] = process.argv.slice(1); \
    const home = '/opt/server/node_modules/' + name, own = name.split('/').pop(); \
    const bin = require(home + '/package.json').bin; \
    if (!bin) throw new Error('the package has no program'); \
    const pick = all => all[own] ?? all[Object.keys(all).find(n => n.includes('mcp'))] ?? Object.values(all)[0]; \
    require('fs').symlinkSync(home + '/' + (typeof bin == 'string' ? bin : pick(bin)), link)";

/// The installer itself is left out, and so is what a distribution has given a version that pip
/// could not ask for. Of two with one name, Python imports the first.
const PYTHON_VERSIONS_SCRIPT: &str = r"
import importlib.metadata as m, json, re
versions = {}
for it in m.distributions():
    name = re.sub('[-_.]+', '-', it.metadata['Name'] or 'pip').lower()
    if name != 'pip' and re.fullmatch(r'(?i)(\d+!)?\d[\d.]*([-_.]?(a|b|c|rc|post|dev)\d*)*(\+[a-z\d.]+)?', it.version):
        versions.setdefault(name, it.version)
print(json.dumps(versions))";
/// npm's lockfile also has what other platforms need. A bundled package comes with its parent.
const NODE_VERSIONS_SCRIPT: &str = "
const versions = {};
for (const [path, it] of Object.entries(require('/opt/server/package-lock.json').packages)) {
    if (!path.startsWith('node_modules/') || it.inBundle || it.link) continue;
    const isFromGit = /^git/.test(it.resolved);
    const alias = it.name ? `npm:${it.name}@` : '';
    versions[path.slice('node_modules/'.length)] = isFromGit ? it.resolved : alias + it.version;
}
console.log(JSON.stringify(versions))";

/// What differs between the registries. The commands are JSON lists, Docker's exec form, so that a
/// name or a version is never read by a shell.
struct InstallSteps {
    env: &'static str,
    /// By name, what the installer finds in `/opt/server`.
    files: Vec<(&'static str, String)>,
    install_command: Value,
    link_command: Value,
    /// The variables that may name a file of certificates, in order. The installer reads the first.
    ca_variables: &'static [&'static str],
}

pub struct PackageRecipe<'a> {
    base: &'a str,
    steps: InstallSteps,
}

impl<'a> PackageRecipe<'a> {
    pub fn new(package: &'a Package) -> Self {
        let steps = match package.registry {
            Registry::PyPi => pypi_steps(package),
            Registry::Npm => npm_steps(package),
        };
        Self { base: package.base.as_deref().unwrap_or(default_base(package.registry)), steps }
    }

    pub fn archive(&self) -> io::Result<Vec<u8>> {
        self.archive_with("", None)
    }

    /// A context in which the installer trusts the certificates that Remora's variables name.
    /// `None` if they name none.
    pub fn archive_with_certificates(&self) -> io::Result<Option<Vec<u8>>> {
        let variables = self.steps.ca_variables;
        let Some((variable, path)) = variables
            .iter()
            .find_map(|name| Some((name, std::env::var_os(name).filter(|path| !path.is_empty())?)))
        else {
            return Ok(None);
        };
        let certificates = std::fs::read(&path)
            .map_err(|error| io::Error::other(format!("{variable} names {path:?}: {error}")))?;
        // An `ARG` is a variable of the build alone.
        let trust = format!("COPY {CA_FILE} /{CA_FILE}\nARG {}=/{CA_FILE}\n", variables[0]);
        self.archive_with(&trust, Some(&certificates)).map(Some)
    }

    fn archive_with(&self, trust: &str, certificates: Option<&[u8]>) -> io::Result<Vec<u8>> {
        let dockerfile = self.dockerfile(trust);
        let mut files = vec![(DEFAULT_DOCKERFILE, dockerfile.as_bytes())];
        files.extend(self.steps.files.iter().map(|(name, text)| (*name, text.as_bytes())));
        files.extend(certificates.map(|certificates| (CA_FILE, certificates)));
        archive_files(&files)
    }

    fn dockerfile(&self, trust: &str) -> String {
        let InstallSteps { env, files, install_command, link_command, .. } = &self.steps;
        let base = self.base;
        let copies: String =
            files.iter().map(|(name, _)| format!("COPY {name} /opt/server/\n")).collect();
        format!(
            "FROM {base}\n\
             ENV {env}\n\
             {trust}\
             {copies}\
             RUN {install_command}\n\
             RUN {link_command}\n\
             ENTRYPOINT [\"{ENTRYPOINT}\"]\n"
        )
    }
}

pub fn default_base(registry: Registry) -> &'static str {
    match registry {
        Registry::PyPi => "python:3.13-slim",
        Registry::Npm => "node:24-slim",
    }
}

/// A command that prints an image's [`PackageVersions`] as JSON.
pub fn list_versions_command(registry: Registry) -> Vec<String> {
    let words = match registry {
        Registry::PyPi => ["python3", "-c", PYTHON_VERSIONS_SCRIPT],
        Registry::Npm => ["node", "-e", NODE_VERSIONS_SCRIPT],
    };
    words.map(String::from).into()
}

fn pypi_steps(package: &Package) -> InstallSteps {
    let mut install = vec!["python3", "-m", "pip", "install", "--no-cache-dir"];
    let mut files = Vec::new();
    let versions = &package.locked_versions.0;
    if !versions.is_empty() {
        let lines = versions.iter().map(|(name, version)| format!("{name}=={version}\n"));
        files.push(("constraints.txt", lines.collect()));
        install.extend(["--constraint", "/opt/server/constraints.txt"]);
    }
    let requirements = package.requirements();
    install.push("--");
    install.extend(requirements.iter().map(String::as_str));
    let without_extras = package.name.split('[').next();
    InstallSteps {
        env: "PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1",
        files,
        install_command: json!(install),
        link_command: json!(["python3", "-c", PYTHON_LINK_SCRIPT, without_extras, ENTRYPOINT]),
        ca_variables: &["PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"],
    }
}

fn npm_steps(package: &Package) -> InstallSteps {
    let mut install = vec!["npm", "install", "--prefix", "/opt/server", "--no-audit", "--no-fund"];
    let mut files = Vec::new();
    let requirements = package.requirements();
    let versions = &package.locked_versions.0;
    if versions.is_empty() {
        install.push("--");
        install.extend(requirements.iter().map(String::as_str));
    } else {
        // npm would look anew for a package that is named on its command line.
        let names = requirements.iter().map(|requirement| split_npm_requirement(requirement).0);
        let wanted: BTreeMap<_, _> =
            names.filter_map(|name| versions.get_key_value(name)).collect();
        files.push(("package.json", json!({"dependencies": wanted}).to_string()));
        files.push(("package-lock.json", npm_lockfile(versions).to_string()));
    }
    InstallSteps {
        env: "NODE_ENV=production PATH=/opt/server/node_modules/.bin:$PATH",
        files,
        install_command: json!(install),
        link_command: json!(["node", "-e", NODE_LINK_SCRIPT, package.name, ENTRYPOINT]),
        ca_variables: &["NODE_EXTRA_CA_CERTS", "NPM_CONFIG_CAFILE", "SSL_CERT_FILE"],
    }
}

/// In npm's first format, which needs only the versions: npm asks the registry for the rest.
fn npm_lockfile(versions: &PackageVersions) -> Value {
    let mut lockfile = json!({"lockfileVersion": 1});
    for (path, version) in versions {
        let mut entry = &mut lockfile;
        for name in path.split("/node_modules/") {
            entry = &mut entry["dependencies"][name];
        }
        entry["version"] = json!(version);
    }
    lockfile
}
