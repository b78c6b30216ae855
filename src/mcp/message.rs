//! A client's message. Whatever a decision reads from it has one possible reading: what two
//! parsers could take differently is refused, so the original bytes can go on unchanged.

use std::{borrow::Cow, ops::Range};

use super::{
    Method, STATELESS_REVISION, error,
    json::{self, Cursor, Splices, Unexpected},
    meta,
};
use crate::model::{Target, TargetKind, text};

const MAX_KEYS: usize = 128;
const MAX_METHOD: usize = 256;
const MAX_ID: usize = 1024;
const MAX_NAME: usize = 8192;
const MAX_SUBSCRIPTIONS: usize = 1024;

const ENVELOPE_KEYS: &[&str] = &["jsonrpc", "id", "method", "params", "result", "error"];
const PARAMS_KEYS: &[&str] = &[
    "name",
    "uri",
    "arguments",
    "_meta",
    "taskId",
    "requestState",
    "inputResponses",
    "ref",
    "notifications",
];

#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error("the body is not UTF-8")]
    Encoding,
    #[error("the body is not valid JSON: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the body must be one JSON-RPC message; batches are not accepted")]
    NotAnObject,
    #[error("the key {0:?} is repeated, or could be read as another key")]
    AmbiguousKey(String),
    #[error("{0}")]
    Envelope(&'static str),
    #[error("{0}")]
    Params(&'static str),
}

impl Malformed {
    pub fn ambiguous(key: &str) -> Self {
        Self::AmbiguousKey(text::clip(key, 64).to_owned())
    }

    pub fn code(&self) -> i32 {
        match self {
            Self::Encoding | Self::Json(_) => error::PARSE_ERROR,
            Self::Params(_) => error::INVALID_PARAMS,
            _ => error::INVALID_REQUEST,
        }
    }
}

impl From<Unexpected> for Malformed {
    fn from(_: Unexpected) -> Self {
        Self::Envelope("a field of the message has the wrong type")
    }
}

/// A string, and where its JSON stands in the message.
#[derive(Debug)]
pub struct Span<'a> {
    pub text: Cow<'a, str>,
    pub range: Range<usize>,
}

impl<'a> Span<'a> {
    /// Reads a string, or steps over whatever else is there.
    fn read(cursor: &mut Cursor<'a>) -> Result<Option<Self>, Unexpected> {
        let start = cursor.start();
        Ok(cursor.text_or_skip()?.map(|text| Self { text, range: start..cursor.end() }))
    }
}

impl std::ops::Deref for Span<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

#[derive(Debug, Default)]
pub struct Message<'a> {
    body: &'a str,
    /// The id as JSON, exactly as it was sent.
    pub id: Option<&'a str>,
    /// Absent in a client's response to a request of the server.
    pub method: Option<Cow<'a, str>>,
    pub known: Option<Method>,
    /// The revision stated in `_meta`.
    pub version: Option<Cow<'a, str>>,
    /// The client's capabilities in `_meta`, as JSON.
    pub capabilities: Option<&'a str>,
    pub traceparent: Option<Cow<'a, str>>,
    /// `params.arguments`, as JSON.
    pub arguments: Option<&'a str>,
    pub request_state: Option<Span<'a>>,
    name: Option<Span<'a>>,
    uri: Option<Span<'a>>,
    task_id: Option<Span<'a>>,
    reference: Option<(TargetKind, Span<'a>)>,
    /// Where the body still has the name that [`Self::rename`] has replaced.
    renamed: Option<Range<usize>>,
    subscribed_uris: Vec<Cow<'a, str>>,
    subscribed_tasks: Vec<Cow<'a, str>>,
    id_range: Range<usize>,
    /// The `requestState` member together with the comma before it, if it has one.
    request_state_member: Range<usize>,
}

