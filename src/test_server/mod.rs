//! A keyspace behind a loopback port, for tests whose clients open their own sockets.

mod event_loop;
mod peer;

use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::{fmt, io};

use socket2::{Domain, Socket, Type};

use crate::Keyspace;
use crate::command::ServerPassword;
use crate::sync::{Arc, entropy};
use event_loop::{ServerThread, Settings};

/// Serves a keyspace on a port of 127.0.0.1, so that a test can use any Redis client.
///
/// Needs the feature `test-server`.
///
/// One thread of its own serves all connections, in the order in which their bytes arrive. The
/// keyspace's clock, [faults](Keyspace::inject) and [record](Keyspace::record_commands) work through
/// it. Dropping the server closes the port and every connection.
///
/// ```
/// use larder::prelude::*;
/// use larder::testing::Server;
///
/// let db = Keyspace::new();
/// let server = Server::start(&db)?;
/// let mut connection = redis::Client::open(server.url())?.get_connection()?;
/// redis::cmd("SET").arg("greeting").arg("hello").exec(&mut connection)?;
/// assert_eq!(db.get("greeting")?.unwrap(), "hello");
/// # anyhow::Ok(())
/// ```
#[must_use = "the server stops when this is dropped"]
pub struct Server {
    // The connections close before the password is withdrawn.
    thread: Option<ServerThread>,
    _password: Option<ServerPassword>,
    /// Bound while the server is stopped, so that no other test is given its port.
    reservation: Option<Socket>,
    settings: Settings,
    address: SocketAddr,
    credentials: Option<Credentials>,
}

#[derive(Clone)]
struct Credentials {
    /// `None` for the default user.
    user: Option<String>,
    password: String,
}

impl Server {
    /// Starts a server on a free port. Its [URL](Self::url) has a random password, which keeps the
    /// machine's other users out. [`Keyspace::connect`] does not need it.
    ///
    /// # Errors
    ///
    /// If the system has no socket or thread to give.
    pub fn start(db: &Keyspace) -> io::Result<Self> {
        Self::builder().start(db)
    }

    /// Chooses the port and the password.
    ///
    /// ```
    /// # use larder::{Keyspace, testing::Server};
    /// let server = Server::builder().user("app", "s3cret").start(&Keyspace::new())?;
    /// assert_eq!(server.url(), format!("redis://app:s3cret@{}", server.address()));
    /// # std::io::Result::Ok(())
    /// ```
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    /// `redis://:PASSWORD@127.0.0.1:PORT`, with the user if there is one, and without the password
    /// if there is none.
    pub fn url(&self) -> String {
        let Some(Credentials { user, password }) = &self.credentials else {
            return format!("redis://{}", self.address);
        };
        let user = percent_encode(user.as_deref().unwrap_or_default());
        let password = percent_encode(password);
        format!("redis://{user}:{password}@{}", self.address)
    }

    /// Where it listens, for a client that takes no URL.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The port of the [address](Self::address).
    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// The password of the [URL](Self::url).
    pub fn password(&self) -> Option<&str> {
        Some(&self.credentials.as_ref()?.password)
    }

    /// Closes every connection, and refuses new ones until [`restart`](Self::restart). The data stays.
    ///
    /// ```
    /// # use larder::{Keyspace, testing::Server};
    /// let mut server = Server::start(&Keyspace::new())?;
    /// let client = redis::Client::open(server.url())?;
    /// server.stop();
    /// assert!(client.get_connection().is_err());
    /// server.restart()?;
    /// assert!(client.get_connection().is_ok());
    /// # anyhow::Ok(())
    /// ```
    pub fn stop(&mut self) {
        if self.thread.take().is_some() {
            self.reservation = bind(self.address).ok();
        }
    }

    /// Stops the server if it is running, and starts it again on the same port, with the same URL.
    ///
    /// # Errors
    ///
    /// If another socket has taken the port, or the system has no socket or thread to give.
    pub fn restart(&mut self) -> io::Result<()> {
        self.stop();
        let socket = (self.reservation.take()).map_or_else(|| bind(self.address), Ok)?;
        self.thread = Some(ServerThread::start(socket, self.settings.clone())?);
        Ok(())
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("address", &self.address)
            .field("running", &self.thread.is_some())
            .finish_non_exhaustive()
    }
}

