//! Server-sent events, cut into whole events without changing a byte of them.

use std::borrow::Cow;

use bytes::{Bytes, BytesMut};

use super::Draft;

pub const MEDIA_TYPE: &str = "text/event-stream";
/// A comment: clients ignore it, and proxies see that the stream is alive.
pub const HEARTBEAT: Bytes = Bytes::from_static(b":\n\n");

#[derive(Debug, PartialEq, Eq)]
pub struct EventTooLarge;

pub struct Splitter {
    /// Bytes of the latest chunk that have not been looked at.
    fresh: Bytes,
    /// The beginning of an event that came in earlier chunks.
    partial: BytesMut,
    in_line: bool,
    /// A chunk ended a line with CR, so an LF that follows belongs to that line.
    after_cr: bool,
    max_event: usize,
    has_overflowed: bool,
}

impl Splitter {
    pub fn new(max_event: usize) -> Self {
        Self {
            fresh: Bytes::new(),
            partial: BytesMut::new(),
            in_line: false,
            after_cr: false,
            max_event,
            has_overflowed: false,
        }
    }

    /// Takes the next chunk, once [`Self::next_event`] has run dry.
    pub fn push(&mut self, chunk: Bytes) {
        self.fresh = chunk;
    }

    /// The next whole event, with the blank line that ends it. None follows one that is too large.
    pub fn next_event(&mut self) -> Result<Option<Event>, EventTooLarge> {
        let end = self.find_blank_line();
        let piece = self.fresh.split_to(end.unwrap_or(self.fresh.len()));
        self.has_overflowed |= self.partial.len() + piece.len() > self.max_event;
        if self.has_overflowed {
            return Err(EventTooLarge);
        }
        if end.is_some() && self.partial.is_empty() {
            return Ok(Some(Event(piece)));
        }
        self.partial.extend_from_slice(&piece);
        Ok(end.map(|_| Event(std::mem::take(&mut self.partial).freeze())))
    }

    fn find_blank_line(&mut self) -> Option<usize> {
        let bytes = &self.fresh[..];
        let first = *bytes.first()?;
        let mut at = usize::from(std::mem::take(&mut self.after_cr) && first == b'\n');
        while let Some(length) = memchr::memchr2(b'\n', b'\r', &bytes[at..]) {
            let is_blank = length == 0 && !self.in_line;
            at += length;
            at += if bytes[at..].starts_with(b"\r\n") { 2 } else { 1 };
            self.in_line = false;
            if is_blank {
                return Some(at);
            }
            self.after_cr = at == bytes.len() && bytes.ends_with(b"\r");
        }
        self.in_line |= at < bytes.len();
        None
    }
}

pub struct Event(pub Bytes);

impl Event {
    /// An event that carries one line of JSON.
    pub fn message(json: &str) -> Self {
        Self(format!("event: message\ndata: {json}\n\n").into())
    }

    pub fn of(message: &Draft) -> Self {
        Self(message.framed("event: message\ndata: ", "\n\n"))
    }

    /// A field other than `data`.
    pub fn field(&self, name: &str) -> Option<&[u8]> {
        let values =
            self.lines().filter_map(|line| line.strip_prefix(name.as_bytes())?.strip_prefix(b":"));
        values.last().map(<[u8]>::trim_ascii)
    }

    /// [`Self::data`], to keep.
    pub fn shared_data(&self) -> Bytes {
        match self.data() {
            Cow::Borrowed(data) => self.0.slice_ref(data),
            Cow::Owned(data) => data.into(),
        }
    }

    /// The event's `data` lines, joined.
    pub fn data(&self) -> Cow<'_, [u8]> {
        let mut lines = self.lines().filter_map(data_of);
        let first = Cow::Borrowed(lines.next().unwrap_or_default());
        lines.fold(first, |mut data, line| {
            data.to_mut().push(b'\n');
            data.to_mut().extend_from_slice(line);
            data
        })
    }

    /// The same event with other data.
    pub fn with_data(&self, data: &[u8]) -> Self {
        let mut event = Vec::with_capacity(data.len() + 64);
        for line in self.lines().filter(|line| data_of(line).is_none()) {
            event.extend_from_slice(line);
            event.push(b'\n');
        }
        for line in lines(data) {
            event.extend_from_slice(b"data: ");
            event.extend_from_slice(line);
            event.push(b'\n');
        }
        event.push(b'\n');
        Self(event.into())
    }

    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        lines(self.0.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.0))
    }
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let ends = memchr::memchr2_iter(b'\n', b'\r', bytes).chain([bytes.len()]);
    ends.map(move |end| &bytes[std::mem::replace(&mut start, end + 1)..end])
        .filter(|l| !l.is_empty())
}

fn data_of(line: &[u8]) -> Option<&[u8]> {
    let value = line.strip_prefix(b"data:")?;
    Some(value.strip_prefix(b" ").unwrap_or(value))
}
