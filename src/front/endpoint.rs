//! The paths of the MCP endpoints.

use percent_encoding::utf8_percent_encode;

use crate::config::Settings;
use crate::http::{public_prefix, sse_prefix};
use crate::util::COMPONENT;

const SSE_PATH: &str = "/sse";
pub const MESSAGE_PATH: &str = "/message";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Route {
    /// `/mcp`, or what `http_path` says.
    Streamable,
    /// `/sse`
    SseStream,
    /// `/message`
    SseMessage,
}

impl Route {
    /// The path at which a client connects. For `/message` that is the stream's.
    pub(super) fn path(self, settings: &Settings) -> &str {
        match self {
            Self::Streamable => &settings.http_path,
            Self::SseStream | Self::SseMessage => SSE_PATH,
        }
    }
}

/// An MCP endpoint, such as `/mcp` or `/sse/github`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Endpoint<'a> {
    pub(super) route: Route,
    /// The name that follows the route, which need not be that of any server.
    pub server: Option<&'a str>,
}

impl<'a> Endpoint<'a> {
    /// A proxy may or may not strip the prefix under which it publishes the gateway, so both work.
    pub fn find(settings: &Settings, path: &'a str) -> Option<Self> {
        let find_under = |prefix| Self::find_unprefixed(settings, path.strip_prefix(prefix)?);
        Self::find_unprefixed(settings, path)
            .or_else(|| find_under(sse_prefix(settings)))
            .or_else(|| find_under(public_prefix(settings)))
    }

    fn find_unprefixed(settings: &Settings, path: &'a str) -> Option<Self> {
        Self::match_route(Route::Streamable, &settings.http_path, path)
            .or_else(|| Self::match_route(Route::SseStream, SSE_PATH, path))
            .or_else(|| Self::match_route(Route::SseMessage, MESSAGE_PATH, path))
    }

    fn match_route(route: Route, route_path: &str, path: &'a str) -> Option<Self> {
        let server = match path.strip_prefix(route_path)?.trim_end_matches('/') {
            "" => None,
            rest => Some(rest.strip_prefix('/')?),
        };
        Some(Self { route, server })
    }

    /// The path that a client is configured with.
    pub(super) fn connect_path(self, settings: &Settings) -> String {
        let route_path = self.route.path(settings);
        match self.server {
            Some(server) => format!("{route_path}/{}", utf8_percent_encode(server, COMPONENT)),
            None => route_path.into(),
        }
    }
}