/// The settings of a [`Server`], from [`Server::builder`].
///
/// Needs the feature `test-server`.
#[derive(Clone)]
#[must_use = "a builder does nothing until it is started"]
pub struct ServerBuilder {
    port: u16,
    credentials: Option<Credentials>,
    hand_over: Option<peer::HandOver>,
}

impl Default for ServerBuilder {
    fn default() -> Self {
        let unguarded = Self {
            port: 0,
            credentials: None,
            hand_over: None,
        };
        unguarded.password(random_password())
    }
}

impl ServerBuilder {
    /// Listens on this port, instead of a free one.
    pub fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// Asks for no password, so any process on the machine can connect.
    pub fn no_password(mut self) -> Self {
        self.credentials = None;
        self
    }

    /// Asks for this password, instead of a random one. An empty one is none.
    pub fn password(mut self, password: impl Into<String>) -> Self {
        let password = Some(password.into()).filter(|it| !it.is_empty());
        self.credentials = password.map(|password| Credentials {
            user: None,
            password,
        });
        self
    }

    /// Asks for this user and password. The keyspace gets such a user with all rights, as from
    /// `ACL SETUSER`.
    pub fn user(mut self, name: impl Into<String>, password: impl Into<String>) -> Self {
        self.credentials = Some(Credentials {
            user: Some(name.into()),
            password: password.into(),
        });
        self
    }

    /// Shares the port with another protocol, such as that of replicas. If `is_other` accepts the
    /// first bytes of a connection, `take` is given its socket, with those bytes unread.
    ///
    /// `take` runs on the server's thread, so it should start one of its own. No socket is handed
    /// over while clients need a password.
    pub fn hand_over(
        mut self,
        is_other: fn(&[u8]) -> bool,
        take: impl Fn(TcpStream) + Send + Sync + 'static,
    ) -> Self {
        let take = Arc::new(take);
        self.hand_over = Some(peer::HandOver { is_other, take });
        self
    }

    /// Starts the server.
    ///
    /// # Errors
    ///
    /// If the port is taken, the user's name has a space or a null character in it, the user's
    /// password is empty, or the system has no socket or thread to give.
    pub fn start(self, db: &Keyspace) -> io::Result<Server> {
        let socket = bind((Ipv4Addr::LOCALHOST, self.port).into())?;
        let address = (socket.local_addr()?.as_socket()).expect("it is an IP socket");
        let password = self.credentials.as_ref().map(|it| it.require(db));
        let password = (password.transpose())
            .map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
        let settings = Settings {
            db: db.clone(),
            has_password: password.is_some(),
            hand_over: self.hand_over,
        };
        Ok(Server {
            thread: Some(ServerThread::start(socket, settings.clone())?),
            _password: password,
            reservation: None,
            settings,
            address,
            credentials: self.credentials,
        })
    }
}

impl fmt::Debug for ServerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerBuilder")
            .field("port", &self.port)
            .field("has_password", &self.credentials.is_some())
            .finish_non_exhaustive()
    }
}

impl Credentials {
    fn require(&self, db: &Keyspace) -> crate::Result<ServerPassword> {
        // Clients take a URL with an empty password for one without, and send no `AUTH`.
        if self.password.is_empty() {
            let problem = "a user's password cannot be empty";
            return Err(crate::Error::InvalidArgument(problem));
        }
        match self.user.as_deref() {
            None | Some("" | "default") => Ok(ServerPassword::add(db, self.password.clone())),
            Some(user) => {
                // Nobody knows this one, so nobody gets in as the default user.
                let password = ServerPassword::add(db, random_password());
                password.add_user(user, &self.password).map(|()| password)
            }
        }
    }
}

/// It does not come from the keyspace's seed, which a test may have made public.
fn random_password() -> String {
    format!("{:016x}{:016x}", entropy(), entropy())
}

/// A socket that has `address`, and refuses connections until it listens.
fn bind(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    // On Unix, closed connections would keep the port for a minute. On Windows they do not, and the
    // option would let others take it.
    socket.set_reuse_address(cfg!(unix))?;
    match socket.bind(&address.into()) {
        Ok(()) => Ok(socket),
        Err(error) => Err(io::Error::new(
            error.kind(),
            format!("cannot listen on {address}: {error}"),
        )),
    }
}

fn percent_encode(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, RESERVED).to_string()
}

const RESERVED: &percent_encoding::AsciiSet = &percent_encoding::NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
