//! A daemon's part in the shared state: moving its folder's records there, once, and noting what it
//! has seen.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use super::approval::Approval;
use super::ended_sessions::EndedSessions;
use super::folder;
use super::given::GivenSecret;
use super::grant::{GrantRecord, StoredGrant};
use super::handle::State;
use super::marks::{Marks, UserMarks};
use super::record::Record;
use super::sign_ins::{SignInRecord, carry_sign_in};
use super::valkey::Mirror;
use crate::store::{AccountNumber, StateFolder, sign_in_file, sign_in_ids};

/// Only a daemon with `shared_state` has one. Every method that reaches Valkey blocks.
pub struct Membership {
    pub state: State,
    mirror: Arc<Mirror>,
    folder: StateFolder,
}

/// How a folder's accounts relate to the fleet's.
pub trait AccountMap: Sync {
    /// The fleet's number for the same person. `None` if there is none for certain.
    fn renumber(&self, user: &str, number: AccountNumber) -> Option<AccountNumber>;

    /// The folder's account whose sign-in this is. `None` if everybody shares it.
    fn owner_of_sign_in(&self, id: &str) -> Option<(String, AccountNumber)>;
}

impl Membership {
    /// `None` for the embedded form.
    pub fn new(state: &State, folder: &StateFolder) -> Option<Self> {
        let mirror = state.mirror()?.clone();
        state.set_joining(true);
        mirror.runtime.spawn(mirror.clone().keep_saving_witness(folder.clone()));
        Some(Self { state: state.clone(), mirror, folder: folder.clone() })
    }

    /// While it is joining, whatever needs the shared state fails as if Valkey were down.
    pub fn set_joining(&self, is_joining: bool) {
        self.state.set_joining(is_joining);
    }

    /// Unlike [`State::catch_up`], it works while joining.
    pub fn catch_up(&self) -> io::Result<()> {
        self.state.wait_for(self.mirror.catch_up())
    }

    /// It changes when Valkey has lost data.
    pub fn epoch(&self) -> u64 {
        self.mirror.epoch()
    }

    pub fn is_reachable(&self) -> bool {
        self.mirror.link.is_well()
    }

    pub fn is_carried_over(&self) -> bool {
        self.mirror.witness.borrow().is_carried_over
    }

    /// Call it before the process exits.
    pub fn save(&self) {
        self.mirror.save_witness(&self.folder);
    }

    /// Each file is removed once Valkey has its record, since the copy would outlive a revocation.
    /// Where the fleet has a secret or a sign-in already, it keeps its own.
    pub fn carry_over(
        &self,
        secrets: Vec<GivenSecret>,
        accounts: &dyn AccountMap,
    ) -> io::Result<()> {
        if self.mirror.witness.borrow().left.is_some() {
            self.state.wait_for(self.come_back(&secrets))?;
            self.mirror.witness.send_modify(|witness| witness.left = None);
            self.save();
        }
        self.state.wait_for(async {
            self.carry_marks(accounts).await?;
            self.carry_grants_and_approvals(accounts).await?;
            self.carry_sign_ins(accounts).await?;
            EndedSessions::load(&self.state).carry_over(&State::in_folder(&self.folder)).await?;
            // A copy that the fleet lacks has been removed there.
            for secret in secrets.into_iter().filter(|secret| !secret.is_shared) {
                if let Some(account) = accounts.renumber(&secret.user, secret.account) {
                    let shared = GivenSecret { account, is_shared: true, ..secret };
                    self.state.records().put_if_absent(shared).await?;
                }
            }
            Ok(())
        })?;
        self.mirror.witness.send_modify(|witness| witness.is_carried_over = true);
        self.save();
        Ok(())
    }

    /// Voids whatever may have been revoked or removed here while the gateway used its folder.
    async fn come_back(&self, secrets: &[GivenSecret]) -> io::Result<()> {
        self.mirror.begin_epoch().await?;
        self.state.records::<SignInRecord>().remove_matching(|_| true).await?;
        // Each encryption gives another value.
        let kept: HashSet<_> = secrets.iter().map(|secret| &secret.value).collect();
        let is_gone = |secret: &GivenSecret| !kept.contains(&secret.value);
        self.state.records().remove_matching(is_gone).await.map(drop)
    }

    async fn carry_marks(&self, accounts: &dyn AccountMap) -> io::Result<()> {
        let stored = folder::read_all::<UserMarks>(&self.folder);
        // Nothing says whose those are.
        if stored.is_unreadable || !stored.damaged.is_empty() {
            self.mirror.note_loss().await?;
        }
        let marks = Marks::load(&self.state);
        for of_user in stored.records {
            let id = of_user.id();
            marks.carry_over(of_user, |user, number| accounts.renumber(user, number)).await?;
            folder::remove::<UserMarks>(&self.folder, &id)?;
        }
        Ok(())
    }

    async fn carry_grants_and_approvals(&self, accounts: &dyn AccountMap) -> io::Result<()> {
        for record in folder::read_all::<GrantRecord>(&self.folder).records {
            let id = record.id();
            let mut grant = StoredGrant::from(record);
            if let Some(number) = accounts.renumber(&grant.terms.user, grant.terms.account) {
                grant.terms.account = number;
                self.state.records::<GrantRecord>().put_if_absent(grant.into()).await?;
            }
            folder::remove::<GrantRecord>(&self.folder, &id)?;
        }
        for approval in folder::read_all::<Approval>(&self.folder).records {
            let (id, call) = (approval.id(), &approval.call);
            // Its digest holds the number, and each decision that of the approver.
            let mut deciders = approval.approved_by.iter();
            let is_same = |user, number| accounts.renumber(user, number) == Some(number);
            if is_same(call.user_name(), call.account)
                && deciders
                    .all(|it| it.user.as_deref().is_none_or(|user| is_same(user, it.account)))
            {
                self.state.records().put_if_absent(approval).await?;
            }
            folder::remove::<Approval>(&self.folder, &id)?;
        }
        Ok(())
    }

    async fn carry_sign_ins(&self, accounts: &dyn AccountMap) -> io::Result<()> {
        for id in sign_in_ids(&self.folder)? {
            let owner = accounts.owner_of_sign_in(&id);
            // Its id is a digest of the number, among other things.
            let keeps_number =
                |(user, number): &(String, _)| accounts.renumber(user, *number) == Some(*number);
            if owner.as_ref().is_none_or(keeps_number) {
                carry_sign_in(&self.state, &self.folder, id, owner).await?;
            } else {
                self.folder.discard(&sign_in_file(&id))?;
            }
        }
        Ok(())
    }
}
