//! One span for each call, between the caller's and the server's (W3C Trace Context), sent as OTLP
//! over HTTP. A span has no user, arguments or URIs: its request id finds those in the trail.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{HeaderMap, HeaderValue, Request, Uri, header};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::{
    config::{Config, ConfigError, Tracing},
    model::{Event, Outcome, TargetKind, random_bytes},
    outbound::{Outbound, Trust},
};

const INTERVAL: Duration = Duration::from_secs(1);
const BATCH: usize = 512;
/// Past this many unsent spans new ones are dropped, so a slow collector holds up no call.
const MAX_WAITING: usize = 8192;
const PATH: &str = "/v1/traces";

pub struct Tracer {
    url: Uri,
    headers: HeaderMap,
    share: f64,
    /// Each as JSON.
    waiting: Mutex<Vec<String>>,
    filled: Notify,
    is_failing: AtomicBool,
}

pub struct Span {
    trace: [u8; 16],
    id: [u8; 8],
    parent: Option<[u8; 8]>,
    is_sampled: bool,
}

impl Span {
    /// Makes it a child of the caller's span. What is not a `traceparent` changes nothing.
    pub fn follow(&mut self, traceparent: &[u8]) {
        if let Some((trace, parent, flags)) = read_traceparent(traceparent) {
            (self.trace, self.parent, self.is_sampled) = (trace, Some(parent), flags & 1 == 1);
        }
    }

    /// For the server.
    pub fn traceparent(&self) -> String {
        let (trace, id) = (const_hex::encode(self.trace), const_hex::encode(self.id));
        format!("00-{trace}-{id}-0{}", u8::from(self.is_sampled))
    }
}

/// Trace Context §3.2.2 and §3.2.4: a later version may have more fields.
fn read_traceparent(text: &[u8]) -> Option<([u8; 16], [u8; 8], u8)> {
    fn hex<const N: usize>(field: Option<&[u8]>) -> Option<[u8; N]> {
        let is_hex =
            |field: &&[u8]| field.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        const_hex::decode_to_array(field.filter(is_hex)?).ok()
    }
    let mut fields = text.split(|byte| *byte == b'-');
    let ([version], trace, parent, [flags]) =
        (hex(fields.next())?, hex(fields.next())?, hex(fields.next())?, hex(fields.next())?);
    let fits_version = version != 0xff && (version > 0 || fields.next().is_none());
    (fits_version && trace != [0; 16] && parent != [0; 8]).then_some((trace, parent, flags))
}

