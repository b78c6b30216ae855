//! A body of bounded size that arrives in pieces.

use bytes::{Bytes, BytesMut};
use futures_util::{Stream, StreamExt};

#[derive(Debug)]
pub enum Unread<E> {
    TooLarge,
    Failed(E),
}

/// Joins at most `limit` bytes, of which `length` were announced. A single piece is not copied,
/// and the others are let go as they come, so that the body is in memory once.
pub async fn join<E>(
    mut pieces: impl Stream<Item = Result<Bytes, E>> + Unpin,
    length: Option<u64>,
    limit: usize,
) -> Result<Bytes, Unread<E>> {
    let length = usize::try_from(length.unwrap_or_default()).unwrap_or(usize::MAX);
    if length > limit {
        return Err(Unread::TooLarge);
    }
    let (mut only, mut joined) = (Bytes::new(), BytesMut::new());
    while let Some(piece) = pieces.next().await {
        let piece = piece.map_err(Unread::Failed)?;
        match only.len() + joined.len() {
            before if before + piece.len() > limit => return Err(Unread::TooLarge),
            0 => only = piece,
            before => {
                joined.reserve(length.max(before + piece.len()) - joined.len());
                joined.extend_from_slice(&std::mem::take(&mut only));
                joined.extend_from_slice(&piece);
            }
        }
    }
    Ok(if joined.is_empty() { only } else { joined.freeze() })
}
