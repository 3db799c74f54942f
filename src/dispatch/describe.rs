//! What the gateway answers from the table: who it is, and its lists.

use super::caller::Caller;
use super::connect::hints;
use super::failure::Failure;
use super::gateway::Gateway;
use super::request::CallerRequest;
use super::search;
use crate::protocol::{Feature, Json, Listing, Object, Revision, RpcError, apps, meta, tasks};
use crate::table::Scope;
use crate::upstream::{AskingGateway, Gateways};

impl Caller {
    /// Whether the caller's route has this feature. A single server's route has what that server
    /// has, or everything while that is not known yet.
    pub(super) fn offers(&self, feature: Feature) -> bool {
        let Scope::Server(name) = &self.scope else {
            return self.scope == Scope::All || feature == Feature::Tools;
        };
        let Some(group) = self.table.groups.get(name) else { return feature == Feature::Tools };
        match group.catalog(self.user()) {
            Some(catalog) => catalog.capabilities.has(feature.capability()),
            None if feature == Feature::Tools || group.upstream(self.user()).is_some() => true,
            None => {
                group.server.as_ref().is_some_and(|server| server.launch().is_some())
                    && self.table.awaits_secret(&self.principal, group)
            }
        }
    }

    fn capabilities(&self, revision: Revision) -> Object {
        let mut capabilities = Object::new().with("logging", Json::EMPTY_OBJECT);
        for feature in Feature::ALL.into_iter().filter(|&feature| self.offers(feature)) {
            let mut capability = Object::new().with("listChanged", Json::TRUE);
            if feature == Feature::Resources {
                capability.set("subscribe", Json::TRUE);
            }
            capabilities.set(feature.capability(), capability);
            if feature != Feature::Tools && revision >= Revision::V2025_03_26 {
                capabilities.set("completions", Json::EMPTY_OBJECT);
            }
        }
        let extensions = self.extensions(revision);
        if !extensions.is_empty() {
            capabilities.set("extensions", extensions);
        }
        capabilities
    }

    /// Those of the extensions that Remora carries which the caller's route has.
    fn extensions(&self, revision: Revision) -> Object {
        let mut extensions = Object::new();
        // A server need not declare this one.
        let has_app = self.reachable_groups().any(|group| group.has_app_for(&self.principal));
        if self.scope != Scope::Search && (has_app || self.has_server_with(apps::EXTENSION)) {
            extensions.set(apps::EXTENSION, Json::EMPTY_OBJECT);
        }
        if revision.is_modern() && self.has_server_with(tasks::EXTENSION) {
            extensions.set(tasks::EXTENSION, Json::EMPTY_OBJECT);
        }
        extensions
    }

    /// Whether one of their servers declares this extension.
    fn has_server_with(&self, extension: &str) -> bool {
        let catalogs = self.reachable_groups().filter_map(|group| group.catalog(self.user()));
        let mut declared = catalogs.filter_map(|catalog| catalog.capabilities.object("extensions"));
        declared.any(|extensions| extensions.has(extension))
    }

    fn instructions(&self) -> Option<String> {
        let mut parts = self.table.instructions(&self.principal, &self.scope);
        if self.scope == Scope::Search {
            parts.insert(0, search::INSTRUCTIONS.into());
        }
        parts.extend(hints::instructions(self));
        (!parts.is_empty()).then(|| parts.join("\n\n"))
    }

    /// This gateway, and those from which the caller's lists come.
    fn gateways(&self) -> Gateways {
        let mut gateways = Gateways::only_this();
        for catalog in self.reachable_groups().filter_map(|group| group.catalog(self.user())) {
            gateways.extend(&catalog.gateways);
        }
        gateways
    }
}

impl Gateway {
    /// Answers `server/discover` or `initialize`.
    pub(super) async fn describe(
        &self,
        caller: &mut Caller,
        request: &CallerRequest,
    ) -> Result<Object, Failure> {
        let asker = AskingGateway::of(&request.meta);
        match asker {
            None => self.wait_for_handshake(caller).await?,
            // The gateway would wait for its own handshake.
            Some(AskingGateway::This) => {}
            // Another gateway keeps the answer for all of its clients.
            Some(_) => self.wait_for_lists(caller).await?,
        }
        let revision = request.peer.revision;
        let mut result = Object::new();
        if asker.is_some() {
            result.set("_meta", Gateways::only_this().to_result_meta());
        }
        if revision.is_modern() {
            result.set("supportedVersions", Revision::all_as_json());
        } else {
            result.set("protocolVersion", revision.as_str());
            result.set("serverInfo", meta::IMPLEMENTATION);
        }
        result.set("capabilities", caller.capabilities(revision));
        if let Some(instructions) = caller.instructions() {
            result.set("instructions", instructions.as_str());
        }
        Ok(result)
    }

    /// A list is one page, so that it is never half of one table and half of the next.
    pub(super) async fn list(
        &self,
        caller: &mut Caller,
        listing: Listing,
        request: &CallerRequest,
    ) -> Result<Object, Failure> {
        if let Some(cursor) = request.params.get("cursor")
            && !cursor.is_null()
            && cursor.as_str().as_deref() != Some("")
        {
            let message = "Invalid cursor: every list here is a single page";
            return Err(RpcError::invalid_params(message).into());
        }
        let is_modern = request.peer.revision.is_modern();
        self.wait_for_lists(caller).await?;
        if caller.scope == Scope::Search && listing == Listing::Tools {
            let tools = hints::add_tool(caller, search::tools(caller));
            return Ok(Object::new().with(listing.member(), tools));
        }
        // A legacy client gets an empty list instead: its `initialize` may have promised the feature,
        // before the server was up.
        if is_modern && !caller.offers(listing.feature()) {
            return Err(RpcError::method_not_found(request.method.as_str()).into());
        }
        let mut entries = caller.list(listing, &request.peer).await;
        if listing == Listing::Tools {
            entries = hints::add_tool(caller, entries);
        }
        let mut result = Object::new().with(listing.member(), entries);
        if AskingGateway::of(&request.meta).is_some() {
            result.set("_meta", caller.gateways().to_result_meta());
        }
        Ok(result)
    }
}
