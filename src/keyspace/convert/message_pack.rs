//! Checking MessagePack before it is decoded, with no allocation and no recursion.
//!
//! `rmp_serde`'s own depth limit would not do: it does not count enum variants, and it passes a
//! claimed length on as a size hint. Walking the value counts the one and verifies the other.

use smallvec::SmallVec;

const MAX_DEPTH: usize = 128;
const CUT_SHORT: &str = "the MessagePack value is cut short";

/// What follows a marker and its length.
enum Body {
    Bytes(u64),
    Values(u64),
}

/// Checks that `bytes` are one whole value within the depth limit.
pub(super) fn check(mut bytes: &[u8]) -> Result<(), &'static str> {
    let mut left_outside = SmallVec::<[u64; 16]>::new();
    let mut left = 1;
    loop {
        while left > 0 {
            left -= 1;
            match read_head(&mut bytes).ok_or(CUT_SHORT)? {
                Body::Bytes(len) => {
                    let rest = usize::try_from(len).ok().and_then(|len| bytes.get(len..));
                    bytes = rest.ok_or(CUT_SHORT)?;
                }
                Body::Values(_) if left_outside.len() == MAX_DEPTH => {
                    return Err("depth limit exceeded");
                }
                Body::Values(count) => {
                    left_outside.push(left);
                    left = count;
                }
            }
        }
        match left_outside.pop() {
            Some(outer) => left = outer,
            None if bytes.is_empty() => return Ok(()),
            None => return Err("bytes follow the MessagePack value"),
        }
    }
}

#[inline(always)]
fn read_head(bytes: &mut &[u8]) -> Option<Body> {
    const EXTENSION_TYPE: u64 = 1;
    let marker = *bytes.split_off_first()?;
    let mut length = |width: usize| {
        let digits = bytes.split_off(..width)?.iter();
        Some(digits.fold(0, |length, &digit| length << 8 | u64::from(digit)))
    };
    Some(match marker {
        0xa0..=0xbf => Body::Bytes((marker & 0x1f).into()),
        0x00..=0x7f | 0xc0..=0xc3 | 0xe0..=0xff => Body::Bytes(0),
        0x80..=0x8f => Body::Values(2 * u64::from(marker & 0x0f)),
        0x90..=0x9f => Body::Values((marker & 0x0f).into()),
        0xc4..=0xc6 => Body::Bytes(length(1 << (marker - 0xc4))?),
        0xc7..=0xc9 => Body::Bytes(length(1 << (marker - 0xc7))? + EXTENSION_TYPE),
        0xca..=0xcb => Body::Bytes(4 << (marker - 0xca)),
        0xcc..=0xd3 => Body::Bytes(1 << (marker & 3)),
        0xd4..=0xd8 => Body::Bytes((1 << (marker - 0xd4)) + EXTENSION_TYPE),
        0xd9..=0xdb => Body::Bytes(length(1 << (marker - 0xd9))?),
        0xdc..=0xdd => Body::Values(length(2 << (marker - 0xdc))?),
        0xde..=0xdf => Body::Values(2 * length(2 << (marker - 0xde))?),
    })
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use serde::de::IgnoredAny;

    use super::*;

    #[test]
    fn each_marker_spans_what_the_decoder_takes_it_to() {
        const RESERVED: u8 = 0xc1;
        for marker in (0..=u8::MAX).filter(|&marker| marker != RESERVED) {
            // Whatever the width of its length, one of these makes that 2.
            for zeros in [0, 1, 3] {
                let bytes = [vec![marker], vec![0; zeros], vec![2], vec![0; 40]].concat();
                let mut rest = &bytes[..];
                let skipped = IgnoredAny::deserialize(&mut rmp_serde::Deserializer::new(&mut rest));
                let whole = skipped.ok().map(|_| bytes.len() - rest.len());
                for len in 0..=bytes.len() {
                    assert_eq!(
                        check(&bytes[..len]).is_ok(),
                        whole == Some(len),
                        "{marker:#x}"
                    );
                }
            }
        }
    }
}
