//! An OpenID provider on loopback, which a test can make answer as any vendor does.

use std::{collections::HashMap, sync::Arc};

use base64::prelude::*;
use mcpgate::model::Digest;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use super::{Answer, Browser, Gate, Got, Peer, Signer, Tokens, now, peer::Seen};

pub const PROVIDER_SECRET: &str = "canary-provider-secret";

#[derive(Clone)]
pub struct Provider {
    pub peer: Peer,
    pub issuer: String,
    script: Arc<Mutex<Script>>,
}

/// What the provider says next. In the JSON, a null takes the usual member away.
pub struct Script {
    pub signer: Signer,
    pub metadata: Value,
    pub header: Value,
    pub id_token: Value,
    pub user_info: Value,
    pub token_response: Value,
    /// An answer for each path that ends like this, instead of the usual one.
    pub overrides: HashMap<&'static str, Answer>,
    /// The parameters of the last authorization request.
    pub asked: HashMap<String, String>,
    /// Each refresh token works once.
    pub refreshes: usize,
}

fn merged(mut usual: Value, changes: &Value) -> Value {
    let members = usual.as_object_mut().unwrap();
    members.extend(changes.as_object().cloned().unwrap_or_default());
    members.retain(|_, value| !value.is_null());
    usual
}

impl Provider {
    /// `path` is the issuer's.
    pub async fn start(path: &str) -> Self {
        let peer = Peer::start(None).await;
        let script = Script {
            signer: Signer::new("first"),
            metadata: json!({}),
            header: json!({}),
            id_token: json!({ "email": "Ann@example.com", "email_verified": true, "groups": ["eng"] }),
            user_info: json!({}),
            token_response: json!({}),
            overrides: HashMap::new(),
            asked: HashMap::new(),
            refreshes: 0,
        };
        let provider = Self {
            issuer: format!("{}{path}", peer.origin),
            peer,
            script: Arc::new(Mutex::new(script)),
        };
        let answering = provider.clone();
        provider.peer.answers(move |seen| answering.answer(seen));
        provider
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock()
    }

    /// Its table for the config. `more` must have `allow`.
    pub fn table(&self, name: &str, kind: &str, more: &str) -> String {
        let issuer = &self.issuer;
        format!(
            "\n[providers.{name}]\ntype = '{kind}'\nissuer = '{issuer}'\nclient_id = 'gate'\nclient_secret = '{PROVIDER_SECRET}'\n{more}\n"
        )
    }

    /// Clicks the provider's button on `page`, and returns where the provider sends the browser back.
    pub async fn visit(&self, browser: &Browser, page: &Got, name: &str) -> String {
        let sent = super::Sending::got(browser.form_to(page, &format!("/signin/{name}"), &[]))
            .await
            .is(303);
        let url = url::Url::parse(sent.header("location")).unwrap();
        assert!(url.as_str().starts_with(&self.peer.origin));
        let asked: HashMap<_, _> = url.query_pairs().into_owned().collect();
        let callback = format!(
            "{}?code=canary-code&state={}&session_state=x",
            asked["redirect_uri"], asked["state"]
        );
        self.script().asked = asked;
        callback
    }

    /// A whole sign-in in a new browser, and the page that it ends on.
    pub async fn sign_in(&self, gate: &Gate, name: &str) -> (Browser, Got) {
        let browser = Browser::new(gate);
        let page =
            browser.open(&self.visit(&browser, &browser.open("/signin").await, name).await).await;
        (browser, page)
    }

    pub async fn tokens(&self, gate: &Gate, name: &str) -> Tokens {
        let (browser, page) = self.sign_in(gate, name).await;
        page.is(200).says("Signed in as");
        gate.redeem(&browser.code(&[]).await, &[]).await.into()
    }

    pub fn sign(&self, header: Value, usual: Value, changes: &Value) -> String {
        self.script().signer.sign_with(header, &merged(usual, changes))
    }

    fn answer(&self, seen: &Seen) -> Answer {
        let (mut script, origin, path) = (self.script(), &self.peer.origin, seen.uri.path());
        if let Some((_, answer)) = script
            .overrides
            .iter()
            .find(|(end, _)| path.ends_with(*end) || seen.uri.to_string().ends_with(*end))
        {
            return answer.clone();
        }
        let discovery = format!(
            "{}/.well-known/openid-configuration",
            self.issuer[origin.len()..].trim_end_matches('/')
        );
        match path {
            "/keys" => Answer::json(script.signer.key_set()),
            "/userinfo" if seen.header("authorization") == Some("Bearer canary-access") => {
                Answer::json(merged(
                    json!({ "sub": script.id_token.get("sub").unwrap_or(&json!("u1")) }),
                    &script.user_info,
                ))
            }
            "/token" | "/login/oauth/access_token" => self.token(seen, &mut script),
            _ if path == discovery => {
                let usual = json!({
                    "issuer": self.issuer,
                    "authorization_endpoint": format!("{origin}/authorize"),
                    "token_endpoint": format!("{origin}/token"),
                    "userinfo_endpoint": format!("{origin}/userinfo"),
                    "jwks_uri": format!("{origin}/keys"),
                    "response_types_supported": ["code"],
                    "subject_types_supported": ["public"],
                    "id_token_signing_alg_values_supported": ["RS256"],
                });
                Answer::json(merged(usual, &script.metadata))
            }
            _ => Answer::status(404),
        }
    }

    fn token(&self, seen: &Seen, script: &mut Script) -> Answer {
        let form: HashMap<_, _> =
            form_urlencoded::parse(seen.body.as_bytes()).into_owned().collect();
        let error = |code| Answer::json(json!({ "error": code })).with_status(400);
        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("gate:{PROVIDER_SECRET}")));
        if seen.header("authorization") != Some(&basic)
            && form.get("client_secret").is_none_or(|sent| sent != PROVIDER_SECRET)
        {
            return error("invalid_client");
        }
        let mut claims = json!({ "iss": self.issuer, "sub": "u1", "aud": "gate", "exp": now() + 60, "iat": now() });
        match form.get("refresh_token") {
            Some(token) if *token == format!("canary-refresh-{}", script.refreshes) => {
                script.refreshes += 1
            }
            None if Digest::of(&form["code_verifier"]).as_str()
                == script.asked["code_challenge"] =>
            {
                claims["nonce"] = json!(script.asked.get("nonce"));
            }
            _ => return error("invalid_grant"),
        }
        let usual = json!({
            "access_token": "canary-access",
            "token_type": "Bearer",
            "expires_in": "3600",
            "refresh_token": format!("canary-refresh-{}", script.refreshes),
            "id_token": script.signer.sign_with(script.header.clone(), &merged(claims, &script.id_token)),
        });
        Answer::json(merged(usual, &script.token_response))
    }
}
