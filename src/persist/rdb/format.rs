//! The numbers of the format.

use crc::{CRC_64_REDIS, Crc, Table};

pub(super) static CRC: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&CRC_64_REDIS);

pub(super) type Digest = crc::Digest<'static, u64, Table<16>>;

/// Whose format it is. The two gave different meanings to the same numbers after version 11.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dialect {
    Redis,
    Valkey,
}

/// Each version is named for what it brought.
pub(super) mod version {
    pub(crate) const CHECKSUM: u16 = 5;
    pub(crate) const STREAMS: u16 = 9;
    pub(crate) const STREAM_HISTORY: u16 = 10;
    pub(crate) const FUNCTIONS: u16 = 10;
    pub(crate) const CONSUMER_ACTIVITY: u16 = 11;
    pub(crate) const PACKED_SETS: u16 = 11;
    pub(crate) const FIELD_DEADLINES: u16 = 12;
    pub(crate) const STREAM_RECEIPTS: u16 = 13;
    pub(crate) const RELEASED_ENTRIES: u16 = 14;
    pub(crate) const NEWEST: u16 = RELEASED_ENTRIES;
    pub(crate) const VALKEY_9: u16 = 80;
}

/// The first byte of a record that is not a key.
pub(super) mod opcode {
    pub(crate) const KEY_METADATA: u8 = 243;
    pub(crate) const VALKEY_SLOT_IMPORT: u8 = 243;
    pub(crate) const SLOT_SIZES: u8 = 244;
    pub(crate) const LIBRARY: u8 = 245;
    pub(crate) const PRERELEASE_FUNCTION: u8 = 246;
    pub(crate) const MODULE_STATE: u8 = 247;
    pub(crate) const IDLE_SECONDS: u8 = 248;
    pub(crate) const FREQUENCY: u8 = 249;
    pub(crate) const PROPERTY: u8 = 250;
    pub(crate) const TABLE_SIZES: u8 = 251;
    pub(crate) const DEADLINE_MILLIS: u8 = 252;
    pub(crate) const DEADLINE_SECONDS: u8 = 253;
    pub(crate) const DATABASE: u8 = 254;
    pub(crate) const END: u8 = 255;
}

/// The first byte of a key's record or of a payload: the value's type and encoding.
pub(super) mod tag {
    pub(crate) const STRING: u8 = 0;
    pub(crate) const LIST: u8 = 1;
    pub(crate) const SET: u8 = 2;
    pub(crate) const SORTED_SET: u8 = 3;
    pub(crate) const HASH: u8 = 4;
    pub(crate) const SORTED_SET_BINARY: u8 = 5;
    pub(crate) const PRERELEASE_MODULE: u8 = 6;
    pub(crate) const MODULE: u8 = 7;
    pub(crate) const HASH_ZIPMAP: u8 = 9;
    pub(crate) const LIST_ZIPLIST: u8 = 10;
    pub(crate) const SET_INTSET: u8 = 11;
    pub(crate) const SORTED_SET_ZIPLIST: u8 = 12;
    pub(crate) const HASH_ZIPLIST: u8 = 13;
    pub(crate) const LIST_OF_ZIPLISTS: u8 = 14;
    pub(crate) const HASH_LISTPACK: u8 = 16;
    pub(crate) const SORTED_SET_LISTPACK: u8 = 17;
    pub(crate) const LIST_OF_LISTPACKS: u8 = 18;
    pub(crate) const SET_LISTPACK: u8 = 20;
    pub(crate) const VALKEY_TIMED_HASH: u8 = 22;
    pub(crate) const PRERELEASE_TIMED_HASH: u8 = 22;
    pub(crate) const PRERELEASE_TIMED_HASH_LISTPACK: u8 = 23;
    pub(crate) const TIMED_HASH: u8 = 24;
    pub(crate) const TIMED_HASH_LISTPACK: u8 = 25;
    pub(crate) const ARRAY: u8 = 28;
}

/// Each tag of a stream, and the version that brought it.
pub(super) const STREAM_TAGS: [(u8, u16); 5] = [
    (15, version::STREAMS),
    (19, version::STREAM_HISTORY),
    (21, version::CONSUMER_ACTIVITY),
    (26, version::STREAM_RECEIPTS),
    (27, version::RELEASED_ENTRIES),
];

/// The flags of an entry in a stream's node.
pub(super) mod entry_flag {
    pub(crate) const DELETED: i64 = 1;
    pub(crate) const SHARES_NAMES: i64 = 2;
}

/// The first byte of a length or a string, where it is not a length of 6 or 14 bits.
pub(super) mod prefix {
    pub(crate) const LENGTH_32: u8 = 0x80;
    pub(crate) const LENGTH_64: u8 = 0x81;
    pub(crate) const INTEGER_8: u8 = 0xc0;
    pub(crate) const INTEGER_16: u8 = 0xc1;
    pub(crate) const INTEGER_32: u8 = 0xc2;
    pub(crate) const COMPRESSED: u8 = 0xc3;
}

/// What stands in place of the length of a score's text.
pub(super) mod score {
    pub(crate) const NAN: u8 = 253;
    pub(crate) const INFINITY: u8 = 254;
    pub(crate) const NEGATIVE_INFINITY: u8 = 255;
}
