//! Provisioning, in the dialects that Okta and Entra send.

use crate::support::*;

const TOKEN: &str = "0123456789abcdef0123456789abcdef";

async fn start(kind: &str, more: &str) -> (Gate, Provider) {
    let provider = Provider::start("").await;
    (
        Gate::start(&provider.table("p", kind, &format!("scim_token = '{TOKEN}'\n{more}"))).await,
        provider,
    )
}

async fn send(gate: &Gate, method: &str, path: &str, body: Value) -> Got {
    let request =
        gate.http.request(method.parse().unwrap(), gate.url(&format!("/scim/p/v2/{path}")));
    request
        .bearer_auth(TOKEN)
        .header("content-type", "application/scim+json; charset=utf-8")
        .body(body.to_string())
        .got()
        .await
}

/// Returns the new resource's path, and its id.
async fn create(gate: &Gate, kind: &str, body: Value) -> (String, String) {
    let id = send(gate, "POST", kind, body).await.is(201).string("id");
    (format!("{kind}/{id}"), id)
}

async fn patch(gate: &Gate, path: &str, operations: Value) -> Got {
    let got = send(gate, "PATCH", path, json!({ "schemas": ["urn:ietf:params:scim:api:messages:2.0:PatchOp"], "Operations": operations })).await;
    assert!(got.status < 300, "{got:?}");
    got
}

async fn found(gate: &Gate, query: &str) -> u64 {
    send(gate, "GET", query, Value::Null).await.is(200).json["totalResults"].as_u64().unwrap()
}

async fn may_call(gate: &Gate, token: &str) -> bool {
    gate.call(token, "plain").await.json["result"].is_object()
}

#[tokio::test]
async fn only_a_providers_own_token_works() {
    let other = Provider::start("").await.table(
        "q",
        "oidc",
        &format!("allow = ['*']\nscim_token = '{}'", TOKEN.to_uppercase()),
    );
    let (gate, _) = start("okta", &format!("allow = ['*']{other}")).await;
    let (path, _) = create(&gate, "Users", json!({ "userName": "ann" })).await;
    for token in ["", "wrong", &TOKEN.to_uppercase(), &gate.tokens("alice").await.access] {
        gate.get(&format!("/scim/p/v2/{path}")).bearer_auth(token).got().await.is(401);
    }
    gate.get("/scim/none/v2/Users").bearer_auth(TOKEN).got().await.is(401);
    gate.http
        .delete(gate.url(&format!("/scim/q/v2/{path}")))
        .bearer_auth(TOKEN.to_uppercase())
        .got()
        .await
        .is(404);
    send(&gate, "GET", &path, Value::Null).await.is(200);
}

