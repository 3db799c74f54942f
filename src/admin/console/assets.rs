//! The style sheets, the scripts and the icon, which are compiled into the binary.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use bytes::Bytes;
use http::Response;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};

use crate::admin::error::{HttpResult, internal_error, not_found};

#[derive(Hash)]
struct Asset {
    name: &'static str,
    content_type: &'static str,
    text: &'static str,
}

const ASSETS: [Asset; 6] = [
    Asset {
        name: "base.css",
        content_type: "text/css; charset=utf-8",
        text: include_str!("assets/base.css"),
    },
    Asset {
        name: "parts.css",
        content_type: "text/css; charset=utf-8",
        text: include_str!("assets/parts.css"),
    },
    Asset {
        name: "grid.css",
        content_type: "text/css; charset=utf-8",
        text: include_str!("assets/grid.css"),
    },
    Asset {
        name: "explore.js",
        content_type: "text/javascript; charset=utf-8",
        text: include_str!("assets/explore.js"),
    },
    Asset {
        name: "console.js",
        content_type: "text/javascript; charset=utf-8",
        text: include_str!("assets/console.js"),
    },
    Asset {
        name: "icon.svg",
        content_type: "image/svg+xml",
        text: include_str!("assets/icon.svg"),
    },
];

/// A hash of all assets. It is part of their URLs, so browsers can cache them without limit.
pub static ASSETS_VERSION: LazyLock<u64> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    ASSETS.hash(&mut hasher);
    hasher.finish()
});

pub fn serve(name: &str) -> HttpResult {
    let Some(asset) = ASSETS.iter().find(|asset| asset.name == name) else {
        return Err(not_found("such asset"));
    };
    Response::builder()
        .header(CONTENT_TYPE, asset.content_type)
        .header(CACHE_CONTROL, "public, max-age=31536000, immutable")
        .body(Bytes::from_static(asset.text.as_bytes()))
        .map_err(internal_error)
}
