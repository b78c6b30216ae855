//! Walking a client's path through `public_url`, and so through whatever stands in front of us.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::time::Instant;

use super::{Fault, Finding, fault};
use crate::{
    config::{Config, Site},
    keys::Keys,
    mcp::headers,
    outbound::{self, FetchError, Outbound, Trust},
    server::probe::{self, Arrival},
};

const MAX_ANSWER: usize = 1 << 20;
const STREAM_TIMEOUT: Duration = Duration::from_secs(10);
/// More than the 1 MB that nginx allows by default.
const LARGE_BODY: usize = 2 << 20;
const PING: &str = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;
const NEEDED_HEADERS: [&str; 6] = [
    "authorization",
    headers::METHOD,
    headers::NAME,
    headers::VERSION,
    headers::SESSION,
    "last-event-id",
];

struct Walk<'a> {
    site: &'a Site,
    outbound: &'a Outbound,
}

pub async fn walk(config: &Config, outbound: &Outbound, keys: Option<&Keys>) -> Vec<Finding> {
    let (walk, issuer) = (Walk { site: &config.site, outbound }, config.site.issuer());
    if let Err(fault) = walk.get("/healthz").await {
        return vec![Finding::of(issuer, Err(fault))];
    }
    let reached = match (config.site.is_https, config.site.is_loopback) {
        (_, true) => "answers, to clients on this machine only",
        (_, false) => "answers, with a certificate that is trusted here",
    };
    let mut findings = vec![Finding::of(issuer, Ok(reached.into()))];
    // Without a config file, the gateway has its one server here.
    let paths: Vec<_> = config
        .served()
        .map(|server| &*server.path)
        .chain(config.servers.is_empty().then_some("/mcp"))
        .collect();
    findings
        .push(Finding::of("authorization server metadata", walk.authorization_server(keys).await));
    findings.extend(
        join_all(paths.into_iter().map(|path| walk.server(path, keys))).await.into_iter().flatten(),
    );
    findings
}

