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
    use super::parse;

    #[test]
    fn printed_integers_parse_back() {
        for value in [0, 1, -1, 10, -4711, i64::MAX, i64::MIN] {
            assert_eq!(parse(value.to_string().as_bytes()), Some(value));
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
