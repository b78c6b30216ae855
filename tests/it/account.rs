//! Personal tokens and the second factor.

use crate::support::*;

async fn create_token(browser: &Browser, page: &Got, server: &str, lifetime: &str) -> Got {
    browser
        .form_to(
            page,
            "/account/tokens",
            &[("name", "<laptop>"), ("server", server), ("lifetime", lifetime)],
        )
        .got()
        .await
}

fn token_on(page: &Got) -> String {
    format!("mcpg_pt_{}", page.text.split("mcpg_pt_").nth(1).unwrap().split('<').next().unwrap())
}

#[tokio::test]
async fn a_personal_token_is_shown_once_for_one_server_and_can_be_revoked() {
    let gate = Gate::start(
        "[servers.b]\nurl = '$SERVER/mcp'\n[[rules]]\ntools = ['delete_a']\nscope = 'write'",
    )
    .await;
    let browser = Browser::signed_in(&gate, "alice").await;
    let token =
        token_on(&create_token(&browser, &browser.open("/account").await, "a", "999999999").await);
    assert_eq!(
        gate.event_of(&gate.call(&token, "plain").await.is(200)).await["client"],
        "personal-token"
    );
    gate.call(&token, "delete_a").await.is(403);
    gate.call(&token.replace("_pt_", "_at_"), "plain").await.is(401);
    gate.post("/b/mcp").bearer_auth(&token).json(&message("ping", json!({}))).got().await.is(401);
    let grant = gate.json("grant list").await.remove(0);
    let [start, end] = ["created_at", "expires_at"]
        .map(|key| grant[key].as_str().unwrap().parse::<mcpgate::model::Time>().unwrap());
    assert_eq!(end.since(start).as_secs(), 30 * 86_400);

    let account = browser.open("/account").await.says(r#"aria-label="Revoke &#60;laptop&#62;""#);
    assert!(!account.text.contains(&token) && !account.text.contains("<laptop>"));
    gate.add_user("bob", "").await;
    let bob = Browser::signed_in(&gate, "bob").await;
    let bobs_form = Got {
        text: bob.open("/account").await.text.replace("/account/tokens", "/account/revoke"),
        ..bob.open("/").await
    };
    bob.form_to(&bobs_form, "/account/revoke", &[("grant", grant["id"].as_str().unwrap())])
        .got()
        .await
        .is(404);
    gate.call(&token, "plain").await.result();
    browser.form_to(&account, "/account/revoke", &[]).got().await.is(303);
    gate.call(&token, "plain").await.is(401);
}

#[tokio::test]
async fn personal_tokens_expire_and_stop_where_the_operator_says() {
    let mut gate = Gate::start("[servers.b]\nurl = '$SERVER/mcp'\npersonal_tokens = false\n[servers.c]\nurl = '$SERVER/mcp'\nallow = []").await;
    let browser = Browser::signed_in(&gate, "alice").await;
    let page = browser.open("/account").await;
    for (server, lifetime, status) in [("b", "60", 403), ("c", "60", 403), ("a", "never", 400)] {
        create_token(&browser, &page, server, lifetime).await.is(status);
    }
    let brief = token_on(&create_token(&browser, &page, "a", "1").await);
    let lasting = token_on(&create_token(&browser, &page, "a", "3600").await);
    outlive_one_second().await;
    gate.call(&brief, "plain").await.is(401);
    gate.call(&lasting, "plain").await.result();
    gate.restart_with("personal_tokens = false", "").await;
    gate.call(&lasting, "plain").await.is(403);
    assert!(
        !Browser::signed_in(&gate, "alice")
            .await
            .open("/account")
            .await
            .text
            .contains("Create token")
    );
}

/// The authenticator app for an enrolment page.
struct App(totp_rs::Totp);

impl App {
    fn scanning(page: &Got) -> Self {
        let key =
            page.text.split("<code class=\"copy\">").nth(1).unwrap().split('<').next().unwrap();
        Self(
            totp_rs::Builder::new()
                .with_secret(totp_rs::Secret::try_from_base32(key).unwrap())
                .build()
                .unwrap(),
        )
    }

    fn code(&self, seconds_ahead: i64) -> String {
        self.0.generate((now() + seconds_ahead) as u64).to_string()
    }
}

fn recovery_codes(page: &Got) -> Vec<String> {
    page.text
        .split("codes copy\">")
        .nth(1)
        .unwrap()
        .split('<')
        .next()
        .unwrap()
        .split_whitespace()
        .map(String::from)
        .collect()
}

/// A new browser that has given the password, and the page that asks it for a code.
async fn past_password(gate: &Gate) -> (Browser, Got) {
    let browser = Browser::new(gate);
    let page = browser.try_sign_in("alice", PASSWORD).await.is(200);
    browser.open("/account").await.says("Username");
    (browser, page)
}

#[tokio::test]
async fn with_an_app_set_up_the_password_alone_is_not_enough_and_each_code_works_once() {
    let gate = Gate::start("").await;
    let browser = Browser::signed_in(&gate, "alice").await;
    let enrolment = browser.form_to(&browser.open("/account").await, "/totp", &[]).got().await;
    let app = App::scanning(&enrolment);
    browser.submit(&enrolment, &[("code", &app.code(600))]).await.is(401);
    let (used, next) = (app.code(0), app.code(30));
    let codes = recovery_codes(&browser.submit(&enrolment, &[("code", &used)]).await);
    assert_eq!(codes.len(), 10);

    let (_, theirs) = past_password(&gate).await;
    let stolen =
        theirs.text.split("name=\"pending\" value=\"").nth(1).unwrap().split('"').next().unwrap();
    let (browser, page) = past_password(&gate).await;
    browser.submit(&page, &[("code", &next), ("pending", stolen)]).await.is(403);
    for (code, status) in [
        (&used, 401),
        (&next, 303),
        (&next, 401),
        (&codes[0].to_uppercase(), 303),
        (&codes[0], 401),
    ] {
        let (browser, page) = past_password(&gate).await;
        browser.submit(&page, &[("code", code)]).await.is(status);
    }

    let account = browser.follow(browser.submit(&page, &[("code", &codes[1])]).await).await;
    let removal = browser.form_to(&account, "/totp", &[]).got().await;
    browser.submit(&removal, &[("code", "000000")]).await.is(401);
    browser.submit(&removal, &[("code", &codes[2])]).await.is(303);
    Browser::signed_in(&gate, "alice").await;
}

#[tokio::test]
async fn an_operator_can_require_it_and_guessing_is_throttled() {
    let mut gate = Gate::start("").await;
    let earlier = gate.tokens("alice").await;
    gate.restart_with("", "[local]\nrequire_totp = true").await;
    gate.call(&earlier.access, "plain").await.is(401);
    let (browser, enrolment) = past_password(&gate).await;
    let (rival, rival_enrolment) = past_password(&gate).await;
    let app = App::scanning(&enrolment);
    browser.submit(&enrolment, &[("code", &app.code(0))]).await.says("recovery codes");
    rival
        .submit(&rival_enrolment, &[("code", &App::scanning(&rival_enrolment).code(0))])
        .await
        .is(401);
    gate.call(&gate.redeem(&browser.code(&[]).await, &[]).await.string("access_token"), "plain")
        .await
        .result();

    let (browser, page) = past_password(&gate).await;
    for _ in 0..8 {
        browser.submit(&page, &[("code", "wrong")]).await.is(401);
    }
    browser.submit(&page, &[("code", &app.code(30))]).await.is(429);
    gate.run("user reset-totp alice").await;
    rival
        .submit(&rival_enrolment, &[("code", &App::scanning(&rival_enrolment).code(0))])
        .await
        .is(403);
    past_password(&gate).await.1.says("Set up two-step");
}

#[tokio::test]
async fn a_new_key_keeps_what_the_old_one_sealed_and_recovery_codes_outlast_both() {
    let mut gate = Gate::start("").await;
    let tokens = gate.tokens("alice").await;
    let browser = Browser::signed_in(&gate, "alice").await;
    let enrolment = browser.form_to(&browser.open("/account").await, "/totp", &[]).got().await;
    let codes = recovery_codes(
        &browser.submit(&enrolment, &[("code", &App::scanning(&enrolment).code(0))]).await,
    );

    let database = gate.read("database");
    let (keys, others): (Vec<_>, Vec<_>) =
        database.lines().partition(|line| line.starts_with("secret_keys"));
    let old = keys.first().and_then(|line| line.split(['[', ']']).nth(1));
    let (url, old) = (others.join("\n"), old.unwrap_or("{ file = 'mcpgate-data/key' }"));
    for (older, status) in [(old, 200), ("", 401)] {
        gate.write("database", format!("{url}\nsecret_keys = ['{}', {older}]", "n".repeat(32)));
        gate.restart_with("", "").await;
        gate.call(&tokens.access, "plain").await.is(status);
    }
    let (browser, page) = past_password(&gate).await;
    browser.submit(&page, &[("code", &codes[0])]).await.is(303);
}
