//! A second level whose parts are keyspaces, and whose network the test controls.

use std::sync::Mutex;

use larder::Error;
use larder::cache::{Change, Observer, Record, SecondLevel};

use super::*;

type Hook = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Flaky {
    /// Keys that end in `1` are in the second.
    pub parts: [Keyspace; 2],
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    is_down: [bool; 2],
    is_mute: bool,
    observer: Option<Arc<dyn Observer>>,
    after_fetch: Option<Hook>,
    before_apply: Option<Hook>,
}

impl Flaky {
    /// Another process's way to the same parts.
    pub fn sibling(&self) -> Arc<Self> {
        Arc::new(Self {
            parts: self.parts.clone(),
            state: Arc::default(),
        })
    }

    /// Makes calls fail and reports go missing, or ends that, without telling the cache.
    pub fn set_down(&self, part: usize, is_down: bool) {
        self.state.lock().unwrap().is_down[part] = is_down;
    }

    /// From now on, reports are too late to matter.
    pub fn mute(&self) {
        self.state.lock().unwrap().is_mute = true;
    }

    pub fn lose(&self, part: usize) {
        self.set_down(part, true);
        self.observer().link_lost(part);
    }

    pub fn regain(&self, part: usize) {
        self.set_down(part, false);
        self.observer().link_back(part);
    }

    /// Runs `hook` while the reply of the next fetch is on its way.
    pub fn after_fetch(&self, hook: impl FnOnce() + Send + 'static) {
        self.state.lock().unwrap().after_fetch = Some(Box::new(hook));
    }

    /// Runs `hook` while the next changes are on their way.
    pub fn before_apply(&self, hook: impl FnOnce() + Send + 'static) {
        self.state.lock().unwrap().before_apply = Some(Box::new(hook));
    }

    fn observer(&self) -> Arc<dyn Observer> {
        self.state.lock().unwrap().observer.clone().unwrap()
    }

    fn reach(&self, part: usize) -> Result<&Keyspace> {
        match self.state.lock().unwrap().is_down[part] {
            true => Err(Error::SecondLevel("unreachable".into())),
            false => Ok(&self.parts[part]),
        }
    }

    fn run(&self, which: fn(&mut State) -> &mut Option<Hook>) {
        let hook = which(&mut self.state.lock().unwrap()).take();
        hook.into_iter().for_each(|hook| hook());
    }
}

impl SecondLevel for Flaky {
    fn parts(&self) -> usize {
        2
    }

    fn part_of(&self, key: &[u8]) -> usize {
        key.ends_with(b"1").into()
    }

    fn fetch(&self, keys: &[&[u8]], lease: Option<&Record>) -> Result<Vec<Option<Record>>> {
        let records = self.reach(self.part_of(keys[0]))?.fetch(keys, lease);
        self.run(|state| &mut state.after_fetch);
        records
    }

    fn apply(&self, changes: &[Change]) -> Result<Vec<bool>> {
        self.run(|state| &mut state.before_apply);
        self.reach(self.part_of(changes[0].key))?.apply(changes)
    }

    fn clear(&self, part: usize, prefix: &[u8]) -> Result<()> {
        self.reach(part)?.clear(0, prefix)
    }

    fn subscribe(
        &self,
        prefix: &[u8],
        observer: Arc<dyn Observer>,
    ) -> Result<Box<dyn Send + Sync>> {
        self.state.lock().unwrap().observer = Some(observer);
        let relay = |part| Arc::new(Relay(part, self.state.clone()));
        let subscribe =
            |part: usize| SecondLevel::subscribe(&self.parts[part], prefix, relay(part));
        Ok(Box::new([subscribe(0)?, subscribe(1)?]))
    }
}

struct Relay(usize, Arc<Mutex<State>>);

impl Relay {
    fn pass(&self, report: impl FnOnce(&dyn Observer)) {
        let state = self.1.lock().unwrap();
        let is_heard = !state.is_down[self.0] && !state.is_mute;
        let observer = state.observer.clone().filter(|_| is_heard);
        drop(state);
        observer.inspect(|observer| report(&**observer));
    }
}

impl Observer for Relay {
    fn changed(&self, key: &[u8]) {
        self.pass(|it| it.changed(key));
    }

    fn all_changed(&self, _: usize) {
        self.pass(|it| it.all_changed(self.0));
    }

    fn link_lost(&self, _: usize) {
        self.pass(|it| it.link_lost(self.0));
    }

    fn link_back(&self, _: usize) {
        self.pass(|it| it.link_back(self.0));
    }
}

/// Two processes' caches, the link of the first, and the first's clock.
pub struct Site {
    pub here: Cache<u32>,
    pub there: Cache<u32>,
    pub link: Arc<Flaky>,
    pub clock: ManualClock,
}

pub fn site(configure: impl FnOnce(CacheBuilder<u32>) -> CacheBuilder<u32>) -> Result<Site> {
    let link = Arc::new(Flaky::default());
    let (here, clock) = built(|it| configure(it.second_level(link.clone())))?;
    let (there, _) = built(|it| it.second_level(link.sibling()))?;
    Ok(Site {
        here,
        there,
        link,
        clock,
    })
}
