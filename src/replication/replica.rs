//! The replica's end of its conversations with a primary.

use std::fmt;
use std::net::SocketAddr;

use super::message::{Request, parse_position};
use super::wire::{Receiver, Sender, out_of_place};
use crate::engine::{Engine, Link, Position, random_id};
use crate::persist::frame::Kind;
use crate::persist::{codec, snapshot};
use crate::{Error, Keyspace, Result};

/// Makes a keyspace follow another, from the bytes of that one's [`Feed`](crate::replication::Feed).
///
/// For each new connection, send what [`connect`](Self::connect) returns. Then pass what arrives to
/// [`receive`](Self::receive), and send what that returns. [`follow`](Self::follow) does all of it
/// over a stream. The keyspace stays a replica until it is [promoted](Keyspace::promote), even if
/// this is dropped.
///
/// ```
/// use larder::replication::{Feed, Replica};
/// use larder::{Error, prelude::*};
///
/// let (primary, copy) = (Keyspace::new(), Keyspace::new());
/// let mut replica = Replica::new(&copy)?;
/// for visit in 1..=2 {
///     primary.incr("visits")?;
///     let feed = Feed::new(&primary);
///     feed.receive(&replica.connect()?)?;
///     while let Some(bytes) = feed.try_next()? {
///         replica.receive(&bytes)?;
///     }
///     assert_eq!(copy.get_as("visits")?, Some(visit));
/// }
/// assert_eq!(primary.replication().partial_syncs, 1);
/// assert_eq!(copy.incr("visits"), Err(Error::ReadOnly));
/// # Ok::<(), larder::Error>(())
/// ```
pub struct Replica {
    db: Keyspace,
    term: u64,
    address: Option<SocketAddr>,
    conversation: Option<Conversation>,
}

struct Conversation {
    sender: Sender,
    receiver: Receiver,
    stage: Stage,
}

enum Stage {
    Asked,
    /// The snapshot so far, still compressed.
    Syncing(Position, Vec<u8>),
    Following,
}

impl Replica {
    /// Makes `db` a replica. It keeps its data until a full sync replaces it, and refuses writes.
    ///
    /// Calls that are blocked on a primary end with [`Demoted`](Error::Demoted), and an earlier
    /// `Replica` of the keyspace fails from now on.
    pub fn new(db: &Keyspace) -> Result<Self> {
        Ok(Self {
            term: db.engine().become_replica(&codec::ENCODING)?,
            db: db.clone(),
            address: None,
            conversation: None,
        })
    }

