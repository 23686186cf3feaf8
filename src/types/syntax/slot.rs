//! The hash slots among which Redis Cluster divides its keys.

use crc::{CRC_16_XMODEM, Crc};
use memchr::memchr;

pub(crate) const SLOTS: u16 = 16_384;

static CRC: Crc<u16> = Crc::<u16>::new(&CRC_16_XMODEM);

/// The slot of `key`, which its hash tag alone decides if it has one.
pub(crate) fn of_key(key: &[u8]) -> u16 {
    CRC.checksum(&key[tag(key).unwrap_or(0..key.len())]) % SLOTS
}

/// The slot of every key that fits a glob pattern, if that is plain to see.
pub(crate) fn of_pattern(pattern: &[u8]) -> Option<u16> {
    let deciding = &pattern[..tag(pattern).map_or(pattern.len(), |tag| tag.end)];
    let is_literal = !deciding.iter().any(|byte| b"*?[\\".contains(byte));
    is_literal.then(|| of_key(pattern))
}

/// What lies between the first `{` and the next `}`, unless that is nothing.
fn tag(key: &[u8]) -> Option<std::ops::Range<usize>> {
    let start = memchr(b'{', key)? + 1;
    let len = memchr(b'}', &key[start..])?;
    (len > 0).then_some(start..start + len)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_tag_counts_and_only_if_it_is_not_empty() {
        assert_eq!(of_key(b"123456789"), 0x31C3);
        assert_eq!(of_key(b"x{a}{b}"), of_key(b"a"));
        assert_eq!(of_key(b"x{{a}}"), of_key(b"{a"));
        assert_ne!(of_key(b"{}{a}"), of_key(b"a"));
    }

    #[test]
    fn a_pattern_has_a_slot_if_no_wildcard_comes_before_the_end_of_its_tag() {
        assert_eq!(of_pattern(b"x{a}*"), Some(of_key(b"a")));
        assert_eq!(of_pattern(b"plain"), Some(of_key(b"plain")));
        for pattern in ["*{a}", "{a?}", "{}{a}*", "a*", "\\{a}"] {
            assert_eq!(of_pattern(pattern.as_bytes()), None, "{pattern}");
        }
    }
}
