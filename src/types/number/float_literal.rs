//! The syntax of C's `strtod`, which Redis's floats of both widths share.

use rustc_apfloat::Float;

/// A whole text that spells a decimal float, a hexadecimal float or an infinity. Never NaN.
#[derive(Clone, Copy)]
pub(super) struct Literal<'a> {
    negative: bool,
    magnitude: Magnitude<'a>,
}

#[derive(Clone, Copy)]
enum Magnitude<'a> {
    Zero,
    Infinity,
    Digits(Digits<'a>),
}

/// A number other than zero.
#[derive(Clone, Copy)]
struct Digits<'a> {
    hexadecimal: bool,
    whole: &'a str,
    fraction: &'a str,
    exponent: i64,
}

impl<'a> Literal<'a> {
    pub(super) fn parse(text: &'a [u8]) -> Option<Self> {
        let (negative, text) = split_sign(str::from_utf8(text).ok()?);
        let magnitude = Magnitude::parse(text)?;
        Some(Self {
            negative,
            magnitude,
        })
    }

    /// The nearest float.
    pub(super) fn round<F: Float>(self) -> Option<F> {
        let magnitude = match self.magnitude {
            Magnitude::Zero => F::ZERO,
            Magnitude::Infinity => F::INFINITY,
            Magnitude::Digits(digits) => digits.normalized().parse().ok()?,
        };
        Some(if self.negative { -magnitude } else { magnitude })
    }

    /// Whether rounding overflowed to infinity or underflowed to zero.
    pub(super) fn is_out_of_range(self, rounded: impl Float) -> bool {
        matches!(self.magnitude, Magnitude::Digits(_)) && !rounded.is_finite_non_zero()
    }

    /// For a decimal number other than zero, written as an integer times a power of ten: how many
    /// digits that integer has, trailing zeros included, and the power.
    pub(super) fn decimal_shape(self) -> Option<(usize, i64)> {
        match self.magnitude {
            Magnitude::Digits(digits) if !digits.hexadecimal => {
                let power = digits.exponent.saturating_sub(digits.fraction.len() as i64);
                Some((digits.significant().count(), power))
            }
            _ => None,
        }
    }
}

impl<'a> Magnitude<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        if text.eq_ignore_ascii_case("inf") || text.eq_ignore_ascii_case("infinity") {
            return Some(Self::Infinity);
        }
        let (radix, markers, text) = match text.split_at_checked(2) {
            Some(("0x" | "0X", rest)) => (16, ['p', 'P'], rest),
            _ => (10, ['e', 'E'], text),
        };
        let (significand, exponent) = text.split_once(markers).unwrap_or((text, "0"));
        let exponent = parse_exponent(exponent)?;
        let (whole, fraction) = significand.split_once('.').unwrap_or((significand, ""));
        let digits = || whole.chars().chain(fraction.chars());
        if digits().next().is_none() || !digits().all(|digit| digit.is_digit(radix)) {
            return None;
        }
        if digits().all(|digit| digit == '0') {
            return Some(Self::Zero);
        }
        Some(Self::Digits(Digits {
            hexadecimal: radix == 16,
            whole,
            fraction,
            exponent,
        }))
    }
}

impl Digits<'_> {
    fn significant(self) -> impl Iterator<Item = char> {
        let digits = self.whole.chars().chain(self.fraction.chars());
        digits.skip_while(|&digit| digit == '0')
    }

    /// A text of bounded length and exponent that rounds to the same float, for `rustc_apfloat`,
    /// whose time is quadratic in both.
    fn normalized(self) -> String {
        /// More digits than a tie between two doubles has, or a long double's text may have.
        const MAX_DIGITS: usize = 5 * 1024;
        /// Out of every float's range, in either base.
        const MAX_EXPONENT: i64 = 20_000;

        let (prefix, marker, digit_weight) = match self.hexadecimal {
            true => ("0x", 'p', 4),
            false => ("", 'e', 1),
        };
        let mut digits = self.significant();
        let mut kept: String = digits.by_ref().take(MAX_DIGITS).collect();
        // Later digits can only break a tie.
        kept.extend(digits.find(|&digit| digit != '0'));
        let point = self.significant().count() as i64 - self.fraction.len() as i64;
        let exponent = self.exponent.saturating_add(point * digit_weight);
        let exponent = exponent.clamp(-MAX_EXPONENT, MAX_EXPONENT);
        format!("{prefix}0.{kept}{marker}{exponent}")
    }
}

fn parse_exponent(text: &str) -> Option<i64> {
    let (negative, digits) = split_sign(text);
    let magnitude = digits.chars().try_fold(0_i64, |value, digit| {
        let digit = digit.to_digit(10)?;
        Some(value.saturating_mul(10).saturating_add(digit.into()))
    })?;
    (!digits.is_empty()).then_some(if negative { -magnitude } else { magnitude })
}

fn split_sign(text: &str) -> (bool, &str) {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    (text.starts_with('-'), unsigned)
}
