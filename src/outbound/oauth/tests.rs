//! When tokens are renewed and when logins end, against a mock provider, with the clock paused.
//!
//! A token's own times are on the wall clock, so these tests store tokens of the age they need.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::join_all;
use http::{Request, StatusCode};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tempfile::TempDir;
use tokio::time::{Instant, advance};

use super::discovery::{Discovered, discover};
use super::sign_in::{SignIn, Tokens};
use super::{Account, Accounts, LoginProgress, Logins, ResourceKind};
use crate::capacity::Capacity;
use crate::config::{Auth, HttpOptions, OAuth};
use crate::outbound::Outbound;
use crate::outbound::pools::Pools;
use crate::outbound::testing::{MockServer, hold_clock, silent_listener};
use crate::secret::Secret;
use crate::state::State;
use crate::store::StateFolder;

const MILLISECOND: Duration = Duration::from_millis(1);

/// A backend whose provider is configured, so that nothing is discovered.
struct Fixture {
    provider_url: String,
    options: Arc<HttpOptions>,
    state: StateFolder,
    _folder: TempDir,
}

impl Fixture {
    fn new(provider_url: String) -> Self {
        let settings = OAuth {
            account: Default::default(),
            server: "wiki".into(),
            user: None,
            client_credentials: false,
            auth_url: Some(format!("{provider_url}authorize")),
            token_url: Some(format!("{provider_url}token")),
            client_id: Some("remora".into()),
            client_secret: None,
            scopes: Vec::new(),
            fields: Default::default(),
        };
        let options =
            Arc::new(HttpOptions { auth: Auth::OAuth(settings), ..HttpOptions::default() });
        let folder = TempDir::new().unwrap();
        let state = StateFolder::at(folder.path()).unwrap();
        Self { provider_url, options, state, _folder: folder }
    }

    /// Each of these shares only the state folder with the others, as another process would.
    fn account(&self) -> Arc<Account> {
        let accounts =
            Accounts::new(&Pools::new(&Capacity::new(0)), &self.state, &State::in_memory());
        let url = self.provider_url.parse().unwrap();
        accounts.get_or_create(&url, &self.options, ResourceKind::Backend).unwrap()
    }

    /// An account whose access token, `old`, expires in `seconds` and is due a minute before that.
    async fn signed_in(&self, seconds: i64) -> Arc<Account> {
        let account = self.account();
        let Discovered { provider, scopes } =
            discover(&account.profile, account.transport()).await.unwrap();
        let expires = Timestamp::now() + SignedDuration::from_secs(seconds);
        let tokens = Some(Tokens {
            access: "old".into(),
            refresh: Some("refresh-token".into()),
            renew_at: expires - SignedDuration::from_secs(60),
            expires,
        });
        let sign_in = SignIn { tokens, ..SignIn::new(provider, "remora".into(), scopes) };
        account.vault.save(sign_in).await.unwrap();
        account
    }
}

fn grant(provider: &MockServer, access_token: &str) {
    let tokens = json!({"access_token": access_token, "token_type": "Bearer", "expires_in": 3600});
    provider.reply_with(StatusCode::OK, tokens.to_string());
}

async fn token(account: &Arc<Account>) -> String {
    account.token().await.unwrap().expose().into()
}

async fn start_login(logins: &Logins, account: &Arc<Account>) -> String {
    let redirect_uri = "http://localhost/oauth/callback".into();
    logins.start(account.clone(), redirect_uri, None).await.unwrap().id
}

#[tokio::test(start_paused = true)]
async fn a_token_is_refreshed_only_once_it_is_due() {
    let _clock = hold_clock();
    let provider = MockServer::start().await;
    grant(&provider, "new");
    let fixture = Fixture::new(provider.url());

    assert_eq!(token(&fixture.signed_in(600).await).await, "old");
    assert_eq!(provider.requests(), 0);
    assert_eq!(token(&fixture.signed_in(59).await).await, "new");
    assert_eq!(provider.requests(), 1);
}

