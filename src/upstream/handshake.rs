//! Finding out which transport and revision a server speaks.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::channel::{Channel, Request, Wire};
use super::connection::Connection;
use super::instance::Instance;
use super::mux::Reply;
use super::{legacy_sse, streamable};
use crate::outbound::Client;
use crate::protocol::{
    Abilities, CallError, Json, Message, Method, Object, Revision, clip, code, meta,
};

/// How long a server may ignore the probe before it is greeted the old way.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// Some servers hold back the head of their own stream until they have something to say.
const STREAM_TIMEOUT: Duration = Duration::from_millis(250);

/// What a server said about itself, and in which revision.
pub struct Greeting {
    pub revision: Revision,
    pub about: Object,
}

async fn probe(channel: &Arc<Channel>) -> Result<Option<Greeting>, CallError> {
    let about = channel.request(&Request::new(Method::Discover, Object::new())).await?.ok();
    let is_modern = |about: &Object| {
        let versions = about.get("supportedVersions").and_then(Json::items);
        versions.is_some_and(|versions| versions.contains(&meta::MODERN_VERSION))
    };
    Ok(about.filter(is_modern).map(|about| Greeting { revision: Revision::MODERN, about }))
}

async fn initialize(channel: &Arc<Channel>, pinned: Option<Revision>) -> Reply {
    let revision = pinned.unwrap_or(Revision::NEWEST_LEGACY);
    let instance = &channel.instance;
    // Only a reply's own stream tells which of several users a question is for.
    let can_ask = instance.is_dedicated() || matches!(channel.wire, Wire::Streamable(_));
    let abilities = if can_ask { instance.abilities } else { Abilities::NONE };
    let mut capabilities = instance.site.forwarded(abilities).within(revision).to_json();
    if revision == Revision::V2025_06_18 {
        let mut modeless = capabilities.object().unwrap_or_default();
        if modeless.has("elicitation") {
            modeless.set("elicitation", Json::EMPTY_OBJECT);
        }
        capabilities = modeless.into();
    }
    let params = Object::new()
        .with("protocolVersion", revision.as_str())
        .with("capabilities", capabilities)
        .with("clientInfo", meta::IMPLEMENTATION);
    channel.request(&Request::new(Method::Initialize, params)).await
}

fn legacy_greeting(reply: Reply) -> Result<Greeting, CallError> {
    let about = reply?.map_err(|error| {
        CallError::unsent(format!("it refused to shake hands: {}", clip(&error.message)))
    })?;
    let named = about.text("protocolVersion").unwrap_or_default();
    let unknown =
        || CallError::unsent(format!("it speaks the unknown revision {:?}", clip(&named)));
    // Some servers name their newest revision even here.
    let revision = Revision::parse(&named).ok_or_else(unknown)?.min(Revision::NEWEST_LEGACY);
    Ok(Greeting { revision, about })
}

fn not_modern() -> CallError {
    CallError::unsent(format!(
        "it does not speak {}; change its `protocol_version`",
        Revision::MODERN
    ))
}

async fn conclude(connection: &mut Connection, greeting: Greeting) -> Result<(), CallError> {
    let channel = connection.channel.clone();
    let is_modern = greeting.revision.is_modern();
    connection.greeted(greeting);
    if is_modern {
        return Ok(());
    }
    channel
        .send(Message::Notification { method: Method::Initialized, params: Object::new() })
        .await?;
    let (opened, is_open) = oneshot::channel();
    let listening = channel.clone();
    channel.spawn(async move {
        if let Wire::Streamable(http) = &listening.wire {
            http.listen(&listening, opened).await;
        }
    });
    timeout(STREAM_TIMEOUT, is_open).await.ok();
    Ok(())
}

