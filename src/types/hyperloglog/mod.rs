//! HyperLogLogs, byte for byte as Redis keeps them in a string.
//!
//! A 16-byte header (`HYLL`, the encoding, three spare bytes, the cached count) precedes 16,384
//! registers, [`sparse`] at first and [`dense`] for good once that grows too long. Users can store
//! any bytes, so nothing is trusted. Changes come back as [`Patch`]es to apply in order; an error
//! comes with none.

mod dense;
mod estimate;
mod hash;
mod sparse;
#[cfg(test)]
mod tests;

use super::patch::Patch;

/// The default of Redis's `hll-sparse-max-bytes`.
const SPARSE_MAX_BYTES: usize = 3000;

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
/// The rank of a hash whose bits after the index are all zero.
const MAX_RANK: u8 = (u64::BITS - INDEX_BITS + 1) as u8;

const MAGIC: &[u8] = b"HYLL";
const HEADER_LEN: usize = 16;
const ENCODING_AT: usize = 4;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;
/// The cached count is little-endian, and its top bit says that it is stale.
const COUNT_AT: usize = 8;
const STALE_AT: usize = 15;
const STALE: u8 = 0x80;

/// What PFADD and PFMERGE store under a missing key before they go on: one sparse run of zeros.
pub(crate) const EMPTY: &[u8] = b"HYLL\x01\0\0\0\0\0\0\0\0\0\0\x80\x7f\xff";

/// Boxed, since a few copies of it would fill a small thread's stack.
type Registers = Box<[u8; REGISTERS]>;
pub(crate) type Patches = Vec<Patch>;

fn zeros() -> Registers {
    vec![0; REGISTERS].try_into().expect("it has that length")
}

/// Why a string is of no use as a HyperLogLog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Invalid {
    /// The header or the length is wrong: Redis's `WRONGTYPE`.
    NotHyperLogLog,
    /// The sparse runs do not add up to all the registers: Redis's `INVALIDOBJ`.
    Corrupted,
}

/// A register and the least value it is to have.
#[derive(Clone, Copy)]
struct Update {
    index: usize,
    rank: u8,
}

impl Update {
    /// Applies to all the registers, or to the aligned group of them that holds this one.
    fn apply<const N: usize>(self, registers: &mut [u8; N]) {
        let register = &mut registers[self.index % N];
        *register = self.rank.max(*register);
    }
}

/// A string with a valid header.
#[derive(Clone, Copy)]
pub(crate) struct HyperLogLog<'a> {
    header: &'a [u8; HEADER_LEN],
    body: &'a [u8],
}

impl<'a> HyperLogLog<'a> {
    #[inline]
    pub(crate) fn parse(bytes: &'a [u8]) -> Result<Self, Invalid> {
        let (header, body) = bytes.split_first_chunk().ok_or(Invalid::NotHyperLogLog)?;
        match (header.starts_with(MAGIC), header[ENCODING_AT], body.len()) {
            (true, SPARSE, _) | (true, DENSE, dense::LEN) => Ok(Self { header, body }),
            _ => Err(Invalid::NotHyperLogLog),
        }
    }

    pub(crate) fn is_dense(self) -> bool {
        self.header[ENCODING_AT] == DENSE
    }

