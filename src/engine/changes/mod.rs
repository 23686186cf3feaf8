//! What a transaction changed, and who hears of it: the sink, trackers, watches and the listener.

mod effect;
mod interest;
mod record;
mod removal;
mod sink;
mod tracking;
mod watch;

pub(crate) use effect::{Change, Effect};
pub(super) use interest::Interests;
pub(super) use record::Bookmark;
pub(crate) use record::{Encoding, Record};
pub(crate) use removal::Listener;
pub(super) use removal::Unannounced;
pub use removal::{Removal, RemovalCause};
pub(super) use sink::Deferral;
pub(crate) use sink::{EffectSink, Ticket};
pub(crate) use tracking::Tracker;
pub(super) use tracking::Trackers;
pub(crate) use watch::Watch;
