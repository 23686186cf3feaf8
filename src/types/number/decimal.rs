//! Integers as decimal text, fast enough for the key of a lookup.
//!
//! `itoa` stores two digits at a time, and the hash's wider loads then stall until those stores have
//! finished. This works out eight digits in a register, and stores them at once.

const CHUNK: u64 = 100_000_000;
const ZEROS: u64 = u64::from_ne_bytes([b'0'; 8]);

/// The text of an integer of up to 64 bits, at the end of a buffer.
pub(crate) struct Decimal {
    chunks: [[u8; 8]; 3],
    start: usize,
}

impl Decimal {
    #[inline(always)]
    pub(crate) fn unsigned(number: u64) -> Self {
        // No chunk is stored by its index, or the compiler would build the text and then copy it.
        let (first, chunks) = if number < CHUNK {
            (2, [0, 0, digits(number)])
        } else if number < CHUNK * CHUNK {
            (1, [0, digits(number / CHUNK), digits(number % CHUNK)])
        } else {
            let (upper, lower) = (number / CHUNK, number % CHUNK);
            (
                0,
                [digits(upper / CHUNK), digits(upper % CHUNK), digits(lower)],
            )
        };
        let [high, middle, low] = chunks;
        let leading = match first {
            0 => high,
            1 => middle,
            // The last digit stays, even if it is zero.
            _ => low | 1 << 56,
        };
        let text = |digits: u64| (digits | ZEROS).to_le_bytes();
        Self {
            chunks: [text(high), text(middle), text(low)],
            start: 8 * first + leading.trailing_zeros() as usize / 8,
        }
    }

    #[inline(always)]
    pub(crate) fn signed(number: i64) -> Self {
        let mut text = Self::unsigned(number.unsigned_abs());
        if number < 0 {
            text.start -= 1;
            text.chunks.as_flattened_mut()[text.start] = b'-';
        }
        text
    }
}

impl AsRef<[u8]> for Decimal {
    #[inline(always)]
    fn as_ref(&self) -> &[u8] {
        &self.chunks.as_flattened()[self.start..]
    }
}

/// The eight digits of a number below [`CHUNK`], one in each byte, the first in the lowest.
///
/// Each step halves the width of the lanes, and divides them all with one multiplication.
#[inline(always)]
fn digits(number: u64) -> u64 {
    let upper = u64::from(number as u32 / 10_000);
    let fours = upper | (number - 10_000 * upper) << 32;
    let upper = ((fours * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let twos = upper | (fours - 100 * upper) << 16;
    let upper = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    upper | (twos - 10 * upper) << 8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_print_as_the_standard_library_prints_them() {
        let in_each_lane = (0..10_000).map(|lane| lane * 1_0001_0001_0001);
        let powers = (0..20).flat_map(|n| [10_u64.pow(n) - 1, 10_u64.pow(n)]);
        for number in in_each_lane.chain(powers).chain([1 << 63, u64::MAX]) {
            let printed = Decimal::unsigned(number);
            assert_eq!(printed.as_ref(), number.to_string().as_bytes());
            for number in [number, number.wrapping_neg()].map(u64::cast_signed) {
                let printed = Decimal::signed(number);
                assert_eq!(printed.as_ref(), number.to_string().as_bytes());
            }
        }
    }
}
