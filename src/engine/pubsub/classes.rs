//! The setting `notify-keyspace-events`.

use std::fmt::{self, Write};
use std::ops::BitOr;
use std::str::FromStr;

use crate::{Error, Result};

/// Which changes are published, and on which channels: Redis's `notify-keyspace-events`.
///
/// Nothing is published without at least one kind of channel and one class of event. Combine the
/// constants with `|`, or parse Redis's letters.
///
/// ```
/// use larder::pubsub::KeyspaceEvents;
///
/// let events = KeyspaceEvents::KEYEVENT | KeyspaceEvents::EXPIRED;
/// assert_eq!(events, "Ex".parse()?);
/// assert_eq!(events.to_string(), "xE");
/// # Ok::<(), larder::Error>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct KeyspaceEvents(pub(super) u32);

impl KeyspaceEvents {
    /// No notifications, which is the default.
    pub const NONE: Self = Self(0);

    /// `g`: events of any type of value, such as `del`, `expire` and `rename_to`.
    pub const GENERIC: Self = Self(1 << 0);
    /// `$`: events of strings.
    pub const STRING: Self = Self(1 << 1);
    /// `l`: events of lists.
    pub const LIST: Self = Self(1 << 2);
    /// `s`: events of sets.
    pub const SET: Self = Self(1 << 3);
    /// `h`: events of hashes, `hexpired` among them.
    pub const HASH: Self = Self(1 << 4);
    /// `z`: events of sorted sets.
    pub const SORTED_SET: Self = Self(1 << 5);
    /// `x`: `expired`.
    pub const EXPIRED: Self = Self(1 << 6);
    /// `e`: `evicted`.
    pub const EVICTED: Self = Self(1 << 7);
    /// `t`: events of streams.
    pub const STREAM: Self = Self(1 << 8);
    const MODULE: Self = Self(1 << 9);
    const ARRAY: Self = Self(1 << 10);
    /// `A`: every class but [`NEW`](Self::NEW), [`OVERWRITTEN`](Self::OVERWRITTEN),
    /// [`TYPE_CHANGED`](Self::TYPE_CHANGED) and [`KEY_MISS`](Self::KEY_MISS).
    pub const ALL: Self = Self((1 << 11) - 1);
    /// `n`: `new`, when a key is created.
    pub const NEW: Self = Self(1 << 11);
    /// `o`: `overwritten`, when a key's whole value is replaced.
    pub const OVERWRITTEN: Self = Self(1 << 12);
    /// `c`: `type_changed`, when it is replaced by one of another type.
    pub const TYPE_CHANGED: Self = Self(1 << 13);
    /// `m`: `keymiss`, when a read finds no key.
    pub const KEY_MISS: Self = Self(1 << 14);

    /// `K`: the event's name, on `__keyspace@DB__:KEY`.
    pub const KEYSPACE: Self = Self(1 << 15);
    /// `E`: the key, on `__keyevent@DB__:EVENT`.
    pub const KEYEVENT: Self = Self(1 << 16);
    /// `S`: the event's name and a hash's fields, on `__subkeyspace@DB__:KEY`.
    pub const SUBKEYSPACE: Self = Self(1 << 17);
    /// `T`: the key and its fields, on `__subkeyevent@DB__:EVENT`.
    pub const SUBKEYEVENT: Self = Self(1 << 18);
    /// `I`: the event's name, on `__subkeyspaceitem@DB__:KEY\nFIELD` for each field.
    pub const SUBKEYSPACE_ITEM: Self = Self(1 << 19);
    /// `V`: the fields, on `__subkeyspaceevent@DB__:EVENT|KEY`.
    pub const SUBKEYSPACE_EVENT: Self = Self(1 << 20);

    /// In the order in which Redis prints them.
    const LETTERS: [(char, Self); 22] = [
        ('A', Self::ALL),
        ('g', Self::GENERIC),
        ('$', Self::STRING),
        ('l', Self::LIST),
        ('s', Self::SET),
        ('h', Self::HASH),
        ('z', Self::SORTED_SET),
        ('x', Self::EXPIRED),
        ('e', Self::EVICTED),
        ('t', Self::STREAM),
        ('d', Self::MODULE),
        ('a', Self::ARRAY),
        ('n', Self::NEW),
        ('o', Self::OVERWRITTEN),
        ('c', Self::TYPE_CHANGED),
        ('K', Self::KEYSPACE),
        ('E', Self::KEYEVENT),
        ('m', Self::KEY_MISS),
        ('S', Self::SUBKEYSPACE),
        ('T', Self::SUBKEYEVENT),
        ('I', Self::SUBKEYSPACE_ITEM),
        ('V', Self::SUBKEYSPACE_EVENT),
    ];

    /// Whether everything in `other` is on.
    #[inline]
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub(super) fn has_channels(self) -> bool {
        self.0 >= Self::KEYSPACE.0
    }

    pub(super) fn has_subkey_channels(self) -> bool {
        self.0 >= Self::SUBKEYSPACE.0
    }
}

impl BitOr for KeyspaceEvents {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromStr for KeyspaceEvents {
    type Err = Error;

    fn from_str(letters: &str) -> Result<Self> {
        letters.chars().try_fold(Self::NONE, |events, letter| {
            let known = Self::LETTERS.iter().find(|(known, _)| *known == letter);
            let unknown = "Invalid event class character. Use 'Ag$lshzxeKEtmdnocaSTIV'.";
            let &(_, flag) = known.ok_or_else(|| Error::InvalidSetting(unknown.into()))?;
            Ok(events | flag)
        })
    }
}

impl fmt::Display for KeyspaceEvents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = Self::NONE;
        for (letter, flag) in Self::LETTERS {
            if self.contains(flag) && !shown.contains(flag) {
                f.write_char(letter)?;
                shown = shown | flag;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for KeyspaceEvents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KeyspaceEvents({self})")
    }
}
