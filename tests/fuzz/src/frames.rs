//! Makes snapshots, logs and replication streams with good checksums, as `docs/format.md` has them.
//!
//! An input is pieces with a [`SEPARATOR`] between them. A piece is a frame's kind and its payload,
//! which for a block is not yet compressed.

use crc32c::crc32c;
use larder::fuzz::farthest_write;

pub const SEPARATOR: &[u8] = b"\xf7|\xf7";
pub const SNAPSHOT: &[u8; 8] = b"LARDERsn";
pub const LOG: &[u8; 8] = b"LARDERlg";
pub const HEADER_LEN: usize = 32;
pub const HEAD_LEN: usize = 16;

pub const RECORD: u8 = 1;
pub const SEAL: u8 = 3;
pub const BLOCK: u8 = 4;
pub const CONTINUATION: u8 = 5;
pub const END: u8 = 6;
pub const REQUEST: u8 = 7;
pub const FULL_SYNC: u8 = 8;
pub const PARTIAL_SYNC: u8 = 9;
pub const ACKNOWLEDGEMENT: u8 = 10;

const MAX_BLOCK: usize = 256 << 10;

pub type Piece<'a> = (u8, &'a [u8]);

/// The pieces, unless they pad a string to a length that only `SETRANGE` is to blame for.
pub fn pieces(input: &[u8]) -> Option<Vec<Piece<'_>>> {
    let pieces = crate::split(input, SEPARATOR).filter_map(<[u8]>::split_first);
    let pieces = Vec::from_iter(pieces.map(|(&kind, payload)| (kind, payload)));
    // Reading may begin at any piece, and an effect may go on in the next block.
    let mut effects = Vec::new();
    for &(kind, payload) in pieces.iter().rev() {
        if !matches!(kind, BLOCK | CONTINUATION) {
            effects.clear();
        }
        effects.splice(..0, payload.iter().copied());
        if farthest_write(&effects) > 1 << 16 {
            return None;
        }
    }
    Some(pieces)
}

pub fn header(signature: &[u8; 8], store_id: u64, segment: u64) -> Vec<u8> {
    let mut header = signature.to_vec();
    header.extend(1_u32.to_le_bytes());
    header.extend(store_id.to_le_bytes());
    header.extend(segment.to_le_bytes());
    header.extend(crc32c(&header).to_le_bytes());
    header
}

pub fn frame((kind, payload): Piece, offset: u64) -> Vec<u8> {
    let mut head = ((payload.len() as u64) << 8 | u64::from(kind))
        .to_le_bytes()
        .to_vec();
    head.extend(crc32c(payload).to_le_bytes());
    let checksum = crc32c(&[&head[..], &offset.to_le_bytes()].concat());
    [&head[..], &checksum.to_le_bytes(), payload].concat()
}

/// Adds a frame to a file that has its header.
pub fn append(file: &mut Vec<u8>, (kind, payload): Piece) {
    let offset = file.len() as u64;
    file.extend(match kind {
        BLOCK | CONTINUATION => frame((kind, &lz4_flex::block::compress(payload)), offset),
        _ => frame((kind, payload), offset),
    });
}

/// The frames of a sound stream, or of a file after its header.
pub fn unframe(mut bytes: &[u8]) -> Vec<Piece<'_>> {
    let mut frames = Vec::new();
    while let Some(&head) = bytes.first_chunk() {
        let len = (u64::from_le_bytes(head) >> 8) as usize;
        frames.push((head[0], &bytes[HEAD_LEN..][..len]));
        bytes = &bytes[HEAD_LEN + len..];
    }
    frames
}

/// The input that makes the frames of this sound file.
pub fn input_for(file: &[u8]) -> Vec<u8> {
    let piece = |(kind, payload): Piece| match kind {
        BLOCK | CONTINUATION => {
            let plain = lz4_flex::block::decompress(payload, MAX_BLOCK).unwrap();
            [&[kind], &plain[..]].concat()
        }
        _ => [&[kind], payload].concat(),
    };
    Vec::from_iter(unframe(&file[HEADER_LEN..]).into_iter().map(piece)).join(SEPARATOR)
}

/// What befalls a file after it was written: a way, and a place.
#[derive(Clone, Copy)]
pub struct Damage([u8; 3]);

impl Damage {
    pub const NONE: [u8; 3] = [0; 3];

    pub fn split_off(input: &[u8]) -> Option<(Self, &[u8])> {
        let (&damage, rest) = input.split_first_chunk()?;
        Some((Self(damage), rest))
    }

    pub fn flips_a_bit(self) -> bool {
        (4..12).contains(&self.0[0])
    }

    /// Returns whether the file has changed.
    pub fn apply(self, file: &mut Vec<u8>) -> bool {
        let (Self([way, low, high]), before) = (self, file.clone());
        let place = usize::from(u16::from_le_bytes([low, high])) % file.len();
        match way {
            1 => file.truncate(place),
            2 => file[place..].fill(0),
            3 => _ = file.remove(place),
            4..12 => file[place] ^= 1 << (way - 4),
            _ => {}
        }
        *file != before
    }
}
