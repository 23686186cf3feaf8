//! Reading a key with no lock, and leaving all that is unusual to a read that takes one.

use crate::Result;
use crate::engine::Engine;
use crate::engine::flags::Flag;
use crate::engine::store::{Entry, Found, Key, Lane, NeedsLock, Search, Slot, drop_live_values};
use crate::engine::view::View;
use crate::sync::OnDrop;

impl Engine {
    /// [`read`](Self::read), which is faster if the key holds a short string or nothing.
    ///
    /// `read` must be brief, and run no users' code.
    #[inline(always)]
    pub(crate) fn read_lock_free<R>(
        &self,
        key: &Key,
        read: impl FnOnce(View) -> Result<R>,
    ) -> Result<R> {
        let mut obstacle = NeedsLock::Busy;
        if let Some(search) = Search::begin(*key) {
            match self.shards.get(key.address.shard).find(&search) {
                Ok(found) => {
                    if let Some(view) = self.view_of(found.as_ref())
                        && let Some(view) = self.unless_due(view)
                    {
                        return read(view.counted());
                    }
                }
                Err(reason) => obstacle = reason,
            }
        }
        self.read_instead(*key, obstacle, read)
    }

    /// Runs `read`, with no lock held, on a live entry, which may be past its deadline.
    #[inline(always)]
    pub(in crate::engine) fn read_live<R>(
        &self,
        key: &Key,
        touch: bool,
        read: impl FnOnce(&Entry) -> R,
    ) -> Result<Option<R>> {
        let _afterwards = OnDrop(drop_live_values);
        let (held, counted);
        let entry = if let Some(search) = Search::begin(*key)
            && let Ok(found) = self.shards.get(key.address.shard).find(&search)
            && let Some(view) = self.view_of(found.as_ref())
            && let Some(hold) = found.as_ref().map_or(Some(None), |it| it.hold().map(Some))
        {
            if touch {
                view.touch();
            }
            held = hold;
            held.as_ref().map(|it| it.entry())
        } else {
            counted = self.share_live(*key, touch)?;
            counted.as_ref()
        };
        Ok(entry.map(read))
    }

    /// The key as it is stored, unless the engine or the thread is in an unusual state.
    #[inline(always)]
    fn view_of<'a>(&'a self, found: Option<&'a Found>) -> Option<View<'a>> {
        let thread = self.budget.threads.mine_unless_ending()?;
        let is_usual = !thread.has_entered() && !self.flags.is(Flag::Closed);
        Some(View {
            engine: self,
            slot: found.map(Found::slot),
            policy: self.evictor.lock_free_policy().filter(|_| is_usual)?,
            thread,
            now: None,
            found,
        })
    }

    /// The key, unless it has to be expired, or its absence published.
    #[inline(always)]
    fn unless_due<'a>(&self, mut view: View<'a>) -> Option<View<'a>> {
        match view.entry().map(Entry::deadline) {
            None if self.publishes_misses() => return None,
            Some(Some(deadline)) if !self.is_distant(deadline) => {
                // A user's clock is users' code.
                let now = self.clock.custom.is_none().then(|| self.now());
                view.now = Some(now.filter(|&now| now <= deadline)?);
            }
            _ => {}
        }
        Some(view)
    }

    #[cold]
    #[inline(never)]
    fn read_instead<R>(
        &self,
        key: Key,
        obstacle: NeedsLock,
        read: impl FnOnce(View) -> Result<R>,
    ) -> Result<R> {
        if obstacle == NeedsLock::Private {
            self.make_public(&key);
        }
        self.read(&key, read)
    }

    /// Lets the next reads of a key that has been written over in place go without the lock.
    fn make_public(&self, key: &Key) {
        if let Ok(_entered) = self.enter()
            && let Some(mut shard) = self.shards.get(key.address.shard).try_write()
        {
            let database = shard.databases.get_or_create(key.db);
            for lane in Lane::BOTH {
                let table = database.table_mut(lane);
                while let Some((index, _)) = table.find(key.address.tag, Slot::is_private) {
                    table.make_public(index);
                }
            }
        }
    }

    /// Counts a live entry under its shard's lock.
    #[cold]
    #[inline(never)]
    fn share_live(&self, key: Key, touch: bool) -> Result<Option<Entry>> {
        let thread = self.enter()?;
        let shard = self.shards.get(key.address.shard).read();
        let view = View {
            engine: self,
            slot: (shard.databases.get(key.db)).and_then(|it| Some(it.find(&key)?.1)),
            policy: &shard.policy,
            thread: &thread,
            now: None,
            found: None,
        };
        if touch {
            view.touch();
        }
        Ok(view.entry().cloned())
    }
}
