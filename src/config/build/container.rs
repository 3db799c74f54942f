//! The settings of a server that runs in a container.

use super::http::conceal_url;
use super::scope::Scope;
use crate::config::fault::Fault;
use crate::config::format::{BuildEntry, List, SHELL_SIGNS, ServerEntry, Template, Text, value_of};
use crate::config::yaml::Node;
use crate::config::{BuildContext, Container, ContainerHttp, Image, Registry};
use crate::secret::Secret;
use crate::secret::secret_arguments;

/// The keys that say where an image comes from.
pub const SOURCES: [&str; 3] = ["image", "build", "package"];

pub fn build(scope: &mut Scope, entry: &ServerEntry, speaks_http: bool) -> Option<Container> {
    let node = &entry.node;
    for (key, what) in [("volumes", "a mount"), ("cap_add", "an added capability")] {
        if node.get(key).is_some_and(|list| !list.is_empty()) {
            scope.load.only_in_files(node.span_of(key), what);
        }
    }
    if value_of(&entry.cpus) == Some(0.0) {
        scope.load.error(node.span_of("cpus"), "`cpus` should be above zero");
    }
    let network = entry.network.as_ref().map(|name| scope.text(name));
    // The engine also takes the start of a network's id for its name.
    let is_foreign = |name: &str| {
        name.eq_ignore_ascii_case("host")
            || name.contains(':')
            || name.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    if network.as_ref().is_some_and(|name| is_foreign(name.trim())) {
        let what =
            "the network of the host or of another container, or what could be a network's id";
        scope.load.only_in_files(node.span_of("network"), what);
    }
    let (image, http) = (image(scope, entry), speaks_http.then(|| http(scope, entry)));
    Some(Container {
        pull: value_of(&entry.pull).unwrap_or_default(),
        entrypoint: command(scope, entry, "entrypoint", &entry.entrypoint),
        command: command(scope, entry, "command", &entry.command),
        working_dir: entry.working_dir.as_ref().map(|folder| scope.text(folder)),
        // One HTTP container serves all its users.
        env: scope.variables(&entry.env, !speaks_http),
        network,
        volumes: entry.volumes.iter().flatten().map(|mount| volume(scope, mount)).collect(),
        extra_hosts: entry
            .extra_hosts
            .iter()
            .flatten()
            .map(|pair| extra_host(scope, pair))
            .collect(),
        user: entry.user.as_ref().map(|user| scope.text(user)),
        memory: value_of(&entry.memory).map(|memory| memory.0),
        cpus: value_of(&entry.cpus),
        read_only: value_of(&entry.read_only).unwrap_or(false),
        cap_add: entry.cap_add.iter().flatten().map(|name| name.to_uppercase()).collect(),
        image: image?,
        http: http.map_or(Some(None), |built| built.map(Some))?,
    })
}

/// A list of words, or one line that is split at its spaces.
pub fn command(
    scope: &mut Scope,
    entry: &ServerEntry,
    key: &str,
    list: &Option<List<Template>>,
) -> Option<Vec<Secret>> {
    let list = list.as_ref()?;
    let mut words = list.to_vec();
    if let (Some(_), [line]) = (entry.node.get(key).and_then(Node::text), &**list) {
        if line.contains(SHELL_SIGNS) {
            let fault = Fault::error(
                line.span,
                format!("no shell reads `{key}`, so quotes and operators mean nothing"),
            );
            scope.load.add(fault.help("write it as a list, such as `[sh, -c, \"…\"]`"));
        }
        words = line
            .split_whitespace()
            .map(|word| Text { text: word.into(), span: line.span })
            .collect();
    }
    let words: Vec<String> = words.iter().map(|word| scope.expand(word).text).collect();
    for (_, secret) in secret_arguments(&words) {
        scope.conceal(secret);
    }
    words.iter().for_each(|word| conceal_url(scope, word, false));
    Some(words.into_iter().map(Secret::new).collect())
}

fn image(scope: &mut Scope, entry: &ServerEntry) -> Option<Image> {
    if let Some(second) = SOURCES.into_iter().filter(|key| entry.node.has(key)).nth(1) {
        return scope
            .load
            .fail(entry.node.span_of(second), "give only one of `image`, `build` and `package`");
    }
    if entry.base_image.is_some() && !entry.node.has("package") {
        scope
            .load
            .error(entry.node.span_of("base_image"), "`base_image` only applies to `package`");
    }
    match (&entry.image, &entry.build) {
        (Some(name), _) => Some(Image::Named(image_name(scope, name))),
        (_, Some(build)) => Some(built(scope, build)),
        _ => package(scope, entry.package.as_ref()?, entry.base_image.as_ref()),
    }
}

fn image_name(scope: &mut Scope, written: &Template) -> String {
    let name = scope.shown(written);
    let is_valid = name.text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !name.text.contains("://")
        && name.text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c));
    scope.require(
        is_valid,
        &name,
        written.span,
        "an image is named like `registry.example.com/owner/name:tag`",
    );
    name.text
}

