//! Runs each target of `/fuzz` on its seeds, which include the inputs that once made it fail.

use std::panic::catch_unwind;
use std::path::Path;

use super::{
    check_envelope, check_framing, check_mapping, check_openapi, check_select, check_yaml,
};

#[test]
fn every_seed_passes_its_target() {
    let check_seeds = |target: &str, check: fn(&[u8])| {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(target);
        for seed in std::fs::read_dir(folder).unwrap() {
            let path = seed.unwrap().path();
            let input = std::fs::read(&path).unwrap();
            assert!(catch_unwind(|| check(&input)).is_ok(), "with {}", path.display());
        }
    };
    check_seeds("envelope", check_envelope);
    check_seeds("framing", check_framing);
    check_seeds("mapping", check_mapping);
    check_seeds("openapi", check_openapi);
    check_seeds("select", check_select);
    check_seeds("yaml", check_yaml);
}
