//! `remora add`: a server from the registry, a package, an image or a URL, written into the file.
//!
//! `source` reads what was asked for. That, or the registry's entry by way of `listed` and `inputs`,
//! becomes a `recipe`. A `trial` starts it from a draft of the file, so that a running gateway sees
//! only the entry that is final.

mod inputs;
mod listed;
mod recipe;
mod report;
mod source;
mod trial;

use std::process::ExitCode;

use anyhow::ensure;
use serde_json::{Value, json};

use super::edit::{draft_entry, load_for_edit, save_entry};
use super::terminal::{note, print};
use super::{Paths, block_on};
use crate::config::{Desired, ExtractedSecret, ExtractedSecrets, Registry, entry_as_yaml};
use crate::launch::{check_engine, get_base_image};
use crate::registry::{Fetcher, McpRegistry, Mirror, exact_version};
use crate::util::Escaped;
use inputs::{Inputs, Needed, variable_prefix};
use recipe::{Recipe, Runs, Target, runner};
use source::{PackageName, Source, is_unpinned};
use trial::{Credentials, Trial, wanted_credentials};

const LIST: &str = "servers";
const OLDER_SDK: &str = "mcp<2";

#[derive(clap::Args)]
pub struct Args {
    /// A name in the registry, pypi:NAME, npm:NAME, docker:IMAGE or a URL
    source: String,
    /// What to call it [default: from the source]
    #[arg(long)]
    name: Option<String>,
    /// Print the entry, and neither start the server nor change the file
    #[arg(long)]
    dry_run: bool,
    /// Run a package with uvx or npx, even where there is a container engine
    #[arg(long)]
    no_container: bool,
    /// The server's own arguments
    #[arg(last = true)]
    arguments: Vec<String>,
}

/// A server on its way into the file.
struct Addition<'a> {
    paths: &'a Paths,
    name: &'a str,
    recipe: Recipe,
    inputs: Inputs<'a>,
    /// What was typed, and is a reference in the entry.
    typed_secrets: Vec<ExtractedSecret>,
}

pub fn run(args: Args, paths: &Paths) -> anyhow::Result<ExitCode> {
    let source = Source::parse(&args.source)?;
    let is_listed = matches!(source, Source::Listed { .. });
    let before = load_for_edit(paths)?;
    let name = args.name.clone().unwrap_or_else(|| source.default_name());
    ensure!(
        before.server(&name).is_none(),
        "there is a server `{name}` already; give another --name"
    );

    let mut inputs = Inputs::new(&name, &before.variables);
    let recipe = block_on(find_recipe(source, &name, &args, &before, paths, &mut inputs))?;
    let mut addition = Addition { paths, name: &name, recipe, inputs, typed_secrets: Vec::new() };
    addition.take_typed(&args.arguments, is_listed, &before)?;
    draft_entry(paths, LIST, &addition.entry())?;

    if args.dry_run {
        addition.describe()?;
        note!("Nothing was written.");
        return Ok(ExitCode::SUCCESS);
    }
    let trial = addition.try_out()?;
    save_entry(paths, LIST, &addition.entry())?;
    note!("Added to {}:", paths.config.display());
    addition.describe()?;
    match &trial {
        Some(trial) => report::outcome(&name, trial)?,
        None if addition.signs_in() => note!("Sign in with `remora login {name}`."),
        None => note!("It is disabled until they are set. Then `remora tools` shows its tools."),
    }
    report::next_steps(&name, &before);
    Ok(ExitCode::SUCCESS)
}

async fn find_recipe(
    source: Source,
    name: &str,
    args: &Args,
    before: &Desired,
    paths: &Paths,
    inputs: &mut Inputs<'_>,
) -> anyhow::Result<Recipe> {
    let fetcher = Fetcher::new(&paths.unchecked_state()?);
    let docker = &before.settings.docker;
    let has_engine = async || !args.no_container && check_engine(docker).await.is_ok();
    let mut recipe = match source {
        Source::Package(package) => Recipe::new(Target::package(package)),
        Source::Image(image) => Recipe::new(Target::Image(image)),
        Source::Url(url) => Recipe::new(Target::Url(url)),
        Source::Listed { name, version } => {
            let listing = McpRegistry::new(&fetcher)?.server(&name, &version).await?;
            if listing.is_deprecated() {
                note!("warning: the registry says that `{name}` is deprecated");
            }
            listed::recipe(&listing.server, has_engine().await, inputs)?
        }
    };
    let Target::Package { package, runs, .. } = &mut recipe.target else { return Ok(recipe) };

    let registry = package.registry;
    let version = exact_version(&fetcher, registry, &package.name, package.version.as_deref());
    package.version = Some(version.await?);
    // The version is somebody else's text too.
    PackageName::parse(&format!("{}{}", registry.prefix(), package.requirement()))?;

    let mirror = Mirror::of(registry)?;
    let why_no_container = if args.no_container {
        "--no-container is given".into()
    } else if let Some(mirror) = &mirror {
        format!("a container would not install from {}", mirror.variable)
    } else if !has_engine().await {
        "no container engine answers".into()
    } else if args.dry_run {
        return Ok(recipe);
    } else {
        // Only the engine's own failure leads out of the container, never one of the package's.
        let progress = |line: String| note!("  {}", Escaped(&line));
        match get_base_image(docker, registry, name, &progress).await {
            Ok(()) => return Ok(recipe),
            Err(error) => format!("the engine cannot build an image: {error}"),
        }
    };
    note!(
        "It runs through {}, with your own rights and no container, because {}.",
        runner(registry),
        Escaped(&why_no_container)
    );
    if !is_installed(runner(registry)) {
        let package = if registry == Registry::PyPi { "uv" } else { "Node.js" };
        note!("warning: {} is not on your PATH; install {package}", runner(registry));
    }
    *runs = Runs::AsProcess(mirror);
    Ok(recipe)
}

