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
    pub const CHECKSUM: u16 = 5;
    pub const STREAMS: u16 = 9;
    pub const STREAM_HISTORY: u16 = 10;
    pub const FUNCTIONS: u16 = 10;
    pub const CONSUMER_ACTIVITY: u16 = 11;
    pub const PACKED_SETS: u16 = 11;
    pub const FIELD_DEADLINES: u16 = 12;
    pub const STREAM_RECEIPTS: u16 = 13;
    pub const RELEASED_ENTRIES: u16 = 14;
    pub const NEWEST: u16 = RELEASED_ENTRIES;
    pub const VALKEY_9: u16 = 80;
}

/// The first byte of a record that is not a key.
pub(super) mod opcode {
    pub const KEY_METADATA: u8 = 243;
    pub const VALKEY_SLOT_IMPORT: u8 = 243;
    pub const SLOT_SIZES: u8 = 244;
    pub const LIBRARY: u8 = 245;
    pub const PRERELEASE_FUNCTION: u8 = 246;
    pub const MODULE_STATE: u8 = 247;
    pub const IDLE_SECONDS: u8 = 248;
    pub const FREQUENCY: u8 = 249;
    pub const PROPERTY: u8 = 250;
    pub const TABLE_SIZES: u8 = 251;
    pub const DEADLINE_MILLIS: u8 = 252;
    pub const DEADLINE_SECONDS: u8 = 253;
    pub const DATABASE: u8 = 254;
    pub const END: u8 = 255;
}

/// The first byte of a key's record or of a payload: the value's type and encoding.
pub(super) mod tag {
    pub const STRING: u8 = 0;
    pub const LIST: u8 = 1;
    pub const SET: u8 = 2;
    pub const SORTED_SET: u8 = 3;
    pub const HASH: u8 = 4;
    pub const SORTED_SET_BINARY: u8 = 5;
    pub const PRERELEASE_MODULE: u8 = 6;
    pub const MODULE: u8 = 7;
    pub const HASH_ZIPMAP: u8 = 9;
    pub const LIST_ZIPLIST: u8 = 10;
    pub const SET_INTSET: u8 = 11;
    pub const SORTED_SET_ZIPLIST: u8 = 12;
    pub const HASH_ZIPLIST: u8 = 13;
    pub const LIST_OF_ZIPLISTS: u8 = 14;
    pub const HASH_LISTPACK: u8 = 16;
    pub const SORTED_SET_LISTPACK: u8 = 17;
    pub const LIST_OF_LISTPACKS: u8 = 18;
    pub const SET_LISTPACK: u8 = 20;
    pub const VALKEY_TIMED_HASH: u8 = 22;
    pub const PRERELEASE_TIMED_HASH: u8 = 22;
    pub const PRERELEASE_TIMED_HASH_LISTPACK: u8 = 23;
    pub const TIMED_HASH: u8 = 24;
    pub const TIMED_HASH_LISTPACK: u8 = 25;
    pub const ARRAY: u8 = 28;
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
    pub const DELETED: i64 = 1;
    pub const SHARES_NAMES: i64 = 2;
}

/// The first byte of a length or a string, where it is not a length of 6 or 14 bits.
pub(super) mod prefix {
    pub const LENGTH_32: u8 = 0x80;
    pub const LENGTH_64: u8 = 0x81;
    pub const INTEGER_8: u8 = 0xc0;
    pub const INTEGER_16: u8 = 0xc1;
    pub const INTEGER_32: u8 = 0xc2;
    pub const COMPRESSED: u8 = 0xc3;
}

/// What stands in place of the length of a score's text.
pub(super) mod score {
    pub const NAN: u8 = 253;
    pub const INFINITY: u8 = 254;
    pub const NEGATIVE_INFINITY: u8 = 255;
}
