//! Reading one segment of the log, and telling a torn end from damage.
//!
//! A crash leaves a prefix of what was appended, perhaps followed by zeros where the file had grown
//! and the data had not arrived. So a bad frame is torn if nothing but zeros comes after it. A closed
//! segment has seen no crash, and must have just the length that its header gives.

use std::io::{BufRead, BufReader, Read};

use super::frame::{FrameError, FrameReader, Kind};
use super::header::Header;
use super::segments::{Segments, holds_records};
use crate::{Error, Result};

const READ_SIZE: usize = 256 << 10;

/// What a segment turned out to hold.
#[derive(Default)]
pub(super) struct SegmentSummary {
    /// The length of its whole frames, with the header.
    pub(super) len: u64,
    /// The bytes after those.
    pub(super) torn: u64,
    /// The segment that its seal names.
    pub(super) next: Option<u64>,
    /// It says that every earlier segment has been synced.
    pub(super) has_sync_mark: bool,
    /// It ended the log at a clean shutdown.
    pub(super) is_closed: bool,
}

impl Segments {
    pub(super) fn header(&self, segment: u64) -> Result<Header> {
        let input = self.attempt("read", segment, |store| store.read(segment))?;
        Ok(Header::read_segment(input, segment, &self.0.segment_name(segment))?.0)
    }

    /// The bytes of the header, and one more.
    pub(super) fn beginning(&self, segment: u64) -> Result<Vec<u8>> {
        let mut start = Vec::new();
        self.attempt("read", segment, |store| {
            (store.read(segment)?.take(Header::LEN + 1)).read_to_end(&mut start)
        })?;
        Ok(start)
    }

    /// Whether a crash may have come while the segment was being created.
    pub(super) fn is_half_created(&self, segment: u64) -> Result<bool> {
        let start = self.beginning(segment)?;
        let header = Header::read_segment(&start[..], segment, "");
        Ok(start.len() as u64 <= Header::LEN && matches!(header, Err(Error::Damaged(_))))
    }

    /// Passes each record of the segment with this header to `visit`, with its offset.
    pub(super) fn replay(
        &self,
        expected: Header,
        mut visit: impl FnMut(&[u8], u64) -> Result<()>,
    ) -> Result<SegmentSummary> {
        let (segment, file) = (expected.segment, &self.0.segment_name(expected.segment));
        let input = self.attempt("read", segment, |store| store.read(segment))?;
        let mut input = BufReader::with_capacity(READ_SIZE, input);
        let (header, closed_len) = Header::read_segment(&mut input, segment, file)?;
        if header != expected {
            return Err(Error::damaged(file, 0, FOREIGN));
        }
        let mut frames = FrameReader::new(input, file, Header::LEN);
        let mut summary = SegmentSummary::default();
        (summary.is_closed, summary.has_sync_mark) = (closed_len.is_some(), closed_len.is_some());
        loop {
            let frame = frames.next();
            summary.len = frames.start;
            match frame {
                Ok(None) => {
                    let problem = wrong_length(summary.len, closed_len);
                    return problem.map_or(Ok(summary), |it| Err(frames.damaged(it)));
                }
                Err(error @ FrameError::Io(_)) => return Err(frames.explain(error)),
                _ if summary.next.is_some() => {
                    return Err(frames.damaged("it goes on past its seal"));
                }
                Ok(Some(Kind::Record)) => visit(&frames.payload, frames.start)?,
                Ok(Some(Kind::Synced)) => summary.has_sync_mark = true,
                Ok(Some(Kind::Seal)) => {
                    let next = frames
                        .number()
                        .filter(|&it| it > segment && holds_records(it));
                    summary.next = Some(next.ok_or_else(|| frames.damaged("its seal is wrong"))?);
                }
                Ok(Some(_)) => return Err(frames.damaged("this frame has no place in a log")),
                Err(error) if summary.is_closed => return Err(frames.explain(error)),
                Err(error) => {
                    let zeros = count_zeros(&mut frames.input).map_err(|it| frames.explain(it))?;
                    summary.torn =
                        frames.end - frames.start + zeros.ok_or(frames.explain(error))?;
                    return Ok(summary);
                }
            }
        }
    }
}

pub(super) const MISSING: &str = "it is missing";
pub(super) const FOREIGN: &str = "it belongs to another keyspace, or has been renamed";

/// What is wrong with a segment of `len` bytes, if it was closed with another length.
pub(super) fn wrong_length(len: u64, closed_len: Option<u64>) -> Option<String> {
    let closed_len = closed_len.filter(|&it| it != len)?;
    Some(format!(
        "it has {len} bytes, and had {closed_len} when it was closed"
    ))
}

/// The length of the rest of the input, if that is all zeros.
fn count_zeros(input: impl BufRead) -> Result<Option<u64>, FrameError> {
    let mut count = 0;
    for byte in input.bytes() {
        if byte? != 0 {
            return Ok(None);
        }
        count += 1;
    }
    Ok(Some(count))
}
