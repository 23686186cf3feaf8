//! The whole keyspace as text, which depends on its data alone and not on seeds or encodings.

use std::fmt::{self, Formatter};
use std::time::Duration;

use super::Keyspace;
use crate::Result;
use crate::engine::{DATABASES, Entry, Millis, Scope};
use crate::types::double;
use crate::types::hash::Hash;
use crate::types::object::Object;
use crate::types::stream::{Stream, StreamId};
use crate::types::word::Word;

impl Keyspace {
    /// Every key of every database at one instant, as text for snapshot assertions. O(n log n) in
    /// keys and elements. It counts as a use of no key.
    ///
    /// Keys, hash fields and set members are in byte order. A word that is not plain ASCII is
    /// quoted, with `redis-cli`'s escapes. A deadline is shown as the time that is left, so use a
    /// [`ManualClock`](crate::ManualClock) if there are any, and [`set`](crate::ManualClock::set)
    /// it if there are generated stream IDs.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// let db = Keyspace::builder().clock(ManualClock::new()).build()?;
    /// db.hset("user:1", [("name", "Ann Berg"), ("city", "Oslo")])?;
    /// db.set_ex("code", 4711, Duration::from_secs(30))?;
    /// db.select(2)?.rpush("jobs", ["first", "second"])?;
    /// assert_eq!(
    ///     db.describe()?,
    ///     r#"[db 0]
    /// code (string) = 4711 (ttl 30s)
    /// user:1 (hash)
    ///   city = Oslo
    ///   name = "Ann Berg"
    /// [db 2]
    /// jobs (list)
    ///   first
    ///   second
    /// "#
    /// );
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "dump", alias = "snapshot")]
    pub fn describe(&self) -> Result<String> {
        let mut contents = self.engine.transact(Scope::Everything, |txn| {
            let databases = (0..DATABASES).map(|db| txn.entries(db).cloned().collect());
            Ok(Contents {
                databases: databases.collect(),
                now: txn.now(),
            })
        })?;
        for entries in &mut contents.databases {
            entries.sort_unstable_by(|a, b| a.key().cmp(b.key()));
        }
        Ok(contents.to_string())
    }
}

struct Contents {
    databases: Vec<Vec<Entry>>,
    now: Millis,
}

impl fmt::Display for Contents {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (db, entries) in self.databases.iter().enumerate() {
            if !entries.is_empty() {
                writeln!(f, "[db {db}]")?;
            }
            entries.iter().try_for_each(|entry| self.entry(f, entry))?;
        }
        Ok(())
    }
}

impl Contents {
    fn entry(&self, f: &mut Formatter<'_>, entry: &Entry) -> fmt::Result {
        write!(f, "{} ({})", Word(entry.key()), entry.kind().name())?;
        if let Some(text) = entry.text() {
            write!(f, " = {}", Word(text))?;
        }
        self.end_line(f, entry.deadline())?;
        let mut element = |element| writeln!(f, "  {}", Word(element));
        match entry.object() {
            None | Some(Object::Text(_)) => Ok(()),
            Some(Object::List(list)) => list.iter().try_for_each(&mut element),
            Some(Object::Set(set)) => sorted(set.iter()).try_for_each(&mut element),
            Some(Object::Hash(hash)) => self.fields(f, hash),
            Some(Object::SortedSet(set)) => set.iter().try_for_each(|(member, score)| {
                writeln!(f, "  {} = {}", Word(member), double::print(score))
            }),
            Some(Object::Stream(stream)) => entries_and_groups(f, stream),
        }
    }

    fn fields(&self, f: &mut Formatter<'_>, hash: &Hash) -> fmt::Result {
        for (field, value) in sorted(hash.iter()) {
            let deadline = hash.deadline(field);
            if deadline.is_none_or(|deadline| self.now <= deadline) {
                write!(f, "  {} = {}", Word(field), Word(value))?;
                self.end_line(f, deadline)?;
            }
        }
        Ok(())
    }

    fn end_line(&self, f: &mut Formatter<'_>, deadline: Option<Millis>) -> fmt::Result {
        match deadline.map(|deadline| Duration::from_millis(deadline.abs_diff(self.now))) {
            Some(Duration::ZERO) => writeln!(f, " (ttl 0s)"),
            Some(left) => writeln!(f, " (ttl {left:?})"),
            None => writeln!(f),
        }
    }
}

fn entries_and_groups(f: &mut Formatter<'_>, stream: &Stream) -> fmt::Result {
    let all = || StreamId::MIN..=StreamId::MAX;
    for (id, fields) in stream.entries.range(all()) {
        writeln!(f, "  {id}")?;
        for (field, value) in fields {
            writeln!(f, "    {} = {}", Word(field), Word(value))?;
        }
    }
    let last_id = stream.metadata.last_id;
    if stream.entries.last().is_none_or(|(id, _)| id != last_id) {
        writeln!(f, "  last ID {last_id}")?;
    }
    for (name, group) in stream.groups() {
        let position = group.progress.last_delivered;
        writeln!(f, "  group {} (last delivered {position})", Word(name))?;
        for (name, _) in group.consumers() {
            writeln!(f, "    consumer {}", Word(name))?;
        }
        for (id, pending) in group.pending_in(all(), None) {
            write!(f, "    pending {id}")?;
            if let Some(owner) = &pending.owner {
                write!(f, " for {}", Word(owner))?;
            }
            writeln!(f, " (deliveries {})", pending.deliveries)?;
        }
    }
    Ok(())
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
    let mut items: Vec<_> = items.collect();
    items.sort_unstable();
    items.into_iter()
}
