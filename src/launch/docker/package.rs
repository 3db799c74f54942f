//! The Dockerfile for a server that is published as a package.

use serde_json::{Value, json};

use crate::config::Registry;

/// A link to the package's program, whose name is only known once the package is installed.
const ENTRYPOINT: &str = "/usr/local/bin/remora-entry";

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

/// What differs between the registries. The commands are JSON lists, Docker's exec form, so that a
/// name or a version is never read by a shell.
struct InstallSteps {
    default_base: &'static str,
    env: &'static str,
    install_command: Value,
    link_command: Value,
}

pub fn dockerfile(
    registry: Registry,
    name: &str,
    version: Option<&str>,
    base: Option<&str>,
) -> String {
    let InstallSteps { default_base, env, install_command, link_command } = match registry {
        Registry::PyPi => pypi_steps(name, version),
        Registry::Npm => npm_steps(name, version),
    };
    let base = base.unwrap_or(default_base);
    format!(
        "FROM {base}\n\
         ENV {env}\n\
         RUN {install_command}\n\
         RUN {link_command}\n\
         ENTRYPOINT [\"{ENTRYPOINT}\"]\n"
    )
}

fn pypi_steps(name: &str, version: Option<&str>) -> InstallSteps {
    let package = with_version(name, "==", version);
    let without_extras = name.split('[').next();
    InstallSteps {
        default_base: "python:3.13-slim",
        env: "PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1",
        install_command: json!([
            "python3",
            "-m",
            "pip",
            "install",
            "--no-cache-dir",
            "--",
            package
        ]),
        link_command: json!(["python3", "-c", PYTHON_LINK_SCRIPT, without_extras, ENTRYPOINT]),
    }
}

fn npm_steps(name: &str, version: Option<&str>) -> InstallSteps {
    let package = with_version(name, "@", version);
    let install_command = json!([
        "npm",
        "install",
        "--prefix",
        "/opt/server",
        "--no-audit",
        "--no-fund",
        "--",
        package
    ]);
    InstallSteps {
        default_base: "node:24-slim",
        env: "NODE_ENV=production PATH=/opt/server/node_modules/.bin:$PATH",
        install_command,
        link_command: json!(["node", "-e", NODE_LINK_SCRIPT, name, ENTRYPOINT]),
    }
}

fn with_version(name: &str, separator: &str, version: Option<&str>) -> String {
    match version {
        Some(version) => format!("{name}{separator}{version}"),
        None => name.into(),
    }
}
