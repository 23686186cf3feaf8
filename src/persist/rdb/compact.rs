//! The packings that are only read: the intset, and the zipmap and ziplist of older Redis.
//!
//! Each function fills `elements`, or returns `None` if `bytes` is damaged or has more than `most`.

use super::strings::Strings;

pub(super) const END: u8 = 0xff;
/// The count of a ziplist or listpack that has too many elements to tell.
pub(super) const UNCOUNTED: u16 = u16::MAX;
/// In a zipmap or ziplist, four bytes of length follow this one.
const LONG: u8 = 0xfe;

pub(super) type Unpack = fn(&[u8], &mut Strings, usize) -> Option<()>;

/// What a list's node holds if the element is too long to be packed.
pub(super) fn lone_element(bytes: &[u8], elements: &mut Strings, _most: usize) -> Option<()> {
    elements.push(bytes);
    Some(())
}

pub(super) fn intset(bytes: &[u8], elements: &mut Strings, most: usize) -> Option<()> {
    let mut reader = Reader(bytes);
    let width = u32::from_le_bytes(reader.array()?);
    let count = u32::from_le_bytes(reader.array()?);
    matches!(width, 2 | 4 | 8).then_some(())?;
    for _ in 0..count {
        (elements.len() < most).then_some(())?;
        elements.push_integer(reader.integer(width as usize)?);
    }
    (reader.left() == 0).then_some(())
}

pub(super) fn zipmap(bytes: &[u8], elements: &mut Strings, most: usize) -> Option<()> {
    let mut reader = Reader(bytes);
    let count = reader.byte()?;
    while !reader.is_at_end() {
        (elements.len() < most).then_some(())?;
        let name_len = reader.short_or_long()?;
        elements.push(reader.take(name_len)?);
        let (value_len, spare) = (reader.short_or_long()?, reader.byte()?);
        elements.push(reader.take(value_len)?);
        reader.take(spare.into())?;
    }
    (count == LONG || usize::from(count) * 2 == elements.len()).then_some(())
}

pub(super) fn ziplist(bytes: &[u8], elements: &mut Strings, most: usize) -> Option<()> {
    let mut reader = Reader::of_sized(bytes)?;
    let _offset_of_last = reader.take(4)?;
    let count = u16::from_le_bytes(reader.array()?);
    while !reader.is_at_end() {
        (elements.len() < most).then_some(())?;
        let _previous_len = reader.short_or_long()?;
        match reader.byte()? {
            len @ ..0x40 => elements.push(reader.take(len.into())?),
            high @ 0x40..0x80 => {
                let len = u16::from_be_bytes([high & 0x3f, reader.byte()?]);
                elements.push(reader.take(len.into())?);
            }
            0x80..0xc0 => {
                let len = u32::from_be_bytes(reader.array()?);
                elements.push(reader.take(len as usize)?);
            }
            0xfe => elements.push_integer(reader.integer(1)?),
            0xc0 => elements.push_integer(reader.integer(2)?),
            0xf0 => elements.push_integer(reader.integer(3)?),
            0xd0 => elements.push_integer(reader.integer(4)?),
            0xe0 => elements.push_integer(reader.integer(8)?),
            small @ 0xf1..0xfe => elements.push_integer((small - 0xf1).into()),
            _ => return None,
        }
    }
    is_count_of(count, elements.len()).then_some(())
}

pub(super) fn is_count_of(count: u16, elements: usize) -> bool {
    count == UNCOUNTED || usize::from(count) == elements
}

/// The part of a packing that is unread.
pub(super) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// Begins after a first field that gives the size of the whole.
    pub(super) fn of_sized(bytes: &'a [u8]) -> Option<Self> {
        let (size, rest) = bytes.split_first_chunk()?;
        (u32::from_le_bytes(*size) as usize == bytes.len()).then_some(Self(rest))
    }

    #[inline]
    pub(super) fn left(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub(super) fn is_at_end(&self) -> bool {
        matches!(self.0, [END])
    }

    #[inline]
    pub(super) fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    #[inline]
    pub(super) fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    /// A signed little-endian integer of one to eight bytes.
    #[inline]
    pub(super) fn integer(&mut self, width: usize) -> Option<i64> {
        let (&highest, lower) = self.take(width)?.split_last()?;
        let highest = i64::from(highest.cast_signed());
        Some((lower.iter()).rfold(highest, |high, &byte| high << 8 | i64::from(byte)))
    }

    fn short_or_long(&mut self) -> Option<usize> {
        match self.byte()? {
            END => None,
            LONG => Some(u32::from_le_bytes(self.array()?) as usize),
            len => Some(len.into()),
        }
    }
}