impl Walk<'_> {
    async fn server(&self, path: &str, keys: Option<&Keys>) -> Vec<Finding> {
        if let Err(fault) = self.challenge(path).await {
            return vec![Finding::of(format!("challenge at {path}"), Err(fault))];
        }
        let mut findings = vec![
            Finding::of(
                format!("challenge at {path}"),
                Ok("401 names the resource metadata".into()),
            ),
            Finding::of(format!("resource metadata of {path}"), self.resource(path).await),
        ];
        if let Some(keys) = keys {
            let (subject, url) = (
                format!("the way to {path}"),
                self.site.url(&format!("{path}?{}", probe::query(keys))),
            );
            let (stream, is_too_large) =
                tokio::join!(self.stream(&url), self.refuses_large_body(&url));
            let proxy = stream.as_ref().ok().and_then(|arrival| arrival.untrusted_proxy.clone());
            findings.push(Finding::of(
                &subject,
                stream.map(|_| "passes our headers, and events as they come".into()),
            ));
            let shared = proxy.map(|proxy| {
                fault(
                    "all callers share the proxy's address",
                    format!(r#"Add "{proxy}" to `trusted_proxies`."#),
                )
            });
            let small = is_too_large.then(|| {
                fault(
                    "a proxy refuses a request of 2 MiB",
                    "Raise its limit; in nginx, `client_max_body_size 8m`.",
                )
            });
            findings.extend(
                shared.into_iter().chain(small).map(|fault| Finding::warning(&subject, fault)),
            );
        }
        findings
    }

    async fn challenge(&self, path: &str) -> Result<(), Fault> {
        let answer = self.send(post(&self.site.url(path), PING.into())).await?;
        if answer.status().is_success() {
            let fix =
                "Send this path to mcpgate, and make the server unreachable by any other way.";
            return Err(fault(
                "a request without a token is answered, so something other than the gateway has this path",
                fix,
            ));
        }
        self.expect(&answer, StatusCode::UNAUTHORIZED, path)?;
        let wanted = format!("/.well-known/oauth-protected-resource{path}\"");
        match answer
            .headers()
            .get(header::WWW_AUTHENTICATE)
            .map(|value| String::from_utf8_lossy(value.as_bytes()))
        {
            Some(challenge) if challenge.starts_with("Bearer ") && challenge.contains(&wanted) => {
                Ok(())
            }
            Some(other) if other.contains("resource_metadata") => Err(fault(
                format!("the challenge is for another address: {other}"),
                "Have the proxy pass the path on unchanged.",
            )),
            Some(other) => Err(fault(
                format!("a proxy asks for a sign-in of its own: {other}"),
                "Let MCP clients past it; the gateway signs them in.",
            )),
            None => Err(fault(
                "the 401 has no WWW-Authenticate header",
                "Have the proxy pass it on under that name, and not replace error pages.",
            )),
        }
    }

    async fn resource(&self, path: &str) -> Result<String, Fault> {
        let document =
            self.document(&format!("/.well-known/oauth-protected-resource{path}")).await?;
        self.agrees("resource", &document["resource"], &self.site.url(path))?;
        self.agrees(
            "authorization server",
            &document["authorization_servers"][0],
            self.site.issuer(),
        )?;
        Ok("names this URL and our issuer".into())
    }

    async fn authorization_server(&self, keys: Option<&Keys>) -> Result<String, Fault> {
        let document = self.document("/.well-known/oauth-authorization-server").await?;
        self.agrees("issuer", &document["issuer"], self.site.issuer())?;
        // Each is asked in a way that it refuses, and no error page of a proxy has this header.
        for path in ["/authorize", "/token", "/register"] {
            let answer = self.get(path).await?;
            if !answer.headers().contains_key("x-content-type-options")
                || answer.status().is_redirection()
                || answer.status() == 404
            {
                return Err(self.explain(&answer, path));
            }
        }
        let published = self.document("/.well-known/jwks.json").await?;
        let is_published =
            |key: &Value| published["keys"].as_array().is_some_and(|all| all.contains(key));
        if keys.is_some_and(|keys| !is_published(&keys.jwks()["keys"][0])) {
            let fix = "Give every replica the same `secret_keys`, or run this with the gateway's own --config and --data-dir.";
            return Err(fault("the gateway that answers there has other keys", fix));
        }
        Ok("names our issuer, and its endpoints answer".into())
    }

    fn agrees(&self, what: &str, found: &Value, wanted: &str) -> Result<(), Fault> {
        let fix = "Set `public_url` to the address that clients use, restart the gateway, and have the proxy pass Host on.";
        match found == wanted {
            true => Ok(()),
            false => {
                Err(fault(format!("its {what} is {found}, and clients expect \"{wanted}\""), fix))
            }
        }
    }

    async fn stream(&self, url: &str) -> Result<Arrival, Fault> {
        let mut request = post(url, PING.into()).header(header::ACCEPT_ENCODING, "gzip");
        for name in NEEDED_HEADERS {
            request.0 = request.0.header(name, "doctor");
        }
        let buffers = |cause: &str| {
            fault(
                cause,
                "Turn buffering and compression off for text/event-stream; in nginx, `proxy_buffering off` and `gzip off`.",
            )
        };
        let reading = async {
            let request = request.build()?;
            let answer = self.outbound.pool().send(&request.uri().clone(), request).await;
            let (head, mut body) =
                answer.map_err(|error| unreachable(outbound::root_cause(&error)))?.into_parts();
            if head.status != StatusCode::OK {
                return Err(fault(
                    format!("the test stream was answered {}", head.status),
                    "Have the proxy pass the query string on, and give every replica the same keys.",
                ));
            }
            if head.headers.get(header::CONTENT_ENCODING).is_some_and(|coding| coding != "identity")
            {
                return Err(buffers("a proxy compresses streams, which holds their events back"));
            }
            let (mut text, mut first_at) = (Vec::new(), None);
            while let Some(Ok(frame)) = body.frame().await.filter(|_| text.len() < MAX_ANSWER) {
                first_at.get_or_insert_with(Instant::now);
                text.extend(frame.into_data().unwrap_or_default());
            }
            match first_at.is_some_and(|time| time.elapsed() > probe::PAUSE / 4) {
                true => Ok(text),
                false => Err(buffers(
                    "a proxy buffers streams, so progress and questions arrive late or never",
                )),
            }
        };
        let text = tokio::time::timeout(STREAM_TIMEOUT, reading)
            .await
            .map_err(|_| buffers("a stream did not end"))??;
        let arrival = String::from_utf8_lossy(&text)
            .lines()
            .find_map(|line| serde_json::from_str(line.strip_prefix("data:")?).ok());
        let arrival: Arrival =
            arrival.ok_or_else(|| buffers("a proxy changes the events of a stream"))?;
        let lost: Vec<_> = NEEDED_HEADERS
            .into_iter()
            .filter(|name| !arrival.headers.iter().any(|came| came == name))
            .collect();
        match lost.is_empty() {
            true => Ok(arrival),
            false => Err(fault(
                format!("a proxy drops these headers: {}", lost.join(", ")),
                "Have it pass Authorization, Last-Event-ID and every Mcp-* header on.",
            )),
        }
    }

    async fn refuses_large_body(&self, url: &str) -> bool {
        let answer = self.send(post(url, vec![b' '; LARGE_BODY].into())).await;
        answer.is_ok_and(|answer| answer.status() == StatusCode::PAYLOAD_TOO_LARGE)
    }

    async fn document(&self, path: &str) -> Result<Value, Fault> {
        let answer = self.get(path).await?;
        self.expect(&answer, StatusCode::OK, path)?;
        serde_json::from_slice(answer.body()).map_err(|_| {
            fault(
                format!("{path} is answered with something other than JSON"),
                "Send all of /.well-known/ to mcpgate.",
            )
        })
    }

    fn expect(
        &self,
        answer: &Response<Bytes>,
        status: StatusCode,
        path: &str,
    ) -> Result<(), Fault> {
        if answer.status() == status { Ok(()) } else { Err(self.explain(answer, path)) }
    }

    fn explain(&self, answer: &Response<Bytes>, path: &str) -> Fault {
        let (status, body) = (answer.status(), String::from_utf8_lossy(answer.body()));
        let location =
            answer.headers().get(header::LOCATION).map(|to| String::from_utf8_lossy(to.as_bytes()));
        match (status.as_u16(), location) {
            (403, _) if body.contains(&crate::web::wrong_host(self.site)) => fault(
                "a proxy changes the Host header",
                "Have it pass Host on; in nginx, `proxy_set_header Host $host`.",
            ),
            (403, _) if body.contains("`public_url`") => fault(
                "the gateway that answers has another `public_url`",
                "Restart it with this config, or give doctor the same --public-url.",
            ),
            (300..400, Some(to)) => fault(
                format!("{path} is redirected to {to}"),
                "Have the proxy pass it on as it is; clients do not follow this.",
            ),
            (502..=504, _) => fault(
                format!("a proxy answers {status}"),
                "Start mcpgate, and point the proxy at its `listen` address.",
            ),
            _ => fault(
                format!("{path} is answered {status}"),
                "Send every path of this host to mcpgate unchanged, with no sign-in or bot check in front.",
            ),
        }
    }

    async fn get(&self, path: &str) -> Result<Response<Bytes>, Fault> {
        self.send(Draft(Request::get(self.site.url(path)), Bytes::new())).await
    }

    async fn send(&self, request: Draft) -> Result<Response<Bytes>, Fault> {
        self.outbound
            .fetch(request.build()?, Trust::Operator, MAX_ANSWER)
            .await
            .map_err(|error: FetchError| unreachable(error.to_string()))
    }
}

