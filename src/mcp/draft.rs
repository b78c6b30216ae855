//! A message that is being edited. Only the objects on the way to an edit are taken apart;
//! everything else goes on as the bytes that it came in, unknown fields and long numbers included.

use std::borrow::Cow;

use bytes::Bytes;
use serde_json::Value;

use super::json::{Cursor, Unexpected};

#[derive(Clone, Debug)]
pub enum Draft {
    Raw(Bytes),
    /// The keys are unescaped.
    Object(Vec<(Bytes, Draft)>),
    Array(Vec<Draft>),
}

/// The keys that lead to a value.
pub type Path<'a> = &'a [&'a str];

impl Draft {
    /// Fails unless `bytes` have the shape of one object.
    pub fn parse(bytes: &Bytes) -> Result<Self, Unexpected> {
        let (mut cursor, mut members) = (Cursor::new(bytes), Vec::with_capacity(6));
        cursor.object(|key, cursor| {
            let key = match key {
                Cow::Borrowed(key) => bytes.slice_ref(key.as_bytes()),
                Cow::Owned(key) => key.into(),
            };
            members.push((key, Self::Raw(bytes.slice(cursor.skip()?))));
            Ok(())
        })?;
        cursor.peek().map_or(Ok(Self::Object(members)), |_| Err(Unexpected))
    }

    pub fn object<const N: usize>(members: [(&'static str, Self); N]) -> Self {
        Self::Object(members.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }

    pub const fn literal(json: &'static str) -> Self {
        Self::Raw(Bytes::from_static(json.as_bytes()))
    }

    /// A request without its id, or a notification.
    pub fn message(method: &str, params: impl Into<Self>) -> Self {
        Self::object([("jsonrpc", VERSION), ("method", method.into()), ("params", params.into())])
    }

    pub fn result(id: Self, result: impl Into<Self>) -> Self {
        Self::object([("jsonrpc", VERSION), ("id", id), ("result", result.into())])
    }

    pub fn error(id: Self, code: i32, message: &str) -> Self {
        let error = serde_json::json!({ "code": code, "message": message });
        Self::object([("jsonrpc", VERSION), ("id", id), ("error", error.into())])
    }

    /// Of a repeated key only the last is kept, so that the reader gets the value that we saw.
    pub fn get(&mut self, path: Path<'_>) -> Option<&mut Self> {
        path.iter().try_fold(self, |draft, key| {
            let members = draft.members()?;
            let at = position(members, key)?;
            Some(&mut members[at].1)
        })
    }

    /// Whether there is a value other than `null`.
    pub fn has(&mut self, path: Path<'_>) -> bool {
        self.get(path).is_some_and(|value| !matches!(value, Self::Raw(raw) if raw == "null"))
    }

    pub fn take(&mut self, path: Path<'_>) -> Option<Self> {
        let (key, parents) = path.split_last()?;
        let members = self.get(parents)?.members()?;
        position(members, key).map(|at| members.remove(at).1)
    }

    /// Makes objects of whatever else is on the way.
    pub fn set(&mut self, path: &[&'static str], value: impl Into<Self>) {
        let Some((key, rest)) = path.split_first() else {
            *self = value.into();
            return;
        };
        if self.members().is_none() {
            *self = Self::Object(Vec::new());
        }
        let Self::Object(members) = self else { return };
        let at = position(members, key).unwrap_or_else(|| {
            members.push(((*key).into(), Self::Object(Vec::new())));
            members.len() - 1
        });
        members[at].1.set(rest, value);
    }

    /// Replaces a value that is there, and returns it.
    pub fn swap(&mut self, path: Path<'_>, value: Self) -> Option<Self> {
        self.get(path).map(|old| std::mem::replace(old, value))
    }

    pub fn text(&mut self, path: Path<'_>) -> Option<Cow<'_, str>> {
        let Self::Raw(raw) = self.get(path)? else { return None };
        Cursor::new(raw).text().ok()
    }

    pub fn number<T: std::str::FromStr>(&mut self, path: Path<'_>) -> Option<T> {
        let Self::Raw(raw) = self.get(path)? else { return None };
        str::from_utf8(raw).ok()?.trim_matches('"').parse().ok()
    }

    /// `Null` if there is none.
    pub fn value(&mut self, path: Path<'_>) -> Value {
        self.get(path)
            .and_then(|draft| serde_json::from_slice(&draft.bytes()).ok())
            .unwrap_or_default()
    }

    pub fn members(&mut self) -> Option<&mut Vec<(Bytes, Self)>> {
        if let Self::Raw(raw) = self {
            *self = Self::parse(raw).ok()?;
        }
        match self {
            Self::Object(members) => Some(members),
            _ => None,
        }
    }

    pub fn items(&mut self, path: Path<'_>) -> Option<&mut Vec<Self>> {
        let draft = self.get(path)?;
        if let Self::Raw(raw) = draft {
            let mut items = Vec::new();
            let item = |cursor: &mut Cursor<'_>| {
                cursor.skip().map(|at| items.push(Self::Raw(raw.slice(at))))
            };
            Cursor::new(raw).array(item).ok()?;
            *draft = Self::Array(items);
        }
        match draft {
            Self::Array(items) => Some(items),
            _ => None,
        }
    }

    pub fn bytes(&self) -> Bytes {
        match self {
            Self::Raw(raw) => raw.clone(),
            _ => self.framed("", ""),
        }
    }

    /// The JSON on one line, between `before` and `after`.
    pub fn framed(&self, before: &str, after: &str) -> Bytes {
        let mut line = Vec::with_capacity(before.len() + self.length() + after.len());
        line.extend_from_slice(before.as_bytes());
        self.write(&mut line);
        // In JSON a line break can only be white space.
        let mut at = before.len();
        while let Some(found) = memchr::memchr2(b'\n', b'\r', &line[at..]) {
            at += found;
            line[at] = b' ';
        }
        line.extend_from_slice(after.as_bytes());
        line.into()
    }

    /// About as many bytes as it takes.
    pub fn length(&self) -> usize {
        match self {
            Self::Raw(raw) => raw.len(),
            Self::Object(members) => {
                members.iter().map(|(key, value)| key.len() + 4 + value.length()).sum::<usize>() + 2
            }
            Self::Array(items) => items.iter().map(|item| item.length() + 1).sum::<usize>() + 2,
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Raw(raw) => out.extend_from_slice(raw),
            Self::Object(members) => {
                out.push(b'{');
                for (index, (key, value)) in members.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    _ = serde_json::to_writer(&mut *out, str::from_utf8(key).unwrap_or_default());
                    out.push(b':');
                    value.write(out);
                }
                out.push(b'}');
            }
            Self::Array(items) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    item.write(out);
                }
                out.push(b']');
            }
        }
    }
}

const VERSION: Draft = Draft::literal(r#""2.0""#);

/// Where `key` is, after its earlier repeats have been dropped.
fn position(members: &mut Vec<(Bytes, Draft)>, key: &str) -> Option<usize> {
    let last = members.iter().rposition(|(name, _)| name == key)?;
    let repeats = members.extract_if(..last, |(name, _)| name == key).count();
    Some(last - repeats)
}

impl From<Value> for Draft {
    fn from(value: Value) -> Self {
        Self::from(&value)
    }
}

impl From<&Value> for Draft {
    fn from(value: &Value) -> Self {
        Self::Raw(serde_json::to_vec(value).unwrap_or_default().into())
    }
}

impl From<&str> for Draft {
    fn from(text: &str) -> Self {
        Self::Raw(serde_json::to_vec(text).unwrap_or_default().into())
    }
}

impl From<u64> for Draft {
    fn from(number: u64) -> Self {
        Self::Raw(Bytes::copy_from_slice(itoa::Buffer::new().format(number).as_bytes()))
    }
}
