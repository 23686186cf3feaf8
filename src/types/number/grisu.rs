//! Loitsch's Grisu2: decimal digits that read back as the same double.
//!
//! They are not always the shortest or the nearest such digits, which Rust's formatter gives.
//! Redis prints these, so the roundings here must stay as they are.

use std::f64::consts::LOG10_2;

const FRACTION_BITS: u32 = 52;
const HIDDEN_BIT: u64 = 1 << FRACTION_BITS;
const FIRST_POWER: i32 = -348;
const POWER_STEP: i32 = 8;

/// Returns `(digits, exponent)` such that `digits * 10^exponent` reads back as `value`, which
/// must be positive and finite.
pub(super) fn to_decimal(value: f64) -> (u64, i32) {
    let fraction = value.to_bits() % HIDDEN_BIT;
    let (significand, exponent) = match (value.to_bits() >> FRACTION_BITS) as i32 {
        0 => (fraction, -1074),
        biased => (fraction + HIDDEN_BIT, biased - 1075),
    };

    // Everything between the midpoints to the neighbouring doubles reads back as `value`.
    // Below a power of two, the neighbour is half as far.
    let shift = significand.leading_zeros();
    let exact = significand << shift;
    let gap_above = 1 << (shift - 1);
    let gap_below = gap_above >> u32::from(significand == HIDDEN_BIT);

    let (power, factor, point) = scale_for(exponent - shift as i32);
    let scale = |x: u64| ((u128::from(x) * u128::from(factor) + (1 << 63)) >> 64) as u64;
    // Scaling is off by up to one, so the interval shrinks by as much.
    let (low, high) = (scale(exact - gap_below) + 1, scale(exact + gap_above) - 1);
    let (digits, exponent) = shortest_between(low, scale(exact), high, point);
    (digits, exponent - power)
}

/// Picks a power of ten that turns a 64-bit significand times 2^`exponent` into a fixed-point
/// number with 32 to 60 bits after the point. Returns the power, its significand and that count.
fn scale_for(exponent: i32) -> (i32, u64, u32) {
    let estimate = (-f64::from(exponent + POWERS_OF_TEN.len() as i32) * LOG10_2) as i32;
    let mut index = (estimate - FIRST_POWER) / POWER_STEP;
    loop {
        let power = FIRST_POWER + index * POWER_STEP;
        let binary_log = (power * 1_741_647) >> 19; // floor(power * log2(10))
        match -(exponent + binary_log + 1) {
            ..32 => index -= 1,
            61.. => index += 1,
            point => return (power, POWERS_OF_TEN[index as usize], point as u32),
        }
    }
}

/// Takes digits of `high` until they are no less than `low`, then moves them towards `exact`.
fn shortest_between(low: u64, exact: u64, high: u64, point: u32) -> (u64, i32) {
    let (mut width, mut excess) = (high - low, high - exact);
    let one = 1 << point;
    let (mut digits, mut rest) = (high >> point, high % one);
    let mut exponent = 0;

    if rest <= width {
        // The fraction is not needed, and perhaps not the last digits of the whole part either.
        let mut unit = one;
        while digits >= 10 && rest + digits % 10 * unit <= width {
            rest += digits % 10 * unit;
            digits /= 10;
            unit *= 10;
            exponent += 1;
        }
        return (digits - steps_down(rest, unit, width, excess), exponent);
    }
    while rest >= width {
        (rest, width, excess) = (rest * 10, width * 10, excess * 10);
        digits = digits * 10 + (rest >> point);
        rest %= one;
        exponent -= 1;
    }
    (digits - steps_down(rest, one, width, excess), exponent)
}

/// By how many `unit`s to lower the digits. Distances count down from the top of the interval:
/// the digits are at `rest`, the exact value at `excess`, and the bottom at `width`.
fn steps_down(mut rest: u64, unit: u64, width: u64, excess: u64) -> u64 {
    let mut steps = 0;
    while width - rest >= unit && (rest + unit).abs_diff(excess) < rest.abs_diff(excess) {
        rest += unit;
        steps += 1;
    }
    steps
}

/// The leading 64 bits, rounded, of 10^-348, 10^-340, and so on up to 10^340.
#[rustfmt::skip]
const POWERS_OF_TEN: [u64; 87] = [
    0xfa8fd5a0081c0288, 0xbaaee17fa23ebf76, 0x8b16fb203055ac76, 0xcf42894a5dce35ea,
    0x9a6bb0aa55653b2d, 0xe61acf033d1a45df, 0xab70fe17c79ac6ca, 0xff77b1fcbebcdc4f,
    0xbe5691ef416bd60c, 0x8dd01fad907ffc3c, 0xd3515c2831559a83, 0x9d71ac8fada6c9b5,
    0xea9c227723ee8bcb, 0xaecc49914078536d, 0x823c12795db6ce57, 0xc21094364dfb5637,
    0x9096ea6f3848984f, 0xd77485cb25823ac7, 0xa086cfcd97bf97f4, 0xef340a98172aace5,
    0xb23867fb2a35b28e, 0x84c8d4dfd2c63f3b, 0xc5dd44271ad3cdba, 0x936b9fcebb25c996,
    0xdbac6c247d62a584, 0xa3ab66580d5fdaf6, 0xf3e2f893dec3f126, 0xb5b5ada8aaff80b8,
    0x87625f056c7c4a8b, 0xc9bcff6034c13053, 0x964e858c91ba2655, 0xdff9772470297ebd,
    0xa6dfbd9fb8e5b88f, 0xf8a95fcf88747d94, 0xb94470938fa89bcf, 0x8a08f0f8bf0f156b,
    0xcdb02555653131b6, 0x993fe2c6d07b7fac, 0xe45c10c42a2b3b06, 0xaa242499697392d3,
    0xfd87b5f28300ca0e, 0xbce5086492111aeb, 0x8cbccc096f5088cc, 0xd1b71758e219652c,
    0x9c40000000000000, 0xe8d4a51000000000, 0xad78ebc5ac620000, 0x813f3978f8940984,
    0xc097ce7bc90715b3, 0x8f7e32ce7bea5c70, 0xd5d238a4abe98068, 0x9f4f2726179a2245,
    0xed63a231d4c4fb27, 0xb0de65388cc8ada8, 0x83c7088e1aab65db, 0xc45d1df942711d9a,
    0x924d692ca61be758, 0xda01ee641a708dea, 0xa26da3999aef774a, 0xf209787bb47d6b85,
    0xb454e4a179dd1877, 0x865b86925b9bc5c2, 0xc83553c5c8965d3d, 0x952ab45cfa97a0b3,
    0xde469fbd99a05fe3, 0xa59bc234db398c25, 0xf6c69a72a3989f5c, 0xb7dcbf5354e9bece,
    0x88fcf317f22241e2, 0xcc20ce9bd35c78a5, 0x98165af37b2153df, 0xe2a0b5dc971f303a,
    0xa8d9d1535ce3b396, 0xfb9b7cd9a4a7443c, 0xbb764c4ca7a44410, 0x8bab8eefb6409c1a,
    0xd01fef10a657842c, 0x9b10a4e5e9913129, 0xe7109bfba19c0c9d, 0xac2820d9623bf429,
    0x80444b5e7aa7cf85, 0xbf21e44003acdd2d, 0x8e679c2f5e44ff8f, 0xd433179d9c8cb841,
    0x9e19db92b4e31ba9, 0xeb96bf6ebadf77d9, 0xaf87023b9bf0ee6b,
];