impl<'a> Message<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, Malformed> {
        let text = simdutf8::basic::from_utf8(body).map_err(|_| Malformed::Encoding)?;
        // A cursor cannot say what is wrong with JSON, or where.
        Self::read(text).map_err(|fault| json::validate(body).err().map_or(fault, Malformed::Json))
    }

    fn read(body: &'a str) -> Result<Self, Malformed> {
        let mut cursor = Cursor::strict(body);
        if cursor.peek() != Some(b'{') {
            return Err(Malformed::NotAnObject);
        }
        let mut message = Self { body, ..Self::default() };
        let (mut is_json_rpc, mut outcomes) = (false, 0);
        strict_object(&mut cursor, ENVELOPE_KEYS, |key, cursor| {
            match key {
                "jsonrpc" => is_json_rpc = cursor.text()? == "2.0",
                "id" => {
                    message.id_range = cursor.skip()?;
                    message.id = Some(&body[message.id_range.clone()]);
                }
                "method" => message.method = Some(cursor.text()?),
                "params" => message.read_params(cursor)?,
                _ => {
                    outcomes += u8::from(matches!(key, "result" | "error"));
                    cursor.skip()?;
                }
            }
            Ok(())
        })?;
        if cursor.peek().is_some() {
            return Err(Malformed::NotAnObject);
        }
        message.known = message.method.as_deref().and_then(Method::parse);
        if !is_json_rpc {
            return Err(Malformed::Envelope(r#"`jsonrpc` must be "2.0""#));
        }
        if outcomes + u8::from(message.method.is_some()) != 1 {
            return Err(Malformed::Envelope("a message has one of `method`, `result` and `error`"));
        }
        message.check_fields()?;
        Ok(message)
    }

    pub fn is_request(&self) -> bool {
        self.id.is_some() && self.method.is_some()
    }

    /// What `Mcp-Name` mirrors.
    pub fn name(&self) -> Option<&str> {
        match self.known {
            Some(Method::CallTool | Method::GetPrompt) => self.name.as_deref(),
            Some(Method::ReadResource | Method::Subscribe | Method::Unsubscribe) => {
                self.uri.as_deref()
            }
            Some(method) if method.is_about_a_task() => self.task_id.as_deref(),
            Some(_) => None,
            None => self.name.as_deref().or(self.uri.as_deref()).or(self.task_id.as_deref()),
        }
    }

    /// The tools, prompts and resources that the message names.
    pub fn targets(&self) -> impl Iterator<Item = Target<'_>> {
        let named = |kind| self.name().map(|name| Target { kind, name });
        let (single, listed) = match self.known {
            Some(Method::CallTool) => (named(TargetKind::Tool), &[][..]),
            Some(Method::GetPrompt) => (named(TargetKind::Prompt), &[][..]),
            Some(Method::ReadResource | Method::Subscribe | Method::Unsubscribe) => {
                (named(TargetKind::Resource), &[][..])
            }
            Some(Method::Complete) => {
                (self.reference.as_ref().map(|(kind, name)| Target { kind: *kind, name }), &[][..])
            }
            Some(Method::Listen) => (None, &self.subscribed_uris[..]),
            _ => (None, &[][..]),
        };
        single
            .into_iter()
            .chain(listed.iter().map(|name| Target { kind: TargetKind::Resource, name }))
    }

    /// The tasks that the message names.
    pub fn tasks(&self) -> impl Iterator<Item = &str> {
        let single =
            self.task_id.as_deref().filter(|_| self.known.is_none_or(Method::is_about_a_task));
        single.into_iter().chain(self.subscribed_tasks.iter().map(|id| &**id))
    }

    /// The one thing that a request is about: its kind, which is `None` for a task, and its name.
    pub fn subject(&self) -> Option<(Option<TargetKind>, &str)> {
        match self.known? {
            Method::Listen => None,
            method if method.is_about_a_task() => self.name().map(|id| (None, id)),
            _ => self.targets().next().map(|target| (Some(target.kind), target.name)),
        }
    }

    /// Gives the subject another name, for every later reader.
    pub fn rename(&mut self, name: String) {
        let span = match self.known {
            Some(Method::Complete) => self.reference.as_mut().map(|(_, span)| span),
            Some(Method::CallTool | Method::GetPrompt) => self.name.as_mut(),
            Some(method) if method.is_about_a_task() => self.task_id.as_mut(),
            _ => self.uri.as_mut(),
        };
        self.renamed = span.map(|span| {
            span.text = name.into();
            span.range.clone()
        });
    }

    /// Brings the body in line with [`Self::rename`], and returns the new name if there is one.
    pub fn replace_subject(&self, splices: &mut Splices) -> Option<&str> {
        let (range, (_, name)) = self.renamed.clone().zip(self.subject())?;
        splices.replace(range, serde_json::to_string(name).unwrap_or_default());
        Some(name)
    }

    /// Gives the body another `requestState`, or none.
    pub fn replace_request_state(&self, splices: &mut Splices, state: Option<&str>) {
        match (&self.request_state, state) {
            (Some(old), Some(new)) => {
                splices.replace(old.range.clone(), serde_json::Value::from(new).to_string())
            }
            (Some(_), None) => splices.replace(self.request_state_member.clone(), ""),
            (None, _) => {}
        }
    }

    /// Gives the body another id, as JSON.
    pub fn replace_id(&self, splices: &mut Splices, id: &str) {
        splices.replace(self.id_range.clone(), id);
    }

    fn read_params(&mut self, cursor: &mut Cursor<'a>) -> Result<(), Malformed> {
        let opening = cursor.start() + 1;
        let mut previous_end = opening;
        strict_object(cursor, PARAMS_KEYS, |key, cursor| {
            match key {
                "name" => self.name = Span::read(cursor)?,
                "uri" => self.uri = Span::read(cursor)?,
                "taskId" => self.task_id = Span::read(cursor)?,
                "arguments" => self.arguments = Some(&self.body[cursor.skip()?]),
                "_meta" => self.read_meta(cursor)?,
                "ref" if cursor.peek() == Some(b'{') => self.read_reference(cursor)?,
                "notifications" => self.read_subscriptions(cursor)?,
                "requestState" if cursor.peek() != Some(b'n') => {
                    let (start, text) = (cursor.start(), cursor.text()?);
                    self.request_state = Some(Span { text, range: start..cursor.end() });
                    // As the first member it takes the comma after it instead.
                    let comma = previous_end == opening && cursor.peek() == Some(b',');
                    self.request_state_member = previous_end..cursor.end() + usize::from(comma);
                }
                _ => _ = cursor.skip()?,
            }
            previous_end = cursor.end();
            Ok(())
        })
    }

    fn read_meta(&mut self, cursor: &mut Cursor<'a>) -> Result<(), Malformed> {
        strict_object(
            cursor,
            &[meta::VERSION, meta::CAPABILITIES, "progressToken"],
            |key, cursor| {
                match key {
                    "traceparent" => self.traceparent = cursor.text_or_skip()?,
                    meta::VERSION => self.version = Some(cursor.text()?),
                    meta::CAPABILITIES => self.capabilities = Some(&self.body[cursor.skip()?]),
                    _ => _ = cursor.skip()?,
                }
                Ok(())
            },
        )
    }

    fn read_reference(&mut self, cursor: &mut Cursor<'a>) -> Result<(), Malformed> {
        let (mut kind, mut name, mut uri) = (None, None, None);
        strict_object(cursor, &["type", "name", "uri"], |key, cursor| {
            let value = Span::read(cursor)?;
            match key {
                "type" => kind = value,
                "name" => name = value,
                "uri" => uri = value,
                _ => {}
            }
            Ok(())
        })?;
        self.reference = match (kind.as_deref(), name, uri) {
            (Some("ref/prompt"), Some(name), None) => Some((TargetKind::Prompt, name)),
            (Some("ref/resource"), None, Some(uri)) => Some((TargetKind::Resource, uri)),
            _ => None,
        };
        Ok(())
    }

    fn read_subscriptions(&mut self, cursor: &mut Cursor<'a>) -> Result<(), Malformed> {
        strict_object(cursor, &["resourceSubscriptions", "taskIds"], |key, cursor| {
            let is_null = cursor.peek() == Some(b'n');
            let list = match key {
                "resourceSubscriptions" if !is_null => &mut self.subscribed_uris,
                "taskIds" if !is_null => &mut self.subscribed_tasks,
                _ => return Ok(cursor.skip().map(drop)?),
            };
            cursor.array(|cursor| {
                if list.len() == MAX_SUBSCRIPTIONS {
                    return Err(Malformed::Params("at most 1024 subscriptions fit one request"));
                }
                list.push(cursor.text()?);
                Ok(())
            })
        })
    }

    fn check_fields(&self) -> Result<(), Malformed> {
        if let Some(id) = self.id {
            let is_text_or_number = id.starts_with(|c: char| matches!(c, '"' | '-' | '0'..='9'));
            // JSON-RPC answers an unreadable request with a null id.
            if !(is_text_or_number || id == "null" && self.method.is_none()) || id.len() > MAX_ID {
                return Err(Malformed::Envelope("`id` is a string or number of at most 1 KiB"));
            }
        }
        // The trail and the policy write what is not a method in parentheses.
        let is_method = |name: &str| name.len() <= MAX_METHOD && name.starts_with(|c| c != '(');
        if !self.method.as_deref().is_none_or(is_method) {
            return Err(Malformed::Envelope("`method` is a name of 1 to 256 bytes"));
        }
        if self.targets().map(|target| target.name).chain(self.tasks()).any(|n| n.len() > MAX_NAME)
        {
            return Err(Malformed::Params("a name, URI or task id has at most 8 KiB"));
        }
        let missing = match self.known {
            // No later stage lets it pass.
            Some(method)
                if method.needs_handshake()
                    && self.version.as_deref() >= Some(STATELESS_REVISION) =>
            {
                return Ok(());
            }
            Some(Method::Complete) if self.reference.is_none() => {
                "`params.ref` must name one prompt or one resource"
            }
            _ if self.name().is_some() => return Ok(()),
            Some(Method::CallTool | Method::GetPrompt) => "`params.name` must be a string",
            Some(Method::ReadResource | Method::Subscribe | Method::Unsubscribe) => {
                "`params.uri` must be a string"
            }
            Some(method) if method.is_about_a_task() => "`params.taskId` must be a string",
            _ => return Ok(()),
        };
        Err(Malformed::Params(missing))
    }
}

