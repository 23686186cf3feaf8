//! A sequence of accesses.
//!
//! The keys lie end to end in order of access, so fetching the next one costs every cache the same
//! and next to nothing.

#[derive(Debug, PartialEq)]
pub struct Trace {
    bytes: Vec<u8>,
    /// Key `n` is `bytes[bounds[n]..bounds[n + 1]]`.
    bounds: Vec<usize>,
}

/// Some consecutive accesses of a [`Trace`].
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    bytes: &'a [u8],
    bounds: &'a [usize],
}

impl Trace {
    pub fn push(&mut self, key: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.bounds.push(self.bytes.len());
    }

    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn all(&self) -> Batch<'_> {
        Batch {
            bytes: &self.bytes,
            bounds: &self.bounds,
        }
    }

    /// The whole trace, at most `size` accesses at a time.
    pub fn batches(&self, size: usize) -> impl Iterator<Item = Batch<'_>> + Clone {
        (0..self.len()).step_by(size).map(move |first| Batch {
            bytes: &self.bytes,
            bounds: &self.bounds[first..=self.len().min(first + size)],
        })
    }
}

impl Default for Trace {
    fn default() -> Self {
        Self {
            bytes: Vec::new(),
            bounds: vec![0],
        }
    }
}

impl<K: AsRef<[u8]>> FromIterator<K> for Trace {
    fn from_iter<I: IntoIterator<Item = K>>(keys: I) -> Self {
        let mut trace = Self::default();
        keys.into_iter().for_each(|key| trace.push(key.as_ref()));
        trace
    }
}

impl<'a> Batch<'a> {
    pub fn len(self) -> usize {
        self.bounds.len() - 1
    }

    pub fn keys(self) -> impl Iterator<Item = &'a [u8]> {
        self.bounds
            .windows(2)
            .map(|bounds| &self.bytes[bounds[0]..bounds[1]])
    }
}
