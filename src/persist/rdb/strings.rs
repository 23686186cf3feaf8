//! Strings on their way from the input into a value, end to end in one buffer.

#[derive(Default)]
pub(super) struct Strings {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Strings {
    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    /// The bytes of all of them.
    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    #[inline]
    pub(super) fn push(&mut self, text: &[u8]) {
        self.push_with(|bytes| bytes.extend_from_slice(text));
    }

    #[inline]
    pub(super) fn push_integer(&mut self, number: i64) {
        self.push(itoa::Buffer::new().format(number).as_bytes());
    }

    /// Adds the string that `append` appends.
    #[inline]
    pub(super) fn push_with<R>(&mut self, append: impl FnOnce(&mut Vec<u8>) -> R) -> R {
        let result = append(&mut self.bytes);
        self.ends.push(self.bytes.len());
        result
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        (self.ends.iter()).map(move |&end| &self.bytes[std::mem::replace(&mut start, end)..end])
    }

    pub(super) fn to_vec(&self) -> Vec<&[u8]> {
        self.iter().collect()
    }
}
