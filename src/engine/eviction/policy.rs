//! The trait that decides which keys go first.

use std::time::SystemTime;

use super::pool::Samples;
use crate::engine::store::{Address, Class, Slot, scramble};
use crate::engine::time::to_time;

/// Decides which keys to give up when the keyspace is full.
///
/// The keyspace keeps one 32-bit *word* for each key, whose meaning is up to the policy. To evict,
/// it takes a uniform sample of keys, has the policy [`rank`](Self::rank) them, and removes the
/// lowest. A policy therefore needs no list or lock, and a hit costs one call.
///
/// Every method runs under the keyspace's locks, on many threads at once. It must be quick, and
/// using the keyspace from it gives [`Error::Reentrant`](crate::Error::Reentrant).
///
/// ```
/// use larder::prelude::*;
/// use larder::eviction::{Candidate, EvictionPolicy};
///
/// struct LargestFirst;
///
/// impl EvictionPolicy for LargestFirst {
///     fn name(&self) -> &str {
///         "largest-first"
///     }
///
///     fn rank(&self, key: &Candidate) -> u64 {
///         u64::MAX - key.size() as u64
///     }
/// }
///
/// let db = Keyspace::builder().max_keys(2).eviction_policy(LargestFirst).build()?;
/// db.set("small", "x")?;
/// db.set("large", "x".repeat(1000))?;
/// db.set("new", "x")?;
/// assert!(!db.exists("large")?);
/// # Ok::<(), larder::Error>(())
/// ```
#[expect(unused_variables, reason = "the docs show the parameters' names")]
pub trait EvictionPolicy: Send + Sync + 'static {
    /// The name to report for this policy.
    fn name(&self) -> &str;

    /// What the key is worth: the lowest goes first.
    ///
    /// Low keys wait in a pool, where they meet keys that are ranked later, so ranks should be
    /// comparable over time. A key whose rank has risen by its turn is spared.
    fn rank(&self, key: &Candidate) -> u64;

    /// Which keys this policy may evict. Asked once.
    fn evictable(&self) -> Evictable {
        Evictable::AllKeys
    }

    /// Returns the word of a new key, or of one that is there when the policy takes over.
    fn on_insert(&self, key: &Candidate) -> u32 {
        0
    }

    /// Returns the word of a key that has been read or written. `random` draws from all of `u32`.
    ///
    /// Two threads may do this to one key at once, and then one result is lost. Returning the
    /// same word writes nothing.
    fn on_hit(&self, word: u32, random: &dyn Fn() -> u32) -> u32 {
        word
    }

    /// Returns the word of a key whose size has changed. Changes of less than a quarter in all
    /// may go untold.
    fn on_resize(&self, key: &Candidate) -> u32 {
        key.word()
    }

    /// Ranks the keys that sampling has drawn. A policy that learns from its samples does so here.
    ///
    /// ```
    /// # use larder::eviction::{Candidate, EvictionPolicy, Samples};
    /// # struct Fading;
    /// # impl EvictionPolicy for Fading {
    /// # fn name(&self) -> &str { "fading" }
    /// # fn rank(&self, key: &Candidate) -> u64 { key.word().into() }
    /// fn on_samples(&self, samples: &mut Samples) {
    ///     samples.rank_with(|key| {
    ///         key.set_word(key.word() / 2);
    ///         self.rank(key)
    ///     });
    /// }
    /// # }
    /// ```
    fn on_samples(&self, samples: &mut Samples) {
        samples.rank_with(|key| self.rank(key));
    }

    /// The key is about to be evicted.
    fn on_evict(&self, key: &Candidate) {}

    /// There have been more new keys.
    ///
    /// This is the clock of a fast cache. It is called about 128 times while all keys turn over,
    /// or more often in a large keyspace.
    fn on_turnover(&self, turnover: Turnover) {}

    /// The policy should keep no more [memory](Self::memory) than `keys` keys need. If its memory
    /// has grown, this is called as the keyspace empties, and with 0 when no key is left to evict.
    fn on_shrink(&self, keys: usize) {}

    /// The keyspace's clock shows `now`. Called several times a second under a limit, and
    /// whenever a [`ManualClock`](crate::ManualClock) moves.
    fn on_time(&self, now: SystemTime) {}

    /// When a key with this word was last used, if words tell: the basis of `OBJECT IDLETIME`.
    fn last_use(&self, word: u32) -> Option<SystemTime> {
        None
    }

    /// How often a key with this word is used, if words tell: the answer to `OBJECT FREQ`.
    fn frequency(&self, word: u32) -> Option<u8> {
        None
    }

    /// The word of a key that was last used at `time`, if words tell: for `RESTORE` with
    /// `IDLETIME`, and imports. The default leaves it a new key.
    fn word_for_last_use(&self, time: SystemTime) -> Option<u32> {
        None
    }

    /// The word of a key that is used this often, if words tell: for `RESTORE` with `FREQ`, and
    /// imports. The default leaves it a new key.
    fn word_for_frequency(&self, frequency: u8) -> Option<u32> {
        None
    }

    /// The bytes that the policy holds, which count toward the memory limit. Asked when it takes
    /// over, and after [`on_turnover`](Self::on_turnover) and [`on_shrink`](Self::on_shrink).
    ///
    /// What it holds at first is set aside for good. Writes count on it to give up the rest.
    fn memory(&self) -> usize {
        0
    }
}

