//! The test server's thread, which serves all connections in rounds.
//!
//! A round first reads every socket that has bytes, in the order in which they became ready, until
//! the system reports no other or one a second time. Only then does it run requests and write
//! replies, first for the peers that were woken. So whatever arrived before a request is run before
//! anything that a client sends on seeing its reply.
//!
//! A script that runs long calls back into the loop, which then serves the other connections from
//! within it, as Redis does. That is why a peer is taken out of the state while it is served.

use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind};
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::{Wake, Waker};
use std::time::Duration;

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};

use super::peer::{HandOver, Peer, Served};
use crate::Keyspace;
use crate::command::{Responder, SocketInfo};
use crate::sync::{Arc, AtomicBool, Background, Mutex, Ordering::Relaxed, Weak, contain_panic};

const LISTENER: Token = Token(0);
const WAKE_UP: Token = Token(1);

const BACKLOG: i32 = 4096;
const READ_SIZE: usize = 64 << 10;

/// How soon to accept again when that has failed, as it does for lack of file descriptors.
const ACCEPT_RETRY: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) db: Keyspace,
    pub(super) has_password: bool,
    pub(super) hand_over: Option<HandOver>,
}

/// A running server. Dropping this waits until its sockets are closed.
pub(super) struct ServerThread {
    signals: Arc<Signals>,
    thread: Background,
}

impl ServerThread {
    pub(super) fn start(socket: socket2::Socket, settings: Settings) -> io::Result<Self> {
        socket.listen(BACKLOG)?;
        socket.set_nonblocking(true)?;
        let (mut listener, poll) = (TcpListener::from_std(socket.into()), Poll::new()?);
        (poll.registry()).register(&mut listener, LISTENER, Interest::READABLE)?;
        let signals = Arc::new(Signals {
            waker: mio::Waker::new(poll.registry(), WAKE_UP)?,
            woken: Mutex::default(),
            is_stopped: false.into(),
        });
        let event_loop = Arc::new_cyclic(|me| {
            EventLoop(Mutex::new(State {
                me: me.clone(),
                settings,
                signals: signals.clone(),
                poll,
                listener,
                must_accept: false,
                peers: HashMap::new(),
                last_token: WAKE_UP.0,
                round: 0,
                is_round_full: false,
                unread: Vec::new(),
                ready: VecDeque::new(),
                buffer: vec![0; READ_SIZE],
            }))
        });
        let thread = Background::default();
        thread.start("larder-server", move || event_loop.run())?;
        Ok(Self { signals, thread })
    }
}

impl Drop for ServerThread {
    fn drop(&mut self) {
        self.signals.is_stopped.store(true, Relaxed);
        self.signals.wake();
        self.thread.join();
    }
}

/// How other threads reach the loop.
struct Signals {
    waker: mio::Waker,
    /// The peers that have something to do without new input.
    woken: Mutex<Vec<Token>>,
    is_stopped: AtomicBool,
}

impl Signals {
    fn wake(&self) {
        self.waker.wake().expect("the poll can be woken");
    }
}

struct PeerWaker(Token, Arc<Signals>);

impl Wake for PeerWaker {
    fn wake(self: Arc<Self>) {
        let Self(token, signals) = &*self;
        let mut woken = signals.woken.lock();
        woken.push(*token);
        if woken.len() == 1 {
            signals.wake();
        }
    }
}

/// Only the server's thread locks it.
struct EventLoop(Mutex<State>);

impl EventLoop {
    fn run(&self) {
        let mut events = Events::with_capacity(256);
        while self.0.lock().gather(&mut events, true) {
            while let Some((token, peer)) = self.take_ready() {
                self.serve(token, peer);
            }
        }
    }

    /// Serves the peers that can be while a script of another is busy, and returns whether the
    /// server has been stopped. Their commands are refused or take no shard's lock.
    fn serve_while_busy(&self) -> bool {
        let is_running = (self.0.lock()).gather(&mut Events::with_capacity(64), false);
        let mut postponed = Vec::new();
        while let Some((token, peer)) = self.take_ready() {
            match peer.responder.is_in_command() {
                true => postponed.push((token, peer)),
                false => self.serve(token, peer),
            }
        }
        let state = &mut *self.0.lock();
        for (token, peer) in postponed {
            state.put_back(token, peer, true);
        }
        !is_running
    }

    /// The next peer to serve. One that is being served already stays marked as ready.
    fn take_ready(&self) -> Option<(Token, Box<Peer>)> {
        let state = &mut *self.0.lock();
        while let Some(token) = state.ready.pop_front() {
            if let Some(slot) = state.peers.get_mut(&token)
                && let Some(peer) = slot.peer.take()
            {
                slot.is_ready = false;
                return Some((token, peer));
            }
        }
        None
    }

    fn serve(&self, token: Token, mut peer: Box<Peer>) {
        // A panic of the user's clock, policy or listener costs one connection, as an I/O error does.
        let served = catch_unwind(AssertUnwindSafe(|| peer.serve()));
        let mut state = self.0.lock();
        match served {
            Ok(Ok(Served::Waits)) => state.put_back(token, peer, false),
            Ok(Ok(Served::Yields)) => {
                state.put_back(token, peer, false);
                Arc::new(PeerWaker(token, state.signals.clone())).wake();
            }
            _ => _ = state.peers.remove(&token),
        }
    }
}