#[tokio::test]
async fn okta_deactivates_by_patch_or_put_and_everything_ends() {
    let (gate, provider) = start("okta", "allow = ['*']").await;
    assert_eq!(
        found(&gate, r#"Users?filter=userName eq "ann@corp.example"&startIndex=1&count=100"#).await,
        0
    );
    let user = json!({ "userName": "ann@corp.example", "externalId": "u1", "password": "canary", "groups": [], "active": true });
    let (path, _) = create(&gate, "Users", user.clone()).await;
    send(&gate, "POST", "Users", json!({ "userName": "ANN@corp.example" })).await.is(409);
    assert_eq!(found(&gate, r#"Users?filter=USERNAME Eq "Ann@corp.example""#).await, 1);
    let mut stored = send(&gate, "GET", &path, Value::Null).await;
    assert!(!stored.text.contains("canary"));

    stored.json["active"] = false.into();
    let by_patch = json!({ "Operations": [{ "op": "replace", "value": { "active": false } }] });
    for (method, body) in [("PATCH", by_patch), ("PUT", stored.json)] {
        let (browser, _) = provider.sign_in(&gate, "p").await;
        let tokens = Tokens::from(gate.redeem(&browser.code(&[]).await, &[]).await);
        let listener = gate.get("/a/mcp").bearer_auth(&tokens.access).send().await.unwrap();
        send(&gate, method, &path, body).await.is(200);
        gate.call(&tokens.access, "plain").await.is(401);
        soon(listener.text()).await.unwrap();
        browser.open("/account").await.says("Continue with Okta");

        send(&gate, "PUT", &path, json!({ "userName": "ann@corp.example" })).await.is(200);
        provider.sign_in(&gate, "p").await.1.is(403).says("deactivated");
        send(&gate, "PUT", &path, user.clone()).await.is(200);
        gate.refresh(&tokens.refresh, &[]).await.oauth_error(400, "invalid_grant");
    }
    assert!(
        gate.events("--user p/u1 --kind admin", 4).await[0]["reason"]
            .as_str()
            .unwrap()
            .contains("inactive")
    );
}

#[tokio::test]
async fn okta_pushes_groups_which_count_at_once() {
    let (gate, provider) =
        start("okta", "allow = ['*']\n[[rules]]\ntools = ['plain']\nallow = ['group:p/leads']")
            .await;
    let token = provider.tokens(&gate, "p").await.access;
    let (_, user) = create(&gate, "Users", json!({ "userName": "ANN@example.com" })).await;
    let (path, id) =
        create(&gate, "Groups", json!({ "displayName": "leads", "members": [] })).await;
    let add =
        json!({ "op": "add", "path": "members", "value": [{ "value": user, "display": "ann" }] });
    let rename = |name| json!({ "op": "replace", "value": { "id": id, "displayName": name } });
    let remove = json!({ "op": "remove", "path": format!(r#"members[value eq "{user}"]"#) });
    for (operation, passes) in [
        (add.clone(), true),
        (rename("former"), false),
        (rename("leads"), true),
        (remove.clone(), false),
        (add, true),
    ] {
        patch(&gate, &path, json!([operation])).await;
        assert_eq!(may_call(&gate, &token).await, passes, "{operation}");
    }
    // Removal counts even though the last sign-in's token listed the group too.
    provider.script().id_token["groups"] = json!(["leads"]);
    provider.tokens(&gate, "p").await;
    send(&gate, "DELETE", &path, Value::Null).await.is(204);
    assert!(!may_call(&gate, &token).await);
}

#[tokio::test]
async fn entra_matches_by_object_id_and_patches_in_its_own_ways() {
    let (gate, provider) = start("entra", "allow = ['group:p/group-guid']").await;
    provider.script().id_token = json!({ "oid": "object-1" });
    let (path, user) = create(&gate, "Users", json!({ "userName": "ann@corp.example", "externalId": "object-1", "active": true, "title": null, "roles": [] })).await;
    let (group, _) = create(
        &gate,
        "Groups",
        json!({ "displayName": "Engineering", "externalId": "group-guid" }),
    )
    .await;
    let members = |op, ids: &[&str]| json!([{ "op": op, "path": "members", "value": ids.iter().map(|id| json!({ "$ref": null, "value": id })).collect::<Vec<_>>() }]);
    provider.sign_in(&gate, "p").await.1.is(403);
    patch(&gate, &group, members("Add", &[&user, "someone-else"])).await;
    patch(&gate, &group, members("Remove", &["someone-else"])).await;
    let token = provider.tokens(&gate, "p").await.access;

    let enterprise = "urn:ietf:params:scim:schemas:extension:enterprise:2.0:User";
    let operations = json!([
        { "op": "Add", "path": r#"emails[type eq "work"].value"#, "value": "old@corp.example" },
        { "op": "Replace", "path": r#"emails[type eq "work"].value"#, "value": "new@corp.example" },
        { "op": "replace", "value": { "name.givenName": "Ann", format!("{enterprise}:employeeNumber"): "7" } },
    ]);
    let patched = patch(&gate, &path, operations).await.json;
    assert_eq!(patched["emails"], json!([{ "type": "work", "value": "new@corp.example" }]));
    assert_eq!(
        (&patched["name"]["givenName"], &patched[enterprise]["employeeNumber"]),
        (&json!("Ann"), &json!("7"))
    );
    for (query, count) in [
        ("Users?filter=externalId eq object-1".to_owned(), 1),
        (r#"Users?filter=emails[type eq "work"].value eq "new@corp.example""#.to_owned(), 1),
        (r#"Users?filter=externalId eq "object-1" and userName eq "other""#.to_owned(), 0),
        (
            format!(
                r#"Groups?excludedAttributes=members&filter=displayName eq "Engineering" and members eq "{user}""#
            ),
            1,
        ),
        (r#"Groups?filter=members[value eq "someone-else"]"#.to_owned(), 0),
    ] {
        assert_eq!(found(&gate, &query).await, count, "{query}");
    }
    assert!(
        send(&gate, "GET", &format!("{group}?excludedAttributes=members"), Value::Null)
            .await
            .json
            .get("members")
            .is_none()
    );

    assert!(may_call(&gate, &token).await);
    patch(&gate, &group, members("Remove", &[&user])).await;
    gate.call(&token, "plain").await.is(401);
}

#[tokio::test]
async fn a_user_matched_by_name_stays_out_when_renamed_or_deleted() {
    let (gate, provider) = start("entra", "allow = ['*']").await;
    provider.script().id_token =
        json!({ "oid": "object-1", "preferred_username": "Ann@corp.example" });
    let token = provider.tokens(&gate, "p").await.access;
    let (path, _) =
        create(&gate, "Users", json!({ "userName": "ann@corp.example", "externalId": "ann" }))
            .await;
    let soft_delete = json!([{ "op": "Replace", "path": "userName", "value": "1ann@corp.example" }, { "op": "Replace", "path": "active", "value": "False" }]);
    assert_eq!(patch(&gate, &path, soft_delete).await.json["active"], false);
    gate.call(&token, "plain").await.is(401);
    send(&gate, "DELETE", &path, Value::Null).await.is(204);
    send(&gate, "GET", &path, Value::Null).await.is(404);
    provider.sign_in(&gate, "p").await.1.is(403);
    // A newcomer under the same name does not bring her back; her own return does.
    let (newcomer, _) =
        create(&gate, "Users", json!({ "userName": "ann@corp.example", "externalId": "new" }))
            .await;
    provider.sign_in(&gate, "p").await.1.is(403);
    send(&gate, "DELETE", &newcomer, Value::Null).await.is(204);
    create(&gate, "Users", json!({ "userName": "ann@corp.example", "externalId": "ann" })).await;
    provider.sign_in(&gate, "p").await.1.is(200);

    // Someone who never signed in is kept out too, and an unverified address matches nobody.
    let (path, _) = create(&gate, "Users", json!({ "userName": "bob@corp.example" })).await;
    send(&gate, "DELETE", &path, Value::Null).await.is(204);
    for (subject, claim, status) in [("u2", "preferred_username", 403), ("u3", "email", 200)] {
        provider.script().id_token = json!({ "sub": subject, claim: "bob@corp.example" });
        provider.sign_in(&gate, "p").await.1.is(status);
    }
}

#[tokio::test]
async fn lists_page_and_bad_requests_change_nothing() {
    let (gate, _) = start("okta", "allow = ['*']").await;
    for name in ["a", "b", "c"] {
        create(&gate, "Users", json!({ "userName": name, "active": true })).await;
    }
    for filter in ["", "&filter=active eq true"] {
        let page = send(&gate, "GET", &format!("Users?startIndex=2&count=1{filter}"), Value::Null)
            .await
            .json;
        assert_eq!(
            (&page["totalResults"], &page["itemsPerPage"], &page["Resources"][0]["userName"]),
            (&json!(3), &json!(1), &json!("b"))
        );
    }
    let (path, _) = create(&gate, "Users", json!({ "userName": "d" })).await;
    let operations = |second: Value| json!({ "Operations": [{ "op": "add", "path": "title", "value": "x" }, second] });
    for (method, path, body, kind) in [
        ("GET", r#"Users?filter=userName co "a""#, json!(null), "invalidFilter"),
        ("GET", r#"Users?filter=userName eq "a" or userName eq "b""#, json!(null), "invalidFilter"),
        ("GET", "Users?filter=a[b[c[d eq 1]]]", json!(null), "invalidFilter"),
        ("POST", "Users", json!([]), "invalidSyntax"),
        ("POST", "Users", json!({ "userName": "e\u{0}" }), "invalidValue"),
        ("POST", "Users", json!({ "userName": "e", "title": "x".repeat(70_000) }), "invalidValue"),
        (
            "PATCH",
            &path,
            operations(json!({ "op": "replace", "path": "active", "value": "maybe" })),
            "invalidValue",
        ),
        ("PATCH", &path, operations(json!({ "op": "remove", "path": "userName" })), "mutability"),
        ("PATCH", &path, operations(json!({ "op": "remove" })), "noTarget"),
    ] {
        assert_eq!(send(&gate, method, path, body).await.is(400).json["scimType"], kind);
    }
    assert!(send(&gate, "GET", &path, Value::Null).await.json.get("title").is_none());
}

#[tokio::test]
async fn a_namesake_loses_a_records_groups_to_its_own_subject() {
    let (gate, provider) = start(
        "keycloak",
        "allow = ['*']\n[[rules]]\ntools = ['plain']\nallow = ['group:p/admins']",
    )
    .await;
    let (path, boss) =
        create(&gate, "Users", json!({ "userName": "boss", "externalId": "real" })).await;
    let (group, _) = create(
        &gate,
        "Groups",
        json!({ "displayName": "admins", "members": [{ "value": boss }, { "value": "x" }] }),
    )
    .await;
    patch(&gate, &group, json!([{ "op": "remove", "path": "members", "value": { "value": "x" } }]))
        .await;
    let sign_in = async |subject| {
        provider.script().id_token = json!({ "sub": subject, "preferred_username": "boss" });
        provider.tokens(&gate, "p").await.access
    };
    let early = sign_in("early").await;
    assert!(may_call(&gate, &early).await);
    let (real, late) = (sign_in("real").await, sign_in("late").await);
    assert_eq!(
        [may_call(&gate, &early).await, may_call(&gate, &real).await, may_call(&gate, &late).await],
        [false, true, false]
    );

    // Okta's PUT has no externalId, and a second record for the subject must not outvote it.
    create(&gate, "Users", json!({ "userName": "twin", "externalId": "real" })).await;
    send(&gate, "PUT", &path, json!({ "userName": "renamed", "active": false })).await.is(200);
    provider.script().id_token = json!({ "sub": "real" });
    provider.sign_in(&gate, "p").await.1.is(403);
}
