//! The way to a server: several URLs, a client certificate and a proxy.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpSocket, TcpStream},
};

use crate::support::*;

/// A server that gives out sessions with its own name, and knows no others.
async fn replica(name: &'static str) -> Peer {
    let peer = Peer::start(None).await;
    peer.answers(move |seen| match (seen.json["method"].as_str(), seen.header("mcp-session-id")) {
        (Some("initialize"), _) => {
            Answer::result(seen, json!({ "protocolVersion": "2025-11-25", "capabilities": {} }))
                .header("mcp-session-id", name)
        }
        (_, Some(session)) if session != name => Answer::status(500),
        _ if seen.method == "GET" => Answer::status(405),
        _ if seen.json["id"].is_null() => Answer::status(202),
        _ if seen.json["params"]["name"] == "overloaded" => Answer::status(503),
        _ => Answer::result(seen, json!({ "replica": name })),
    });
    peer
}

async fn answerers(talk: &Talk, calls: usize) -> String {
    let mut names = Vec::new();
    for _ in 0..calls {
        names.push(talk.call("plain").await.result()["replica"].as_str().unwrap().to_owned());
    }
    names.sort();
    names.concat()
}

#[tokio::test]
async fn calls_are_balanced_a_failed_url_is_skipped_and_a_session_stays() {
    let (x, y, closed) = (replica("x").await, replica("y").await, TcpSocket::new_v4().unwrap());
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let dead = format!("http://{}", closed.local_addr().unwrap());
    let urls = |origins: &[&String]| {
        format!("url = {:?}", Vec::from_iter(origins.iter().map(|origin| format!("{origin}/mcp"))))
    };
    let gate = Gate::start(&urls(&[&dead, &x.origin, &y.origin])).await;
    let token = gate.tokens("alice").await.access;
    let stateless = Talk::stateless(&gate, &token, json!({}));
    let spread = answerers(&stateless, 8).await;
    assert!(spread.starts_with("xxx") && spread.ends_with("yyy"), "{spread}");
    assert_eq!(Some(&x.origin["http://".len()..]), x.last_seen().header("host"));

    let session = Talk::handshake(&gate, &token, json!({})).await;
    let own = answerers(&session, 1).await;
    gate.reload_with("", &urls(&[&y.origin, &x.origin])).await;
    assert_eq!(answerers(&session, 4).await, own.repeat(4));

    // It may have run there, so it is not sent again.
    _ = (x.take_seen(), y.take_seen());
    stateless.call("overloaded").await.is(503);
    assert_eq!(x.take_seen().len() + y.take_seen().len(), 1);

    gate.reload_with("", &urls(&[&dead, if own == "x" { &y.origin } else { &x.origin }])).await;
    session.call("plain").await.is(404);
}

#[tokio::test]
async fn a_link_keeps_to_the_replica_that_has_its_session() {
    let (x, y) = (replica("x").await, replica("y").await);
    let gate =
        Gate::start(&format!("url = ['{}', '{}']\nera = 'handshake'", x.origin, y.origin)).await;
    let alice = Talk::stateless(&gate, &gate.tokens("alice").await.access, json!({}));
    let bob = Talk::stateless(&gate, &gate.newcomer("bob", "").await, json!({}));
    assert_eq!([answerers(&alice, 3).await, answerers(&bob, 3).await], ["xxx", "yyy"]);
}

#[tokio::test]
async fn a_server_that_demands_a_certificate_is_shown_its_own() {
    let (mut gate, ours) = (Gate::new().await, Certificate::generate());
    let theirs = Certificate::demanding(Some(&ours));
    let server = Peer::start(Some(&theirs)).await;
    gate.write("ca.pem", &theirs.pem);
    gate.write("cert.pem", &ours.pem);
    gate.write("key.pem", &ours.key_pem);
    let url = format!("url = '{}/mcp'", server.origin);
    let config = format!(
        "{url}\nclient_cert = 'cert.pem'\nclient_key = 'key.pem'\n[servers.b]\n{url}\n[outbound]\nca_file = 'ca.pem'"
    );
    gate.configure("", &config).await;
    gate.serve().await;
    gate.call(&gate.newcomer("alice", "").await, "plain").await.result();
    let at_b = gate.tokens_with("alice", &[("resource", &gate.url("/b/mcp"))]).await.access;
    gate.post("/b/mcp").bearer_auth(at_b).json(&message("ping", json!({}))).got().await.is(502);
}

/// Takes whatever it is asked for to `peer`. Returns its address, and the heads that it is sent.
async fn proxy(peer: &Peer) -> (String, Arc<Mutex<Vec<String>>>) {
    let (listener, heads) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<Vec<_>>>::default());
    let (address, seen) = (listener.local_addr().unwrap().to_string(), heads.clone());
    let target = peer.origin.trim_start_matches("https://").to_owned();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (mut socket, mut head) = (BufReader::new(socket), String::new());
            while socket.read_line(&mut head).await.unwrap() > 2 {}
            seen.lock().push(head.to_lowercase());
            let mut onward = TcpStream::connect(&target).await.unwrap();
            socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut socket, &mut onward).await },
            );
        }
    });
    (address, heads)
}

#[tokio::test]
async fn a_proxy_carries_https_and_never_gets_an_address_that_the_guard_refuses() {
    let (mut gate, certificate) = (Gate::new().await, Certificate::generate());
    let server = Peer::start(Some(&certificate)).await;
    let (address, heads) = proxy(&server).await;
    let named = server.origin.replace("127.0.0.1", "localhost");
    gate.write("ca.pem", &certificate.pem);
    let config = |more| {
        format!(
            "url = '{named}/mcp'\n[outbound]\nca_file = 'ca.pem'\nproxy = 'http://me:pw@{address}'\n{more}"
        )
    };
    gate.configure("", &config("")).await;
    gate.serve().await;
    let token = gate.newcomer("alice", "").await;
    gate.call(&token, "plain").await.result();
    assert!(heads.lock().is_empty(), "loopback is exempt by default");

    gate.reload_with("", &config("no_proxy = []")).await;
    gate.call(&token, "plain").await.result();
    let head = heads.lock().remove(0);
    assert!(
        head.starts_with("connect localhost:")
            && head.contains("proxy-authorization: basic bwu6chc="),
        "{head}"
    );
    assert!(server.last_seen().header("proxy-authorization").is_none());

    let id = format!("{named}/client.json");
    server.always(Answer::json(
        json!({ "client_id": id, "client_name": "App", "redirect_uris": [REDIRECT] }),
    ));
    let browser = Browser::signed_in(&gate, "alice").await;
    assert_ne!(browser.authorize(&[("client_id", &id)]).await.status, 200);
    assert!(heads.lock().is_empty());
    gate.reload_with("", &config("no_proxy = []\ncimd_networks = ['127.0.0.0/8', '::1']")).await;
    browser.authorize(&[("client_id", &id)]).await.is(200);
    assert!(
        !heads.lock().remove(0).contains("localhost"),
        "it is given the address that was checked"
    );
}

#[tokio::test]
async fn proxy_variables_are_ignored() {
    let (gate, proxy) = (Gate::new().await, Peer::start(None).await);
    Offer::on(gate.server.clone(), json!({}));
    gate.configure("", "").await;
    let mut check = gate.command(&["check", "--live"]);
    check.env_remove("NO_PROXY").env_remove("no_proxy");
    check.envs(["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].map(|name| (name, &proxy.origin)));
    soon(check.output()).await.unwrap();
    assert!(gate.server.connections() > 0 && proxy.connections() == 0);
}
