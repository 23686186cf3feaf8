//! Consistent hashing over independent second levels.
//!
//! Where a key goes depends only on the key and the nodes' names. The hash, the seeds and the
//! number of points are part of the format: with others, processes would disagree about keys.

use std::fmt;

use twox_hash::XxHash3_64;

use super::{Change, Observer, Record, SecondLevel};
use crate::sync::Arc;
use crate::{Error, Result};

/// A node's share of the keys is off by about one part in the square root of this.
const POINTS_PER_NODE: u64 = 1024;

/// A [`SecondLevel`] that spreads keys over several others.
///
/// Every process that has the same names sends a key to the same node, in every release. A node
/// that is added takes an even share from the others, and no other key moves. While a node is
/// down its keys do without a second level: they never go elsewhere, where they would turn stale.
///
/// ```
/// use larder::Keyspace;
/// use larder::cache::Ring;
///
/// let ring = Ring::new([("a", Keyspace::new()), ("b", Keyspace::new())])?;
/// assert_eq!(ring.node_of("user:1"), "a");
/// # Ok::<(), larder::Error>(())
/// ```
#[derive(Clone)]
pub struct Ring {
    /// Sorted by name.
    nodes: Arc<[Node]>,
    /// Sorted places on the ring, each with the position of its node.
    points: Arc<[(u64, usize)]>,
}

struct Node {
    name: String,
    level: Box<dyn SecondLevel>,
    /// The ring's number for the level's part 0.
    first_part: usize,
}

impl Ring {
    /// A ring of named levels, in any order. To mix types, pass each as an `Arc<dyn SecondLevel>`.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidSetting`] if there is no node, or two have the same name.
    pub fn new(
        nodes: impl IntoIterator<Item = (impl Into<String>, impl SecondLevel)>,
    ) -> Result<Self> {
        let named = nodes.into_iter().map(|(name, level)| (name.into(), level));
        let mut named: Vec<(String, _)> = named.collect();
        named.sort_by(|a, b| a.0.cmp(&b.0));
        if named.is_empty() {
            return Err(Error::InvalidSetting("a ring needs a node".into()));
        }
        if let Some(pair) = named.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            let clash = format!("two nodes of the ring are named {:?}", pair[0].0);
            return Err(Error::InvalidSetting(clash.into()));
        }

        let (mut nodes, mut points, mut first_part) = (Vec::new(), Vec::new(), 0);
        for (name, level) in named {
            let place = |seed| XxHash3_64::oneshot_with_seed(seed, name.as_bytes());
            points.extend((1..=POINTS_PER_NODE).map(|seed| (place(seed), nodes.len())));
            let parts = level.parts();
            nodes.push(Node {
                name,
                level: Box::new(level),
                first_part,
            });
            first_part += parts;
        }
        points.sort_unstable();
        Ok(Self {
            nodes: nodes.into(),
            points: points.into(),
        })
    }

    /// The name of the node that holds `key`, which is a key as it is stored. O(log nodes).
    pub fn node_of(&self, key: impl AsRef<[u8]>) -> &str {
        &self.owner(key.as_ref()).name
    }

    fn owner(&self, key: &[u8]) -> &Node {
        let hash = XxHash3_64::oneshot(key);
        let next = self.points.partition_point(|&(place, _)| place < hash);
        &self.nodes[self.points[next % self.points.len()].1]
    }
}

impl SecondLevel for Ring {
    fn parts(&self) -> usize {
        self.nodes.iter().map(|node| node.level.parts()).sum()
    }

    fn part_of(&self, key: &[u8]) -> usize {
        let node = self.owner(key);
        node.first_part + node.level.part_of(key)
    }

    fn fetch(&self, keys: &[&[u8]], lease: Option<&Record>) -> Result<Vec<Option<Record>>> {
        match keys.first() {
            Some(key) => self.owner(key).level.fetch(keys, lease),
            None => Ok(Vec::new()),
        }
    }

    fn apply(&self, changes: &[Change<'_>]) -> Result<Vec<bool>> {
        match changes.first() {
            Some(change) => self.owner(change.key).level.apply(changes),
            None => Ok(Vec::new()),
        }
    }

    fn clear(&self, part: usize, prefix: &[u8]) -> Result<()> {
        let node = &self.nodes[self.nodes.partition_point(|it| it.first_part <= part) - 1];
        node.level.clear(part - node.first_part, prefix)
    }

    fn subscribe(
        &self,
        prefix: &[u8],
        observer: Arc<dyn Observer>,
    ) -> Result<Box<dyn Send + Sync>> {
        let subscribe = |node: &Node| {
            let renumbered = Renumbered {
                observer: observer.clone(),
                first_part: node.first_part,
            };
            node.level.subscribe(prefix, Arc::new(renumbered))
        };
        let subscriptions: Result<Vec<_>> = self.nodes.iter().map(subscribe).collect();
        Ok(Box::new(subscriptions?))
    }
}

impl fmt::Debug for Ring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.nodes.iter().map(|node| &node.name).collect();
        f.debug_struct("Ring").field("nodes", &names).finish()
    }
}

/// Passes on one node's reports, with the ring's numbers for its parts.
struct Renumbered {
    observer: Arc<dyn Observer>,
    first_part: usize,
}

impl Observer for Renumbered {
    fn changed(&self, key: &[u8]) {
        self.observer.changed(key);
    }

    fn all_changed(&self, part: usize) {
        self.observer.all_changed(self.first_part + part);
    }

    fn link_lost(&self, part: usize) {
        self.observer.link_lost(self.first_part + part);
    }

    fn rolled_back(&self, part: usize) {
        self.observer.rolled_back(self.first_part + part);
    }

    fn link_back(&self, part: usize) {
        self.observer.link_back(self.first_part + part);
    }
}
