//! Doubles as Redis reads and prints scores. No parser here returns NaN.

use std::fmt;
use std::ops::Deref;

use rustc_apfloat::Float;
use rustc_apfloat::ieee::Double;

use super::float_literal::Literal;
use super::{grisu, integer};
use crate::types::quoting::is_blank;

/// Whole numbers up to this size are printed with all their digits.
const MAX_PRINTED_AS_INTEGER: f64 = (1_u64 << 62) as f64;

/// Parses a score or a SORT weight: a decimal or hexadecimal float, or an infinity. Refuses
/// spaces, and most numbers that overflow or that underflow to zero.
#[inline]
pub(crate) fn parse(text: &[u8]) -> Option<f64> {
    parse_ordinary(text).or_else(|| {
        let literal = Literal::parse(text)?;
        let value: Double = literal.round()?;
        // Redis's own fast path doesn't check the range: `2e308` is infinity, `1e309` an error.
        let unchecked = matches!(literal.decimal_shape(), Some((..=19, -342..=308)));
        (unchecked || !literal.is_out_of_range(value)).then(|| to_native(value))
    })
}

/// Parses the number in a bound of a score range, after any `(`. Unlike a score it may be empty
/// (zero), start with spaces, end at a NUL byte, overflow or underflow.
pub(crate) fn parse_bound(text: &[u8]) -> Option<f64> {
    parse_ordinary(text).or_else(|| {
        let text = text.split(|&byte| byte == 0).next()?;
        if text.is_empty() {
            return Some(0.0);
        }
        let start = text.iter().position(|&byte| !is_blank(byte))?;
        Literal::parse(&text[start..])?.round().map(to_native)
    })
}

/// The fast path: decimal numbers well within range, which Rust reads as C does.
fn parse_ordinary(text: &[u8]) -> Option<f64> {
    if let Some(whole) = integer::parse(text) {
        return Some(whole as f64);
    }
    let value: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    value.is_normal().then_some(value)
}

fn to_native(value: Double) -> f64 {
    f64::from_bits(value.to_bits() as u64)
}

/// Prints `value` as Redis prints a score, without allocating.
pub(crate) fn print(value: f64) -> Printed {
    let mut text = Printed::default();
    if value.is_nan() {
        text.push(b"nan");
        return text;
    }
    if value.is_sign_negative() {
        text.push(b"-");
    }
    let magnitude = value.abs();
    if magnitude.is_infinite() {
        text.push(b"inf");
    } else if magnitude <= MAX_PRINTED_AS_INTEGER && magnitude as i64 as f64 == magnitude {
        text.push_integer(magnitude as i64);
    } else {
        let (digits, exponent) = grisu::to_decimal(magnitude);
        text.push_decimal(itoa::Buffer::new().format(digits).as_bytes(), exponent);
    }
    text
}

/// Prints `value` as C's `%.17g` does, which is how `ZSCAN` shows the scores of a large set.
pub(crate) fn print_17_digits(value: f64) -> String {
    if value != 0.0 && value.abs() < 1e17 && value as i64 as f64 == value {
        return itoa::Buffer::new().format(value as i64).into();
    }
    let scientific = format!("{value:.16e}");
    let Some((mantissa, exponent)) = scientific.split_once('e') else {
        return scientific;
    };
    let trimmed = |digits: &str| {
        digits
            .trim_end_matches('0')
            .trim_end_matches('.')
            .to_owned()
    };
    match exponent
        .parse::<i32>()
        .expect("Rust prints an integer exponent")
    {
        16 => format!("{value:.0}"),
        exponent @ -4..16 => trimmed(&format!("{value:.*}", (16 - exponent) as usize)),
        exponent => format!("{}e{exponent:+03}", trimmed(mantissa)),
    }
}

/// The ASCII text of a double.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Printed {
    bytes: [u8; 31],
    len: u8,
}

impl Printed {
    fn push(&mut self, bytes: &[u8]) {
        self.bytes[self.len.into()..][..bytes.len()].copy_from_slice(bytes);
        self.len += bytes.len() as u8;
    }

    fn push_integer(&mut self, value: i64) {
        self.push(itoa::Buffer::new().format(value).as_bytes());
    }

    fn push_zeros(&mut self, count: i32) {
        (0..count).for_each(|_| self.push(b"0"));
    }

    /// Lays out `digits * 10^exponent`, with an exponent only where Redis uses one.
    fn push_decimal(&mut self, digits: &[u8], exponent: i32) {
        let whole_len = digits.len() as i32 + exponent;
        let scientific_exponent = whole_len - 1;
        if (0..8).contains(&exponent) {
            self.push(digits);
            self.push_zeros(exponent);
        } else if exponent < 0 && (exponent > -7 || scientific_exponent.abs() < 4) {
            let (whole, fraction) = digits.split_at(whole_len.max(0) as usize);
            self.push(if whole.is_empty() { b"0" } else { whole });
            self.push(b".");
            self.push_zeros(-whole_len);
            self.push(fraction);
        } else {
            let (first, rest) = digits.split_at(1);
            self.push(first);
            self.push(if rest.is_empty() { b"" } else { b"." });
            self.push(rest);
            self.push(if scientific_exponent < 0 { b"e" } else { b"e+" });
            self.push_integer(scientific_exponent.into());
        }
    }
}

impl Deref for Printed {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

impl fmt::Display for Printed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(self))
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{Rng, SeedableRng};

    use super::{parse, parse_bound, print};

    #[test]
    fn scores_print_as_in_redis() {
        for (value, expected) in [
            (0.0, "0"),
            (-0.0, "-0"),
            (f64::NEG_INFINITY, "-inf"),
            (-2.5, "-2.5"),
            (0.1 + 0.2, "0.30000000000000004"),
            (0.00001, "0.00001"),
            (0.0000001, "1e-7"),
            (0.0000012345, "1.2345e-6"),
            (12345.1234567, "1.23451234567e+4"),
            (4611686018427387904.0, "4611686018427387904"),
            (9223372036854775807.0, "9223372036854776000"),
            (123456789e12, "1.23456789e+20"),
            (1e23, "99999999999999990000000"),
            (f64::MAX, "1.7976931348623157e+308"),
            (5e-324, "5e-324"),
        ] {
            assert_eq!(print(value).to_string(), expected);
        }
    }

    #[test]
    fn printed_scores_parse_back() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
        for _ in 0..50_000 {
            let value = f64::from_bits(rng.next_u64());
            assert_eq!(parse(&print(value)), (!value.is_nan()).then_some(value));
        }
    }

    #[test]
    fn bounds_are_laxer_than_scores() {
        for (text, score, bound) in [
            ("+1", Some(1.0), Some(1.0)),
            ("0x1p-2", Some(0.25), Some(0.25)),
            ("1e-320", Some(1e-320), Some(1e-320)),
            ("Infinity", Some(f64::INFINITY), Some(f64::INFINITY)),
            ("", None, Some(0.0)),
            (" 1", None, Some(1.0)),
            ("1\0x", None, Some(1.0)),
            ("2e308", Some(f64::INFINITY), Some(f64::INFINITY)),
            ("1e-342", Some(0.0), Some(0.0)),
            ("1e309", None, Some(f64::INFINITY)),
            ("1e-343", None, Some(0.0)),
            (" ", None, None),
            ("1 ", None, None),
            ("1e", None, None),
            ("nan", None, None),
        ] {
            assert_eq!(parse(text.as_bytes()), score, "{text:?}");
            assert_eq!(parse_bound(text.as_bytes()), bound, "{text:?}");
        }
    }
}
