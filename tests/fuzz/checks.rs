//! What must hold of each parser, whatever it is given. A check says whether the input was accepted.

use std::{hint::black_box, path::Path, sync::LazyLock};

use bytes::Bytes;
use mcpgate::{
    access::Metadata,
    config::{Config, Overrides, Source},
    keys::{Keys, Purpose},
    mcp::{
        Draft, Malformed, Message,
        answer::Answer,
        headers::{self, Mirrors},
        json::{self, Cursor},
        sse::{Event, Splitter},
    },
    model::{
        Target, TargetKind,
        redirect::{self, Destination},
    },
    scim::Filter,
};
use serde_json::{Value, json};
use url::Url;

static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let text = "public_url = 'https://gate.example'\n[servers.a]\nurl = 'http://127.0.0.1:1/mcp'";
    Config::parse(Source::file(Path::new("m.toml"), text), text, Overrides::default()).unwrap()
});

fn lines(data: &[u8]) -> impl Iterator<Item = &[u8]> {
    data.split(|byte| *byte == b'\n')
}

pub fn envelope(data: &[u8]) -> bool {
    let is_json = json::validate(data).is_ok();
    if let Ok(text) = str::from_utf8(data) {
        let mut cursor = Cursor::strict(text);
        assert_eq!(cursor.skip().is_ok() && cursor.peek().is_none(), is_json);
    }
    let message = match Message::parse(data) {
        Ok(message) => message,
        Err(fault) => {
            assert_eq!(matches!(fault, Malformed::Encoding | Malformed::Json(_)), !is_json);
            return false;
        }
    };
    assert!(is_json);
    let value: Value = serde_json::from_slice(data).unwrap();
    let params = &value["params"];
    assert_eq!(message.method.as_deref(), value["method"].as_str());
    if let Some(name) = message.name() {
        assert!(["name", "uri", "taskId"].iter().any(|key| params[key] == name));
    }
    let arguments = message.arguments.map(|text| serde_json::from_str::<Value>(text).unwrap());
    assert_eq!(arguments.as_ref(), params.get("arguments"));
    true
}

pub fn answer(data: &[u8]) -> bool {
    let (scanned, draft) = (Answer::scan(data), Draft::parse(&Bytes::copy_from_slice(data)));
    let Ok(value @ Value::Object(_)) = serde_json::from_slice(data) else { return false };
    assert_eq!(serde_json::from_slice::<Value>(&draft.unwrap().bytes()).unwrap(), value);
    let lists = scanned.unwrap().lists;
    // No list that a client would find gets past the filter unseen.
    if let Some(tools) = value["result"]["tools"].as_array() {
        let seen = lists.iter().rfind(|list| list.kind == Some(TargetKind::Tool)).unwrap();
        let names = seen.items.iter().map(|item| item.name.as_deref());
        assert!(names.eq(tools.iter().map(|tool| tool["name"].as_str())));
    }
    true
}

/// The first byte is the size of the chunks.
pub fn sse(data: &[u8]) -> bool {
    let Some((size, stream)) = data.split_first() else { return false };
    let split = |size| {
        let (mut splitter, mut events) = (Splitter::new(1 << 20), Vec::new());
        for chunk in stream.chunks(size) {
            splitter.push(Bytes::copy_from_slice(chunk));
            events.extend(std::iter::from_fn(|| splitter.next_event().unwrap()));
        }
        events
    };
    let (whole, chunked) = (split(usize::MAX), split(usize::from(*size).max(1)));
    assert!(stream.starts_with(&chunked.iter().flat_map(|e| e.0.to_vec()).collect::<Vec<_>>()));
    let data = |events: &[Event]| {
        Vec::from_iter(events.iter().map(Event::shared_data).filter(|data| !data.is_empty()))
    };
    assert_eq!(data(&whole), data(&chunked));
    for event in &whole {
        assert_eq!(&*event.with_data(b"{}").data(), b"{}");
    }
    !whole.is_empty()
}

