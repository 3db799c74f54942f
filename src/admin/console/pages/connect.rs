//! The page that shows how to set up each MCP client.

use askama::Template;
use clap::ValueEnum;

use crate::admin::console::context::RequestContext;
use crate::admin::console::format::RichText;
use crate::admin::console::layout::Layout;
use crate::admin::console::render::render;
use crate::admin::error::HttpResult;
use crate::clients::{ClientAuth, ClientSetup, ClientTransport, McpClient};
use crate::http::Params;
use crate::table::SEARCH_ENDPOINT;

#[derive(Template)]
#[template(path = "connect.html")]
struct ConnectPage<'a> {
    layout: &'a Layout,
    query: &'a Params,
    servers: Vec<&'a str>,
    clients: ClientSetups<'a>,
}

/// A tab for each client, and the set-up of the one that is selected.
#[derive(Template)]
#[template(path = "parts/client_setups.html")]
pub struct ClientSetups<'a> {
    query: &'a Params,
    tabs: Vec<ClientTab>,
    setup: ClientSetup,
    notes: Vec<RichText>,
    /// For clients that have no tab.
    http_url: Option<String>,
    auth: ClientAuth,
}

struct ClientTab {
    name: String,
    title: &'static str,
    is_selected: bool,
}

pub fn show(cx: &RequestContext) -> HttpResult {
    let server = cx.query.get_non_empty("server");
    if let Some(name) = server
        && name != SEARCH_ENDPOINT
    {
        cx.visible_group(name)?;
    }
    render(&ConnectPage {
        layout: &cx.layout,
        query: &cx.query,
        servers: cx.visible_server_names(),
        clients: ClientSetups::new(cx, server),
    })
}

impl<'a> ClientSetups<'a> {
    pub fn new(cx: &'a RequestContext, server: Option<&str>) -> Self {
        let client =
            McpClient::from_str(cx.query.get("client"), false).unwrap_or(McpClient::ClaudeCode);
        let transport = cx.admin.client_transport(cx.headers, server);
        let setup = client.setup(server, &transport);
        Self {
            query: &cx.query,
            tabs: client_tabs(client),
            notes: setup.notes.iter().map(|note| RichText::sentence(note)).collect(),
            setup,
            http_url: match &transport {
                ClientTransport::Http { url, .. } => Some(url.clone()),
                ClientTransport::Stdio { .. } => None,
            },
            auth: transport.auth(),
        }
    }
}

fn client_tabs(selected: McpClient) -> Vec<ClientTab> {
    let tab = |client: &McpClient| {
        Some(ClientTab {
            name: client.to_possible_value()?.get_name().into(),
            title: client.title(),
            is_selected: *client == selected,
        })
    };
    McpClient::value_variants().iter().filter_map(tab).collect()
}
