//! What the gateway needs to know of a server's message, found in one shallow pass.
//!
//! It goes by the message's shape, not by the request: a replayed stream has no request, and
//! servers mix up the answers of a client that reuses ids.

use std::{borrow::Cow, ops::Range};

use super::{
    is_variant_of,
    json::{Cursor, Unexpected},
};
use crate::model::TargetKind;

#[derive(Debug, Default)]
pub struct Answer<'a> {
    pub id: Option<Range<usize>>,
    /// Present in a notification or a request of the server.
    pub method: Option<Cow<'a, str>>,
    /// `params.uri` of a notification.
    pub uri: Option<Cow<'a, str>>,
    /// Where the `result` object opens.
    pub result: Option<usize>,
    /// A JSON-RPC error.
    pub is_error: bool,
    /// A tool that reports its own failure.
    pub tool_failed: bool,
    pub needs_input: bool,
    pub request_state: Option<Range<usize>>,
    pub request_state_text: Option<Cow<'a, str>>,
    pub cache_scope: Option<Range<usize>>,
    /// Whether the result has a `resultType`, which came with `cacheScope`.
    pub is_stateless: bool,
    /// The id of a task that this result created.
    pub new_task: Option<Cow<'a, str>>,
    /// Whether it has instructions or the contents of a resource, which pins are about.
    pub has_texts: bool,
    /// Whether a client that ignores case could find a list or a text where we find none.
    pub is_ambiguous: bool,
    pub lists: Vec<List<'a>>,
    pub next_cursor: Option<Cow<'a, str>>,
}

#[derive(Debug)]
pub struct List<'a> {
    /// `None` for a list of tasks.
    pub kind: Option<TargetKind>,
    pub items: Vec<Item<'a>>,
}

#[derive(Debug)]
pub struct Item<'a> {
    pub range: Range<usize>,
    /// A name, URI, URI template or task id.
    pub name: Option<Cow<'a, str>>,
    pub hints: Hints,
    pub meta: Option<Range<usize>>,
}

/// A tool's annotations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Hints {
    pub read_only: bool,
    pub destructive: bool,
    pub idempotent: bool,
    pub open_world: bool,
}

impl Default for Hints {
    /// The specification's defaults, which assume the worst.
    fn default() -> Self {
        Self { read_only: false, destructive: true, idempotent: false, open_world: true }
    }
}

impl Hints {
    /// Of a tool's definition.
    pub fn of(tool: &serde_json::Value) -> Self {
        read_hints(&mut Cursor::new(tool["annotations"].to_string().as_bytes())).unwrap_or_default()
    }

    pub fn worse(self, other: Self) -> Self {
        Self {
            read_only: self.read_only && other.read_only,
            destructive: self.destructive || other.destructive,
            idempotent: self.idempotent && other.idempotent,
            open_world: self.open_world || other.open_world,
        }
    }
}

impl<'a> Answer<'a> {
    pub fn scan(bytes: &'a [u8]) -> Result<Self, Unexpected> {
        let mut answer = Self::default();
        let mut cursor = Cursor::new(bytes);
        cursor.object(|key, cursor| {
            match (&*key, cursor.peek()) {
                ("result", Some(b'{')) => answer.read_result(cursor)?,
                ("id", _) => answer.id = Some(cursor.skip()?),
                ("method", _) => answer.method = cursor.text_or_skip()?,
                ("params", Some(b'{')) => answer.uri = text_member(cursor, "uri")?,
                (key, first) => {
                    answer.is_ambiguous |= is_variant_of(key, &["result"]);
                    answer.is_error |= key == "error" && first == Some(b'{');
                    cursor.skip()?;
                }
            }
            Ok(())
        })?;
        cursor.peek().map_or(Ok(answer), |_| Err(Unexpected))
    }

    pub fn is_response(&self) -> bool {
        self.result.is_some() || self.is_error
    }

