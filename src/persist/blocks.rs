//! A stream of bytes as compressed frames, with an end that shows it to be whole.

use std::io::{self, BufRead, ErrorKind, Read, Write};

use lz4_flex::block::{compress_into, decompress_into, get_maximum_output_size};

use super::frame::{Frame, FrameReader, Kind};
use crate::Error;

/// A block ends at the first boundary past this size, so that damage costs few keys.
const USUAL_BLOCK: usize = 64 << 10;
pub(super) const MAX_BLOCK: usize = 256 << 10;

pub(super) struct BlockWriter<W> {
    output: W,
    offset: u64,
    kind: Kind,
    plain: Vec<u8>,
    compressed: Vec<u8>,
    framed: Vec<u8>,
}

impl<W: Write> BlockWriter<W> {
    pub(super) fn new(output: W, offset: u64) -> Self {
        Self {
            output,
            offset,
            kind: Kind::Block,
            plain: Vec::new(),
            compressed: Vec::new(),
            framed: Vec::new(),
        }
    }

    pub(super) fn output(&mut self) -> &mut W {
        &mut self.output
    }

    /// Says that what follows can be understood without what came before.
    #[inline]
    pub(super) fn boundary(&mut self) -> io::Result<()> {
        if self.plain.len() >= USUAL_BLOCK || self.kind == Kind::Continuation {
            self.end_block(Kind::Block)?;
        }
        Ok(())
    }

    /// Ends the stream with `count`, and returns the offset of its end.
    pub(super) fn finish(&mut self, count: u64) -> io::Result<u64> {
        self.end_block(Kind::End)?;
        self.framed.clear();
        let len = Frame::new(Kind::End, &count.to_le_bytes()).write(self.offset, &mut self.framed);
        self.output.write_all(&self.framed)?;
        self.output.flush()?;
        Ok(self.offset + len)
    }

    fn end_block(&mut self, next: Kind) -> io::Result<()> {
        if !self.plain.is_empty() {
            let compressed = &mut self.compressed;
            compressed.resize(get_maximum_output_size(self.plain.len()), 0);
            let len = compress_into(&self.plain, compressed).map_err(io::Error::other)?;
            self.framed.clear();
            let frame = Frame::new(self.kind, &compressed[..len]);
            self.offset += frame.write(self.offset, &mut self.framed);
            self.output.write_all(&self.framed)?;
            self.plain.clear();
        }
        self.kind = next;
        Ok(())
    }
}

impl<W: Write> Write for BlockWriter<W> {
    #[inline(never)]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.plain.len() == MAX_BLOCK {
            self.end_block(Kind::Continuation)?;
        }
        let len = bytes.len().min(MAX_BLOCK - self.plain.len());
        self.plain.extend_from_slice(&bytes[..len]);
        Ok(len)
    }

    /// Effects come a few bytes at a time.
    #[inline(always)]
    fn write_all(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while bytes.len() > MAX_BLOCK - self.plain.len() {
            bytes = &bytes[self.write(bytes)?..];
        }
        self.plain.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) struct BlockReader<'f, R> {
    pub(super) frames: FrameReader<'f, R>,
    plain: Vec<u8>,
    unread: std::ops::Range<usize>,
    /// What the end says, once it has been reached.
    pub(super) count: Option<u64>,
}

impl<'f, R: Read> BlockReader<'f, R> {
    pub(super) fn new(frames: FrameReader<'f, R>) -> Self {
        Self {
            frames,
            plain: vec![0; MAX_BLOCK],
            unread: 0..0,
            count: None,
        }
    }

    /// The cause of an error that came of reading from this, or of decoding what was read.
    pub(super) fn explain(&self, error: io::Error) -> Error {
        let cause = error.downcast::<Error>();
        cause.unwrap_or_else(|malformed| self.frames.damaged(malformed))
    }

    #[cold]
    fn advance(&mut self) -> Result<(), Error> {
        let frames = &mut self.frames;
        match frames.next().map_err(|error| frames.explain(error))? {
            Some(Kind::Block | Kind::Continuation) => {
                let len = decompress_into(&frames.payload, &mut self.plain);
                self.unread = 0..len.map_err(|error| frames.damaged(error))?;
            }
            Some(Kind::End) if frames.number().is_some() => self.count = frames.number(),
            Some(_) => return Err(frames.damaged("this frame has no place in a snapshot")),
            None => return Err(frames.damaged("the snapshot has no end")),
        }
        Ok(())
    }
}

impl<R: Read> BufRead for BlockReader<'_, R> {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.unread.is_empty() && self.count.is_none() {
            (self.advance()).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
        }
        Ok(&self.plain[self.unread.clone()])
    }

    #[inline]
    fn consume(&mut self, len: usize) {
        self.unread.start += len;
    }
}

impl<R: Read> Read for BlockReader<'_, R> {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.fill_buf()?.read(buffer)?;
        self.consume(len);
        Ok(len)
    }
}
