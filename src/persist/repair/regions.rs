//! A damaged file as frames and the gaps between them.
//!
//! A frame is valid nowhere but in its place, so the search for the next one after a gap is not
//! misled by a value that holds a file.

use std::iter;
use std::ops::Range;

use crate::persist::frame::{FrameError, HEAD_LEN, Head, Kind};
use crate::persist::header::Header;

pub(super) struct Region<'a> {
    pub(super) bytes: Range<u64>,
    /// Absent in a gap, which may have held any number of frames.
    pub(super) kind: Option<Kind>,
    pub(super) payload: Result<&'a [u8], FrameError>,
}

impl Region<'_> {
    /// The payload, if this is a whole frame of that kind with a number in it.
    pub(super) fn number(&self, kind: Kind) -> Option<u64> {
        let payload = self
            .payload
            .as_deref()
            .ok()
            .filter(|_| self.kind == Some(kind))?;
        Some(u64::from_le_bytes(payload.try_into().ok()?))
    }
}

/// Everything after the header.
pub(super) fn regions(file: &[u8]) -> impl Iterator<Item = Region<'_>> {
    let head_at = |at: usize| Head::parse(file.get(at..)?.first_chunk()?, at as u64).ok();
    let mut end = Header::LEN as usize;
    iter::from_fn(move || {
        let start = Some(end).filter(|&it| it < file.len())?;
        let head = head_at(start);
        let payload = if let Some(head) = &head {
            let rest = &file[start + HEAD_LEN..];
            let payload = &rest[..head.len.min(rest.len() as u64) as usize];
            end += HEAD_LEN + payload.len();
            head.check(payload).map(|()| payload)
        } else {
            end = ((start..file.len()).find(|&at| head_at(at).is_some())).unwrap_or(file.len());
            Err(if end - start < HEAD_LEN {
                FrameError::Cut
            } else {
                FrameError::WrongHead
            })
        };
        Some(Region {
            bytes: start as u64..end as u64,
            kind: head.map(|it| it.kind),
            payload,
        })
    })
}