/// Reads an object, or `null`, in which no key is repeated or passes for one of the `known`.
fn strict_object<'a>(
    cursor: &mut Cursor<'a>,
    known: &[&str],
    mut member: impl FnMut(&str, &mut Cursor<'a>) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    if cursor.peek() == Some(b'n') {
        return Ok(cursor.skip().map(drop)?);
    }
    let mut seen = Vec::with_capacity(8);
    cursor.object(|key, cursor| {
        if seen.len() == MAX_KEYS {
            return Err(Malformed::Envelope(
                "the envelope, `params` and `_meta` have at most 128 keys",
            ));
        }
        if seen.contains(&key) || is_variant_of(&key, known) {
            return Err(Malformed::ambiguous(&key));
        }
        member(&key, cursor)?;
        seen.push(key);
        Ok(())
    })
}

/// Whether `key` is none of `known`, but some parser could take it for one. Go ignores case,
/// pydantic also takes snake_case for camelCase, and C stops at NUL.
pub fn is_variant_of(key: &str, known: &[impl AsRef<str>]) -> bool {
    // From the end, since keys in `_meta` begin alike.
    fn bare(key: &str) -> impl Iterator<Item = char> {
        text::fold(key).rev().filter(|c| !matches!(c, '_' | '-'))
    }
    let known = || known.iter().map(AsRef::as_ref);
    // Some clients send `meta` beside `_meta`, and no server reads a name from it.
    let is_like =
        |known: &str| known.starts_with('_') == key.starts_with('_') && bare(known).eq(bare(key));
    known().all(|known| known != key) && (key.contains('\0') || known().any(is_like))
}