/// A request that can still be given headers.
struct Draft(http::request::Builder, Bytes);

impl Draft {
    fn header(self, name: header::HeaderName, value: &str) -> Self {
        Self(self.0.header(name, value), self.1)
    }

    fn build(self) -> Result<Request<Bytes>, Fault> {
        self.0.body(self.1).map_err(|error| fault(error, "Mend `public_url`."))
    }
}

fn post(url: &str, body: Bytes) -> Draft {
    Draft(Request::post(url), body)
        .header(header::CONTENT_TYPE, "application/json")
        .header(header::ACCEPT, "application/json, text/event-stream")
}

fn unreachable(cause: String) -> Fault {
    let fixes = [
        (
            "UnknownIssuer",
            "Serve the whole chain of a certificate that clients trust; for a company's own authority, set `outbound.ca_file`.",
        ),
        ("expired", "Renew the certificate."),
        ("not valid for name", "Get a certificate for the host of `public_url`."),
        ("certificate", "Replace the certificate."),
        (
            "corrupt message",
            "That port speaks plain HTTP: add `[tls]`, or put a proxy that ends TLS there.",
        ),
        ("lookup", "Add a DNS record for the host of `public_url`."),
    ];
    let fix = fixes.into_iter().find(|(sign, _)| cause.contains(sign));
    fault(
        cause,
        fix.map_or(
            "Start `mcpgate serve`, and check that `public_url` leads to its `listen` address.",
            |(_, fix)| fix,
        ),
    )
}
