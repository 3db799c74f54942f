//! The rules for whose account is whose, with the time passed in.

use jiff::{SignedDuration, Timestamp};

use super::{AccountChange, Accounts, Credential, ListedUser, ManagedKey, Roster};
use crate::store::{AccountNumber, StateFolder};

const DAY: SignedDuration = SignedDuration::from_hours(24);

/// A daemon's accounts, and its clock.
struct Daemon {
    accounts: Accounts,
    now: Timestamp,
}

/// A hand-written `ann`. A key is `VALUE`, `$REFERENCE=VALUE`, or `$REFERENCE` if that is missing.
fn ann(keys: &[&str]) -> Roster {
    let credential = |key: &&str| match key.split_once('=') {
        Some((reference, value)) => Credential::key(reference, Some(value)),
        None if key.starts_with('$') => Credential::key(key, None),
        None => Credential::key(key, Some(key)),
    };
    let credentials = keys.iter().map(credential).collect();
    let user = ListedUser { name: "ann".into(), managed: false, credentials };
    Roster { users: vec![user], ..Roster::default() }
}

/// A managed `ann`, with a key that was issued to account 0.
fn managed_ann() -> Roster {
    let mut roster = with_issued_key(ann(&[]));
    roster.users[0].managed = true;
    roster
}

fn with_issued_key(roster: Roster) -> Roster {
    let credential = Credential::key("", Some("issued"));
    let key = ManagedKey {
        user: "ann".into(),
        account: AccountNumber::ZERO,
        name: "k".into(),
        credential,
    };
    Roster { keys: vec![key], ..roster }
}

impl Daemon {
    fn start(roster: Roster) -> Self {
        let mut daemon = Self { accounts: Accounts::default(), now: Timestamp::UNIX_EPOCH + DAY };
        daemon.apply(roster);
        daemon
    }

    /// Returns the number of the account that `ann` then has.
    fn apply(&mut self, roster: Roster) -> u32 {
        self.accounts.assign(roster, self.now);
        self.accounts.close_bare_names(true);
        self.accounts.forget_erased();
        self.accounts.of("ann").number.0
    }

    fn restart(&mut self, roster: Roster) -> u32 {
        let folder = tempfile::tempdir().unwrap();
        let state = StateFolder::at(folder.path()).unwrap();
        self.accounts.save(&state).unwrap();
        let text = std::fs::read_to_string(state.path("accounts.json")).unwrap();
        self.accounts = Accounts::from_file(Ok(text.into()));
        self.apply(roster)
    }

    fn suspended(&self) -> Vec<u32> {
        self.accounts.suspended().iter().map(|account| account.account.0).collect()
    }
}

#[test]
fn at_a_start_a_user_keeps_their_account_only_by_what_they_share_with_it() {
    let cases: [(&[&str], &[&str], bool); 9] = [
        (&["a", "b"], &["b", "c"], true),
        (&["a"], &["$K=a"], true),
        (&[], &[], true),
        (&["$K=a"], &["$K"], true),
        (&["$K"], &["$K=a"], true),
        (&["a"], &["b"], false),
        (&["$K=a"], &["$K=b"], false),
        (&[], &["a"], false),
        (&["a"], &[], false),
    ];
    for (before, after, is_same) in cases {
        let mut daemon = Daemon::start(ann(before));
        assert_eq!(daemon.restart(ann(after)) == 0, is_same, "{before:?} {after:?}");
        assert_eq!(daemon.suspended().is_empty(), is_same);
    }
}

#[test]
fn a_key_that_is_replaced_in_one_edit_is_a_rotation_and_the_old_one_stops_counting() {
    let mut daemon = Daemon::start(ann(&["a"]));
    assert_eq!(daemon.apply(ann(&["b"])), 0);
    daemon.apply(Roster::default());
    assert_eq!(daemon.apply(ann(&["a"])), 1);
    assert_eq!(daemon.apply(ann(&["b"])), 0);
    assert_eq!(daemon.suspended(), [1]);
}

#[test]
fn a_user_with_nothing_to_show_does_not_regain_an_account() {
    for keys in [&[][..], &["$K"]] {
        let mut daemon = Daemon::start(ann(keys));
        daemon.apply(Roster::default());
        assert_eq!(daemon.apply(ann(keys)), 1);
    }
}