/// `pinned` skips the detection.
pub async fn over_pipes(
    connection: &mut Connection,
    pinned: Option<Revision>,
) -> Result<(), CallError> {
    let channel = &connection.channel;
    let greeting = match pinned {
        Some(Revision::MODERN) => probe(channel).await?.ok_or_else(not_modern)?,
        Some(_) => legacy_greeting(initialize(channel, pinned).await)?,
        None => detect(channel).await?,
    };
    conclude(connection, greeting).await
}

async fn detect(channel: &Arc<Channel>) -> Result<Greeting, CallError> {
    let mut probing = pin!(probe(channel));
    let mut greeting = pin!(initialize(channel, None));
    let reply = tokio::select! {
        verdict = &mut probing => match verdict? {
            Some(modern) => return Ok(modern),
            None => return legacy_greeting(greeting.await),
        },
        // The probe stays open meanwhile: the server may only be slow to start.
        reply = async { sleep(PROBE_TIMEOUT).await; (&mut greeting).await } => reply,
    };
    match reply {
        Ok(Err(error)) if error.code == code::UNSUPPORTED_VERSION => {
            probe(channel).await?.ok_or_else(not_modern)
        }
        reply => legacy_greeting(reply),
    }
}

pub async fn over_http(
    client: &Client,
    instance: &Arc<Instance>,
    pinned: Option<Revision>,
) -> Result<Connection, CallError> {
    let mut connection = Connection::new(streamable::open(client, instance), Some(client));
    let modern = match pinned {
        Some(Revision::MODERN) => {
            Some(probe_http(&connection.channel).await?.ok_or_else(not_modern)?)
        }
        Some(_) => None,
        None => {
            timeout(PROBE_TIMEOUT * 5, probe_http(&connection.channel)).await.unwrap_or(Ok(None))?
        }
    };
    let _opening = instance.opening.lock().await;
    let greeting = match modern {
        Some(greeting) => greeting,
        None => match initialize(&connection.channel, pinned).await {
            Err(error) if !is_a_no(&error) => return Err(error),
            greeted @ Ok(Ok(_)) => legacy_greeting(greeted)?,
            refused => match timeout(PROBE_TIMEOUT * 5, legacy_sse::open(client, instance)).await {
                Ok(Ok(channel)) => {
                    connection = Connection::new(channel, Some(client));
                    legacy_greeting(initialize(&connection.channel, pinned).await)?
                }
                _ => legacy_greeting(refused)?,
            },
        },
    };
    conclude(&mut connection, greeting).await?;
    Ok(connection)
}

async fn probe_http(channel: &Arc<Channel>) -> Result<Option<Greeting>, CallError> {
    let crashed = |error: &CallError| error.status == Some(500);
    let verdict = match probe(channel).await {
        // Once may be chance. Twice is how this server takes an unknown method.
        Err(error) if crashed(&error) => probe(channel).await,
        verdict => verdict,
    };
    match verdict {
        Err(error) if crashed(&error) || is_a_no(&error) => Ok(None),
        verdict => verdict,
    }
}

/// Whether the server was reached and would not have a request of this kind.
fn is_a_no(error: &CallError) -> bool {
    let status = error.status.and_then(|status| StatusCode::from_u16(status).ok());
    status.is_some_and(|status| !streamable::decides_nothing(status))
}

/// Whether a modern server offers clients of the older revisions something more.
pub async fn has_richer_past(modern: &Connection) -> bool {
    let Some(client) = &modern.client else { return false };
    let legacy = Connection::new(streamable::open(client, &modern.channel.instance), None);
    let reply = timeout(PROBE_TIMEOUT, initialize(&legacy.channel, None)).await;
    let Ok(Ok(greeting)) = reply.map(legacy_greeting) else { return false };
    legacy.take_leave().await;
    let (old, new) =
        (greeting.about.object("capabilities").unwrap_or_default(), &modern.capabilities);
    let subscribes =
        |all: &Object| all.object("resources").is_some_and(|it| it.is_true("subscribe"));
    subscribes(&old) && !subscribes(new)
        || ["logging", "completions"].iter().any(|name| old.has(name) && !new.has(name))
}