fn built(scope: &mut Scope, entry: &BuildEntry) -> Image {
    let span = entry.context.span;
    let place = scope.expand(&entry.context).text;
    let context =
        if ["https://", "http://", "git://", "git@"].iter().any(|start| place.starts_with(start)) {
            conceal_url(scope, &place, false);
            BuildContext::Git(Secret::new(place))
        } else {
            scope.load.only_in_files(span, "a folder on the host");
            BuildContext::Folder(scope.load.path(span, &place))
        };
    let dockerfile = entry.dockerfile.as_ref().map(|path| scope.text(path));
    Image::Build { context, dockerfile, args: scope.variables(&entry.args, false) }
}

fn package(scope: &mut Scope, written: &Template, base: Option<&Template>) -> Option<Image> {
    let package = scope.shown(written);
    let parsed = parse_package(&package.text);
    let message = "`package` should be `npm:NAME@VERSION` or `pypi:NAME==VERSION`";
    scope.require(parsed.is_some(), &package, written.span, message);
    if let Some((_, _, None)) = parsed {
        let fault = Fault::warning(written.span, "this package has no version");
        scope.load.add(fault.help("pin one, or two machines may run different code"));
    }
    let (registry, name, version) = parsed.unwrap_or((Registry::Npm, &package.text, None));
    let base = base.map(|name| image_name(scope, name));
    Some(Image::Package { registry, name: name.into(), version: version.map(String::from), base })
}

/// Both parts end up in a Dockerfile, so only their registries' own characters pass.
fn parse_package(text: &str) -> Option<(Registry, &str, Option<&str>)> {
    let (registry, rest, halves, extra) = match text.split_once(':')? {
        ("npm", rest) => {
            (Registry::Npm, rest, rest.rsplit_once('@').filter(|(name, _)| !name.is_empty()), "@/")
        }
        ("pypi", rest) => (Registry::PyPi, rest, rest.split_once("=="), "[],"),
        _ => return None,
    };
    let (name, version) = halves.map_or((rest, None), |(name, version)| (name, Some(version)));
    let is_word = |word: &str, extra: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '@')
            && word
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c) || extra.contains(c))
    };
    (is_word(name, extra) && version.is_none_or(|version| is_word(version, "+!")))
        .then_some((registry, name, version))
}

fn http(scope: &mut Scope, entry: &ServerEntry) -> Option<ContainerHttp> {
    let mut path = |written: &Template| {
        let path = scope.shown(written);
        let is_valid = !path.text.contains("://") && !path.text.contains(char::is_whitespace);
        scope.require(is_valid, &path, written.span, "this should be a path, such as /mcp");
        format!("/{}", path.text.trim_start_matches('/'))
    };
    let (endpoint, health_check) =
        (entry.path.as_ref().map(&mut path), entry.health_check.as_ref().map(&mut path));
    let port = match value_of(&entry.port) {
        Some(port) => port.get(),
        // Its reference found nothing, which has been reported.
        None if entry.node.has("port") => 0,
        None => return scope.load.missing(&entry.node, "port", "a container that speaks HTTP"),
    };
    Some(ContainerHttp { port, path: endpoint.unwrap_or_else(|| "/mcp".into()), health_check })
}

fn volume(scope: &mut Scope, written: &Template) -> String {
    let mount = scope.shown(written);
    let parts: Vec<&str> = mount.text.split(':').collect();
    let is_valid = match parts[..] {
        [target] => target.starts_with('/'),
        [source, target] | [source, target, _] => !source.is_empty() && target.starts_with('/'),
        _ => false,
    };
    scope.require(
        is_valid,
        &mount,
        written.span,
        "a volume is `SOURCE:/TARGET`, with an optional `:ro`",
    );
    let Some((source, rest)) = mount.text.split_once(':') else { return mount.text };
    let home = source
        .strip_prefix('~')
        .and_then(|rest| Some(dirs::home_dir()?.join(rest.trim_start_matches('/'))));
    match home.or_else(|| source.starts_with('.').then(|| scope.load.path(written.span, source))) {
        Some(path) => format!("{}:{rest}", path.display()),
        None => mount.text,
    }
}

fn extra_host(scope: &mut Scope, written: &Template) -> String {
    let pair = scope.shown(written);
    let text = pair.text.replacen('=', ":", 1);
    let is_valid = text.split_once(':').is_some_and(|(host, address)| {
        !host.is_empty()
            && (address == "host-gateway"
                || address.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok())
    });
    scope.require(
        is_valid,
        &pair,
        written.span,
        "an extra host is `NAME:ADDRESS` or `NAME:host-gateway`",
    );
    text
}
