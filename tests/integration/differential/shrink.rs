//! Cuts a mismatch down to the steps and arguments that it needs.

use super::episode::{Episode, Mismatch, Outcome, Pair};
use super::screen;

/// Bounds the time spent on a mismatch that needs many elements.
const MAX_REPLAYS: usize = 1500;

pub fn shrink(pair: &mut Pair, mismatch: Mismatch) -> Mismatch {
    let mut shrinker = Shrinker {
        pair,
        smallest: mismatch,
        replays: 0,
    };
    shrinker.attempt(|episode| episode.protocol = 2);
    shrinker.attempt(|episode| {
        episode.connections = 1;
        episode
            .steps
            .iter_mut()
            .for_each(|step| step.connection = 0);
    });
    loop {
        let before = shrinker.words();
        shrinker.cut(|episode| Some(&mut episode.steps), 0);
        for index in 0..shrinker.smallest.episode.steps.len() {
            shrinker.cut(|episode| Some(&mut episode.steps.get_mut(index)?.argv), 2);
        }
        if shrinker.words() == before {
            return shrinker.smallest;
        }
    }
}

struct Shrinker<'a, 'b> {
    pair: &'a mut Pair<'b>,
    smallest: Mismatch,
    replays: usize,
}

impl Shrinker<'_, '_> {
    fn words(&self) -> usize {
        self.smallest
            .episode
            .steps
            .iter()
            .map(|step| step.argv.len())
            .sum()
    }

    /// Tries to remove ever shorter runs from a list, sparing its first `keep` items. The runs
    /// are powers of two, so that pairs of arguments stay together.
    fn cut<T>(&mut self, list: impl Fn(&mut Episode) -> Option<&mut Vec<T>>, keep: usize) {
        let len = |this: &mut Self| list(&mut this.smallest.episode).map_or(0, |list| list.len());
        let mut run = len(self).next_power_of_two() / 2;
        while run > 0 {
            let mut start = keep;
            while start + run <= len(self) {
                if !self.attempt(|episode| _ = list(episode).unwrap().drain(start..start + run)) {
                    start += run;
                }
            }
            run /= 2;
        }
    }

    /// Keeps the change if the same command still goes wrong, with the same kind of reply.
    fn attempt(&mut self, change: impl FnOnce(&mut Episode)) -> bool {
        if self.replays == MAX_REPLAYS {
            return false;
        }
        self.replays += 1;
        let mut episode = self.smallest.episode.clone();
        change(&mut episode);
        if !episode.steps.iter().all(screen::admits) {
            return false;
        }
        let symptom = |it: &Mismatch| (it.step().name(), it.expected_reply().starts_with(b"-"));
        match self.pair.replay(&episode) {
            Outcome::Mismatch(smaller) if symptom(&smaller) == symptom(&self.smallest) => {
                self.smallest = smaller;
                true
            }
            _ => false,
        }
    }
}
