//! What the OAuth server's endpoints share.

use std::sync::Arc;

use super::client_document::ClientDocuments;
use crate::identity::OwnTokens;
use crate::outbound::Outbound;
use crate::secret::Signer;
use crate::state::{Codes, Grants, Marks};
use crate::store::StateFolder;
use crate::table::TableHandle;

pub struct Issuer {
    pub tokens: Arc<OwnTokens>,
    pub(super) codes: Codes,
    pub(super) marks: Marks,
    pub(super) documents: ClientDocuments,
    pub(super) tables: Arc<TableHandle>,
}

impl Issuer {
    pub fn new(
        state: &StateFolder,
        tables: Arc<TableHandle>,
        grants: Grants,
        marks: Marks,
        outbound: &Outbound,
    ) -> Arc<Self> {
        Arc::new(Self {
            codes: Codes::new(&grants.state),
            tokens: Arc::new(OwnTokens { signer: Signer::new(state), grants }),
            marks,
            documents: ClientDocuments::new(outbound),
            tables,
        })
    }

    pub fn grants(&self) -> &Grants {
        &self.tokens.grants
    }
}
