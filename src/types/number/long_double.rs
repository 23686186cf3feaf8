//! The numbers of INCRBYFLOAT: x87 80-bit floats, computed in software so that every target
//! gives the digits that Redis gives on x86-64. A value is never NaN.

use std::fmt;
use std::ops::Neg;

use rustc_apfloat::ieee::X87DoubleExtended;
use rustc_apfloat::{Float, Round};

use smallvec::SmallVec;

use super::float_literal::Literal;

/// The longest text that Redis reads as a long double.
const MAX_TEXT_LEN: usize = 5 * 1024 - 1;
const DECIMALS: usize = 17;
const DECIMAL_SCALE: u64 = 10_u64.pow(DECIMALS as u32);
/// What a stored exponent exceeds the power of two by, if the significand is read as an integer.
const EXPONENT_BIAS: i32 = X87DoubleExtended::MAX_EXP + 63;

/// A number's text. One below 2^63 needs no allocation.
pub(crate) type Digits = SmallVec<[u8; 64]>;

/// C's `long double` on x86-64.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) struct LongDouble(X87DoubleExtended);

impl LongDouble {
    pub(crate) const ZERO: Self = Self(X87DoubleExtended::ZERO);

    pub(crate) fn largest() -> Self {
        Self(X87DoubleExtended::largest())
    }

    /// Parses a decimal or hexadecimal float, or an infinity. Refuses NaN, spaces, and numbers
    /// that overflow or that underflow to zero.
    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        Self::parse_short(text).or_else(|| Self::parse_any(text))
    }

    /// Rounds a plain decimal such as `-12.5` exactly, with one division. `None` for any other
    /// text, and for one with too many digits for that.
    fn parse_short(text: &[u8]) -> Option<Self> {
        let magnitude = text.strip_prefix(b"-").unwrap_or(text);
        let (whole, fraction) = match magnitude.iter().position(|&byte| byte == b'.') {
            Some(point) => (&magnitude[..point], &magnitude[point + 1..]),
            None => (magnitude, &[][..]),
        };
        // 38 digits stay below 2^127.
        if !(1..=38).contains(&(whole.len() + fraction.len())) {
            return None;
        }
        let numerator = whole
            .iter()
            .chain(fraction)
            .try_fold(0_u128, |number, byte| {
                byte.is_ascii_digit()
                    .then(|| number * 10 + u128::from(byte - b'0'))
            })?;
        // Dividing by 10^n is dividing by 5^n and lowering the exponent by n.
        let decimals = fraction.len() as u32;
        let value = Self::quotient(
            numerator,
            5_u64.checked_pow(decimals)?,
            -decimals.cast_signed(),
        );
        Some(if magnitude.len() < text.len() {
            -value
        } else {
            value
        })
    }

    /// The nearest to `numerator / divisor * 2^exponent`, for a numerator below 2^127.
    fn quotient(numerator: u128, divisor: u64, mut exponent: i32) -> Self {
        if numerator == 0 {
            return Self::ZERO;
        }
        // Scale both so that the quotient has exactly 64 bits.
        let (mut up, down) = (numerator.leading_zeros(), divisor.leading_zeros());
        let divisor = u128::from(divisor << down);
        up -= u32::from((numerator << up) >> 64 >= divisor);
        exponent += down.cast_signed() - up.cast_signed();
        let (mut significand, remainder) =
            ((numerator << up) / divisor, (numerator << up) % divisor);

        significand += u128::from(2 * remainder + (significand & 1) > divisor);
        if significand >> 64 == 1 {
            (significand, exponent) = (significand >> 1, exponent + 1);
        }
        let stored_exponent = u128::from((exponent + EXPONENT_BIAS).cast_unsigned());
        Self(X87DoubleExtended::from_bits(
            stored_exponent << 64 | significand,
        ))
    }

    fn parse_any(text: &[u8]) -> Option<Self> {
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

    /// A thousand times the value, rounded up, or the nearest that an `i64` holds.
    pub(crate) fn thousandths_rounded_up(self) -> i64 {
        let product = (self.0 * X87DoubleExtended::from_u128(1000).value).value;
        let rounded = product.to_i128_r(64, Round::TowardPositive, &mut false);
        rounded.value as i64
    }

    pub(crate) fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// Rounds to 17 decimals and cuts trailing zeros. There is no exponent and no `-0`.
    pub(crate) fn digits(self) -> Digits {
        let mut text = Digits::new();
        // The magnitude is significand * 2^exponent.
        let bits = self.0.abs().to_bits();
        let (significand, exponent) = (bits as u64, (bits >> 64) as i32 - EXPONENT_BIAS);
        if self.0.is_negative() {
            text.push(b'-');
        }
        if !self.is_finite() {
            text.extend_from_slice(b"inf");
        } else if exponent >= 0 {
            push_shifted_left(&mut text, significand, exponent.unsigned_abs());
        } else {
            push_shifted_right(&mut text, significand, exponent.unsigned_abs());
        }
        if text[..] == *b"-0" {
            text.remove(0);
        }
        text
    }
}