#[test]
fn a_missing_secret_decides_nothing() {
    let mut daemon = Daemon::start(ann(&["$K=a"]));
    daemon.restart(ann(&["$OTHER"]));
    assert!(daemon.accounts.of("ann").is_temporary() && daemon.suspended().is_empty());
    assert_eq!(daemon.apply(ann(&["$OTHER=a"])), 0);

    // The value from before it went missing still tells a newcomer.
    assert_eq!(daemon.restart(ann(&["$OTHER"])), 0);
    assert_eq!(daemon.restart(ann(&["$OTHER=b"])), 1);
}

#[test]
fn an_account_is_erased_thirty_days_after_its_user_left() {
    for (away, number) in [(30 * DAY - SignedDuration::from_secs(1), 0), (30 * DAY, 1)] {
        let mut daemon = Daemon::start(ann(&["a"]));
        daemon.now += 100 * DAY;
        daemon.apply(Roster::default());
        daemon.now += away;
        daemon.restart(Roster::default());
        assert_eq!(daemon.accounts.is_taken("ann"), number == 0);
        assert_eq!(daemon.apply(ann(&["a"])), number);
    }
}

#[test]
fn a_displaced_managed_user_gets_their_account_back() {
    let mut daemon = Daemon::start(managed_ann());
    assert_eq!(daemon.apply(with_issued_key(ann(&["a"]))), 1);
    assert_eq!(daemon.apply(managed_ann()), 0);
    // Moved to a hand-written file with their key, and back.
    assert_eq!(daemon.apply(with_issued_key(ann(&["issued"]))), 0);
    assert_eq!(daemon.apply(managed_ann()), 0);
}

#[test]
fn a_managed_user_is_not_taken_for_a_hand_written_one_by_the_keys_issued_to_that() {
    let mut daemon = Daemon::start(with_issued_key(ann(&["a"])));
    assert_eq!(daemon.apply(managed_ann()), 1);
}

#[test]
fn an_unusable_managed_file_suspends_nobody_and_postpones_the_upgrade() {
    let unusable = || Roster { lacks_managed_file: true, ..Roster::default() };
    let mut daemon = Daemon::start(unusable());
    let mut keyless = ann(&[]);
    keyless.users[0].managed = true;
    assert_eq!(daemon.apply(keyless), 0);
    daemon.restart(unusable());
    assert!(daemon.suspended().is_empty());
}

#[test]
fn what_was_stored_for_an_absent_name_before_the_upgrade_goes_to_no_newcomer() {
    assert_eq!(Daemon::start(Roster::default()).apply(ann(&["a"])), 1);
    let mut daemon = Daemon::start(with_issued_key(Roster::default()));
    assert_eq!(daemon.apply(with_issued_key(ann(&["a"]))), 1);
    assert_eq!(daemon.suspended(), [0]);
}

#[test]
fn a_restored_account_stays_restored() {
    let mut daemon = Daemon::start(ann(&["a"]));
    assert_eq!(daemon.restart(ann(&["b"])), 1);
    let restore = AccountChange::Restore(AccountNumber::ZERO);
    daemon.accounts.change("ann", &restore, daemon.now).unwrap();
    assert_eq!(daemon.apply(ann(&["b"])), 0);
    daemon.apply(Roster::default());
    assert_eq!(daemon.restart(ann(&["b"])), 0);
    assert!(daemon.accounts.change("ann", &restore, daemon.now).is_err());
}

#[test]
fn a_token_is_only_good_for_its_account_even_within_one_second() {
    let mut daemon = Daemon::start(ann(&["a"]));
    let mut issued = Vec::new();
    for key in ["b", "c", "d"] {
        let account = daemon.accounts.of("ann");
        assert!(!issued.iter().any(|&earlier| account.owns_token(earlier)));
        issued.push(account.issue_time(daemon.now).as_second());
        assert!(account.owns_token(issued[issued.len() - 1]));
        daemon.apply(Roster::default());
        daemon.apply(ann(&[key]));
    }
}

#[test]
fn the_first_format_is_read() {
    let text = r#"{"version": 1, "first_number": 1, "names": {"ann": {
        "holder": 2, "since": "1970-01-01T00:00:07Z", "erased": [1],
        "accounts": [{"number": 2, "managed": false, "suspended": "1970-01-01T00:00:09Z",
            "sign_ins": [], "credentials": [{"written": "", "value":
            "ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb"}]}]}}}"#;
    let accounts = Accounts::from_file(Ok(text.into()));
    let mut daemon = Daemon { accounts, now: Timestamp::UNIX_EPOCH + DAY };
    assert_eq!(daemon.apply(ann(&["a"])), 2);
    assert!(daemon.accounts.of("ann").owns_token(7) && !daemon.accounts.of("ann").owns_token(6));
}
