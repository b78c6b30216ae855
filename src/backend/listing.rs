//! What the gateway asks of a server for its own ends.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{
    Backend, BackendError, Behalf,
    catalogue::MAX_ENTRIES,
    link::{Link, Setup},
    opening::{Held, Opening},
};
use crate::{
    mcp::{Draft, Greeting, HANDSHAKE_REVISION, Method, answer::Answer, apps, era},
    model::TargetKind,
};

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_PAGES: usize = 1000;

/// An entry of one of the server's lists.
pub struct Listed {
    /// A name, URI or URI template.
    pub name: String,
    pub definition: Draft,
}

/// A link to ask on.
pub struct Inquiry<'a> {
    backend: &'a Backend,
    link: Arc<Link>,
    /// Present if it was opened for this alone.
    own: Option<Held>,
    /// How the server turned down each greeting, if it did.
    pub ungreeted: Option<BackendError>,
}

impl Backend {
    /// Every page of one of the server's lists.
    pub async fn list(
        self: &Arc<Self>,
        behalf: &Behalf<'_>,
        method: Method,
    ) -> Result<Vec<Listed>, BackendError> {
        let mut listed = Err(BackendError::TooLarge);
        // The second time is for a session that the server had lost.
        for _ in 0..2 {
            let inquiry = self.inquire(behalf).await?;
            listed = inquiry.list(method).await;
            inquiry.finish().await;
            if !matches!(listed, Err(BackendError::Declined(_))) {
                break;
            }
        }
        listed
    }

    /// Uses the client's own link, unless the client goes straight through and so has none.
    async fn inquire(self: &Arc<Self>, behalf: &Behalf<'_>) -> Result<Inquiry<'_>, BackendError> {
        if self.server.program().is_some() || !self.is_direct(behalf) {
            return Ok(Inquiry {
                backend: self,
                link: self.link_for(behalf).await?,
                own: None,
                ungreeted: None,
            });
        }
        // Some servers name a tool's template only to a client that could show it.
        self.inspect(behalf, &json!({ "extensions": { apps::EXTENSION: apps::capability() } }))
            .await
    }

    /// Opens a link of its own, as a client with these capabilities.
    pub async fn inspect(
        self: &Arc<Self>,
        behalf: &Behalf<'_>,
        capabilities: &Value,
    ) -> Result<Inquiry<'_>, BackendError> {
        let opening =
            self.own_opening(behalf, self.crossings.of_stated(capabilities).for_handshake.clone());
        let (own, ungreeted) = match self.server.program() {
            Some(_) => (opening.open().await?, None),
            None => match self.in_time(opening.open()).await {
                Err(declined @ BackendError::Declined(_)) => {
                    (opening.assume().await.ok_or_else(|| declined.clone())?, Some(declined))
                }
                opened => (opened?, None),
            },
        };
        Ok(Inquiry { backend: self, link: own.clone(), own: Some(own), ungreeted })
    }

    /// After a request has been turned away: whether the server speaks something else.
    pub(super) async fn finds_another_way(self: &Arc<Self>, behalf: &Behalf<'_>) -> bool {
        if let Some(_turn) = self.ways.doubt(behalf.era).await
            && let Ok(link) = self.in_time(self.own_opening(behalf, json!({})).open()).await
        {
            link.end_session().await;
        }
        !self.ways.is_direct(behalf.era)
    }

    fn own_opening(self: &Arc<Self>, behalf: &Behalf<'_>, declared: Value) -> Opening {
        let (server, pool, credential) =
            (self.server.clone(), behalf.pool.clone(), behalf.credential.clone());
        Opening {
            backend: self.clone(),
            setup: Setup {
                server,
                pool,
                credential,
                declared,
                catalogues: self.catalogues.clone(),
            },
            wanted: behalf.era,
            owner: behalf.owner.to_owned(),
            revision: HANDSHAKE_REVISION.into(),
            info: era::own_info(),
        }
    }

    async fn in_time<T>(
        &self,
        work: impl Future<Output = Result<T, BackendError>>,
    ) -> Result<T, BackendError> {
        let timeout = TIMEOUT.min(self.server.timeout);
        tokio::time::timeout(timeout, work).await.map_err(|_| BackendError::Timeout(timeout))?
    }
}

impl Inquiry<'_> {
    pub fn greeting(&self) -> &Greeting {
        self.link.greeting()
    }

    pub async fn ask(&self, method: Method, params: Value) -> Result<Draft, BackendError> {
        self.backend.in_time(self.link.ask(method, params)).await
    }

    pub async fn list(&self, method: Method) -> Result<Vec<Listed>, BackendError> {
        self.backend.in_time(self.pages(method)).await
    }

    async fn pages(&self, method: Method) -> Result<Vec<Listed>, BackendError> {
        let (mut listed, mut params) = (Vec::new(), json!({}));
        for _ in 0..MAX_PAGES {
            let bytes = self.link.ask(method, params).await?.bytes();
            let page = Answer::scan(&bytes).ok().filter(|page| !page.lists.is_empty());
            let page = page.ok_or(BackendError::Unreadable("it did not answer with a list"))?;
            for list in page.lists {
                if let Some(kind @ (TargetKind::Tool | TargetKind::Prompt)) = list.kind {
                    self.backend.catalogue(kind).learn(&bytes, &list.items);
                }
                listed.extend(list.items.into_iter().filter_map(|item| {
                    Some(Listed {
                        name: item.name?.into_owned(),
                        definition: Draft::Raw(bytes.slice(item.range)),
                    })
                }));
            }
            match page.next_cursor.filter(|cursor| !cursor.is_empty()) {
                Some(cursor) if listed.len() <= MAX_ENTRIES => params = json!({ "cursor": cursor }),
                Some(_) => break,
                None => return Ok(listed),
            }
        }
        Err(BackendError::TooLarge)
    }

    pub async fn finish(self) {
        if let Some(link) = self.own {
            link.end_session().await;
        }
    }
}
