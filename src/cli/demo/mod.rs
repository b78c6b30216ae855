//! `mcpgate demo`: the real gateway in front of a small MCP server, and a page that plays the client.

mod tools;
mod tour;

use std::net::{Ipv4Addr, TcpListener};

use actix_web::{HttpServer, web};
use anyhow::Context;

use super::{Files, output::say, serve::Listening};
use crate::{
    access::{CodeProof, Consent},
    app::App,
    config::{Config, Source},
    model::{BASE_SCOPE, Digest, Event, Kind, RequestId, Scopes, Secret, Time, User},
    pages,
    server::{self, Server},
    store::UserChange,
};

const CONFIG: &str = include_str!("../../../config/demo.toml");
/// Stands in the config for the built-in server's address.
const PLACEHOLDER: &str = "127.0.0.1:3000";
const CLIENT_ID: &str = "tour";

pub(super) async fn run(files: &Files, listening: Listening) -> anyhow::Result<()> {
    server::logging::init();

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let address = listener.local_addr()?.to_string();
    let scratch = tempfile::Builder::new().prefix("mcpgate-demo-").tempdir()?;
    let mut overrides = listening.overrides(files);
    overrides.data_dir.get_or_insert_with(|| scratch.path().to_owned());
    let text = CONFIG.replace(PLACEHOLDER, &address);
    let load = move || Ok(Config::parse(Source::generated("demo"), &text, overrides.clone())?);
    let server = Server::open(Box::new(load)).await?;

    let app = server.app.clone();
    let (user, password) = demo_user(&app).await?;
    let token = demo_token(&app, &user).await?;
    let tour = web::Data::new(tour::Tour::new(app.clone(), &address)?);
    let routes = move || {
        actix_web::App::new()
            .app_data(tour.clone())
            .route("/mcp", web::post().to(tools::answer))
            .route("/mcp", web::to(actix_web::HttpResponse::MethodNotAllowed))
            .route("/", web::get().to(tour::start))
            .route("/callback", web::get().to(tour::finish))
            .route("/assets/mcpgate.css", web::get().to(pages::stylesheet))
    };
    let built_in = HttpServer::new(routes).workers(1).disable_signals().listen(listener)?.run();
    let handle = built_in.handle();
    actix_web::rt::spawn(built_in);

    let (url, data_dir) = (app.config.site.url("/mcp"), app.config.data_dir.display());
    say!(
        r#"mcpgate is guarding a small demo server at {url}

Take the tour: it signs in like an MCP client, then shows calls that pass and calls that are refused.
  Open      http://{address}/
  Username  {}
  Password  {}

Or connect your own client to {url} and sign in as above.

Or use curl. The fourth roll within a minute is refused:
  curl {url} -H 'Content-Type: application/json' \
    -H 'Authorization: Bearer {}' \
    -d '{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"roll_dice"}}}}'

Then see who did what:
  mcpgate audit --data-dir {data_dir}

Ctrl-C stops the demo."#,
        user.name,
        password.expose(),
        token.expose(),
    )?;
    let result = server.run().await;
    handle.stop(false).await;
    result
}

/// The user `demo`, with a password that is new at each start.
async fn demo_user(app: &App) -> anyhow::Result<(User, Secret)> {
    let password = Secret::from(const_hex::encode(crate::model::random_bytes::<6>()));
    let hash = app.identity.passwords.hash(password.clone()).await?;
    let user = User::local("demo").map_err(anyhow::Error::msg)?;
    if app.store.add_first_user(&user, &hash).await? {
        return Ok((user, password));
    }
    // Never add a known user to a directory that a real gateway uses.
    let user = <[User; 1]>::try_from(app.store.users().await?)
        .ok()
        .map(|[user]| user)
        .filter(|only| only.name == user.name);
    let user = user.context("that data directory has real users; give the demo another")?;
    app.store.change_user(user.id, UserChange::Password(&hash)).await?;
    Ok((user, password))
}

/// An access token for curl, as if the user had consented.
async fn demo_token(app: &App, user: &User) -> anyhow::Result<Secret> {
    let (now, verifier) = (Time::now(), Secret::generate(""));
    let client = app.access.clients.known(CLIENT_ID).await?.context("the demo has no client")?;
    let consent = Consent {
        user,
        client: &client,
        server: app.config.default_server().context("the demo has no server")?,
        scope: Scopes::parse(BASE_SCOPE),
        asked: Scopes::parse(BASE_SCOPE),
        challenge: Digest::of(verifier.expose()),
        redirect_uri: "",
    };
    let (_, code) = app.access.grant(consent, now).await?;
    let proof = CodeProof { code: code.expose(), verifier: verifier.expose(), redirect_uri: None };
    let mut event = Event::new(RequestId::new(now), Kind::Token);
    Ok(app.access.redeem(&client, proof, None, &mut event).await?.access_token)
}
