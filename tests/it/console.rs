//! `/account` and `/admin`.

use crate::support::*;

const PAGES: [&str; 10] = [
    "/admin",
    "/admin/servers",
    "/admin/servers/a",
    "/admin/users",
    "/admin/clients",
    "/admin/grants",
    "/admin/audit",
    "/admin/audit.csv",
    "/admin/observed",
    "/admin/explain",
];
const MARKUP: &str = "=<img src=x>\u{202e}";

/// The gateway, with the administrator `root` signed in.
async fn start(config: &str) -> (Gate, Browser) {
    let gate = Gate::start_with("admins = ['group:ops']", config).await;
    gate.add_user("root", "--group ops").await;
    let tools = json!([{ "name": "search_a" }, { "name": "delete_a" }, { "name": MARKUP, "description": MARKUP }]);
    Offer::on(gate.server.clone(), json!({ "tools/list": { "tools": tools } }));
    let browser = Browser::signed_in(&gate, "root").await;
    (gate, browser)
}

async fn comes_to_say(browser: &Browser, path: &str, text: &str) -> Got {
    eventually(async || Some(browser.open(path).await).filter(|page| page.text.contains(text)))
        .await
}

/// Presses the first button for `act` on a page.
async fn press(browser: &Browser, path: &str, act: &str) -> Got {
    let form = browser.form_to(&browser.open(path).await, &format!("/admin/do/{act}"), &[]);
    browser.follow(form.got().await).await
}

fn link_in(page: &Got) -> String {
    page.text.split_once("<pre class=\"copy\">").unwrap().1.split('<').next().unwrap().to_owned()
}

#[tokio::test]
async fn only_administrators_get_in_and_only_their_own_forms_count() {
    let (gate, root) = start("").await;
    gate.add_user("marked", "--admin").await;
    let (alice, marked) =
        (Browser::signed_in(&gate, "alice").await, Browser::signed_in(&gate, "marked").await);
    for path in PAGES {
        Browser::new(&gate).open(path).await.says("<h1>Sign in</h1>");
        alice.open(path).await.is(403);
        root.open(path).await.is(200);
        marked.open(path).await.is(200);
    }
    let (users, own) = (root.open("/admin/users").await, alice.open("/account").await);
    let token = own.text.split_once("name=\"form\" value=\"").unwrap().1.split('"').next().unwrap();
    alice.form_to(&users, "/admin/do/disable", &[("form", token)]).got().await.is(403);
    root.form_to(&users, "/admin/do/disable", &[("form", token)]).got().await.is(403);
    root.form_to(&users, "/admin/do/disable", &[])
        .header("origin", "https://evil.example")
        .got()
        .await
        .is(403);
    assert!(gate.json("user list").await.iter().all(|user| user["disabled"] == false));
    let elsewhere =
        root.form_to(&users, "/admin/do/disable", &[("back", "//evil.example/?")]).got().await;
    assert_eq!(elsewhere.header("location"), "/admin?done=disable");

    gate.run("user edit root --remove-group ops").await;
    root.open("/admin").await.is(403);
}

#[tokio::test]
async fn each_change_takes_effect_and_names_its_author() {
    let (gate, root) = start("").await;
    let (first, client) = (gate.tokens("alice").await.access, gate.register().await);
    let second = gate.tokens_with("alice", &[("client_id", &client)]).await.access;
    press(&root, "/admin/grants?q=app", "revoke").await.says("Revoked");
    gate.call(&first, "plain").await.is(401);
    gate.call(&second, "plain").await.result();
    press(&root, "/admin/clients", "remove").await.says("removed");
    gate.call(&second, "plain").await.is(401);
    press(&root, "/admin/users?q=ALICE%40", "disable").await.says("disabled</span>");
    Browser::new(&gate).try_sign_in("alice", PASSWORD).await.is(403);
    press(&root, "/admin/users", "enable").await;
    Browser::signed_in(&gate, "alice").await;

    let events = gate.json("audit --kind admin").await;
    let by_root = events.iter().filter(|event| event["reason"] == "by root in the console");
    assert!(by_root.map(|event| &event["method"]).eq([
        "grant revoke",
        "client remove",
        "user disable",
        "user enable"
    ]));
}

