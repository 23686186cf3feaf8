//! Frames in one direction of a conversation, however the transport splits them.

use crate::persist::frame::{Frame, FrameError, HEAD_LEN, Head, Kind};
use crate::{Error, Result};

/// An idle buffer shrinks to this.
const SPARE_BUFFER: usize = 256 << 10;

/// Frames what is sent.
#[derive(Default)]
pub(super) struct Sender {
    pub(super) offset: u64,
}

impl Sender {
    pub(super) fn frame(&mut self, kind: Kind, payload: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(HEAD_LEN + payload.len());
        let len = Frame::new(kind, payload).write(self.offset, &mut bytes);
        self.offset = self.offset.wrapping_add(len);
        bytes
    }
}

/// Finds the frames in what arrives. Memory is taken only for bytes that have come.
pub(super) struct Receiver {
    offset: u64,
    max_payload: u64,
    /// The beginning of the next frame.
    partial: Vec<u8>,
}

impl Receiver {
    pub(super) fn new(offset: u64, max_payload: u64) -> Self {
        Self {
            offset,
            max_payload,
            partial: Vec::new(),
        }
    }

    /// Passes each frame that `bytes` complete to `take`.
    pub(super) fn receive(
        &mut self,
        mut bytes: &[u8],
        mut take: impl FnMut(Kind, &[u8]) -> Result<()>,
    ) -> Result<()> {
        loop {
            let is_in_place = self.partial.is_empty();
            let unread = if is_in_place { bytes } else { &self.partial };
            let head = unread.first_chunk().map(|it| self.head(it)).transpose()?;
            let len = HEAD_LEN as u64 + head.as_ref().map_or(0, |head| head.len);
            let missing = usize::try_from(len.saturating_sub(unread.len() as u64));
            if let (Some(head), Ok(0)) = (head, missing) {
                let payload = &unread[HEAD_LEN..len as usize];
                head.check(payload).map_err(damaged)?;
                take(head.kind, payload)?;
                self.offset = self.offset.wrapping_add(len);
                if is_in_place {
                    bytes = &bytes[len as usize..];
                }
                self.partial.clear();
                self.partial.shrink_to(SPARE_BUFFER);
            } else if bytes.is_empty() {
                return Ok(());
            } else {
                let wanted = match is_in_place {
                    true => bytes.len(),
                    false => bytes.len().min(missing.unwrap_or(usize::MAX)),
                };
                self.partial.extend_from_slice(&bytes[..wanted]);
                bytes = &bytes[wanted..];
            }
        }
    }

    fn head(&self, bytes: &[u8; HEAD_LEN]) -> Result<Head> {
        match Head::parse(bytes, self.offset).map_err(damaged)? {
            head if head.len > self.max_payload => Err(Error::link("a frame is too long")),
            head => Ok(head),
        }
    }
}

fn damaged(error: FrameError) -> Error {
    Error::link(format!("the stream is damaged: {error}"))
}

pub(super) fn out_of_place(kind: Kind) -> Error {
    Error::link(format!("a frame of kind {} is out of place", kind as u8))
}
