//! The primitives of the encoding: numbers, byte strings, options and lists.

use std::io::{self, BufRead, ErrorKind, Write};

use crate::engine::{Bytes, DATABASES};
use crate::types::text::MAX_LEN;

/// The bit of a varint's byte that says that another follows.
const MORE: u8 = 0x80;

pub(super) trait Encode {
    fn encode(&self, out: &mut impl Write) -> io::Result<()>;
}

pub(super) trait Decode: Sized {
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self>;
}

pub(super) struct Reader<R> {
    input: R,
    /// For the collections that hash their elements.
    pub(super) seed: u64,
}

impl<R: BufRead> Reader<R> {
    #[inline]
    pub(super) fn new(input: R, seed: u64) -> Self {
        Self { input, seed }
    }

    #[inline]
    pub(super) fn read<T: Decode>(&mut self) -> io::Result<T> {
        T::decode(self)
    }

    /// Shows the buffer, which is empty only at the end, and consumes as much as `look` says.
    #[inline]
    pub(super) fn peek<T>(&mut self, look: impl FnOnce(&[u8]) -> (T, usize)) -> io::Result<T> {
        let (found, used) = loop {
            match self.input.fill_buf() {
                Ok(buffered) => break look(buffered),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        };
        self.input.consume(used);
        Ok(found)
    }

    #[inline]
    pub(super) fn database(&mut self) -> io::Result<u8> {
        match self.read()? {
            db @ ..DATABASES => Ok(db),
            db => Err(invalid(format!("there is no database {db}"))),
        }
    }

    /// A number that is at most `max`, and is called `what` if it is not.
    #[inline]
    pub(super) fn at_most<T: TryFrom<u64>>(&mut self, max: u64, what: &str) -> io::Result<T> {
        let number = self.read()?;
        let fitting = T::try_from(number).ok().filter(|_| number <= max);
        fitting.ok_or_else(|| invalid(format!("{number} is too large for {what}")))
    }

    /// Lends a byte string, from the buffer if it lies whole in there.
    #[inline]
    pub(super) fn lend<T>(&mut self, mut borrower: impl FnMut(&[u8]) -> T) -> io::Result<T> {
        let len = self.length()?;
        let lent = self.peek(|buffered| match buffered.get(..len) {
            Some(bytes) => (Some(borrower(bytes)), len),
            None => (None, 0),
        })?;
        lent.map_or_else(|| Ok(borrower(&self.gather(len)?)), Ok)
    }

    /// A byte string in an allocation of its own.
    pub(super) fn owned(&mut self) -> io::Result<Vec<u8>> {
        let len = self.length()?;
        self.gather(len)
    }

    /// Reads `count` items. The list grows only as they arrive.
    pub(super) fn items<T: Decode>(&mut self, count: usize) -> io::Result<Vec<T>> {
        let mut items = Vec::with_capacity(count.min(16));
        for _ in 0..count {
            items.push(self.read()?);
        }
        Ok(items)
    }

    #[inline]
    fn length(&mut self) -> io::Result<usize> {
        self.at_most(MAX_LEN as u64, "the length of a key or a string")
    }

    fn gather(&mut self, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < len {
            let arrived = self.peek(|buffered| {
                let (had, missing) = (bytes.len(), len - bytes.len());
                let part = &buffered[..buffered.len().min(missing)];
                if bytes.capacity() - had < part.len() {
                    // Doubles, but ends with no room to spare.
                    bytes.reserve_exact(had.clamp(part.len(), missing));
                }
                bytes.extend_from_slice(part);
                (part.len(), part.len())
            })?;
            if arrived == 0 {
                return Err(cut_short());
            }
        }
        Ok(bytes)
    }
}

/// Takes `tag` off the front, if it is there.
#[inline]
pub(super) fn skip_tag(rest: &mut &[u8], tag: u8) -> Option<()> {
    (*rest.split_off_first()? == tag).then_some(())
}

/// Takes a byte string off the front, if all of one is there.
#[inline]
pub(super) fn borrow_bytes<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = Reader::new(&mut *rest, 0).length().ok()?;
    rest.split_off(..len)
}