fn is_installed(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

impl Addition<'_> {
    fn entry(&self) -> Value {
        self.recipe.entry(self.name)
    }

    fn signs_in(&self) -> bool {
        self.entry()["auth"]["type"] == "oauth"
    }

    /// Adds the typed arguments, and makes a reference of each secret in those or in a typed URL.
    fn take_typed(
        &mut self,
        arguments: &[String],
        is_listed: bool,
        before: &Desired,
    ) -> anyhow::Result<()> {
        // The first word of a command is taken for its program.
        let command = [&[String::new()], arguments].concat();
        let in_use: Vec<_> = before.variables.iter().map(|it| format!("${{{it}}}")).collect();
        // The variables are named after the entry.
        let prefix = variable_prefix(self.name);
        let mut typed = [json!({"name": prefix, "command": command, "in_use": in_use})];
        if let Target::Url(url) = &self.recipe.target {
            ensure!(arguments.is_empty(), "a server at a URL takes no arguments");
            if !is_listed {
                typed[0]["url"] = url.as_str().into();
            }
        }
        self.typed_secrets = ExtractedSecrets::take_from(&mut typed);
        let words = typed[0]["command"].as_array().into_iter().flatten().skip(1);
        self.recipe.arguments.extend(words.filter_map(Value::as_str).map(String::from));
        if let Some(url) = typed[0]["url"].as_str() {
            self.recipe.target = Target::Url(url.into());
        }
        for ExtractedSecret { variable, origin, .. } in &self.typed_secrets {
            let description = format!("What you gave as {}", origin.replace(&prefix, self.name));
            self.inputs.needed.push(Needed {
                variable: variable.clone(),
                description,
                is_optional: false,
            });
        }
        Ok(())
    }

    /// Starts the server, and mends the recipe by what that shows. `None` if the user must act first.
    fn try_out(&mut self) -> anyhow::Result<Option<Trial>> {
        let is_missing = |needed: &Needed| {
            let is_typed = self.typed_secrets.iter().any(|it| it.variable == needed.variable);
            !needed.is_optional && !is_typed && !report::is_set(&needed.variable)
        };
        if self.inputs.needed.iter().any(is_missing) {
            return Ok(None);
        }
        note!("Starting `{}`.", self.name);
        let trial = self.start()?;
        match &mut self.recipe.target {
            Target::Package { package, with, .. }
                if package.registry == Registry::PyPi && trial.may_need_older_sdk() =>
            {
                note!("It crashed. Trying it with `{OLDER_SDK}`, which older servers need.");
                with.push(OLDER_SDK);
                let second = self.start()?;
                if second.has_started() {
                    return Ok(Some(second));
                }
                if let Target::Package { with, .. } = &mut self.recipe.target {
                    with.clear();
                }
            }
            // An image that was only built here has an id, which no other machine could pull.
            Target::Image(image) if is_unpinned(image) => {
                if let Some(digest) = trial.digest.as_ref().filter(|it| it.contains('@')) {
                    image.clone_from(digest);
                }
            }
            Target::Url(url) if !trial.has_started() && self.inputs.needed.is_empty() => {
                let state = self.paths.unchecked_state()?;
                let wanted =
                    block_on(async { Ok(wanted_credentials(&Fetcher::new(&state), url).await) })?;
                let auth = match wanted {
                    Some(Credentials::SignIn) => json!({"type": "oauth"}),
                    Some(Credentials::Token) => {
                        json!({"type": "bearer", "token": self.inputs.token()})
                    }
                    None => return Ok(Some(trial)),
                };
                self.recipe.settings.insert("auth".into(), auth);
                if self.signs_in() {
                    return Ok(None);
                }
                return self.try_out();
            }
            _ => {}
        }
        Ok(Some(trial))
    }

    /// The variables for typed secrets are not set yet, so the trial has the values themselves.
    fn start(&self) -> anyhow::Result<Trial> {
        let mut entry = self.entry();
        for ExtractedSecret { variable, value, .. } in &self.typed_secrets {
            fill_in(&mut entry, &format!("${{{variable}}}"), value.expose());
        }
        let draft = draft_entry(self.paths, LIST, &entry)?;
        Trial::run(self.paths, &draft, self.name, entry["image"].as_str())
    }

    fn describe(&self) -> anyhow::Result<()> {
        print(&entry_as_yaml(LIST, &self.entry()))?;
        if matches!(&self.recipe.target, Target::Image(image) if is_unpinned(image)) {
            note!("warning: the image has no version; give it a tag, or pin it with `remora lock`");
        }
        if !self.inputs.left_out.is_empty() {
            note!(
                "Left out of the registry's entry: {}",
                Escaped(&self.inputs.left_out.join(", "))
            );
        }
        report::variables(&self.inputs.needed);
        Ok(())
    }
}

fn fill_in(value: &mut Value, reference: &str, secret: &str) {
    let inner: Vec<&mut Value> = match value {
        Value::String(text) => {
            *text = text.replace(reference, secret);
            return;
        }
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => return,
    };
    for value in inner {
        fill_in(value, reference, secret);
    }
}
