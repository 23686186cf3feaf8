//! The payloads with which a primary and a replica agree where to begin.

use std::net::SocketAddr;

use crate::engine::Position;
use crate::{Error, Result};

const VERSION: u32 = 1;
/// No history comes near this length, so sums of offsets cannot overflow.
const MAX_OFFSET: u64 = 1 << 62;

/// What a replica says first.
pub(super) struct Request {
    /// The offset of the answer's first frame. It is random, so that the frames of one
    /// conversation are valid in no other.
    pub(super) salt: u64,
    pub(super) position: Option<Position>,
    pub(super) address: Option<SocketAddr>,
}

impl Request {
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let nowhere = Position {
            history: 0,
            offset: 0,
        };
        let address = self.address.map(|it| it.to_string()).unwrap_or_default();
        [
            &VERSION.to_le_bytes()[..],
            &self.salt.to_le_bytes(),
            &position_to_bytes(self.position.unwrap_or(nowhere)),
            address.as_bytes(),
        ]
        .concat()
    }

    pub(super) fn parse(mut bytes: &[u8]) -> Result<Self> {
        let version = u32::from_le_bytes(take(&mut bytes)?);
        if version != VERSION {
            let cause = format!("the replica speaks version {version}, and the primary {VERSION}");
            return Err(Error::link(cause));
        }
        Ok(Self {
            salt: u64::from_le_bytes(take(&mut bytes)?),
            position: Some(parse_position(&mut bytes)?).filter(|it| it.history != 0),
            address: str::from_utf8(bytes).ok().and_then(|it| it.parse().ok()),
        })
    }
}

pub(super) fn position_to_bytes(Position { history, offset }: Position) -> Vec<u8> {
    [&history.to_le_bytes()[..], &offset.to_le_bytes()].concat()
}

pub(super) fn parse_position(bytes: &mut &[u8]) -> Result<Position> {
    Ok(Position {
        history: u128::from_le_bytes(take(bytes)?),
        offset: parse_offset(bytes)?,
    })
}

pub(super) fn parse_offset(bytes: &mut &[u8]) -> Result<u64> {
    let offset = Some(u64::from_le_bytes(take(bytes)?)).filter(|&it| it <= MAX_OFFSET);
    offset.ok_or_else(|| Error::link("an offset is out of range"))
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Result<[u8; N]> {
    let (first, rest) =
        (bytes.split_first_chunk()).ok_or_else(|| Error::link("a frame is too short"))?;
    *bytes = rest;
    Ok(*first)
}