/// How far the keys have turned over since [`EvictionPolicy::on_turnover`] was last called.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Turnover {
    /// The new keys since then.
    pub inserts: usize,
    /// About how many keys there are, and at least 1.
    pub keys: usize,
    /// About how many such keys the limits have room for: from 1 to 16 times `keys`.
    pub capacity: usize,
}

/// Which keys a policy may evict. Pinned keys are never among them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Evictable {
    /// Any key.
    AllKeys,
    /// Keys that have a deadline.
    Volatile,
    /// No key: a write that does not fit is refused.
    None,
}

impl Evictable {
    pub(in crate::engine) const ALL: [Self; 3] = [Self::AllKeys, Self::Volatile, Self::None];

    #[inline]
    pub(in crate::engine) fn includes(self, class: Class) -> bool {
        // One bit for each class, so that sampling need not branch.
        let (untimed, volatile) = (
            1 << Class::new(false, false).index(),
            1 << Class::new(true, false).index(),
        );
        let classes: u32 = match self {
            Self::AllKeys => untimed | volatile,
            Self::Volatile => volatile,
            Self::None => 0,
        };
        classes >> class.index() & 1 != 0
    }
}

/// A key as an [`EvictionPolicy`] sees it.
///
/// The word, the hash and the random number are at hand. The other methods follow a pointer,
/// which in a large keyspace is a cache miss.
#[derive(Debug)]
pub struct Candidate<'a> {
    shard: u8,
    slot: &'a Slot,
    salt: u32,
    size_matters: bool,
}

impl<'a> Candidate<'a> {
    #[inline]
    pub(in crate::engine) fn new(shard: u8, slot: &'a Slot) -> Self {
        Self {
            shard,
            slot,
            salt: 0,
            size_matters: false,
        }
    }

    #[inline]
    pub(super) fn sampled(self, salt: u32, size_matters: bool) -> Self {
        Self {
            salt,
            size_matters,
            ..self
        }
    }

    #[inline]
    pub(in crate::engine) fn introduce_to(&self, policy: &dyn EvictionPolicy) {
        self.set_word(policy.on_insert(self));
    }

    /// The policy's word for this key.
    #[inline]
    pub fn word(&self) -> u32 {
        self.slot.word()
    }

    /// Replaces the word.
    #[inline]
    pub fn set_word(&self, word: u32) {
        self.slot.set_word(word);
    }

    /// A hash of the key, which is the same each time that it is inserted. It has over 32 bits of
    /// entropy, spread over all 64.
    #[inline]
    pub fn hash(&self) -> u64 {
        Address {
            shard: self.shard,
            tag: self.slot.tag(),
        }
        .hash()
    }

    /// A random number, drawn anew each time that the key is sampled.
    #[inline]
    pub fn random(&self) -> u64 {
        scramble(u64::from(self.salt) << 32 | u64::from(self.slot.tag().bits()))
    }

    /// The key.
    pub fn key(&self) -> &'a [u8] {
        self.slot.entry().key()
    }

    /// The bytes of the key and its value.
    #[inline]
    pub fn size(&self) -> usize {
        self.slot.entry().size()
    }

    /// Whether the key is being ranked to free bytes. If not, only the limit on keys is exceeded,
    /// and a large key makes no more room than a small one.
    #[inline]
    pub fn size_matters(&self) -> bool {
        self.size_matters
    }

    /// When the key expires.
    pub fn deadline(&self) -> Option<SystemTime> {
        self.slot.entry().deadline().map(to_time)
    }

    pub(super) fn deadline_millis(&self) -> Option<i64> {
        self.slot.entry().deadline()
    }
}
