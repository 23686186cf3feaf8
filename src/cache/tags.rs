//! Invalidation by tag.
//!
//! Each tag has a version: a random number, kept in a second cache beside the tagged one and on the
//! same second level. An entry notes its tags' versions from before its load began, and counts only
//! while they are all current. So invalidating a tag is invalidating one key of that cache, and
//! reaches a restart or another process as any invalidation does. A version that is lost costs only
//! misses.

use std::convert::Infallible;
use std::future::ready;
use std::pin::Pin;

use twox_hash::XxHash3_64;

use super::handle::Inner;
use super::load::OnFailure;
use super::second_level::Trust;
use super::values::Found;
use super::{Cache, Served};
use crate::Result;
use crate::engine::random_id;
use crate::sync::Caller;

/// Tags are known by their hashes. Two that collide are merely invalidated together.
pub(super) type TagId = [u8; 8];

/// The tags of a key.
pub(super) type TagsOf = Box<dyn Fn(&[u8]) -> Result<Vec<TagId>> + Send + Sync>;

const PAIR: usize = size_of::<TagId>() + size_of::<u64>();

pub(super) fn tag_id(tag: &[u8]) -> TagId {
    XxHash3_64::oneshot(tag).to_le_bytes()
}

pub(super) struct Tags {
    pub(super) of_key: TagsOf,
    pub(super) versions: Cache<u64>,
}

/// As they are stored: a count of four bytes, then each tag's ID and version. Empty if the cache
/// has no tags.
#[derive(Default)]
pub(super) struct TagVersions(Vec<u8>);

impl TagVersions {
    /// The versions that `payload` begins with, and the rest of it.
    #[inline]
    pub(super) fn split(payload: &[u8], is_tagged: bool) -> Option<(&[u8], &[u8])> {
        if !is_tagged {
            return Some((&[], payload));
        }
        let count = u32::from_le_bytes(*payload.first_chunk()?) as usize;
        payload.split_at_checked(count.checked_mul(PAIR)?.checked_add(size_of::<u32>())?)
    }

    #[inline]
    pub(super) fn of_payload(payload: &[u8], is_tagged: bool) -> Box<[u8]> {
        Self::split(payload, is_tagged).map_or_else(Box::default, |(versions, _)| versions.into())
    }

    #[inline(always)]
    pub(super) fn before(self, payload: Vec<u8>) -> Vec<u8> {
        match self.0.is_empty() {
            true => payload,
            false => [self.0, payload].concat(),
        }
    }

    /// Loads of one key are shared only if this is the same for both.
    #[inline]
    pub(super) fn digest(&self) -> u64 {
        match self.0.is_empty() {
            true => 0,
            false => XxHash3_64::oneshot(&self.0),
        }
    }
}

impl<T> Inner<T> {
    /// The present versions of the key's tags.
    pub(super) async fn tag_versions(&self, caller: Caller, key: &[u8]) -> Result<TagVersions> {
        match &self.tags {
            Some(tags) => tags.current(caller, (tags.of_key)(key)?).await,
            None => Ok(TagVersions::default()),
        }
    }

    /// What an entry with these versions is worth, going by what the keyspace has now.
    #[inline(always)]
    pub(super) fn trust_in_tags(&self, versions: &[u8]) -> Trust {
        (self.tags.as_ref()).map_or(Trust::Full, |tags| tags.check(versions))
    }
}

impl Tags {
    /// A tag that has no version is given one. It is boxed since it is a load inside a load.
    fn current(
        &self,
        caller: Caller,
        ids: Vec<TagId>,
    ) -> Pin<Box<dyn Future<Output = Result<TagVersions>> + Send + '_>> {
        Box::pin(async move {
            let create = |ids: Vec<TagId>| {
                let versions = ids.into_iter().map(|id| (id, self.new_version(&id)));
                ready(Ok::<_, Infallible>(Vec::from_iter(versions)))
            };
            let versions =
                self.versions
                    .serve_many(caller, OnFailure::Fail, ids.clone(), create, false);
            let versions = versions.await?.into_iter().filter_map(Served::into_value);
            let mut bytes = Vec::from((ids.len() as u32).to_le_bytes());
            for (id, version) in ids.into_iter().zip(versions) {
                bytes.extend(id.into_iter().chain(version.to_le_bytes()));
            }
            Ok(TagVersions(bytes))
        })
    }

    /// While the second level is offline a tag keeps its version, so that stale values stay usable.
    fn new_version(&self, id: &TagId) -> u64 {
        let cache = &self.versions.inner;
        let is_offline = cache.shared.linked().is_some_and(|it| it.is_offline(id));
        match is_offline.then(|| cache.find(id)) {
            Some(Ok(Found::Stale(version))) => version,
            _ => random_id() as u64,
        }
    }

    #[inline(never)]
    fn check(&self, versions: &[u8]) -> Trust {
        let mut trust = Trust::Full;
        let pairs = versions.get(size_of::<u32>()..).unwrap_or_default();
        for (id, noted) in pairs.chunks(PAIR).map(|it| it.split_at(size_of::<TagId>())) {
            match self.versions.inner.find(id) {
                Ok(Found::Fresh(version)) if version.to_le_bytes() == noted => {}
                Ok(Found::Stale(version)) if version.to_le_bytes() == noted => trust = Trust::Stale,
                _ => return Trust::None,
            }
        }
        trust
    }
}