    /// Sets the addresses that `ROLE` and `INFO` show: here the primary's, and there this
    /// replica's. Nothing connects to them.
    ///
    /// ```
    /// # use larder::replication::Replica;
    /// # use larder::Keyspace;
    /// let (primary, own) = ("10.0.0.1:6379".parse()?, "10.0.0.2:6379".parse()?);
    /// let replica = Replica::new(&Keyspace::new())?.with_addresses(primary, own);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn with_addresses(mut self, primary: SocketAddr, own: SocketAddr) -> Self {
        self.db.engine().set_primary_address(self.term, primary);
        self.address = Some(own);
        self
    }

    /// Whether the keyspace is open, has not been promoted, and has no newer `Replica`. A loop
    /// that reconnects ends when this is false.
    pub fn is_following(&self) -> bool {
        self.db.engine().is_in_term(self.term)
    }

    /// Begins a conversation in place of any earlier one, and returns the request to send to a new
    /// [`Feed`](crate::replication::Feed).
    ///
    /// # Errors
    ///
    /// [`NotFollowing`](Error::NotFollowing) after a promotion or a newer `Replica`.
    /// [`WritesSuspended`](Error::WritesSuspended) until a log that has failed is mended, since
    /// the request acknowledges all that has been applied.
    pub fn connect(&mut self) -> Result<Vec<u8>> {
        self.disconnect();
        self.db.engine().check_can_follow()?;
        let request = Request {
            salt: random_id() as u64,
            position: self.db.engine().set_link(self.term, Link::Connecting)?,
            address: self.address,
        };
        let conversation = self.conversation.insert(Conversation {
            sender: Sender::default(),
            receiver: Receiver::new(request.salt, u64::MAX),
            stage: Stage::Asked,
        });
        Ok((conversation.sender).frame(Kind::Request, &request.to_bytes()))
    }

    /// Takes the feed's next bytes, however they are split, and applies the transactions that are
    /// complete. Returns the acknowledgement to send back, which may be empty.
    ///
    /// # Errors
    ///
    /// [`LinkBroken`](Error::LinkBroken) if the bytes are damaged; none of those have been applied.
    /// Any error ends the conversation.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<Vec<u8>> {
        let (engine, term, mut has_frame) = (self.db.engine(), self.term, false);
        let Some(mut conversation) = self.conversation.take() else {
            engine.set_link(term, Link::Down)?;
            return Err(Error::link("the replica has to connect first"));
        };
        // With a log, all the frames share one write and one sync.
        let received = self.db.batch(|_| {
            engine.check_can_follow()?;
            conversation.receiver.receive(bytes, |kind, payload| {
                has_frame = true;
                conversation.stage.take(engine, term, kind, payload)
            })
        });
        received.inspect_err(|_| _ = engine.set_link(term, Link::Down))?;
        let mut answer = Vec::new();
        if has_frame && matches!(conversation.stage, Stage::Following) {
            // After a promotion, the offset would be that of another history.
            let position = engine.set_link(term, Link::Up)?;
            let offset = position.map_or(0, |it| it.offset).to_le_bytes();
            answer = conversation.sender.frame(Kind::Acknowledgement, &offset);
        }
        self.conversation = Some(conversation);
        Ok(answer)
    }

    /// Notes that the connection has ended, and drops what has arrived of a snapshot.
    pub fn disconnect(&mut self) {
        self.conversation = None;
        let _ = self.db.engine().set_link(self.term, Link::Down);
    }
}

impl Stage {
    fn take(&mut self, engine: &Engine, term: u64, kind: Kind, mut payload: &[u8]) -> Result<()> {
        match (&mut *self, kind) {
            (Self::Asked, Kind::PartialSync) => {
                engine.resume_at(term, parse_position(&mut payload)?)?;
                *self = Self::Following;
            }
            (Self::Asked, Kind::FullSync) => {
                engine.set_link(term, Link::Syncing)?;
                *self = Self::Syncing(parse_position(&mut payload)?, Vec::new());
            }
            (Self::Syncing(_, bytes), Kind::Block) => bytes.extend_from_slice(payload),
            (Self::Syncing(position, bytes), Kind::End) => {
                bytes.extend_from_slice(payload);
                let (position, data) = (*position, snapshot::stage(engine, &bytes[..]));
                *self = Self::Following;
                engine.replace_all(term, &data.map_err(Error::link)?, position)?;
            }
            (Self::Following, Kind::Record) if payload.is_empty() => {}
            (Self::Following, Kind::Record) => {
                let runs = codec::decode_runs(payload, engine.collection_seed());
                engine.follow(term, &runs.map_err(Error::link), payload)?;
            }
            _ => return Err(out_of_place(kind)),
        }
        Ok(())
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.disconnect();
    }
}

impl fmt::Debug for Replica {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replica")
            .field("role", &self.db.replication().role)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replication::Feed;

    #[test]
    fn an_unreadable_record_with_a_good_checksum_leads_to_a_full_sync() -> Result<()> {
        let (primary, copy) = (Keyspace::new(), Keyspace::new());
        let mut replica = Replica::new(&copy)?;
        for full_syncs in 1..=2 {
            let feed = Feed::new(&primary);
            feed.receive(&replica.connect()?)?;
            while let Some(bytes) = feed.try_next()? {
                replica.receive(&bytes)?;
            }
            assert_eq!(primary.replication().full_syncs, full_syncs);
            let taken = Stage::Following.take(copy.engine(), replica.term, Kind::Record, &[0xff]);
            assert!(matches!(taken, Err(Error::LinkBroken(_))));
        }
        Ok(())
    }
}
