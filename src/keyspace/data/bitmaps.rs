//! The typed methods for bitmaps and bit fields.

use crate::data::{BitField, BitFieldOp, BitOperator, Span};
use crate::keyspace::{Access, Few};
use crate::ops::bitmap;
use crate::types::bitfield::Encoding;
use crate::{Error, Keyspace, Result, ToBytes, Transaction};

/// Strings as arrays of bits, on a [`Keyspace`] or a [`Transaction`].
///
/// Bit 0 is the highest bit of the first byte. Bits past the end read as clear, and writing one
/// grows the string with zeros.
#[expect(private_bounds, reason = "the bound seals the trait")]
pub trait BitmapMethods: Access {
    /// Whether the bit at `offset` is set. O(1).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("flags", [0b0100_0000])?;
    /// assert!(db.getbit("flags", 1)?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn getbit(&self, key: impl ToBytes, offset: u32) -> Result<bool> {
        self.read(key, |key| bitmap::getbit(key, offset))
    }

    /// Sets or clears the bit at `offset`, and returns what it was. O(1), plus any growth.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// assert!(!db.setbit("seen", 100, true)?);
    /// assert!(db.setbit("seen", 100, false)?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn setbit(&self, key: impl ToBytes, offset: u32, bit: bool) -> Result<bool> {
        self.write(key, |txn, key| bitmap::setbit(txn, key, offset, bit))
    }

    /// How many bits are set. O(length).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("flags", [0xff, 0x01])?;
    /// assert_eq!(db.bitcount("flags")?, 9);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn bitcount(&self, key: impl ToBytes) -> Result<u64> {
        self.bitcount_in(key, Span::bytes(..))
    }

    /// How many bits of `span` are set. O(span).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("flags", [0xff, 0x01])?;
    /// assert_eq!(db.bitcount_in("flags", Span::bytes(-1..))?, 1);
    /// assert_eq!(db.bitcount_in("flags", Span::bits(4..12))?, 4);
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "BITCOUNT")]
    fn bitcount_in(&self, key: impl ToBytes, span: Span) -> Result<u64> {
        self.read(key, |key| bitmap::bitcount(key, span))
    }

    /// The offset of the first bit that equals `bit`. O(length).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("taken", [0b1110_0000])?;
    /// assert_eq!(db.bitpos("taken", false)?, Some(3));
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn bitpos(&self, key: impl ToBytes, bit: bool) -> Result<Option<u64>> {
        self.bitpos_in(key, bit, Span::bytes(..))
    }

    /// The offset, in the whole string, of the first bit of `span` that equals `bit`. O(span).
    ///
    /// A span without an end finds the clear bit that follows the string. A missing key has a
    /// clear bit at 0, whatever the span.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("taken", [0x00, 0xff])?;
    /// assert_eq!(db.bitpos_in("taken", false, Span::bytes(1..=1))?, None);
    /// assert_eq!(db.bitpos_in("taken", false, Span::bytes(1..))?, Some(16));
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "BITPOS")]
    fn bitpos_in(&self, key: impl ToBytes, bit: bool, span: Span) -> Result<Option<u64>> {
        self.read(key, |key| bitmap::bitpos(key, bit, span))
    }

    /// Replaces `destination` with `sources` combined bit by bit, and returns its length in bytes,
    /// which is that of the longest source. An empty result deletes it. O(total length).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.mset([("monday", [0b0110]), ("tuesday", [0b0011])])?;
    /// db.bitop(BitOperator::And, "both", ["monday", "tuesday"])?;
    /// assert_eq!(db.bitcount("both")?, 1);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn bitop(
        &self,
        operator: BitOperator,
        destination: impl ToBytes,
        sources: impl IntoIterator<Item: ToBytes>,
    ) -> Result<usize> {
        self.write_into(destination, sources, |txn, destination, sources| {
            bitmap::bitop(txn, operator, destination, sources)
        })
    }

    /// Reads and writes integers inside the string, in order and at one instant. Each step gives a
    /// value, or `None` if it [failed](crate::data::Overflow::Fail). O(steps), plus any growth.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let level = BitField::unsigned(4, 0)?;
    /// let results = db.bitfield("player", [
    ///     BitFieldOp::Add(level, 20, Overflow::Saturate),
    ///     BitFieldOp::Add(level, 1, Overflow::Fail),
    /// ])?;
    /// assert_eq!(results, [Some(15), None]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn bitfield(
        &self,
        key: impl ToBytes,
        steps: impl IntoIterator<Item = BitFieldOp>,
    ) -> Result<Vec<Option<i64>>> {
        let steps: Few<_> = steps.into_iter().collect();
        self.write(key, |txn, key| bitmap::bitfield(txn, key, &steps))
    }

    /// Reads integers inside the string. O(fields).
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.set("pair", [0xf2])?;
    /// let fields = [BitField::signed(4, 0)?, BitField::unsigned(4, 4)?];
    /// assert_eq!(db.bitfield_ro("pair", fields)?, [-1, 2]);
    /// # Ok::<(), larder::Error>(())
    /// ```
    fn bitfield_ro(
        &self,
        key: impl ToBytes,
        fields: impl IntoIterator<Item = BitField>,
    ) -> Result<Vec<i64>> {
        let fields: Few<_> = fields.into_iter().collect();
        self.read(key, |key| bitmap::bitfield_ro(key, &fields))
    }
}

impl BitmapMethods for Keyspace {}
impl BitmapMethods for Transaction<'_> {}

impl BitField {
    /// A two's-complement integer of 1 to 64 `bits`, starting at the bit `offset`.
    pub fn signed(bits: u32, offset: u32) -> Result<Self> {
        Self::at(Encoding::new(true, bits), offset)
    }

    /// An unsigned integer of 1 to 63 `bits`, starting at the bit `offset`.
    pub fn unsigned(bits: u32, offset: u32) -> Result<Self> {
        Self::at(Encoding::new(false, bits), offset)
    }

    fn at(encoding: Option<Encoding>, offset: u32) -> Result<Self> {
        let encoding = encoding.ok_or(Error::InvalidArgument(
            "a bit field has 1 to 63 bits, or 64 if it is signed",
        ))?;
        Ok(Self { encoding, offset })
    }
}