impl Tracer {
    pub(super) fn new(config: &Config, tracing: &Tracing) -> Result<Self, ConfigError> {
        let mut headers = HeaderMap::from_iter([(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        )]);
        for (name, written) in &tracing.headers {
            let value = HeaderValue::try_from(config.source.secret(written, 1)?.expose()).ok();
            let wrong = || config.source.error(written, "a header cannot hold a control character");
            let (name, mut value) =
                header::HeaderName::try_from(name).ok().zip(value).ok_or_else(wrong)?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        let base = &tracing.endpoint.0.0;
        let url = format!("{}{PATH}", base.to_string().trim_end_matches('/')).parse().ok();
        Ok(Self {
            url: url
                .filter(|_| !base.path().ends_with(PATH) && base.query().is_none())
                .unwrap_or(base.clone()),
            share: tracing.sample.unwrap_or(1.0),
            waiting: Mutex::default(),
            filled: Notify::new(),
            is_failing: AtomicBool::new(false),
            headers,
        })
    }

    /// The root of a new trace, until it is told to [`Span::follow`].
    pub fn begin(&self) -> Span {
        let draw = f64::from(u32::from_be_bytes(random_bytes())) / 2_f64.powi(32);
        Span {
            trace: random_bytes(),
            id: random_bytes(),
            parent: None,
            is_sampled: draw < self.share,
        }
    }

    /// Names follow OpenTelemetry's semantic conventions for MCP.
    pub fn end(
        &self,
        span: &Span,
        call: &Event<'_>,
        kind: Option<TargetKind>,
        refusal: Option<&str>,
    ) {
        if !span.is_sampled || self.waiting.lock().len() >= MAX_WAITING {
            return;
        }
        let target = |wanted| call.name.as_deref().filter(|_| kind == Some(wanted));
        let (tool, prompt) = (target(TargetKind::Tool), target(TargetKind::Prompt));
        let has_failed = !matches!(call.outcome, Outcome::Ok | Outcome::Cancelled);
        let request_id = call.request_id.to_string();
        let attributes = attributes(&[
            ("mcp.method.name", call.method.as_deref()),
            ("gen_ai.tool.name", tool),
            ("gen_ai.prompt.name", prompt),
            ("error.type", refusal.or(has_failed.then_some(call.outcome.name()))),
            ("mcpgate.server", call.server.as_deref()),
            ("mcpgate.bundle", call.bundle.as_deref()),
            ("mcpgate.outcome", Some(call.outcome.name())),
            ("mcpgate.request_id", Some(&request_id)),
        ]);
        let name: Vec<_> =
            [call.method.as_deref().unwrap_or("mcp")].into_iter().chain(tool.or(prompt)).collect();
        let start = i128::from(call.time.0) * 1_000_000;
        let json = json!({
            "traceId": const_hex::encode(span.trace),
            "spanId": const_hex::encode(span.id),
            "parentSpanId": span.parent.map(const_hex::encode).unwrap_or_default(),
            "name": name.join(" "),
            "kind": 2,
            "startTimeUnixNano": start.to_string(),
            "endTimeUnixNano": (start + i128::from(call.duration_us.unwrap_or_default()) * 1000).to_string(),
            "attributes": attributes,
            "status": { "code": if has_failed { 2 } else { 0 } },
        })
        .to_string();
        let mut waiting = self.waiting.lock();
        waiting.push(json);
        if waiting.len() == BATCH {
            self.filled.notify_one();
        }
    }

    /// Runs for as long as the gateway does.
    pub async fn keep_exporting(&self, outbound: impl Fn() -> Arc<Outbound>) {
        loop {
            _ = tokio::time::timeout(INTERVAL, self.filled.notified()).await;
            self.export(&outbound()).await;
        }
    }

    /// Spans that the collector does not take are dropped.
    pub async fn export(&self, outbound: &Outbound) {
        let spans = std::mem::take(&mut *self.waiting.lock());
        let resource = attributes(&[
            ("service.name", Some("mcpgate")),
            ("service.version", Some(env!("CARGO_PKG_VERSION"))),
        ]);
        for batch in spans.chunks(BATCH) {
            let body = format!(
                r#"{{"resourceSpans":[{{"resource":{{"attributes":{resource}}},"scopeSpans":[{{"scope":{{"name":"mcpgate"}},"spans":[{}]}}]}}]}}"#,
                batch.join(",")
            );
            let mut request = Request::new(body.into());
            (*request.method_mut(), *request.uri_mut()) = (http::Method::POST, self.url.clone());
            *request.headers_mut() = self.headers.clone();
            let failure = match outbound.fetch(request, Trust::Operator, 1 << 20).await {
                Ok(answer) => (!answer.status().is_success()).then(|| answer.status().to_string()),
                Err(error) => Some(error.to_string()),
            };
            match (self.is_failing.swap(failure.is_some(), Relaxed), failure) {
                (false, Some(error)) => {
                    return tracing::warn!(
                        error,
                        "cannot export traces; dropping them until it works"
                    );
                }
                (true, Some(_)) => return,
                (_, None) => {}
            }
        }
    }
}

fn attributes(all: &[(&str, Option<&str>)]) -> Value {
    let attribute = |(key, value): &(&str, Option<&str>)| {
        Some(json!({ "key": key, "value": { "stringValue": (*value)? } }))
    };
    all.iter().filter_map(attribute).collect()
}
