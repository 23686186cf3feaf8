//! What a command declares: its arity, its flags, and where its keys are.

use std::iter;

use super::flag::Flags;
use crate::keyspace::Few;
use crate::types::integer;

/// Adds the positions of keys that depend on the arguments. Where those are malformed it adds
/// what it can: the handler refuses them before it opens a key.
pub(in crate::command) type FindKeys = fn(argv: &[&[u8]], positions: &mut Few<usize>);

/// The positions `first, first + step, ...` up to `last`, which counts from the end if negative.
#[derive(Clone, Copy)]
pub(in crate::command) struct KeyRange {
    pub(in crate::command) first: usize,
    pub(in crate::command) last: isize,
    pub(in crate::command) step: usize,
}

#[derive(Clone, Copy)]
pub(in crate::command) struct Spec {
    pub(in crate::command) name: &'static str,
    /// The number of words, name included. A negative one is a minimum.
    pub(in crate::command) arity: isize,
    pub(in crate::command) flags: Flags,
    pub(in crate::command) keys: Option<KeyRange>,
    pub(in crate::command) movable_keys: Option<FindKeys>,
    /// Whether these arguments may reach keys that they do not name, and so need every shard.
    pub(in crate::command) reaches_any_key: fn(argv: &[&[u8]]) -> bool,
}

impl Spec {
    #[inline]
    pub(in crate::command) fn has(&self, flag: Flags) -> bool {
        self.flags & flag != 0
    }

    #[inline]
    pub(in crate::command) fn accepts(&self, words: usize) -> bool {
        let arity = self.arity.unsigned_abs();
        words == arity || (self.arity < 0 && words > arity)
    }

    /// The position of the key, if a call of `words` words has exactly one.
    #[inline]
    pub(in crate::command) fn only_key(&self, words: usize) -> Option<usize> {
        let KeyRange { first, last, .. } = self.keys?;
        let is_only =
            first as isize == last || (last < 0 && first == words.saturating_add_signed(last));
        (is_only && first < words && self.movable_keys.is_none()).then_some(first)
    }

    #[inline]
    pub(in crate::command) fn for_each_key<'a>(
        &self,
        argv: &[&'a [u8]],
        mut visit: impl FnMut(&'a [u8]),
    ) {
        self.fixed_positions(argv).for_each(|at| visit(argv[at]));
        if let Some(find) = self.movable_keys {
            let mut positions = Few::new();
            find(argv, &mut positions);
            positions.iter().for_each(|&at| visit(argv[at]));
        }
    }

    pub(in crate::command) fn key_names<'a>(&self, argv: &[&'a [u8]]) -> Few<&'a [u8]> {
        let mut names = Few::new();
        self.for_each_key(argv, |name| names.push(name));
        names
    }

    #[inline]
    fn fixed_positions(&self, argv: &[&[u8]]) -> impl Iterator<Item = usize> + use<> {
        let (mut next, end, step) = match self.keys {
            None => (0, 0, 0),
            Some(KeyRange { first, last, step }) if last < 0 => {
                (first, argv.len().saturating_add_signed(last + 1), step)
            }
            Some(KeyRange { first, last, step }) => {
                (first, argv.len().min(last as usize + 1), step)
            }
        };
        // `step_by` would divide.
        iter::from_fn(move || {
            let at = next;
            next += step;
            (at < end).then_some(at)
        })
    }
}

/// Finds the keys after a count at `argv[AT]`, each `STEP` words apart.
pub(in crate::command) fn counted_keys<const AT: usize, const STEP: usize>(
    argv: &[&[u8]],
    positions: &mut Few<usize>,
) {
    let count = argv.get(AT).and_then(|count| integer::parse(count));
    let count = count
        .and_then(|count| usize::try_from(count).ok())
        .unwrap_or(0);
    if count <= argv.len().saturating_sub(AT + 1) / STEP {
        positions.extend((AT + 1..).step_by(STEP).take(count));
    }
}
