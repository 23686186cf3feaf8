//! Reading a key with no lock, and leaving all that is unusual to a read that takes one.

use crate::Result;
use crate::engine::Engine;
use crate::engine::flags::Flag;
use crate::engine::store::{Address, Entry, Found, Key, Lane, Name, NeedsLock, Slot};
use crate::engine::thread::ThreadState;
use crate::engine::view::View;

impl Engine {
    /// [`read`](Self::read), which is faster if the key holds a short string or nothing.
    ///
    /// `read` must run no users' code, and is told nothing that only the policy knows.
    #[inline(always)]
    pub(crate) fn read_lock_free<R>(
        &self,
        key: &Key,
        read: impl FnOnce(View) -> Result<R>,
    ) -> Result<R> {
        match self.find(key.address, key.db, Name::Bytes(key.name)) {
            Some((thread, None)) if !self.publishes_misses() => {
                self.evictor.note_miss(thread, key.address.tag);
                return read(self.view_of(None, thread).counted());
            }
            Some((thread, Some(found))) => {
                if let Some(view) = self.unless_due(self.view_of(Some(&found), thread)) {
                    return read(view.counted());
                }
            }
            _ => {}
        }
        // In parts and through a place of its own, so that the paths above can stay in registers.
        let mut result = None;
        self.read_instead(key.address, key.db, key.name, read, &mut result);
        result.expect("it has been set")
    }

    /// Runs `read`, with no lock held, on a live entry, which may be past its deadline.
    ///
    /// `read` may use any keyspace. Its own lookups then take their locks.
    #[inline(always)]
    pub(in crate::engine) fn read_live<R>(
        &self,
        db: u8,
        name: Name,
        touch: bool,
        read: impl FnOnce(&Entry) -> R,
    ) -> Result<Option<R>> {
        let address = match name {
            Name::Bytes(name) => self.live_key(db, name).address,
            Name::Number(_) => self.address(name),
        };
        let unlocked = self.find(address, db, name);
        let counted;
        let entry = match &unlocked {
            Some((thread, found)) => {
                let view = self.view_of(found.as_ref(), thread);
                if touch {
                    self.use_live(view, address);
                }
                view.entry()
            }
            None => {
                counted = name.with_bytes(|name| self.share_live(address, db, name, touch))?;
                counted.as_ref()
            }
        };
        let Some(entry) = entry else {
            return Ok(None);
        };
        Ok(Some(read(entry)))
    }

    #[inline(always)]
    fn use_live(&self, view: View, address: Address) {
        view.touch();
        if !view.exists() {
            view.thread.live_misses.add(1);
            self.evictor.note_miss(view.thread, address.tag);
        }
    }

    /// The key as it is stored, unless the engine or the thread is in an unusual state.
    #[inline(always)]
    fn find(
        &self,
        address: Address,
        db: u8,
        name: Name,
    ) -> Option<(&ThreadState, Option<Found<'_>>)> {
        let thread = self.budget.threads.mine_unless_ending()?;
        if thread.has_entered() || self.flags.is_either(Flag::Closed, Flag::CustomPolicy) {
            return None;
        }
        let shard = self.shards.lock_free(address.shard);
        match shard.find(address.tag, db, name, &thread.hazards) {
            Ok(found) => return Some((thread, found)),
            Err(NeedsLock::Private) => self.make_public(address, db),
            Err(NeedsLock::Otherwise) => {}
        }
        None
    }

    #[inline(always)]
    fn view_of<'a>(&'a self, found: Option<&'a Found>, thread: &'a ThreadState) -> View<'a> {
        View {
            engine: self,
            slot: found.map(Found::slot),
            policy: None,
            thread,
            now: None,
            found,
        }
    }

    /// The key, unless it has to be expired.
    #[inline(always)]
    fn unless_due<'a>(&self, mut view: View<'a>) -> Option<View<'a>> {
        if let Some(deadline) = view.deadline()
            && !self.is_distant(deadline)
        {
            // A user's clock is users' code.
            let now = self.clock.custom.is_none().then(|| self.now());
            view.now = Some(now.filter(|&now| now <= deadline)?);
        }
        Some(view)
    }

    #[cold]
    #[inline(never)]
    fn read_instead<R>(
        &self,
        address: Address,
        db: u8,
        name: &[u8],
        read: impl FnOnce(View) -> Result<R>,
        result: &mut Option<Result<R>>,
    ) {
        *result = Some(self.read(&Key { address, db, name }, read));
    }

    /// Lets the next reads of a key that has been written over in place go without the lock.
    #[cold]
    fn make_public(&self, address: Address, db: u8) {
        if let Ok(_entered) = self.enter()
            && let Some(mut shard) = self.shards.get(address.shard).try_write()
        {
            let database = shard.databases.get_or_create(db);
            for lane in Lane::BOTH {
                let table = database.table_mut(lane);
                while let Some((index, _)) = table.find(address.tag, Slot::is_private) {
                    table.make_public(index);
                }
            }
        }
    }

    /// Counts a live entry under its shard's lock.
    #[cold]
    #[inline(never)]
    fn share_live(
        &self,
        address: Address,
        db: u8,
        name: &[u8],
        touch: bool,
    ) -> Result<Option<Entry>> {
        let key = Key { address, db, name };
        let thread = self.enter()?;
        let shard = self.shards.get(key.address.shard).read();
        let view = View {
            engine: self,
            slot: (shard.databases.get(key.db)).and_then(|it| Some(it.find(&key)?.1.as_ref())),
            policy: Some(&shard.policy),
            thread: &thread,
            now: None,
            found: None,
        };
        if touch {
            self.use_live(view, address);
        }
        Ok(view.entry().cloned())
    }
}
