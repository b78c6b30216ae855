//! What a child prints, in lines of bounded length.

use std::{collections::VecDeque, sync::OnceLock};

use bytes::{Buf, Bytes, BytesMut};
use parking_lot::Mutex;
use tokio::{io::AsyncReadExt, net::unix::pipe};

use crate::model::{Secret, Time, text};

const CHUNK: usize = 16 << 10;
const KEPT_OF_LONG_LINE: usize = 128;
const LONGEST_LOGGED: usize = 2048;
const REMEMBERED_LINES: usize = 20;

pub enum Line {
    Whole(Bytes),
    TooLong { start: Bytes, end: Bytes },
}

pub struct Lines {
    source: pipe::Receiver,
    buffer: BytesMut,
    max_length: usize,
}

impl Lines {
    pub(super) fn new(source: pipe::Receiver, max_length: usize) -> Self {
        Self { source, buffer: BytesMut::new(), max_length }
    }

    /// `None` once every process that could write has ended.
    pub async fn next(&mut self) -> Option<Line> {
        let (mut searched, mut start) = (0, None);
        loop {
            let end = memchr::memchr(b'\n', &self.buffer[searched..]).map(|at| searched + at);
            let length = end.unwrap_or(self.buffer.len());
            if length > self.max_length {
                start.get_or_insert_with(|| {
                    Bytes::copy_from_slice(&self.buffer[..KEPT_OF_LONG_LINE])
                });
                self.buffer.advance(length - KEPT_OF_LONG_LINE);
                searched = 0;
                continue;
            }
            if let Some(end) = end {
                let line = self.buffer.split_to(end + 1).freeze();
                return Some(match start {
                    Some(start) => Line::TooLong { start, end: line },
                    None => Line::Whole(line),
                });
            }
            searched = length;
            if self.buffer.capacity() - length < CHUNK / 4 {
                self.buffer.reserve(CHUNK);
            }
            match self.source.read_buf(&mut self.buffer).await {
                Ok(1..) => {}
                _ if self.buffer.is_empty() => return None,
                _ => self.buffer.extend_from_slice(b"\n"),
            }
        }
    }
}

/// Logs what a child says outside the protocol, without the secrets that it was given.
pub struct Transcript {
    server: String,
    pub pid: u32,
    /// The key of the principal whose process it is.
    pub owner: String,
    pub started_at: Time,
    /// How it ended, once it has.
    pub exit: OnceLock<String>,
    secrets: Vec<Secret>,
    latest: Mutex<VecDeque<String>>,
}

impl Transcript {
    pub(super) fn new(server: &str, owner: &str, pid: u32, secrets: Vec<Secret>) -> Self {
        Self {
            server: server.to_owned(),
            owner: owner.to_owned(),
            started_at: Time::now(),
            exit: OnceLock::new(),
            pid,
            secrets,
            latest: Mutex::default(),
        }
    }

    pub fn record(&self, stream: &'static str, line: &Line) {
        let line = match line {
            Line::Whole(line) => self.scrub(String::from_utf8_lossy(line).trim_end()),
            Line::TooLong { .. } => "[a line that is too long]".to_owned(),
        };
        if line.is_empty() {
            return;
        }
        tracing::info!(server = self.server, pid = self.pid, stream, "{line}");
        let mut latest = self.latest.lock();
        if latest.len() == REMEMBERED_LINES {
            latest.pop_front();
        }
        latest.push_back(line);
    }

    /// The last lines, oldest first.
    pub fn latest(&self) -> Vec<String> {
        self.latest.lock().iter().cloned().collect()
    }

    fn scrub(&self, line: &str) -> String {
        let blank = |line: String, secret: &Secret| line.replace(secret.expose(), "[secret]");
        let line = self.secrets.iter().fold(line.replace('\t', " "), blank);
        text::printable(text::clip(&line, LONGEST_LOGGED))
    }
}