    fn read_result(&mut self, cursor: &mut Cursor<'a>) -> Result<(), Unexpected> {
        self.result = Some(cursor.start());
        let (mut result_type, mut task_id) = (None, None);
        cursor.object(|key, cursor| {
            match (&*key, cursor.peek()) {
                ("tools", Some(b'[')) => self.read_list(cursor, Some(TargetKind::Tool), "name")?,
                ("prompts", Some(b'[')) => {
                    self.read_list(cursor, Some(TargetKind::Prompt), "name")?
                }
                ("resources", Some(b'[')) => {
                    self.read_list(cursor, Some(TargetKind::Resource), "uri")?;
                }
                ("resourceTemplates", Some(b'[')) => {
                    self.read_list(cursor, Some(TargetKind::Resource), "uriTemplate")?;
                }
                ("tasks", Some(b'[')) => self.read_list(cursor, None, "taskId")?,
                ("nextCursor", _) => self.next_cursor = cursor.text_or_skip()?,
                ("cacheScope", _) => self.cache_scope = Some(cursor.skip()?),
                ("isError", _) => self.tool_failed = cursor.flag()? == Some(true),
                ("resultType", _) => result_type = cursor.text_or_skip()?,
                ("taskId", _) => task_id = cursor.text_or_skip()?,
                // Revision 2025-11-25 nests a new task; the extension marks it by `resultType`.
                ("task", Some(b'{')) => self.new_task = text_member(cursor, "taskId")?,
                ("requestState", _) => {
                    let start = cursor.start();
                    self.request_state_text = cursor.text_or_skip()?;
                    self.request_state = Some(start..cursor.end());
                }
                ("content" | "structuredContent" | "_meta", _) => _ = cursor.skip()?,
                (key, _) => {
                    self.has_texts |= matches!(key, "instructions" | "contents");
                    self.is_ambiguous |= is_variant_of(
                        key,
                        &["tools", "prompts", "resources", "instructions", "contents"],
                    );
                    cursor.skip()?;
                }
            }
            Ok(())
        })?;
        self.is_stateless = result_type.is_some();
        match result_type.as_deref() {
            Some("input_required") => self.needs_input = true,
            Some("task") => self.new_task = task_id.or(self.new_task.take()),
            _ => {}
        }
        Ok(())
    }

    fn read_list(
        &mut self,
        cursor: &mut Cursor<'a>,
        kind: Option<TargetKind>,
        name_key: &str,
    ) -> Result<(), Unexpected> {
        let mut items = Vec::new();
        cursor.array(|cursor| {
            let start = cursor.start();
            let (mut name, mut hints, mut meta) = (None, Hints::default(), None);
            members(cursor, |key, cursor| {
                match key {
                    "annotations" => hints = read_hints(cursor)?,
                    "_meta" => meta = Some(cursor.skip()?),
                    key if key == name_key => name = cursor.text_or_skip()?,
                    _ => _ = cursor.skip()?,
                }
                Ok(())
            })?;
            items.push(Item { range: start..cursor.end(), name, hints, meta });
            Ok(())
        })?;
        self.lists.push(List { kind, items });
        Ok(())
    }
}

fn read_hints(cursor: &mut Cursor<'_>) -> Result<Hints, Unexpected> {
    let mut hints = Hints::default();
    members(cursor, |key, cursor| {
        match (key, cursor.flag()?) {
            ("readOnlyHint", Some(flag)) => hints.read_only = flag,
            ("destructiveHint", Some(flag)) => hints.destructive = flag,
            ("idempotentHint", Some(flag)) => hints.idempotent = flag,
            ("openWorldHint", Some(flag)) => hints.open_world = flag,
            _ => {}
        }
        Ok(())
    })?;
    // `destructiveHint` only has meaning for a tool that is not read-only.
    hints.destructive &= !hints.read_only;
    Ok(hints)
}

fn text_member<'a>(
    cursor: &mut Cursor<'a>,
    wanted: &str,
) -> Result<Option<Cow<'a, str>>, Unexpected> {
    let mut found = None;
    members(cursor, |key, cursor| {
        if key == wanted {
            found = cursor.text_or_skip()?;
            return Ok(());
        }
        cursor.skip().map(drop)
    })?;
    Ok(found)
}

/// Reads an object, or steps over whatever else is there.
fn members<'a>(
    cursor: &mut Cursor<'a>,
    mut member: impl FnMut(&str, &mut Cursor<'a>) -> Result<(), Unexpected>,
) -> Result<(), Unexpected> {
    match cursor.peek() {
        Some(b'{') => cursor.object(|key, cursor| member(&key, cursor)),
        _ => cursor.skip().map(drop),
    }
}
