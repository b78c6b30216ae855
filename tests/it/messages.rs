//! What two parsers could read differently never reaches the server.

use crate::support::*;

#[tokio::test]
async fn ambiguous_bodies_are_refused_and_clean_ones_pass_unchanged() {
    let gate = Gate::start("").await;
    let token = gate.tokens("alice").await.access;
    let send = |body: Vec<u8>| {
        gate.mcp(&token).header("content-type", "application/json").body(body).got()
    };
    let call = |params: &str| {
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{{params}}}}}"#)
    };
    let nested = |depth| {
        call(&format!(
            r#""name":"a","arguments":{{"x":{}{}}}"#,
            "[".repeat(depth),
            "]".repeat(depth)
        ))
    };
    let clean = call(r#""name":"a""#);
    for body in [
        call(r#""name":"a","name":"b""#),
        call(r#""name":"a","n\u0061me":"b""#),
        call(r#""name":"a","Name":"b""#),
        call(r#""name":"a","name\u0000":"b""#),
        call(r#""name":"a","argumentſ":{}"#),
        call(r#""name":"a","tasKId":"x""#).replace('K', "\u{212a}"),
        call(r#""name":"a","request_state":"x""#),
        call(r#""name":["a"]"#),
        call(r#""name":"a","arguments":{"x":"\ud800"}"#),
        call(r#""name":"a","_meta":{"k":1,"k":2}"#),
        clean.replace(r#""id":1"#, r#""id":1,"method":"ping""#),
        clean.replace(r#""id":1"#, r#""id":1,"result":{}"#),
        clean.replace(r#""id":1"#, r#""id":null"#),
        clean.replace("method", "METHOD"),
        clean.replace("2.0", "1.0"),
        format!("[{clean}]"),
        format!("{clean}{clean}"),
        format!("\u{feff}{clean}"),
        nested(125),
        String::new(),
    ] {
        assert_eq!(send(body.clone().into()).await.status, 400, "{body}");
    }
    send([call(r#""name":"a","arguments":{"x":""#).as_bytes(), b"\xff\"}}}"].concat())
        .await
        .is(400);
    send(clean.replace("tools/call", "Tools/Call ").into()).await.rpc_error(200, -32601);
    gate.server.saw_nothing();

    let pretty = "{ \"id\" : 12345678901234567890123,\n\"jsonrpc\":\"2.0\", \"x\":1.50, \"method\":\"tools/call\",\"params\":{\"name\":\"\\u0061\"} }\r\n";
    for body in [
        pretty,
        &nested(124),
        r#"{"jsonrpc":"2.0","id":"a","result":{}}"#,
        r#"{"jsonrpc":"2.0","id":1,"method":"vendor/x","params":null}"#,
    ] {
        assert!(send(body.into()).await.status < 300, "{body}");
        assert_eq!(gate.server.last_seen().body, body);
    }
}

#[tokio::test]
async fn only_plain_json_of_bounded_size_is_taken() {
    let gate = Gate::start("max_request = '1KiB'").await;
    let token = gate.tokens("alice").await.access;
    let padded = |size: usize| format!("{:size$}", message("ping", json!({})).to_string());
    let send = |media_type: &str, size| {
        gate.mcp(&token).header("content-type", media_type).body(padded(size))
    };
    for media_type in ["text/plain", "application/json; charset=utf-16", "application/jsonl"] {
        send(media_type, 0).got().await.is(415);
    }
    send("application/json", 0).header("content-encoding", "gzip").got().await.is(415);
    send("application/json", 1025).got().await.is(413).says("1.0 KiB");
    let chunked = format!(
        "POST /a/mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\n401\r\n{}\r\n0\r\n\r\n",
        padded(1025)
    );
    assert_eq!(raw(&gate.address, &chunked).await, 413);
    gate.http.put(gate.url("/a/mcp")).bearer_auth(&token).got().await.is(405);
    gate.server.saw_nothing();
    send("Application/JSON; Charset=UTF-8", 1024).got().await.result();
}

#[tokio::test]
async fn headers_must_agree_with_the_body() {
    let gate = Gate::start("").await;
    let token = gate.tokens("alice").await.access;
    let send = |version: Option<&str>, headers: &[(&str, &str)]| {
        let meta = version.map_or(
            json!({}),
            |version| json!({ "io.modelcontextprotocol/protocolVersion": version }),
        );
        let request = gate
            .mcp(&token)
            .json(&message("tools/call", json!({ "name": "größe", "_meta": meta })));
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).got()
    };
    let modern = Some("2026-07-28");
    let (version, method, name) = (
        ("mcp-protocol-version", "2026-07-28"),
        ("mcp-method", "tools/call"),
        ("mcp-name", "=?base64?Z3LDtsOfZQ==?="),
    );
    for (in_body, headers) in [
        (modern, &[method, name][..]),
        (modern, &[version, name]),
        (modern, &[version, method]),
        (modern, &[("mcp-protocol-version", "2025-11-25"), method, name]),
        (modern, &[version, ("mcp-method", "tools/list"), name]),
        (modern, &[version, method, ("mcp-name", "=?base64?b3RoZXI=?=")]),
        (modern, &[version, method, ("mcp-name", "=?base64?!?=")]),
        (None, &[("mcp-name", "other")]),
        (None, &[("mcp-method", "ping")]),
    ] {
        assert_eq!(send(in_body, headers).await.rpc_error(400, -32020).json["id"], 7);
    }
    send(None, &[version, method, name]).await.rpc_error(400, -32602);
    gate.server.saw_nothing();

    send(None, &[("mcp-protocol-version", "2025-06-18")]).await.result();
    send(modern, &[version, method, name]).await.result();
    assert_eq!(gate.server.last_seen().header("mcp-name"), Some(name.1));
}