#[tokio::test]
async fn a_link_sets_a_password_once_and_a_person_can_change_their_own() {
    let (gate, root) = start("").await;
    let form = root.form_to(
        &root.open("/admin/users").await,
        "/admin/do/invite",
        &[("name", "Carol"), ("groups", "eng, qa")],
    );
    let (link, spare) =
        (link_in(&form.got().await), link_in(&press(&root, "/admin/users?q=carol", "reset").await));
    Browser::new(&gate).try_sign_in("carol", "").await.is(401);
    let carol = Browser::new(&gate);
    let page = carol.open(&link).await;
    carol.submit(&page, &[("password", "short")]).await.is(400);
    carol
        .follow(carol.submit(&page, &[("password", PASSWORD)]).await)
        .await
        .says("Your password is saved");
    carol.submit(&page, &[("password", "another password")]).await.is(403);
    carol.open(&spare).await.is(403);

    let (token, page) = (gate.tokens("carol").await.access, carol.open("/account/password").await);
    carol
        .submit(&page, &[("current", "not the password"), ("password", "another password")])
        .await
        .is(400);
    gate.call(&token, "plain").await.result();
    carol.submit(&page, &[("current", PASSWORD), ("password", "another password")]).await.is(303);
    gate.call(&token, "plain").await.is(401);
    Browser::new(&gate).try_sign_in("carol", "another password").await.is(303);
}

#[tokio::test]
async fn an_account_shows_only_its_own_tools_applications_and_budgets() {
    let config = "[[rules]]\ntools = ['delete_*']\nallow = ['group:ops']\n[[limits]]\nquota = '50/month'\n\
        [[limits]]\nper = ['user', 'tool']\nrate = '9/day'\n[servers.hidden]\nurl = '$SERVER/mcp'\nallow = ['group:ops']";
    let (gate, root) = start(config).await;
    let (alice, token) =
        (Browser::signed_in(&gate, "alice").await, gate.tokens("alice").await.access);
    alice.open("/account").await.says("last used never");
    gate.call(&token, "search_a").await.result();
    comes_to_say(&alice, "/", "last used just now").await;
    let page =
        comes_to_say(&alice, "/", "<bdi>search_a").await.says("49 of 50 left").says("8 of 9 left");
    let page = page.says(&format!("claude mcp add --transport http a {}", gate.url("/a/mcp")));
    assert!(!["delete_a", "/hidden/mcp", "/admin"].iter().any(|text| page.text.contains(text)));
    let own =
        root.open("/account").await.says("delete_a").says("/hidden/mcp").says("50 of 50 left");

    let theirs =
        page.text.split_once("name=\"grant\" value=\"").unwrap().1.split('"').next().unwrap();
    let form = own.text.split_once("name=\"form\" value=\"").unwrap().1.split('"').next().unwrap();
    root.http
        .post(gate.url("/account/revoke"))
        .form(&[("form", form), ("grant", theirs)])
        .got()
        .await
        .is(404);
    alice.form_to(&page, "/account/revoke", &[]).got().await.is(303);
    gate.call(&token, "search_a").await.is(401);
}

