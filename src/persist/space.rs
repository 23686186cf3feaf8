//! Keeping the log from filling the disk.
//!
//! Only a snapshot makes the log shorter, and it needs room beside the old files. So the log leaves
//! that room free:
//!
//! 1. Once it has used about half of what it may, a snapshot is taken in the background.
//! 2. Once it has used all of that, writers wait for a snapshot.
//! 3. If that leaves too little room, the disk counts as full. Only removals are accepted, until
//!    a later snapshot finds room again.

use std::io::{self, Write};

/// For a new segment, the file system's own needs, and the snapshot of an empty keyspace.
const MARGIN: u64 = 32 << 10;

/// The store is asked for its free space each time this much has been written.
const ASK_EVERY: u64 = 16 << 10;

/// The bytes of the last snapshot and of the log since. The next snapshot is hardly ever larger.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    pub(super) stored: u64,
    /// With the records that are still in memory.
    pub(super) pending: u64,
}

#[derive(Default)]
pub(super) struct SpaceBudget {
    /// False if the log is never rewritten. It may then use all there is.
    pub(super) is_enforced: bool,
    /// Snapshots go to the log's disk.
    pub(super) holds_snapshots: bool,
    /// A snapshot is being written.
    pub(super) is_saving: bool,
    /// While the disk is full, the free space that removals have to leave.
    floor: Option<u64>,
    /// What the log could still use when the store was last asked.
    headroom: Option<u64>,
    /// What it may write before it asks again.
    credit: u64,
}

impl SpaceBudget {
    pub(super) fn is_full(&self) -> bool {
        self.floor.is_some()
    }

    /// Whether a log of `log_bytes` should be rewritten now, before writers have to wait.
    pub(super) fn is_running_out(&self, log_bytes: u64) -> bool {
        // Each byte that is logged takes its own space, and as much again for the snapshot.
        let is_half_used = |headroom| log_bytes > headroom / 2;
        self.is_enforced && !self.is_full() && self.headroom.is_some_and(is_half_used)
    }

    /// Whether `bytes` may be written without asking the store.
    pub(super) fn spend_credit(&mut self, bytes: u64) -> bool {
        let left = self.credit.checked_sub(bytes);
        self.credit = left.unwrap_or(0);
        left.is_some() || !self.is_enforced
    }

    /// Whether the pending records may be written to a store that has `free` bytes left.
    pub(super) fn allows(&mut self, free: Option<u64>, sizes: Sizes) -> bool {
        let Some(free) = free else {
            self.credit = ASK_EVERY;
            return true;
        };
        let snapshot = self.snapshot_room(sizes.pending);
        let to_keep = match self.floor {
            Some(floor) if !self.is_saving => floor,
            Some(_) => snapshot + MARGIN,
            // The eighth is for the removals that end a full disk.
            None => snapshot + snapshot / 8 + MARGIN,
        };
        let headroom = free.checked_sub(to_keep + sizes.pending - sizes.stored);
        self.headroom = Some(headroom.unwrap_or(0));
        self.credit = ASK_EVERY.min(headroom.unwrap_or(0) / 4);
        headroom.is_some()
    }

    /// The store has refused a write for lack of space.
    pub(super) fn note_full(&mut self) {
        self.floor.get_or_insert(MARGIN);
    }

    /// Decides whether the disk is full, after an attempt at a snapshot. `saved` is its length.
    pub(super) fn reassess_space(&mut self, free: Option<u64>, sizes: Sizes, saved: Option<u64>) {
        (self.credit, self.headroom) = (0, None);
        let Some(free) = free.filter(|_| self.is_enforced) else {
            self.floor = self.floor.filter(|_| saved.is_none());
            return;
        };
        let (room, data) = (free + sizes.stored, saved.unwrap_or(sizes.pending));
        let snapshot = self.snapshot_room(data);
        let has_room = room >= data + snapshot + snapshot / 8 + snapshot / 16 + 2 * MARGIN;
        // The next snapshot should fit, or failing that one of data that takes a third of the room.
        let floors = [snapshot + MARGIN, self.snapshot_room(room / 8 * 3)];
        let floor = floors.into_iter().find(|floor| free >= floor + MARGIN);
        // A quota can refuse writes that the free space allows, and only a snapshot disproves it.
        let is_full = !has_room || (self.is_full() && saved.is_none());
        self.floor = is_full.then(|| floor.unwrap_or(0).max(MARGIN));
    }

    /// A larger snapshot would leave no room for another, even of data that takes a third of the disk.
    pub(super) fn snapshot_limit(&self, free: u64, sizes: Sizes) -> Option<u64> {
        (self.is_enforced && self.holds_snapshots).then_some((free + sizes.stored) / 9 * 5)
    }

    fn snapshot_room(&self, bytes: u64) -> u64 {
        if self.holds_snapshots { bytes } else { 0 }
    }
}

/// Fails like a full disk once it has taken `left` bytes.
pub(super) struct LimitedWriter<W> {
    pub(super) output: W,
    pub(super) left: u64,
}

impl<W: Write> Write for LimitedWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.len() as u64 > self.left {
            return Err(disk_full());
        }
        (self.output.write(bytes)).inspect(|&written| self.left -= written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

pub(super) fn disk_full() -> io::Error {
    let problem =
        "the disk has no room for both the log and a snapshot; delete keys, or free space";
    io::Error::new(io::ErrorKind::StorageFull, problem)
}

/// What there was when a snapshot began, to tell when another is worth trying on a full disk.
#[derive(Clone, Copy)]
pub(super) struct Occupancy {
    pub(super) used_memory: usize,
    pub(super) free_space: Option<u64>,
}

impl Occupancy {
    /// Whether the data has shrunk, or the free space grown, by a sixteenth.
    pub(super) fn has_improved_since(self, earlier: Self) -> bool {
        let has_grown = |(now, then): (u64, u64)| now > then + then / 16 + MARGIN;
        self.used_memory < earlier.used_memory - earlier.used_memory / 16
            || self
                .free_space
                .zip(earlier.free_space)
                .is_some_and(has_grown)
    }
}
