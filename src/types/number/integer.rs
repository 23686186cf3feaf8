//! Integers as Redis reads them: a text is accepted only if printing its value gives it back.

/// Any number of this many digits fits a `u64`, and no longer one fits an `i64`.
const MAX_DIGITS: usize = 19;

/// Parses a decimal `i64` with no `+`, no spaces, no leading zeros and no `-0`.
#[inline]
pub(crate) fn parse(text: &[u8]) -> Option<i64> {
    match text {
        b"0" => Some(0),
        [b'-', digits @ ..] => 0_i64.checked_sub_unsigned(magnitude(digits)?),
        digits => magnitude(digits)?.try_into().ok(),
    }
}

/// The same for a `u64`.
#[inline(always)]
pub(crate) fn parse_unsigned(text: &[u8]) -> Option<u64> {
    #[inline(never)]
    fn parse_digits(digits: &[u8]) -> Option<u64> {
        match digits.split_at_checked(MAX_DIGITS) {
            Some((first, &[last @ b'0'..=b'9'])) => {
                (magnitude(first)?.checked_mul(10)?).checked_add(u64::from(last - b'0'))
            }
            _ if digits == b"0" => Some(0),
            _ => magnitude(digits),
        }
    }
    match text {
        [b'0'..=b'9', ..] => parse_digits(text),
        _ => None,
    }
}

#[inline]
fn magnitude(digits: &[u8]) -> Option<u64> {
    if !matches!(digits, [b'1'..=b'9', ..]) || digits.len() > MAX_DIGITS {
        return None;
    }
    digits.iter().try_fold(0, |value, byte| {
        let digit = byte.wrapping_sub(b'0');
        (digit < 10).then(|| value * 10 + u64::from(digit))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printed_integers_parse_back() {
        for value in [0, 1, -1, 10, -4711, i64::MAX, i64::MIN] {
            assert_eq!(parse(value.to_string().as_bytes()), Some(value));
        }
    }

    #[test]
    fn only_a_printed_u64_parses_as_one() {
        let powers = (0..20).flat_map(|n| [10_u64.pow(n) - 1, 10_u64.pow(n)]);
        for value in powers.chain([u64::MAX]) {
            assert_eq!(parse_unsigned(value.to_string().as_bytes()), Some(value));
        }
        let too_large = [1, 1 << 65, 1 << 70].map(|more| (u128::from(u64::MAX) + more).to_string());
        let others = ["", "-1", "00", "07", "7 ", "1000000000000000000x"];
        for text in too_large.iter().map(String::as_str).chain(others) {
            assert_eq!(parse_unsigned(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn other_spellings_are_refused() {
        for text in ["", "-", "-0", "+1", "01", " 1", "1 ", "1.0", "1e3", "1\0"] {
            assert_eq!(parse(text.as_bytes()), None, "{text:?}");
        }
    }

    #[test]
    fn values_out_of_range_are_refused() {
        assert_eq!(parse(b"9223372036854775808"), None);
        assert_eq!(parse(b"-9223372036854775809"), None);
        assert_eq!(parse(b"18446744073709551617"), None);
    }
}
