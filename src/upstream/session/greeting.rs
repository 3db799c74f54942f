//! The two requests by which a server introduces itself: `server/discover` and `initialize`.

use std::sync::Arc;
use std::time::Duration;

use crate::protocol::{
    Abilities, CallError, ErrorKind, Json, Method, Object, Revision, clip, meta,
};
use crate::upstream::loops::asking_meta;
use crate::upstream::transport::{Channel, UpstreamReply, UpstreamRequest};

/// How long a server may ignore a request that only serves to find out which revisions it speaks.
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// What a server said about itself.
pub struct Greeting {
    pub revision: Revision,
    /// The result of `server/discover` or `initialize`.
    pub result: Object,
}

impl Greeting {
    pub fn from_initialize(reply: UpstreamReply) -> Result<Self, CallError> {
        let result = reply?.map_err(|error| {
            CallError::unsent(format!("it refused to shake hands: {}", clip(&error.message)))
                .with_kind(ErrorKind::HandshakeRefused)
        })?;
        let version = result.text("protocolVersion").unwrap_or_default();
        let Some(revision) = Revision::parse(&version) else {
            let message = format!("it speaks the unknown revision {:?}", clip(&version));
            return Err(CallError::unsent(message));
        };
        // Some servers name the modern revision here, although it has no `initialize`.
        Ok(Self { revision: revision.min(Revision::NEWEST_LEGACY), result })
    }
}

/// Sends `server/discover`. `None` means that the server answered, but is not modern.
pub async fn probe(channel: &Arc<Channel>) -> Result<Option<Greeting>, CallError> {
    let Ok(result) = request_as_gateway(channel, Method::Discover, Object::new()).await? else {
        return Ok(None);
    };
    let mut versions = result.get("supportedVersions").and_then(Json::items).unwrap_or_default();
    if !versions.any(|version| version == meta::MODERN_VERSION) {
        return Ok(None);
    }
    Ok(Some(Greeting { revision: Revision::MODERN, result }))
}

/// Sends `initialize`, asking for the pinned revision or else the newest legacy one.
pub async fn initialize(channel: &Arc<Channel>, pinned: Option<Revision>) -> UpstreamReply {
    let revision = pinned.unwrap_or(Revision::NEWEST_LEGACY);
    let params = Object::new()
        .with("protocolVersion", revision.as_str())
        .with("capabilities", client_capabilities(channel, revision))
        .with("clientInfo", meta::IMPLEMENTATION);
    request_as_gateway(channel, Method::Initialize, params).await
}

/// A request of Remora's own, to which another gateway answers with its id.
async fn request_as_gateway(
    channel: &Arc<Channel>,
    method: Method,
    params: Object,
) -> UpstreamReply {
    let request = UpstreamRequest { meta: asking_meta(), ..UpstreamRequest::new(method, params) };
    Ok(channel.conceal(channel.request(&request).await?))
}

fn client_capabilities(channel: &Channel, revision: Revision) -> Json {
    let settings = &channel.state.settings;
    // With several users, only Streamable HTTP shows which call a server's question belongs to.
    let can_route_questions = settings.has_one_user() || channel.is_streamable();
    let mut abilities = settings.abilities;
    if !can_route_questions {
        abilities = abilities.without(Abilities::QUESTIONS);
    }
    let capabilities = settings.forwarded(abilities).within(revision).to_json();
    if revision != Revision::V2025_06_18 {
        return capabilities;
    }
    // That revision has elicitation, but not yet its modes.
    let mut capabilities = capabilities.object().unwrap_or_default();
    if capabilities.has("elicitation") {
        capabilities.set("elicitation", Json::EMPTY_OBJECT);
    }
    capabilities.into()
}