struct State {
    me: Weak<EventLoop>,
    settings: Settings,
    signals: Arc<Signals>,
    poll: Poll,
    listener: TcpListener,
    must_accept: bool,
    peers: HashMap<Token, Slot>,
    last_token: usize,
    round: u64,
    /// A peer has sent more after it was read. What arrives later must not overtake that.
    is_round_full: bool,
    /// The peers with bytes that have to wait for the next round, in order.
    unread: Vec<Token>,
    /// The peers to serve in this round, in order.
    ready: VecDeque<Token>,
    buffer: Vec<u8>,
}

struct Slot {
    /// `None` while it is being served.
    peer: Option<Box<Peer>>,
    /// The last round in which it was read.
    read_in: u64,
    is_ready: bool,
}

impl State {
    /// Begins a round: accepts and reads all that has arrived. Returns false once the server is stopped.
    fn gather(&mut self, events: &mut Events, may_wait: bool) -> bool {
        (self.round, self.is_round_full) = (self.round + 1, false);
        for token in mem::take(&mut self.unread) {
            self.read(token);
        }
        let has_work = !(self.ready.is_empty() && self.unread.is_empty());
        let mut timeout = match may_wait && !has_work {
            true => self.must_accept.then_some(ACCEPT_RETRY),
            false => Some(Duration::ZERO),
        };
        let mut has_read = true;
        while has_read && !self.signals.is_stopped.load(Relaxed) {
            match self.poll.poll(events, timeout) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                polled => polled.expect("the sockets can be polled"),
            }
            (has_read, timeout) = (self.must_accept && self.accept(), Some(Duration::ZERO));
            has_read |= events.iter().count() == events.capacity();
            for event in &*events {
                match event.token() {
                    WAKE_UP => {}
                    LISTENER => has_read |= self.accept(),
                    token if event.is_readable() || event.is_read_closed() || event.is_error() => {
                        has_read |= self.read(token);
                    }
                    token => self.mark_ready(token),
                }
            }
        }
        // What a woken peer has to do is older than anything that has just been read.
        let mut just_read = mem::take(&mut self.ready);
        let woken = mem::take(&mut *self.signals.woken.lock());
        woken.into_iter().for_each(|token| self.mark_ready(token));
        self.ready.append(&mut just_read);
        !self.signals.is_stopped.load(Relaxed)
    }

    /// Accepts and reads the connections that wait, and returns whether there were any.
    fn accept(&mut self) -> bool {
        let before = self.last_token;
        loop {
            match self.listener.accept() {
                // It fails if the client has gone again, or the user's clock panics.
                Ok((stream, _)) => contain_panic(|| _ = self.add(stream)),
                Err(error) => {
                    self.must_accept = error.kind() != ErrorKind::WouldBlock;
                    return self.last_token != before;
                }
            }
        }
    }

    fn add(&mut self, mut stream: TcpStream) -> io::Result<()> {
        self.last_token += 1;
        let token = Token(self.last_token);
        stream.set_nodelay(true)?;
        let interests = Interest::READABLE | Interest::WRITABLE;
        (self.poll.registry()).register(&mut stream, token, interests)?;
        let connection = self.settings.db.connect_over(Some(SocketInfo {
            peer: stream.peer_addr()?,
            local: stream.local_addr()?,
            has_password: self.settings.has_password,
        }));
        let waker = Waker::from(Arc::new(PeerWaker(token, self.signals.clone())));
        let (mut responder, me) = (Responder::new(connection, waker.clone()), self.me.clone());
        responder.while_busy(Arc::new(move || {
            me.upgrade().is_none_or(|it| it.serve_while_busy())
        }));
        let slot = Slot {
            peer: Some(Box::new(Peer::new(stream, responder, waker))),
            read_in: 0,
            is_ready: false,
        };
        self.peers.insert(token, slot);
        self.read(token);
        Ok(())
    }

    /// Reads a peer's socket, unless that has to wait for the next round. Returns whether it did.
    fn read(&mut self, token: Token) -> bool {
        let Some(slot) = self.peers.get_mut(&token) else {
            return false;
        };
        self.is_round_full |= slot.read_in == self.round;
        let Some(peer) = (slot.peer.as_mut()).filter(|_| !self.is_round_full) else {
            if !self.unread.contains(&token) {
                self.unread.push(token);
            }
            return false;
        };
        let hand_over = self.settings.hand_over.as_ref();
        match hand_over.map_or(Some(false), |other| peer.is_for(other, &mut self.buffer)) {
            None => return false,
            Some(true) => _ = self.hand_over(token),
            Some(false) => {
                slot.read_in = self.round;
                if peer.read(&mut self.buffer) {
                    self.unread.push(token);
                }
                self.mark_ready(token);
            }
        }
        true
    }

    fn hand_over(&mut self, token: Token) -> io::Result<()> {
        let peer = self.peers.remove(&token).and_then(|slot| slot.peer);
        if let Some((mut peer, other)) = peer.zip(self.settings.hand_over.as_ref()) {
            self.poll.registry().deregister(&mut peer.stream)?;
            let stream = std::net::TcpStream::from(peer.stream);
            stream.set_nonblocking(false)?;
            contain_panic(|| (other.take)(stream));
        }
        Ok(())
    }

    fn mark_ready(&mut self, token: Token) {
        if let Some(slot) = self.peers.get_mut(&token)
            && !mem::replace(&mut slot.is_ready, true)
        {
            self.ready.push_back(token);
        }
    }

    fn put_back(&mut self, token: Token, peer: Box<Peer>, is_ready: bool) {
        let slot = self.peers.get_mut(&token).expect("it kept its place");
        slot.peer = Some(peer);
        if mem::take(&mut slot.is_ready) || is_ready {
            self.mark_ready(token);
        }
    }
}
