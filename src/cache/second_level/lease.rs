//! What a load leaves in a second level while it runs, so that it is stored only if its key has
//! not been invalidated, and so that other processes can wait for it.
//!
//! | the key | the lease is |
//! |---|---|
//! | is missing | a string of its own. It counts as fresh for as long as others should wait |
//! | has a value that is due, stale or unusable | that value, with [`LEASED`] in its mark, and with more grace if it would expire before the load ends |
//! | has another version's value | one of those two in this version's [own key](version_key) |
//!
//! A loaded value keeps the low bits of its lease's mark, so they change only when the key is
//! invalidated or inserted, or has expired. Version 0.1 reads all of these rightly.

use std::time::Duration;

use super::link::AsOf;
use crate::Bytes;
use crate::cache::Record;
use crate::cache::envelope::{ANY_WINDOW, Content, Header};
use crate::cache::shared::Shared;
use crate::cache::store::millis;
use crate::engine::{Millis, random_id};
use crate::sync::Arc;

/// The bits of a mark that tell one write of a key from another.
const GENERATION: u64 = (1 << 40) - 1;
/// The other bits, while the value is being loaded again.
const LEASED: u64 = 0x6c_7264 << 40;

/// What a fetch found out about one key.
pub(super) struct Fetched {
    pub(super) key: Bytes,
    /// From before the fetch, so that a copy ends no later than the original.
    pub(super) as_of: AsOf,
    pub(super) is_online: bool,
    pub(super) held: Option<RemoteEntry>,
    /// Set while `held` is a lease that is to be given back unless its load is stored.
    pub(super) lease_owner: Option<Arc<Shared>>,
}

/// A string of the second level.
#[derive(Clone)]
pub(super) struct RemoteEntry {
    /// Its key there.
    pub(super) name: Bytes,
    pub(super) record: Record,
    /// What the entry's usual key holds, if this is in a version's own key.
    pub(super) other_version: Option<Record>,
}

impl RemoteEntry {
    pub(super) fn header(&self) -> Option<Header> {
        Header::split(&self.record.bytes).map(|(header, _)| header)
    }

    pub(super) fn millis_left(&self) -> Millis {
        self.record.ttl.map_or(Millis::MAX, millis)
    }

    pub(super) fn is_leased_value(&self) -> bool {
        (self.header())
            .is_some_and(|it| it.content != Content::Lease && it.mark & !GENERATION == LEASED)
    }

    /// Whether this is a lease that is worth waiting for. One of version 0.1, which has no format,
    /// is not: it may have been left by a load that failed.
    pub(super) fn is_being_loaded(&self) -> bool {
        match self.header() {
            Some(lease) if lease.content == Content::Lease => {
                lease.format != 0 && self.millis_left() > lease.grace.into()
            }
            _ => self.is_leased_value(),
        }
    }

    pub(super) fn can_be_leased(&self) -> bool {
        self.header().is_some_and(|it| it.content != Content::Lease) && !self.is_leased_value()
    }

    /// The mark of the loaded value that replaces this.
    pub(super) fn next_mark(&self) -> u64 {
        self.header()
            .map_or_else(new_mark, |it| it.mark & GENERATION)
    }

    /// This value as a lease, `age` after it was read. It is no fresher than it was.
    pub(super) fn leased(&self, age: Duration, lease_ttl: Duration) -> Option<Record> {
        let (mut header, payload) = Header::split(&self.record.bytes)?;
        let mut ttl = self.record.ttl.map(|ttl| ttl.saturating_sub(age));
        if let Some(ttl) = &mut ttl {
            let extra =
                millis(lease_ttl.saturating_sub(*ttl)).min((u32::MAX - header.grace).into());
            header.grace += extra as u32;
            *ttl = Duration::from_millis((millis(*ttl) + extra).max(1) as u64);
        }
        header.mark = LEASED | header.mark & GENERATION;
        let bytes = header.before(payload).into();
        Some(Record { bytes, ttl })
    }

    /// What is left of this lease when it is given back, `age` after it was read.
    pub(super) fn released(&self, age: Duration) -> Option<Record> {
        let (mut header, payload) = Header::split(&self.record.bytes)?;
        let ttl = (self.record.ttl).map(|ttl| millis(ttl.saturating_sub(age)) as u64);
        header.mark &= GENERATION;
        (header.content != Content::Lease && ttl != Some(0)).then(|| Record {
            bytes: header.before(payload).into(),
            ttl: ttl.map(Duration::from_millis),
        })
    }
}

/// A load that fails, panics or is cancelled must not keep others waiting.
impl Drop for Fetched {
    fn drop(&mut self) {
        if let (Some(shared), Some(held)) = (self.lease_owner.take(), self.held.take()) {
            let (key, as_of) = (self.key.clone(), self.as_of);
            shared.in_background(move |shared| {
                shared.linked().inspect(|it| it.release(&key, &held, as_of));
            });
        }
    }
}

pub(super) fn new_mark() -> u64 {
    random_id() as u64
}

/// The lease for a missing key, which others wait for during `wait`.
pub(super) fn new_lease(format: u64, ttl: Duration, wait: Duration) -> Record {
    let header = Header {
        content: Content::Lease,
        format,
        grace: (millis(ttl.saturating_sub(wait)).try_into()).unwrap_or(u32::MAX),
        window: ANY_WINDOW,
        mark: new_mark(),
    };
    Record {
        bytes: header.before(&[]).into(),
        ttl: Some(Duration::from_millis(millis(ttl) as u64)),
    }
}

/// The key in which `format` keeps its entry while `held`, in the usual key, is another format's.
///
/// The name has the generation of `held` in it. So whoever invalidates the usual key, without
/// knowing of any version, leaves this one unreachable.
pub(super) fn version_key(
    prefix: &[u8],
    key: &[u8],
    format: u64,
    held: &RemoteEntry,
) -> Option<Bytes> {
    let theirs = held
        .header()
        .filter(|it| it.format != format && it.format != 0)?;
    let version = format!("\0{format:016x}.{:010x}:", theirs.mark & GENERATION);
    Some([prefix, version.as_bytes(), key].concat().into())
}