#[tokio::test(start_paused = true)]
async fn concurrent_calls_share_one_refresh_and_other_processes_find_its_token() {
    let _clock = hold_clock();
    let provider = MockServer::start().await;
    grant(&provider, "new");
    let fixture = Fixture::new(provider.url());
    let account = fixture.signed_in(0).await;

    assert_eq!(join_all((0..10).map(|_| token(&account))).await, ["new"; 10]);
    assert_eq!(token(&fixture.account()).await, "new");
    assert_eq!(provider.requests(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_token_that_is_due_but_valid_bridges_an_outage_of_the_provider() {
    let _clock = hold_clock();
    let provider = MockServer::start().await;
    provider.reply_with(StatusCode::SERVICE_UNAVAILABLE, "");
    let fixture = Fixture::new(provider.url());

    assert_eq!(token(&fixture.signed_in(59).await).await, "old");
    assert_eq!(provider.requests(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_failed_refresh_is_not_tried_again_for_a_second() {
    let _clock = hold_clock();
    let provider = MockServer::start().await;
    provider.reply_with(StatusCode::SERVICE_UNAVAILABLE, "");
    let fixture = Fixture::new(provider.url());
    let account = fixture.signed_in(0).await;
    let expected =
        "could not get a token for wiki: the token endpoint answered 503 Service Unavailable";
    assert_eq!(account.token().await.unwrap_err().message, expected);

    grant(&provider, "new");
    advance(Duration::from_secs(1) - MILLISECOND).await;
    assert_eq!(account.token().await.unwrap_err().message, expected);
    assert_eq!(provider.requests(), 1);

    advance(MILLISECOND).await;
    assert_eq!(token(&account).await, "new");
}

#[tokio::test(start_paused = true)]
async fn after_a_new_token_is_rejected_too_a_401_causes_no_refresh_for_ten_seconds() {
    let _clock = hold_clock();
    let provider = MockServer::start().await;
    grant(&provider, "new");
    let backend = MockServer::start().await;
    backend.reply_with(StatusCode::UNAUTHORIZED, "");
    let fixture = Fixture::new(provider.url());
    fixture.signed_in(600).await;
    let outbound = Outbound::new(&fixture.state);
    let client = outbound.client(&Secret::new(backend.url()), &fixture.options).unwrap();
    let call = async || {
        let request = Request::get(backend.url()).body(Bytes::new()).unwrap();
        assert_eq!(client.send(request).await.unwrap().status(), StatusCode::UNAUTHORIZED);
    };

    call().await;
    assert_eq!((backend.requests(), provider.requests()), (2, 1));
    advance(Duration::from_secs(10) - MILLISECOND).await;
    call().await;
    assert_eq!((backend.requests(), provider.requests()), (3, 1));
    advance(MILLISECOND).await;
    call().await;
    assert_eq!((backend.requests(), provider.requests()), (5, 2));
}

#[tokio::test(start_paused = true)]
async fn a_provider_that_never_answers_fails_the_refresh_after_15_seconds_and_ends_no_sign_in() {
    let clock = hold_clock();
    let (listener, address) = silent_listener().await;
    let fixture = Fixture::new(format!("http://{address}/"));
    let account = fixture.signed_in(0).await;
    let start = Instant::now();
    // The clock is let go only once the request arrives, so that the connect timeout cannot fire.
    let read_request = async {
        let (stream, _) = listener.accept().await.unwrap();
        stream.readable().await.unwrap();
        drop(clock);
        stream
    };

    let (result, _stream) = tokio::join!(account.token(), read_request);
    assert_eq!(start.elapsed(), Duration::from_secs(15));
    assert_eq!(
        result.unwrap_err().message,
        format!("could not get a token for wiki: http://{address} did not answer within 15s")
    );
    assert!(!account.needs_login());
}

#[tokio::test(start_paused = true)]
async fn a_refresh_waits_45_seconds_for_another_process_to_release_the_lock() {
    let provider = MockServer::start().await;
    let fixture = Fixture::new(provider.url());
    let account = fixture.signed_in(0).await;
    let _lock = fixture.account().vault.lock().await.unwrap();

    let start = Instant::now();
    let error = account.token().await.unwrap_err();
    assert_eq!(start.elapsed(), Duration::from_secs(45));
    assert!(error.message.starts_with("could not get a token for wiki: cannot lock "), "{error}");
    assert_eq!(provider.requests(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_exit_waits_for_a_refresh_whose_caller_has_left() {
    let _clock = hold_clock();
    let provider = MockServer::start().await;
    grant(&provider, "new");
    let fixture = Fixture::new(provider.url());
    let other_process = fixture.signed_in(0).await;
    let accounts =
        Accounts::new(&Pools::new(&Capacity::new(0)), &fixture.state, &State::in_memory());
    let url = provider.url().parse().unwrap();
    let account = accounts.get_or_create(&url, &fixture.options, ResourceKind::Backend).unwrap();
    assert!(account.token().now_or_never().is_none());

    accounts.save_all().await;
    let saved = other_process.vault.read().unwrap().unwrap();
    assert_eq!(saved.tokens.as_ref().unwrap().access, "new");
}

#[tokio::test(start_paused = true)]
async fn a_login_can_be_finished_for_15_minutes() {
    let _clock = hold_clock();
    let provider = MockServer::start().await;
    grant(&provider, "new");
    let fixture = Fixture::new(provider.url());
    let account = fixture.account();
    let logins = Logins::default();
    let in_time = start_login(&logins, &account).await;
    let late = start_login(&logins, &account).await;

    logins.make_older(Duration::from_mins(14)).await;
    logins.finish(&format!("state={in_time}&code=1")).await.unwrap();
    assert_eq!(token(&account).await, "new");
    assert!(matches!(logins.progress(&in_time), Some(LoginProgress::Done { .. })));
    assert!(matches!(logins.progress(&late), Some(LoginProgress::Waiting)));

    logins.make_older(Duration::from_mins(1)).await;
    let error = logins.finish(&format!("state={late}&code=2")).await.unwrap_err();
    assert_eq!(error.to_string(), "this sign-in is over or unknown; start again");
    assert!(logins.progress(&late).is_none());
}

#[tokio::test(start_paused = true)]
async fn a_fifth_login_evicts_the_oldest_of_the_same_account_only() {
    let provider = MockServer::start().await;
    let fixture = Fixture::new(provider.url());
    let logins = Logins::default();
    let other_provider = MockServer::start().await;
    let other = Fixture::new(other_provider.url());
    let of_other_account = start_login(&logins, &other.account()).await;
    let account = fixture.account();
    let mut ids = Vec::new();
    for _ in 0..5 {
        logins.make_older(Duration::from_secs(1)).await;
        ids.push(start_login(&logins, &account).await);
    }

    let are_kept: Vec<_> = ids.iter().map(|id| logins.progress(id).is_some()).collect();
    assert_eq!(are_kept, [false, true, true, true, true]);
    assert!(logins.progress(&of_other_account).is_some());
}