    /// PFADD. There are patches exactly if a register rose.
    pub(crate) fn add(
        self,
        elements: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Patches, Invalid> {
        let updates = elements.into_iter().map(|it| hash::place(it.as_ref()));
        let mut patches = self.raise(updates)?;
        if !patches.is_empty() {
            patches.extend(self.mark_stale());
        }
        Ok(patches)
    }

    /// PFCOUNT of one key, and the patch that caches it if the cached count was stale.
    pub(crate) fn count(self) -> Result<(u64, Option<Patch>), Invalid> {
        if self.header[STALE_AT] & STALE == 0 {
            return Ok(((u128::from_le_bytes(*self.header) >> 64) as u64, None));
        }
        let count = estimate::cardinality(&self.registers()?);
        let cached = &self.header[COUNT_AT..];
        Ok((
            count,
            Patch::between(COUNT_AT, cached, &count.to_le_bytes()),
        ))
    }

    /// PFMERGE into this string, which `union` must include.
    pub(crate) fn merge(self, union: &Union) -> Result<Patches, Invalid> {
        let mut patches = if union.has_dense_source {
            self.rewrite(DENSE, &dense::pack(&union.registers))
        } else {
            let updates = union.registers.iter().enumerate();
            let updates = updates.map(|(index, &rank)| Update { index, rank });
            self.raise(updates.filter(|update| update.rank > 0))?
        };
        patches.extend(self.mark_stale());
        Ok(patches)
    }

    /// PFDEBUG TODENSE. There are no patches if the string is dense already.
    pub(crate) fn to_dense(self) -> Result<Patches, Invalid> {
        Ok(self.rewrite(DENSE, &dense::pack(&self.registers()?)))
    }

    /// PFDEBUG GETREG.
    pub(crate) fn registers(self) -> Result<Registers, Invalid> {
        match self.is_dense() {
            true => Ok(dense::unpack(self.body)),
            false => sparse::unpack(self.body),
        }
    }

    /// PFDEBUG DECODE: the runs of a sparse string, or `None` for a dense one.
    pub(crate) fn describe_runs(self) -> Option<String> {
        (!self.is_dense()).then(|| sparse::describe(self.body))
    }

    fn raise(self, mut updates: impl Iterator<Item = Update>) -> Result<Patches, Invalid> {
        if self.is_dense() {
            return Ok(dense::raise(self.body, updates));
        }
        let max_len = SPARSE_MAX_BYTES - HEADER_LEN;
        let mut body = self.body.to_vec();
        while let Some(update) = updates.next() {
            if sparse::raise(&mut body, update, max_len)? == sparse::Outcome::NeedsDense {
                let mut registers = sparse::unpack(&body)?;
                update.apply(&mut registers);
                updates.for_each(|update| update.apply(&mut registers));
                return Ok(self.rewrite(DENSE, &dense::pack(&registers)));
            }
        }
        Ok(self.rewrite(SPARSE, &body))
    }

    fn rewrite(self, encoding: u8, body: &[u8]) -> Patches {
        let body = Patch::between(HEADER_LEN, self.body, body);
        let encoding = self.set_header_byte(ENCODING_AT, encoding);
        body.into_iter().chain(encoding).collect()
    }

    fn mark_stale(self) -> Option<Patch> {
        self.set_header_byte(STALE_AT, self.header[STALE_AT] | STALE)
    }

    fn set_header_byte(self, at: usize, byte: u8) -> Option<Patch> {
        (self.header[at] != byte).then(|| Patch::overwrite(at, &[byte]))
    }
}

/// The union of several HyperLogLogs, for PFMERGE and for PFCOUNT of several keys.
pub(crate) struct Union {
    registers: Registers,
    has_dense_source: bool,
}

impl Union {
    pub(crate) fn new() -> Self {
        Self {
            registers: zeros(),
            has_dense_source: false,
        }
    }

    pub(crate) fn include(&mut self, source: HyperLogLog<'_>) -> Result<(), Invalid> {
        for (register, &rank) in self.registers.iter_mut().zip(source.registers()?.iter()) {
            *register = rank.max(*register);
        }
        self.has_dense_source |= source.is_dense();
        Ok(())
    }

    pub(crate) fn count(&self) -> u64 {
        estimate::cardinality(&self.registers)
    }
}

/// PFSELFTEST: whether both encodings keep the same registers and count within six standard errors.
pub(crate) fn self_test() -> bool {
    [10, 1000, 100_000].into_iter().all(|len: u64| {
        let (mut expected, mut runs) = (Union::new(), EMPTY[HEADER_LEN..].to_vec());
        // A longer sparse string would be slow to fill.
        let fits_sparse = len <= 1000;
        for element in 0..len {
            let update = hash::place(&element.to_le_bytes());
            update.apply(&mut expected.registers);
            if fits_sparse && sparse::raise(&mut runs, update, usize::MAX).is_err() {
                return false;
            }
        }
        let standard_error = 1.04 / (REGISTERS as f64).sqrt() * len as f64;
        expected.count().abs_diff(len) as f64 <= 6.0 * standard_error
            && dense::unpack(&dense::pack(&expected.registers)) == expected.registers
            && (!fits_sparse || sparse::unpack(&runs) == Ok(expected.registers))
    })
}
