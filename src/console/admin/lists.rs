//! Users, clients and grants.

use askama::Template;

use super::{Console, Frame, Page, encoded};
use crate::{
    admin::ListedClient,
    config::Config,
    console::words,
    model::{ClientKind, Grant, Id, User},
    store::{self, Search},
};

/// Where a list is, and how to move in it.
struct Paging<'a> {
    search: &'a str,
    here: String,
    first: Option<String>,
    next: Option<String>,
}

#[derive(Template)]
#[template(path = "admin/users.html")]
struct UsersPage<'a> {
    frame: Frame,
    paging: Paging<'a>,
    users: Vec<User>,
    config: &'a Config,
    own_id: Id,
}

#[derive(Template)]
#[template(path = "admin/clients.html")]
struct ClientsPage<'a> {
    frame: Frame,
    paging: Paging<'a>,
    clients: Vec<ListedClient>,
}

#[derive(Template)]
#[template(path = "admin/grants.html")]
struct GrantsPage<'a> {
    frame: Frame,
    paging: Paging<'a>,
    /// Each with its user, and what its client is called.
    grants: Vec<(Grant, String, String)>,
}

pub async fn users(console: &Console) -> Page {
    let (users, paging) = paged(console, console.admin.store.find_users(search(console)).await?);
    let (config, own_id) = (&*console.admin.config, console.user.id);
    console.show("/admin/users", |frame| UsersPage { frame, paging, users, config, own_id })
}

pub async fn clients(console: &Console) -> Page {
    let (stored, paging) = paged(console, console.admin.store.find_clients(search(console)).await?);
    let fits = |client: &ListedClient| {
        [&client.id, &client.name]
            .iter()
            .any(|text| text.to_lowercase().contains(&paging.search.to_lowercase()))
    };
    let configured =
        console.admin.configured_clients().filter(|client| paging.first.is_none() && fits(client));
    let clients = configured.chain(stored.into_iter().map(ListedClient::from)).collect();
    console.show("/admin/clients", |frame| ClientsPage { frame, paging, clients })
}

pub async fn grants(console: &Console) -> Page {
    let (app, mut grants) = (&console.visit.app, Vec::<(Grant, String, String)>::new());
    let (found, paging) =
        paged(console, app.store.find_grants(search(console), console.visit.now).await?);
    for (grant, user) in found {
        let client = match &grant.label {
            Some(label) => format!("Personal token “{label}”"),
            None => app
                .access
                .clients
                .known(&grant.client_id)
                .await?
                .map_or_else(|| grant.client_id.clone(), |client| client.name.clone()),
        };
        grants.push((grant, user, client));
    }
    console.show("/admin/grants", |frame| GrantsPage { frame, paging, grants })
}

fn search(console: &Console) -> Search<'_> {
    Search { text: console.asked("q"), after: console.asked("after") }
}

fn paged<T>(console: &Console, page: store::Page<T>) -> (Vec<T>, Paging<'_>) {
    let from = |after: &str| console.url_with(&[("after", after)]);
    let paging = Paging {
        search: console.asked("q"),
        here: console.url_with(&[]),
        first: console.given("after").map(|_| from("")),
        next: page.next.as_deref().map(from),
    };
    (page.rows, paging)
}

fn origin(kind: &ClientKind) -> &'static str {
    match kind {
        ClientKind::Configured => "in the config",
        ClientKind::Document => "metadata document",
        ClientKind::Registered | ClientKind::Personal => "registered itself",
    }
}
