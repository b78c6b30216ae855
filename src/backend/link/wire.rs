//! The three transports under a link. The two here carry everything on one channel.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Uri, header};
use tokio::{
    io::{AsyncWriteExt, BufWriter},
    net::unix::pipe,
    sync::mpsc,
};

use super::{
    Link, Setup,
    streamable::{Stream, Streamable, was_declined},
};
use crate::{
    backend::{
        BackendError, Body,
        http::{Endpoint, Sending},
    },
    child::{Child, Line},
    mcp::{Draft, sse},
    outbound::Pool,
};

/// Past this many unwritten messages, callers wait for a child to read.
const MAX_UNWRITTEN: usize = 64;
const ENDPOINT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long after its output has ended a child's exit code and last words are waited for.
const AUTOPSY: Duration = Duration::from_secs(1);

pub enum Wire {
    Pipe(mpsc::Sender<Bytes>),
    /// HTTP+SSE, with the URL to post to.
    Sse(Arc<Endpoint>, Uri),
    Streamable(Streamable),
}

impl Link {
    pub fn over_stdio(setup: Setup, child: Child) -> Arc<Self> {
        let Child { input, mut output, mut errors, transcript, exit } = child;
        let (lines, unwritten) = mpsc::channel(MAX_UNWRITTEN);
        let link = Self::new(setup, Wire::Pipe(lines));
        tracing::info!(server = link.server.name, pid = transcript.pid, "started the program");
        link.spawn(async { _ = write_lines(input, unwritten).await });

        // These go on after the link has closed, since the child may still have something to say.
        let log = transcript.clone();
        let logging = tokio::spawn(async move {
            while let Some(line) = errors.next().await {
                log.record("stderr", &line);
            }
        });
        let reader = link.clone();
        tokio::spawn(async move {
            while let Some(line) = output.next().await {
                match &line {
                    Line::Whole(bytes) if reader.receive(bytes, None) => continue,
                    Line::Whole(_) => {}
                    Line::TooLong { start, end } => reader.receive_too_long(start, end),
                }
                transcript.record("stdout", &line);
            }
            let ended =
                tokio::time::timeout(AUTOPSY, async { tokio::join!(exit, logging).0 }).await;
            let status = ended
                .ok()
                .and_then(Result::ok)
                .map_or("its output ended".into(), |status| status.to_string());
            tracing::info!(
                server = reader.server.name,
                pid = transcript.pid,
                status,
                "the program ended"
            );
            let last_words =
                transcript.latest().pop().map(|line| format!("; it last said: {line}"));
            reader.close(BackendError::Exited(status + &last_words.unwrap_or_default()));
        });
        link
    }

    /// Opens the stream of revision 2024-11-05, whose first event says where to post.
    pub async fn over_sse(
        setup: Setup,
        endpoint: &Arc<Endpoint>,
    ) -> Result<Arc<Self>, BackendError> {
        let (pool, credential) = (&setup.pool, setup.credential.as_ref());
        let sending =
            Sending { pool, credential, method: &Method::GET, body: &Bytes::new(), session: None };
        let accept =
            || HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static(sse::MEDIA_TYPE))]);
        let not_one = || BackendError::Declined("it opens no HTTP+SSE stream".into());
        let (reply, stream_url) = endpoint.send_and_locate(sending, accept).await?;
        let (Body::Events(mut events), Some(stream_url)) = (reply.body, stream_url) else {
            return Err(not_one());
        };
        let naming = async {
            while let Some(event) = events.next().await? {
                if event.field("event") == Some(b"endpoint") {
                    return post_url(stream_url, &event.data());
                }
            }
            Err(not_one())
        };
        let url = tokio::time::timeout(ENDPOINT_TIMEOUT, naming).await.map_err(|_| not_one())??;

        let link = Self::new(setup, Wire::Sse(endpoint.clone(), url));
        let reader = link.clone();
        link.spawn(async move {
            let error = loop {
                match events.next().await {
                    Ok(Some(event)) => _ = reader.receive(&event.shared_data(), None),
                    Ok(None) => break BackendError::Interrupted("it closed its stream".into()),
                    Err(error) => break error,
                }
            };
            reader.close(error);
        });
        Ok(link)
    }

    /// Sends a message; `number` if it is a request. Returns the stream that belongs to it, if any.
    pub(super) async fn transmit(
        self: &Arc<Self>,
        pool: &Pool,
        message: &mut Draft,
        mut headers: HeaderMap,
        number: Option<u64>,
    ) -> Result<Option<Box<Stream>>, BackendError> {
        match &self.wire {
            Wire::Pipe(lines) => {
                // A child that reads no more has exited, and its calls are about to be told so.
                _ = lines.send(message.framed("", "\n")).await;
                Ok(None)
            }
            Wire::Streamable(wire) => wire.post(self, pool, message, headers, number).await,
            Wire::Sse(endpoint, url) => {
                headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
                let credential = self.state.lock().credential.clone();
                let sending = Sending {
                    pool,
                    credential: credential.as_ref(),
                    method: &Method::POST,
                    body: &message.bytes(),
                    session: None,
                };
                let reply = Box::pin(endpoint.send_to(url, sending, headers)).await?;
                match &reply.body {
                    _ if reply.status.is_success() => Ok(None),
                    Body::Whole(body) if was_declined(reply.status, body) => {
                        Err(self.declined(reply.status, body))
                    }
                    _ => Err(BackendError::Interrupted(format!("it answered {}", reply.status))),
                }
            }
        }
    }
}

async fn write_lines(input: pipe::Sender, mut lines: mpsc::Receiver<Bytes>) -> std::io::Result<()> {
    let mut input = BufWriter::new(input);
    while let Some(line) = lines.recv().await {
        input.write_all(&line).await?;
        if lines.is_empty() {
            input.flush().await?;
        }
    }
    Ok(())
}

/// Our credential goes there, so it must be the origin that the operator named.
fn post_url(stream_url: &Uri, named: &[u8]) -> Result<Uri, BackendError> {
    let join = || {
        let base = url::Url::parse(&stream_url.to_string()).ok()?;
        let url = base.join(str::from_utf8(named).ok()?.trim()).ok()?;
        url.as_str()
            .parse()
            .ok()
            .filter(|_| url.origin() == base.origin() && url.authority() == base.authority())
    };
    join().ok_or(BackendError::Unreadable("its `endpoint` event names another origin"))
}
