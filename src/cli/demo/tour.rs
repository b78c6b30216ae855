//! An OAuth client of the demo gateway. It gets a token as any client would, makes a few calls, and
//! shows what came back.

use std::sync::Arc;

use actix_web::{
    HttpResponse,
    http::StatusCode,
    web::{Data, Query},
};
use anyhow::Context;
use askama::Template;
use http::header;
use oauth2::{
    AuthUrl, AuthorizationCode, ClientId, CsrfToken, EndpointNotSet, EndpointSet,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, TokenResponse, TokenUrl, basic::BasicClient,
};
use quick_cache::sync::Cache;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    app::App,
    outbound::Trust,
    pages::{self, Problem},
};

const CALLS: [&str; 6] =
    ["get_time", "roll_dice", "roll_dice", "roll_dice", "roll_dice", "delete_everything"];

pub struct Tour {
    app: Arc<App>,
    client: BasicClient<EndpointSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>,
    /// PKCE verifiers by `state`.
    begun: Cache<String, String>,
}

#[derive(Template)]
#[template(path = "tour.html")]
struct TourPage {
    calls: Vec<Call>,
    data_dir: String,
}

struct Call {
    what: String,
    status: u16,
    is_refused: bool,
    answer: String,
}

#[derive(Deserialize)]
pub struct Callback {
    code: Option<String>,
    #[serde(default)]
    state: String,
}

pub async fn start(tour: Data<Tour>) -> HttpResponse {
    let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
    let request = tour.client.authorize_url(CsrfToken::new_random).set_pkce_challenge(challenge);
    let (url, state) = request.add_extra_param("resource", tour.app.config.site.url("/mcp")).url();
    tour.begun.insert(state.into_secret(), verifier.into_secret());
    pages::redirect(url.as_str())
}

pub async fn finish(tour: Data<Tour>, callback: Query<Callback>) -> HttpResponse {
    match tour.make_calls(callback.into_inner()).await {
        Ok(calls) => pages::render(
            StatusCode::OK,
            &TourPage { calls, data_dir: tour.app.config.data_dir.display().to_string() },
        ),
        Err(error) => Problem::new(StatusCode::BAD_REQUEST, "The tour has no token", error)
            .link("Start again".into(), "/".into())
            .page(None),
    }
}

impl Tour {
    pub fn new(app: Arc<App>, address: &str) -> anyhow::Result<Self> {
        let client = BasicClient::new(ClientId::new(super::CLIENT_ID.into()))
            .set_auth_uri(AuthUrl::new(app.config.site.url("/authorize"))?)
            .set_token_uri(TokenUrl::new(app.config.site.url("/token"))?)
            .set_redirect_uri(RedirectUrl::new(format!("http://{address}/callback"))?);
        Ok(Self { app, client, begun: Cache::new(64) })
    }

    async fn make_calls(&self, callback: Callback) -> anyhow::Result<Vec<Call>> {
        let (_, verifier) = self.begun.remove(&callback.state).context("a code works only once")?;
        let code = AuthorizationCode::new(callback.code.context("you said no, so it got none")?);
        let exchange =
            self.client.exchange_code(code).set_pkce_verifier(PkceCodeVerifier::new(verifier));
        let tokens = exchange
            .request_async(&|request| self.app.outbound.oauth(request, Trust::Operator))
            .await?;

        let mut calls = vec![self.call("get_time", None).await?];
        for tool in CALLS {
            calls.push(self.call(tool, Some(tokens.access_token().secret())).await?);
        }
        Ok(calls)
    }

    async fn call(&self, tool: &str, token: Option<&String>) -> anyhow::Result<Call> {
        let mut request = http::Request::post(self.app.config.site.url("/mcp"))
            .header(header::CONTENT_TYPE, "application/json");
        if let Some(token) = token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let message = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": tool } });
        let response = self
            .app
            .outbound
            .fetch(request.body(message.to_string().into())?, Trust::Operator, 1 << 16)
            .await?;
        let body: Value = serde_json::from_slice(response.body())?;
        let refusal = body["error"]["message"].as_str();
        Ok(Call {
            what: format!("{tool}{}", if token.is_some() { "" } else { ", without a token" }),
            status: response.status().as_u16(),
            is_refused: refusal.is_some(),
            answer: refusal
                .or(body["result"]["content"][0]["text"].as_str())
                .unwrap_or_default()
                .to_owned(),
        })
    }
}