/// Writes a list: `count`, which is the number of `items`, and then each of them.
#[inline]
pub(super) fn write_list(
    count: usize,
    items: impl IntoIterator<Item: Encode>,
    out: &mut impl Write,
) -> io::Result<()> {
    count.encode(out)?;
    items.into_iter().try_for_each(|item| item.encode(out))
}

#[cold]
pub(super) fn invalid(cause: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause.into())
}

#[cold]
pub(super) fn unknown(what: &str, tag: u8) -> io::Error {
    invalid(format!("no {what} has the tag {tag}"))
}

#[cold]
fn cut_short() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the bytes end inside an effect")
}

impl Encode for u8 {
    #[inline]
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(&[*self])
    }
}

impl Decode for u8 {
    #[inline]
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        let byte = input.peek(|buffered| (buffered.first().copied(), buffered.len().min(1)))?;
        byte.ok_or_else(cut_short)
    }
}

impl Encode for bool {
    #[inline]
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        u8::from(*self).encode(out)
    }
}

impl Decode for bool {
    #[inline]
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        match input.read()? {
            0 => Ok(false),
            1 => Ok(true),
            tag => Err(unknown("flag", tag)),
        }
    }
}

/// Unsigned LEB128.
impl Encode for u64 {
    #[inline]
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        let mut rest = *self;
        while rest >= MORE.into() {
            (rest as u8 | MORE).encode(out)?;
            rest >>= 7;
        }
        (rest as u8).encode(out)
    }
}

impl Decode for u64 {
    #[inline]
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        let (mut number, mut shift) = (0, 0);
        loop {
            let byte: u8 = input.read()?;
            if shift == 63 && byte > 1 {
                return Err(invalid("a number has more than 64 bits"));
            }
            number |= Self::from(byte & !MORE) << shift;
            if byte < MORE {
                return Ok(number);
            }
            shift += 7;
        }
    }
}

impl Encode for usize {
    #[inline]
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        (*self as u64).encode(out)
    }
}

impl Decode for usize {
    #[inline]
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        input.at_most(u64::MAX, "a count or an index on this machine")
    }
}

/// Zigzag: the sign is the lowest bit.
impl Encode for i64 {
    #[inline]
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        (((self << 1) ^ (self >> 63)) as u64).encode(out)
    }
}

impl Decode for i64 {
    #[inline]
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        let zigzag: u64 = input.read()?;
        Ok((zigzag >> 1) as Self ^ -((zigzag & 1) as Self))
    }
}

impl Encode for f64 {
    #[inline]
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(&self.to_le_bytes())
    }
}

impl Decode for f64 {
    #[inline]
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        let mut bytes = [0; size_of::<Self>()];
        for byte in &mut bytes {
            *byte = input.read()?;
        }
        let score = Some(Self::from_le_bytes(bytes)).filter(|score| !score.is_nan());
        score.ok_or_else(|| invalid("a score is not a number"))
    }
}

impl Encode for [u8] {
    #[inline]
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        self.len().encode(out)?;
        out.write_all(self)
    }
}

impl Encode for Bytes {
    #[inline]
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        self[..].encode(out)
    }
}

impl Decode for Bytes {
    #[inline]
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        input.lend(|bytes| bytes.into())
    }
}

impl<T: Encode> Encode for Option<T> {
    #[inline]
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        self.is_some().encode(out)?;
        self.as_ref().map_or(Ok(()), |value| value.encode(out))
    }
}

impl<T: Decode> Decode for Option<T> {
    #[inline]
    fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
        let is_some: bool = input.read()?;
        is_some.then(|| input.read()).transpose()
    }
}

impl<T: Encode + ?Sized> Encode for &T {
    #[inline]
    fn encode(&self, out: &mut impl Write) -> io::Result<()> {
        (**self).encode(out)
    }
}

/// A tuple is its parts, one after another.
macro_rules! tuples {
    ($(($($part:ident $index:tt),*))*) => {$(
        impl<$($part: Encode),*> Encode for ($($part,)*) {
            #[inline]
            fn encode(&self, out: &mut impl Write) -> io::Result<()> {
                $(self.$index.encode(out)?;)*
                Ok(())
            }
        }

        impl<$($part: Decode),*> Decode for ($($part,)*) {
            #[inline]
            fn decode(input: &mut Reader<impl BufRead>) -> io::Result<Self> {
                Ok(($(input.read::<$part>()?,)*))
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));
