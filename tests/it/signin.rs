use crate::support::*;

#[tokio::test]
async fn the_first_start_prints_a_link_that_works_once() {
    let mut gate = Gate::new().await;
    let url = format!("{}/mcp", gate.server.origin);
    let serve = ["serve", "--url", &url, "--listen", "127.0.0.1:0"];
    gate.spawn(&serve).await;
    let banner = gate.read("stdout");
    assert!(banner.contains(&gate.url("/mcp")));
    let link = banner.split_whitespace().last().unwrap();
    let browser = Browser::new(&gate);
    browser.open("/signin").await.says("no accounts yet");
    browser.open("/setup?token=guess").await.is(403);

    let page = browser.open(link).await.is(200);
    browser
        .submit(&page, &[("username", "root"), ("password", "short")])
        .await
        .is(400)
        .says("8 to 1024");
    let created = browser.submit(&page, &[("username", "root"), ("password", PASSWORD)]).await;
    browser.follow(created).await.says(&gate.url("/mcp"));
    assert_eq!(gate.json("user list").await[0]["admin"], true);
    browser.submit(&page, &[("username", "second"), ("password", PASSWORD)]).await.is(403);
    gate.run("user remove root").await;
    browser.submit(&page, &[("username", "second"), ("password", PASSWORD)]).await.is(403);

    gate.add_user("alice", "").await;
    gate.kill().await;
    gate.spawn(&serve).await;
    assert!(!gate.read("stdout").contains("/setup"));
}

#[tokio::test]
async fn failures_reveal_no_username() {
    let gate = Gate::start("").await;
    let browser = Browser::new(&gate);
    gate.add_user("carol", "").await;
    gate.run("user disable carol").await;
    let mut pages = Vec::new();
    for name in ["alice", "bobby", "carol"] {
        let got = browser.try_sign_in(name, "wrong password").await.is(401);
        pages.push(
            got.text
                .replace(name, "")
                .lines()
                .filter(|line| !line.contains("hidden"))
                .collect::<String>(),
        );
    }
    assert!(pages[0] == pages[1] && pages[1] == pages[2]);
    browser.try_sign_in("carol", PASSWORD).await.is(403).says("disabled");
    browser.try_sign_in("alice", PASSWORD).await.is(303);
}

#[tokio::test]
async fn guessing_is_throttled_without_locking_the_owner_out() {
    let gate = Gate::start_with("trusted_proxies = ['127.0.0.1']", "").await;
    let from = |address: &str| {
        let forwarded =
            [(http::HeaderName::from_static("x-forwarded-for"), address.parse().unwrap())];
        Browser::with(client().default_headers(forwarded.into_iter().collect()), &gate.origin)
    };
    let (usual_browser, stranger) = (from("192.0.2.1"), from("192.0.2.1"));
    usual_browser.try_sign_in("alice", PASSWORD).await.is(303);
    for name in ["alice", "nobody"] {
        for _ in 0..8 {
            stranger.try_sign_in(name, "guess").await.is(401);
        }
        assert!(
            !stranger.try_sign_in(name, PASSWORD).await.is(429).header("retry-after").is_empty()
        );
    }
    usual_browser.try_sign_in("alice", PASSWORD).await.is(303);
    from("192.0.2.2").try_sign_in("alice", PASSWORD).await.is(303);
}

#[tokio::test]
async fn a_sign_in_cannot_be_forged_or_steered_elsewhere() {
    let gate = Gate::start("").await;
    let (browser, credentials) =
        (Browser::new(&gate), [("username", "alice"), ("password", PASSWORD)]);
    let page = browser.open("/signin").await;
    Browser::new(&gate).submit(&page, &credentials).await.is(403);
    browser
        .submit(&page, &[credentials[0], credentials[1], ("errand", "https://evil.example")])
        .await
        .is(403);
    assert_eq!(browser.submit(&page, &credentials).await.header("location"), "/");
}

#[tokio::test]
async fn signing_out_or_a_new_password_ends_the_sign_in() {
    let gate = Gate::start("").await;
    let browser = Browser::new(&gate);
    let signed_in = browser.try_sign_in("alice", PASSWORD).await;
    let cookie = format!("odd; {}", signed_in.header("set-cookie").split(';').next().unwrap());
    let account = || gate.get("/account").header("cookie", &cookie).got();
    account().await.is(200);
    browser.form_to(&browser.open("/").await, "/signout", &[]).got().await.is(303);
    account().await.is(303);

    let (browser, tokens) = (Browser::signed_in(&gate, "alice").await, gate.tokens("alice").await);
    assert!(
        gate.output(&["user", "passwd", "alice", "--password-stdin"], "another password\n")
            .await
            .status
            .success()
    );
    browser.open("/").await.says("Sign in");
    gate.call_turns(&tokens.access, 401).await;
    browser.try_sign_in("alice", PASSWORD).await.is(401);
    browser.try_sign_in("alice", "another password").await.is(303);
}
