//! The listpack, in which Redis has kept small collections and streams since Redis 5.0.
//!
//! ```text
//! | size: u32 | count: u16 | (encoding and data, their length written backwards)* | 0xff |
//! ```

use super::compact::{END, Reader, UNCOUNTED, is_count_of};
use super::strings::Strings;
use crate::types::integer;

const HEADER_SIZE: usize = 6;
const STRING_32: u8 = 0xf0;
/// The widths of the integers whose encodings follow [`STRING_32`].
const INTEGER_WIDTHS: [usize; 4] = [2, 3, 4, 8];

/// Fills `elements`, or returns `None` if `bytes` is no listpack of at most `most`.
pub(super) fn unpack(bytes: &[u8], elements: &mut Strings, most: usize) -> Option<()> {
    let mut reader = Reader::of_sized(bytes)?;
    let count = u16::from_le_bytes(reader.array()?);
    while !reader.is_at_end() {
        (elements.len() < most).then_some(())?;
        let (start, first) = (reader.left(), reader.byte()?);
        let low_bits = |bits: u32| usize::from(first) & ((1 << bits) - 1);
        match first {
            ..0x80 => elements.push_integer(first.into()),
            0x80..0xc0 => elements.push(reader.take(low_bits(6))?),
            0xc0..0xe0 => {
                let bits = i16::from_be_bytes([first, reader.byte()?]);
                elements.push_integer((bits << 3 >> 3).into());
            }
            0xe0..STRING_32 => {
                let len = low_bits(4) << 8 | usize::from(reader.byte()?);
                elements.push(reader.take(len)?);
            }
            STRING_32 => {
                let len = u32::from_le_bytes(reader.array()?);
                elements.push(reader.take(len as usize)?);
            }
            _ => {
                let width = INTEGER_WIDTHS.get(usize::from(first - STRING_32 - 1))?;
                elements.push_integer(reader.integer(*width)?);
            }
        }
        // Older releases put a zero before a length that just fills its bytes, such as 16,383.
        let size = back_length_size(start - reader.left());
        if reader.take(size)?[0] == 0 {
            reader.byte()?;
        }
    }
    is_count_of(count, elements.len()).then_some(())
}

/// Seven bits a byte.
fn back_length_size(len: usize) -> usize {
    match len {
        ..0x80 => 1,
        0x80..0x4000 => 2,
        0x4000..0x20_0000 => 3,
        0x20_0000..0x1000_0000 => 4,
        _ => 5,
    }
}

/// A listpack in the making.
pub(super) struct Listpack {
    bytes: Vec<u8>,
    count: usize,
}

impl Listpack {
    pub(super) fn new() -> Self {
        Self {
            bytes: vec![0; HEADER_SIZE],
            count: 0,
        }
    }

    /// Redis finds an integer only in its integer encoding.
    pub(super) fn push(&mut self, text: &[u8]) {
        match (integer::parse(text), text.len()) {
            (Some(number), _) => self.push_integer(number),
            (None, len @ ..0x40) => self.push_element(&[0x80 | len as u8], text),
            (None, len @ ..0x1000) => self.push_element(&(0xe000 | len as u16).to_be_bytes(), text),
            (None, len) => {
                let [a, b, c, d] = (len as u32).to_le_bytes();
                self.push_element(&[STRING_32, a, b, c, d], text);
            }
        }
    }

    pub(super) fn push_integer(&mut self, number: i64) {
        let size = match number {
            0..0x80 => return self.push_element(&[number as u8], &[]),
            -0x1000..0x1000 => {
                return self.push_element(&(0xc000 | number as u16 & 0x1fff).to_be_bytes(), &[]);
            }
            -0x8000..0x8000 => 0,
            -0x80_0000..0x80_0000 => 1,
            -0x8000_0000..0x8000_0000 => 2,
            _ => 3,
        };
        let data = &number.to_le_bytes()[..INTEGER_WIDTHS[size]];
        self.push_element(&[STRING_32 + 1 + size as u8], data);
    }

    fn push_element(&mut self, encoding: &[u8], data: &[u8]) {
        self.bytes.extend_from_slice(encoding);
        self.bytes.extend_from_slice(data);
        let len = encoding.len() + data.len();
        let last = back_length_size(len) - 1;
        self.bytes.extend((0..=last).map(|index| {
            let continues = if index == 0 { 0 } else { 0x80 };
            (len >> (7 * (last - index))) as u8 & 0x7f | continues
        }));
        self.count += 1;
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.bytes.push(END);
        let (size, count) = (self.bytes.len() as u32, self.count.try_into());
        self.bytes[..4].copy_from_slice(&size.to_le_bytes());
        self.bytes[4..HEADER_SIZE].copy_from_slice(&count.unwrap_or(UNCOUNTED).to_le_bytes());
        self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elements_at_the_edges_of_every_encoding_read_back() {
        let powers = (0..63).map(|bit| 1_i64 << bit);
        let numbers = powers.flat_map(|it| [it - 1, it, -it, -it - 1]);
        let mut elements = Vec::from_iter(numbers.map(|it| it.to_string().into_bytes()));
        let lengths = [0, 63, 64, 125, 126, 4095, 4096, 16_377, 16_378, 16_379];
        elements.extend(lengths.map(|len| vec![b'x'; len]));

        let (mut listpack, mut read) = (Listpack::new(), Strings::default());
        elements.iter().for_each(|element| listpack.push(element));
        assert_eq!(unpack(&listpack.finish(), &mut read, usize::MAX), Some(()));
        assert_eq!(read.to_vec(), elements);
    }

    /// The bytes are those of Redis 8.8 and Valkey 9.1, and of Redis 6.2 to 7.4.
    #[test]
    fn a_length_that_just_fills_its_bytes_is_read_in_both_forms_and_written_in_the_newer() {
        let cases: [(usize, &[u8], &[u8]); 2] = [
            (16_378, b"\x7f\xff", b"\0\xff\xff"),
            (2_097_146, b"\x7f\xff\xff", b"\0\xff\xff\xff"),
        ];
        for (len, newer, older) in cases {
            let (text, mut written) = (vec![b'x'; len], Listpack::new());
            written.push(&text);
            assert_eq!(&written.bytes[HEADER_SIZE + 5 + len..], newer);
            for back_length in [newer, older] {
                let bytes = [&written.bytes[..HEADER_SIZE + 5 + len], back_length].concat();
                let (mut listpack, mut read) = (Listpack { bytes, count: 1 }, Strings::default());
                listpack.push(b"next");
                assert_eq!(unpack(&listpack.finish(), &mut read, 2), Some(()));
                assert!(read.to_vec() == [&text[..], b"next"]);
            }
        }
    }
}
