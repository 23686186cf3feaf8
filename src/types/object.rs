//! Any value that has allocations of its own.

use super::hash::Hash;
use super::list::List;
use super::set::Set;
use super::sorted_set::SortedSet;
use super::stream::Stream;
use super::text::Text;

/// The type of a key's value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Bytes, which may also spell a number, a bitmap or a HyperLogLog.
    String,
    /// Elements in the order of insertion.
    List,
    /// Fields with values.
    Hash,
    /// Distinct members.
    Set,
    /// Distinct members in the order of their scores, which may be places on Earth.
    SortedSet,
    /// Entries in the order of their IDs, with the groups that consume them.
    Stream,
}

impl Kind {
    /// The name that Redis's `TYPE` gives.
    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::List => "list",
            Self::Hash => "hash",
            Self::Set => "set",
            Self::SortedSet => "zset",
            Self::Stream => "stream",
        }
    }
}

/// A type of value that has elements. Its key exists only while it is not spent.
pub(crate) trait Collection: Default + Into<Object> {
    fn of(object: &Object) -> Option<&Self>;
    fn of_mut(object: &mut Object) -> Option<&mut Self>;
    fn is_spent(&self) -> bool;
    fn heap_bytes(&self) -> usize;
}

/// Defines [`Object`] with a variant for each collection, named like the type and its [`Kind`],
/// and spent when the method beside it says so.
macro_rules! objects {
    ($($collection:ident: $is_spent:ident),*) => {
        /// A value stored out of line. Cloning it is shallow.
        #[derive(Debug, Clone)]
        pub(crate) enum Object {
            Text(Text),
            $($collection($collection)),*
        }

        impl Kind {
            pub(crate) const ALL: &[Self] = &[Self::String, $(Self::$collection),*];
        }

        impl Object {
            pub(crate) fn kind(&self) -> Kind {
                match self {
                    Self::Text(_) => Kind::String,
                    $(Self::$collection(_) => Kind::$collection),*
                }
            }

            pub(crate) fn heap_bytes(&self) -> usize {
                match self {
                    Self::Text(text) => text.heap_bytes(),
                    $(Self::$collection(collection) => collection.heap_bytes()),*
                }
            }

            pub(crate) fn relocate(&mut self) {
                match self {
                    Self::Text(text) => text.relocate(),
                    $(Self::$collection(collection) => collection.relocate()),*
                }
            }
        }

        $(impl From<$collection> for Object {
            fn from(collection: $collection) -> Self {
                Self::$collection(collection)
            }
        }

        impl Collection for $collection {
            #[inline]
            fn of(object: &Object) -> Option<&Self> {
                if let Object::$collection(it) = object { Some(it) } else { None }
            }

            #[inline]
            fn of_mut(object: &mut Object) -> Option<&mut Self> {
                if let Object::$collection(it) = object { Some(it) } else { None }
            }

            #[inline]
            fn is_spent(&self) -> bool {
                self.$is_spent()
            }

            #[inline]
            fn heap_bytes(&self) -> usize {
                $collection::heap_bytes(self)
            }
        })*
    };
}

objects!(List: is_empty, Hash: is_empty, Set: is_empty, SortedSet: is_empty, Stream: is_uncreated);

impl Object {
    #[inline]
    pub(crate) fn as_text(&self) -> Option<&Text> {
        if let Self::Text(text) = self {
            Some(text)
        } else {
            None
        }
    }

    pub(crate) fn as_text_mut(&mut self) -> Option<&mut Text> {
        if let Self::Text(text) = self {
            Some(text)
        } else {
            None
        }
    }

    /// The earliest deadline of a part of the value.
    #[inline]
    pub(crate) fn next_deadline(&self) -> Option<i64> {
        Hash::of(self)?.next_deadline()
    }
}