#[tokio::test]
async fn the_overview_the_trail_and_explain_tell_what_happened() {
    let config = "[[rules]]\nname = 'trial'\ntools = ['delete_*']\ndeny = ['*']\nmode = 'observe'\n\
        [[rules]]\nname = 'small'\ntools = ['search_a']\nrequire = 'args.n < 5'\n[[limits]]\nname = 'few'\ntools = ['delete_a']\nrate = '60/day'";
    let (gate, root) = start(config).await;
    root.open("/admin").await.says("No calls in the last day");
    let token = gate.tokens("alice").await.access;
    futures_util::future::join_all((0..62).map(|_| gate.call(&token, "delete_a"))).await;
    for window in ["hour", "day", "month"] {
        let page =
            comes_to_say(&root, &format!("/admin?window={window}"), "<dt>Calls</dt><dd>62<").await;
        page.says("<dt>Refused</dt><dd>2<")
            .says("a/delete_a</bdi></a><span>60<")
            .says("few</bdi></a><span>2<")
            .says("alice</bdi></a><span>62<");
    }
    root.open("/admin/observed").await.says("\"Last month\">62<").says("trial would refuse");

    let first = root.open("/admin/audit?tool=delete_a&user=alice%40example.com").await;
    let older = first
        .text
        .split_once("\" rel=\"next\"")
        .unwrap()
        .0
        .rsplit('"')
        .next()
        .unwrap()
        .replace("&#38;", "&");
    let both = first.text + &root.open(&older).await.text;
    let ids: std::collections::HashSet<_> =
        both.split("?request_id=").skip(1).map(|rest| &rest[..32]).collect();
    assert_eq!((ids.len(), both.matches("?request_id=").count()), (62, 62));
    assert_eq!(root.open("/admin/audit.csv?outcome=limited").await.text.lines().count(), 3);
    root.open("/admin/audit?since=whenever").await.is(400).says("since");

    let explain = async |args: &str| {
        root.open(&format!("/admin/explain?user=alice&name=search_a&args={args}")).await
    };
    explain(r#"{"n":1}"#).await.says("Allowed");
    explain(r#"{"n":9}"#).await.says("Denied").says("small");
    explain("[").await.says("arguments are not valid");
}

#[tokio::test]
async fn a_server_shows_its_health_its_pins_and_its_processes() {
    let program = Program::start(&["handshake"]).await;
    let gate = Gate::start(&format!(
        "{}[servers.b]\nurl = '$SERVER/mcp'",
        program.command_after("echo warming up >&2")
    ))
    .await;
    let offer = Offer::on(
        gate.server.clone(),
        json!({ "tools/list": { "tools": [{ "name": "t", "description": "Old." }] } }),
    );
    gate.add_user("root", "--admin").await;
    gate.logs("reloaded the config", async { _ = gate.run("pin b").await }).await;
    let root = Browser::signed_in(&gate, "root").await;
    gate.call(&gate.tokens("alice").await.access, "pid").await.result();
    comes_to_say(&root, "/admin/servers/a", "2025-11-25 (handshake)")
        .await
        .says("<bdi>alice</bdi>")
        .says("warming up")
        .says("running");

    comes_to_say(&root, "/admin/servers/b", "Everything is as pinned").await;
    offer.change("/tools~1list/tools/0/description", json!("New."));
    press(&root, "/admin/servers/b", "check").await.says("withheld").says("<ins>+");
    gate.server.always(Answer::status(401));
    press(&root, "/admin/servers/b", "check").await.says("failing").says("check its `auth`");
}

#[tokio::test]
async fn lists_page_through_everything_once() {
    let (gate, root) = start("").await;
    futures_util::future::join_all((0..60).map(|_| gate.register())).await;
    let first = root.open("/admin/clients").await;
    let next = first.text.split_once("\" rel=\"next\"").unwrap().0.rsplit('"').next().unwrap();
    let second = root.open(next).await;
    let both = first.text.clone() + &second.text;
    let ids: std::collections::HashSet<_> =
        both.split("name=\"subject\" value=\"").skip(1).map(|rest| &rest[..32]).collect();
    assert_eq!(
        (ids.len(), both.matches("name=\"subject\"").count(), second.text.contains("rel=\"next\"")),
        (60, 60, false)
    );
    root.open("/admin/users?q=%25").await.says("Nobody fits");
}

#[tokio::test]
async fn names_that_others_chose_stay_text() {
    let (gate, root) = start("").await;
    let metadata = json!({ "client_name": "<img src=x>", "redirect_uris": [REDIRECT], "token_endpoint_auth_method": "none", "grant_types": ["authorization_code", "refresh_token"] });
    let client = gate.post("/register").json(&metadata).got().await.string("client_id");
    let token = gate.tokens_with("root", &[("client_id", &client)]).await.access;
    gate.call(&token, MARKUP).await.result();
    comes_to_say(&root, "/admin", "img src=x").await;
    for path in [
        "/account",
        "/admin",
        "/admin/servers/a",
        "/admin/clients",
        "/admin/grants",
        "/admin/audit",
    ] {
        let page = comes_to_say(&root, path, "&#60;img src=x").await;
        assert!(!page.text.contains("<img") && !page.text.contains('\u{202e}'), "{path}");
    }
    for table in [root.open("/admin/audit.csv").await.text, gate.run("audit --csv").await] {
        assert!(table.contains("\"'=<img src=x>\u{fffd}\""), "{table}");
    }
}
