//! What `OBJECT` reports of a key. Asking does not count as a use of the key.

use std::time::Duration;

use crate::engine::View;
use crate::types::integer;
use crate::types::object::Object;
use crate::{Error, Result};

/// Redis keeps a key and its string in one allocation while together they are no longer than this.
const MAX_EMBEDDED: usize = 41;

/// Redis's name for the form that it would keep this value in.
pub(crate) fn encoding(key: View) -> Option<&'static str> {
    let entry = key.entry()?;
    let text = entry.text().unwrap_or_default();
    Some(match entry.object() {
        Some(Object::List(list)) => list.encoding(),
        Some(Object::Hash(hash)) => hash.encoding(),
        Some(Object::Set(set)) => set.encoding(),
        Some(Object::SortedSet(sorted_set)) => sorted_set.encoding(),
        Some(Object::Stream(stream)) => stream.encoding(),
        _ if integer::parse(text).is_some() => "int",
        _ if entry.key().len() + text.len() <= MAX_EMBEDDED => "embstr",
        _ => "raw",
    })
}

pub(crate) fn idle_time(key: View) -> Result<Option<Duration>> {
    if_present(key, View::idle_time)
}

pub(crate) fn frequency(key: View) -> Result<Option<u8>> {
    if_present(key, View::frequency)
}

fn if_present<'a, T>(key: View<'a>, tracked: fn(View<'a>) -> Option<T>) -> Result<Option<T>> {
    let ask = || tracked(key).ok_or(Error::NotTracked);
    key.exists().then(ask).transpose()
}