impl Neg for LongDouble {
    type Output = Self;

    fn neg(self) -> Self {
        Self(-self.0)
    }
}

impl fmt::Display for LongDouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.digits().escape_ascii().fmt(f)
    }
}

/// Writes `significand / 2^shift`, for a `shift` of at least 1.
fn push_shifted_right(text: &mut Digits, significand: u64, shift: u32) {
    let whole = significand.unbounded_shr(shift);
    let fraction = significand - whole.unbounded_shl(shift);
    let decimals =
        shift_right_to_even(u128::from(fraction) * u128::from(DECIMAL_SCALE), shift) as u64;
    push_integer(text, whole + decimals / DECIMAL_SCALE);
    if !decimals.is_multiple_of(DECIMAL_SCALE) {
        text.push(b'.');
        push_padded(text, decimals, DECIMAL_SCALE);
        let zeros = text
            .iter()
            .rev()
            .take_while(|&&digit| digit == b'0')
            .count();
        text.truncate(text.len() - zeros);
    }
}

fn push_integer(text: &mut Digits, number: u64) {
    text.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

/// Writes a `number` below `scale` in as many digits as `scale` has zeros.
fn push_padded(text: &mut Digits, number: u64, scale: u64) {
    text.extend_from_slice(&itoa::Buffer::new().format(scale + number).as_bytes()[1..]);
}

/// Divides a `value` below 2^126 by 2^`shift`, rounding ties to even. `shift` is at least 1.
fn shift_right_to_even(value: u128, shift: u32) -> u128 {
    let shift = shift.min(127);
    let odd = (value >> shift) & 1;
    (value + (1 << (shift - 1)) - 1 + odd) >> shift
}

/// Writes `significand * 2^shift`, which has up to 4,933 digits.
fn push_shifted_left(text: &mut Digits, significand: u64, mut shift: u32) {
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
    push_integer(text, limbs.next().copied().unwrap_or(0));
    limbs.for_each(|&limb| push_padded(text, limb, LIMB));
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// Plain decimals of every length, and the exact midpoints between neighbouring floats.
    fn random_decimal(rng: &mut SmallRng) -> String {
        let (number, decimals) = match rng.random_range(0..4) {
            0 => {
                let decimals = rng.random_range(0..27);
                let midpoint = u128::from(rng.random::<u64>() | 1 << 63) << 1 | 1;
                (
                    midpoint * 5_u128.pow(decimals) + rng.random_range(0..3) - 1,
                    decimals,
                )
            }
            1 => {
                let decimals = rng.random_range(0..20);
                (
                    (10_u128.pow(decimals) << rng.random_range(0..60)) - 1,
                    decimals,
                )
            }
            _ => (
                rng.random::<u128>() >> rng.random_range(2..128),
                rng.random_range(0..28),
            ),
        };
        let mut text = format!("{number:0width$}", width = decimals as usize + 1);
        text.insert(text.len() - decimals as usize, '.');
        if rng.random() {
            format!("-{text}")
        } else {
            text
        }
    }

    /// The rounded value times 10^17, by another route than `digits` takes.
    fn scaled(value: LongDouble) -> Option<u128> {
        let bits = value.0.abs().to_bits();
        let shift = u32::try_from(EXPONENT_BIAS - (bits >> 64) as i32).ok()?;
        let exact = u128::from(bits as u64) * u128::from(DECIMAL_SCALE);
        (shift > 0).then(|| shift_right_to_even(exact, shift))
    }

    fn check_short_decimals(count: usize) {
        let mut rng = SmallRng::seed_from_u64(1);
        for _ in 0..count {
            let text = random_decimal(&mut rng);
            let short = LongDouble::parse_short(text.as_bytes()).expect(&text);
            let general = LongDouble::parse_any(text.as_bytes()).unwrap();
            assert!(short.0.bitwise_eq(general.0), "{text}");
            if let Some(expected) = scaled(short) {
                let printed = String::from_utf8(short.digits().to_vec()).unwrap();
                let (whole, fraction) = printed.split_once('.').unwrap_or((&printed, ""));
                let digits = format!("{}{fraction:0<17}", whole.trim_start_matches('-'));
                assert_eq!(digits.parse(), Ok(expected), "{text}");
            }
        }
    }

    #[test]
    fn short_decimals_round_like_all_others() {
        check_short_decimals(10_000);
    }

    #[test]
    #[ignore = "takes minutes without optimisation"]
    fn millions_of_short_decimals_round_like_all_others() {
        check_short_decimals(5_000_000);
    }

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
