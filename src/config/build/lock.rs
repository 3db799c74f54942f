//! Reading the lockfile in a load, and applying the digests and versions that it pins.

use std::io::ErrorKind;

use super::package::are_valid_versions;
use crate::config::context::Load;
use crate::config::desired::{Container, Image, Package, Pull};
use crate::config::diagnostics::{Fault, Span, Warning};
use crate::config::lock::{LOCK_FILE, Lock, LockError, Pin};
use crate::config::source::{ConfigFile, Origin};

/// A lockfile that cannot be used is an error, since serving without it would unpin everything.
pub fn read_lock(load: &mut Load) -> Option<Lock> {
    let folder = load.files.first()?.folder.clone();
    let contents = load.recorder.read(&folder.join(LOCK_FILE));
    let parsed = match &contents {
        Ok(text) => Lock::parse(text),
        Err(error) if error.kind == ErrorKind::NotFound => return None,
        Err(error) => Err(LockError::at_start(error.to_string())),
    };
    let text = contents.unwrap_or_default();
    let file =
        load.add_file(ConfigFile { name: LOCK_FILE.into(), folder, text, origin: Origin::Lock });
    match parsed {
        Ok(lock) => Some(lock),
        Err(LockError { message, line, column }) => {
            let span = Span::new(file, line, column, 1);
            load.fail(span, format!("cannot use {LOCK_FILE}: {message}"))
        }
    }
}

/// The digest is only used while the file names the same image as when it was locked.
pub fn pin_image(load: &mut Load, pin: &Pin, container: &mut Container, span: Span) {
    let Image::Named(name) = &mut container.image else { return };
    if let Some(digest) = &pin.digest
        && pin.image.as_ref() == Some(name)
    {
        name.clone_from(digest);
        if !digest.contains('@') {
            // A bare id cannot be pulled.
            container.pull = Pull::Never;
        } else if container.pull == Pull::Always {
            // What a digest names never changes.
            container.pull = Pull::Missing;
        }
        return;
    }
    let has_unresolved_reference = name.contains("${");
    if !has_unresolved_reference {
        let fault = Fault::warning(
            Warning::StaleLock,
            span,
            format!("{LOCK_FILE} has no digest for this image"),
        );
        load.add(fault.help(
            "run `remora lock`; until then the image runs unpinned, with only its locked tools",
        ));
    }
}

/// The versions are only used while the file asks for the same packages as when it was locked.
pub fn pin_package(load: &mut Load, pin: &Pin, package: &mut Package, span: Span) {
    let wanted = package.locked_as();
    if pin.package.as_ref() == Some(&wanted) {
        if are_valid_versions(package, &pin.versions) {
            package.locked_versions.0.clone_from(&pin.versions);
        } else {
            let message = format!("{LOCK_FILE} has versions for this package that are not valid");
            load.add(
                Fault::error(span, message).help("restore it, or delete it and run `remora lock`"),
            );
        }
        return;
    }
    let is_pin_outdated = pin.package.is_some() || pin.image.is_some();
    if is_pin_outdated && !wanted.contains("${") {
        let fault = Fault::warning(
            Warning::StaleLock,
            span,
            format!("{LOCK_FILE} has no versions for this package"),
        );
        load.add(fault.help(
            "run `remora lock`; until then it is built unpinned, and has only its locked tools",
        ));
    }
}
