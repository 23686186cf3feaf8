//! The numbers of INCRBYFLOAT: x87 80-bit floats, computed in software so that every target
//! gives the digits that Redis gives on x86-64. A value is never NaN.

use std::fmt;

use rustc_apfloat::Float;
use rustc_apfloat::ieee::X87DoubleExtended;

use super::float_literal::Literal;

/// The longest text that Redis reads as a long double.
const MAX_TEXT_LEN: usize = 5 * 1024 - 1;
const DECIMALS: usize = 17;
const DECIMAL_SCALE: u128 = 10_u128.pow(DECIMALS as u32);

/// C's `long double` on x86-64.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LongDouble(X87DoubleExtended);

impl LongDouble {
    pub(crate) const ZERO: Self = Self(X87DoubleExtended::ZERO);

    /// Parses a decimal or hexadecimal float, or an infinity. Refuses NaN, spaces, and numbers
    /// that overflow or that underflow to zero.
    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        if text.len() > MAX_TEXT_LEN {
            return None;
        }
        let literal = Literal::parse(text)?;
        let value: X87DoubleExtended = literal.round()?;
        (!literal.is_out_of_range(value)).then_some(Self(value))
    }

    /// The sum, unless it is NaN or infinite.
    pub(crate) fn checked_add(self, other: Self) -> Option<Self> {
        let sum = (self.0 + other.0).value;
        sum.is_finite().then_some(Self(sum))
    }

    pub(crate) fn is_finite(self) -> bool {
        self.0.is_finite()
    }
}

/// Rounds to 17 decimals and cuts trailing zeros. There is no exponent and no `-0`.
impl fmt::Display for LongDouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.0.is_negative() { "-" } else { "" };
        if !self.is_finite() {
            return write!(f, "{sign}inf");
        }
        // The magnitude is significand * 2^exponent.
        let bits = self.0.abs().to_bits();
        let significand = bits as u64;
        let exponent = (bits >> 64) as i32 - X87DoubleExtended::MAX_EXP - 63;
        if exponent >= 0 {
            f.write_str(sign)?;
            return write_shifted(f, significand, exponent.unsigned_abs());
        }

        let scaled = u128::from(significand) * DECIMAL_SCALE;
        let scaled = shift_right_to_even(scaled, exponent.unsigned_abs());
        if scaled == 0 {
            return f.write_str("0");
        }
        write!(f, "{sign}{}", scaled / DECIMAL_SCALE)?;
        let (mut fraction, mut width) = ((scaled % DECIMAL_SCALE) as u64, DECIMALS);
        if fraction == 0 {
            return Ok(());
        }
        while fraction.is_multiple_of(10) {
            fraction /= 10;
            width -= 1;
        }
        write!(f, ".{fraction:0width$}")
    }
}

/// Divides a `value` below 2^126 by 2^`shift`, rounding ties to even. `shift` is at least 1.
fn shift_right_to_even(value: u128, shift: u32) -> u128 {
    let shift = shift.min(127);
    let odd = (value >> shift) & 1;
    (value + (1 << (shift - 1)) - 1 + odd) >> shift
}

/// Writes `significand * 2^shift`, which has up to 4,933 digits.
fn write_shifted(f: &mut fmt::Formatter<'_>, significand: u64, mut shift: u32) -> fmt::Result {
    const LIMB: u64 = 1_000_000_000;
    let mut limbs = vec![
        significand % LIMB,
        significand / LIMB % LIMB,
        significand / LIMB / LIMB,
    ];
    while shift > 0 {
        // 2^29 is less than a limb, so the carry is too.
        let step = shift.min(29);
        let mut carry = 0;
        for limb in &mut limbs {
            let product = (*limb << step) + carry;
            (carry, *limb) = (product / LIMB, product % LIMB);
        }
        limbs.extend((carry > 0).then_some(carry));
        shift -= step;
    }
    let mut limbs = limbs.iter().rev();
    write!(f, "{}", limbs.next().unwrap_or(&0))?;
    limbs.try_for_each(|limb| write!(f, "{limb:09}"))
}

#[cfg(test)]
mod tests {
    use super::LongDouble;

    fn sum(a: &str, b: &str) -> Option<String> {
        let [a, b] = [a, b].map(|text| LongDouble::parse(text.as_bytes()).unwrap());
        a.checked_add(b).map(|sum| sum.to_string())
    }

    #[test]
    fn sums_print_as_in_redis() {
        for (a, b, expected) in [
            ("10.5", "0.1", "10.6"),
            ("0.1", "0.2", "0.3"),
            ("5.0e3", "2.0e2", "5200"),
            ("1000", "0.1", "1000.09999999999999998"),
            ("0x1.8", "-0X1P+2", "-2.5"),
            ("+.5", "5.", "5.5"),
            ("-1e-30", "0e99999999999999999999", "0"),
            ("1e-4950", "0", "0"),
            ("0x1p-18", "0", "0.00000381469726562"),
            ("1e30", "0", "1000000000000000000024696061952"),
        ] {
            assert_eq!(sum(a, b).as_deref(), Some(expected), "{a} + {b}");
        }
    }

    #[test]
    fn a_sum_must_be_finite() {
        assert_eq!(sum("inf", "1"), None);
        assert_eq!(sum("Infinity", "-INF"), None);
        assert_eq!(sum("1e4932", "1e4932"), None);
    }

    #[test]
    fn malformed_and_out_of_range_texts_are_refused() {
        let malformed = ["", ".", " 1", "1 ", "1e", "0x", "nan", "infin", "1\0"];
        let out_of_range = ["1e4933", "1e-4952", "0x1p99999999999", &"0".repeat(5120)];
        for text in malformed.into_iter().chain(out_of_range) {
            assert_eq!(LongDouble::parse(text.as_bytes()), None, "{text:?}");
        }
    }
}