/// Lines: `MCP-Protocol-Version`, `Mcp-Method`, `Mcp-Name` and the body.
pub fn mirrors(data: &[u8]) -> bool {
    let mut lines = lines(data);
    let [version, method, name, body] = [(); 4].map(|()| lines.next().filter(|l| !l.is_empty()));
    if let Some(Ok(text)) = name.map(str::from_utf8) {
        assert_eq!(&*headers::decode(headers::encode(text).as_bytes()).unwrap(), text.as_bytes());
    }
    let Ok(message) = Message::parse(body.unwrap_or_default()) else { return false };
    if (Mirrors { version, method, name }).verify(&message).is_err() {
        return false;
    }
    assert!(method.is_none() || method == message.method.as_deref().map(str::as_bytes));
    if let Some(name) = name {
        assert_eq!(headers::decode(name).as_deref(), message.name().map(str::as_bytes));
    }
    true
}

pub fn sealed(data: &[u8]) -> bool {
    static KEYS: LazyLock<Keys> = LazyLock::new(|| Keys::new(&"k".repeat(32).into(), &[]));
    let open = |sealed: &[u8]| KEYS.open(Purpose::Code, b"owner", sealed);
    let seal = |plain: &[u8]| KEYS.seal_repeatably(Purpose::Code, b"owner", plain).into_bytes();
    // The fuzzer sees comparisons, and so can learn a value that was sealed here.
    assert!(open(data).is_none_or(|plain| seal(&plain) == data));
    let sealed = seal(data);
    assert_eq!(open(&sealed).as_deref(), Some(data));
    // A value has one spelling, or a code could be used twice.
    let &[at, byte, ..] = data else { return false };
    let (at, mut damaged) = (usize::from(at) % sealed.len(), sealed.clone());
    damaged[at] = byte;
    assert_eq!(open(&damaged).is_some(), damaged == sealed);
    assert_eq!(open(&sealed[..at]), None);
    assert_eq!(open(&[&sealed[..], &[byte]].concat()), None);
    true
}

/// Lines: a registered redirect URI, and one that a request names.
pub fn redirects(data: &[u8]) -> bool {
    let Some((registered, sent)) = str::from_utf8(data).ok().and_then(|t| t.split_once('\n'))
    else {
        return false;
    };
    let Ok(destination) = redirect::destination(registered) else { return false };
    // `Url` reads as a browser does.
    let mut url = Url::parse(registered).unwrap();
    if url.scheme() == "http" {
        assert_eq!(destination, Destination::Loopback);
        assert!(matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")));
    }
    if redirect::matches(registered, sent) {
        let sent = Url::parse(sent).unwrap();
        if destination == Destination::Loopback {
            url.set_port(sent.port()).unwrap();
        }
        assert_eq!(url, sent);
    }
    true
}

/// Both the `resource` of a token and the URI of an MCP resource.
pub fn resources(data: &[u8]) -> bool {
    let Ok(uri) = str::from_utf8(data) else { return false };
    if CONFIG.site.path_of(uri).is_some() {
        let url = Url::parse(uri).unwrap();
        assert_eq!((url.host_str(), url.port()), (Some("gate.example"), None));
    }
    let target = Target { kind: TargetKind::Resource, name: uri };
    if target.is_ambiguous() {
        return false;
    }
    assert!(target.may_mean(uri));
    assert!(Url::parse(uri).ok().is_none_or(|resolved| target.may_mean(resolved.as_str())));
    true
}

pub fn client_metadata(data: &[u8]) -> bool {
    let Ok(metadata) = Metadata::parse(data) else { return false };
    let clients = [
        metadata.registered(&CONFIG, "id".into()),
        metadata.published(&CONFIG, "https://client.example/client.json"),
    ];
    for client in clients.iter().flatten() {
        assert!(client.redirect_uris.iter().all(|uri| redirect::destination(uri).is_ok()));
        assert!(!client.name.contains(mcpgate::model::text::is_deceptive));
    }
    clients.iter().any(Result::is_ok)
}

pub fn scim_filters(data: &[u8]) -> bool {
    let Some(filter) = str::from_utf8(data).ok().and_then(|text| Filter::parse(text).ok()) else {
        return false;
    };
    black_box(filter.matches(
        &json!({ "userName": "a", "emails": [{ "type": "work", "value": "a@example.com" }] }),
    ));
    // A filter that held of nothing would pick every user.
    assert!(!filter.matches(&json!({})));
    true
}
