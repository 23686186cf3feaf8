//! The options of `xadd_with` and `xpending_with`.

use std::ops::RangeBounds;
use std::time::Duration;

use crate::ops::stream::add::NewId;
use crate::stream::{PendingQuery, StreamId, Trim};

/// How to add an entry to a stream. Of the ways to choose its ID, the last one given counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct XaddOptions<'a> {
    pub(super) id: NewId<'a>,
    pub(super) trim: Option<Trim>,
    pub(super) creates: bool,
}

impl<'a> XaddOptions<'a> {
    /// Takes the ID from the clock, creates a missing stream, and trims nothing.
    pub fn new() -> Self {
        Self {
            id: NewId::Generated,
            trim: None,
            creates: true,
        }
    }

    /// Uses this ID, which must be above the stream's last.
    pub fn id(self, id: StreamId) -> Self {
        Self {
            id: NewId::Exactly(id),
            ..self
        }
    }

    /// Uses the next ID within this millisecond.
    pub fn millis(self, millis: u64) -> Self {
        Self {
            id: NewId::At(millis),
            ..self
        }
    }

    /// Takes the ID from the clock, unless the stream remembers this producer's message. Then
    /// nothing is added, and the earlier ID is returned.
    #[doc(alias = "IDMP")]
    pub fn once(
        self,
        producer: &'a (impl AsRef<[u8]> + ?Sized),
        message: &'a (impl AsRef<[u8]> + ?Sized),
    ) -> Self {
        let (producer, message) = (producer.as_ref(), Some(message.as_ref()));
        Self {
            id: NewId::Once { producer, message },
            ..self
        }
    }

    /// Like [`once`](Self::once), for a message that is known by its fields, in any order.
    #[doc(alias = "IDMPAUTO")]
    pub fn once_by_content(self, producer: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        let (producer, message) = (producer.as_ref(), None);
        Self {
            id: NewId::Once { producer, message },
            ..self
        }
    }

    /// Trims the stream after adding the entry.
    pub fn trim(self, trim: Trim) -> Self {
        Self {
            trim: Some(trim),
            ..self
        }
    }

    /// Adds nothing if the stream is missing.
    #[doc(alias = "NOMKSTREAM")]
    pub fn if_present(self) -> Self {
        Self {
            creates: false,
            ..self
        }
    }
}

impl Default for XaddOptions<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> PendingQuery<'a> {
    /// Up to `count` of the pending entries with these IDs.
    pub fn new(ids: impl RangeBounds<StreamId>, count: usize) -> Self {
        Self {
            ids: super::inclusive(ids),
            count,
            min_idle: Duration::ZERO,
            consumer: None,
        }
    }

    /// Only those that have been pending this long, or were released.
    #[doc(alias = "IDLE")]
    pub fn min_idle(self, min_idle: Duration) -> Self {
        Self { min_idle, ..self }
    }

    /// Only this consumer's.
    pub fn consumer(self, name: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self {
            consumer: Some(name.as_ref()),
            ..self
        }
    }
}
