//! Any value that has allocations of its own.

use super::text::Text;

/// The type of a key's value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Bytes, which may also spell a number.
    String,
}

impl Kind {
    /// The name that Redis's `TYPE` gives.
    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
        }
    }
}

/// A value stored out of line. Cloning it is shallow.
#[derive(Debug, Clone)]
pub(crate) enum Object {
    Text(Text),
}

impl Object {
    pub(crate) fn kind(&self) -> Kind {
        match self {
            Self::Text(_) => Kind::String,
        }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        match self {
            Self::Text(text) => text.heap_bytes(),
        }
    }

    pub(crate) fn as_text(&self) -> Option<&Text> {
        match self {
            Self::Text(text) => Some(text),
        }
    }

    pub(crate) fn as_text_mut(&mut self) -> Option<&mut Text> {
        match self {
            Self::Text(text) => Some(text),
        }
    }
}
