//! Scripts and functions as methods of a keyspace. Each runs the command of its name.

use super::dispatch::Dispatcher;
use super::groups::{handlers, server_state};
use super::refusal::Refusal;
use super::script::{RestorePolicy, ScriptLimits};
use super::session::Session;
use super::state::Client;
use crate::engine::Scope;
use crate::keyspace::{Few, with_slices};
use crate::sync::Arc;
use crate::{Bytes, Error, Keyspace, Reply, Result, ToBytes};

impl Keyspace {
    /// Runs a Lua script atomically, with `keys` as `KEYS` and `arguments` as `ARGV`. It is
    /// compiled once, and found again by its SHA-1. O(source), and whatever the script does.
    ///
    /// Needs the feature `lua`.
    ///
    /// An error that the script raises or returns is an [`Error::Script`], and as in Redis its
    /// earlier writes stay. Those of a script that passes its [limits](crate::script::ScriptLimits) are undone.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let unlock = "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
    ///               return redis.call('DEL', KEYS[1])";
    /// db.set("lock", "mine")?;
    /// assert_eq!(db.eval(unlock, ["lock"], ["theirs"])?, Reply::Integer(0));
    /// assert_eq!(db.eval(unlock, ["lock"], ["mine"])?, Reply::Integer(1));
    /// # Ok::<(), larder::Error>(())
    /// ```
    #[doc(alias = "evalsha")]
    pub fn eval(
        &self,
        source: impl ToBytes,
        keys: impl IntoIterator<Item: ToBytes>,
        arguments: impl IntoIterator<Item: ToBytes>,
    ) -> Result<Reply> {
        self.invoke(b"eval", source, keys, arguments)
    }

    /// [`eval`](Self::eval) for a script that may not write.
    ///
    /// Needs the feature `lua`.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// assert!(db.eval_ro("return redis.call('SET', KEYS[1], ARGV[1])", ["key"], [1]).is_err());
    /// ```
    pub fn eval_ro(
        &self,
        source: impl ToBytes,
        keys: impl IntoIterator<Item: ToBytes>,
        arguments: impl IntoIterator<Item: ToBytes>,
    ) -> Result<Reply> {
        self.invoke(b"eval_ro", source, keys, arguments)
    }

    /// Loads a library of functions, in place of any of its name, and returns that name. O(source).
    ///
    /// Needs the feature `lua`.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let library = "#!lua name=greetings
    ///     redis.register_function('greet', function(keys, args) return 'Hi, ' .. args[1] end)";
    /// assert_eq!(db.function_load(library)?, "greetings");
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn function_load(&self, source: impl ToBytes) -> Result<Bytes> {
        let name = self.command(&[b"function", b"load", b"replace", source.to_bytes().as_ref()])?;
        Ok(name.as_bytes().unwrap_or_default().into())
    }

    /// Every library, as bytes that [`function_restore`](Self::function_restore) and Redis's
    /// `FUNCTION RESTORE` take. O(sources).
    ///
    /// Needs the feature `lua`.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// let none = db.function_dump()?;
    /// db.function_load("#!lua name=idle\nredis.register_function('rest', function() end)")?;
    /// assert_ne!(db.function_dump()?, none);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn function_dump(&self) -> Result<Vec<u8>> {
        let payload = self.command(&[b"function", b"dump"])?;
        Ok(payload.as_bytes().unwrap_or_default().into())
    }

    /// Loads the libraries of a [`function_dump`](Self::function_dump): all of them, or none. O(sources).
    ///
    /// Needs the feature `lua`.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let (db, other) = (Keyspace::new(), Keyspace::new());
    /// db.function_load("#!lua name=one\nredis.register_function('one', function() return 1 end)")?;
    /// other.function_restore(db.function_dump()?, larder::script::RestorePolicy::Replace)?;
    /// assert_eq!(other.fcall("one", [""; 0], [""; 0])?, Reply::Integer(1));
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn function_restore(&self, payload: impl AsRef<[u8]>, policy: RestorePolicy) -> Result<()> {
        let (policy, _) = RestorePolicy::NAMED[policy as usize];
        let argv = [
            b"function",
            &b"restore"[..],
            payload.as_ref(),
            policy.as_bytes(),
        ];
        self.command(&argv).map(drop)
    }

    /// Deletes a library, and returns whether it was there. O(its functions).
    ///
    /// Needs the feature `lua`.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.function_load("#!lua name=idle\nredis.register_function('rest', function() end)")?;
    /// assert!(db.function_delete("idle")? && !db.function_delete("idle")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn function_delete(&self, library: impl ToBytes) -> Result<bool> {
        let (engine, name) = (self.engine(), library.to_bytes());
        let server = server_state(self);
        engine.transact(Scope::Everything, |txn| {
            server.lua.lock().delete_library(engine, txn, name.as_ref())
        })
    }

    /// Calls a function of a loaded library, as [`eval`](Self::eval) runs a script.
    ///
    /// Needs the feature `lua`.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # let db = Keyspace::new();
    /// db.function_load("#!lua name=counters
    ///     redis.register_function('add', function(keys, args)
    ///         return redis.call('INCRBY', keys[1], args[1])
    ///     end)")?;
    /// assert_eq!(db.fcall("add", ["visits"], [5])?, Reply::Integer(5));
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn fcall(
        &self,
        function: impl ToBytes,
        keys: impl IntoIterator<Item: ToBytes>,
        arguments: impl IntoIterator<Item: ToBytes>,
    ) -> Result<Reply> {
        self.invoke(b"fcall", function, keys, arguments)
    }

    /// Sets the limits of every later script and function, whichever way it is run. O(1).
    ///
    /// Needs the feature `lua`.
    ///
    /// ```
    /// # use larder::prelude::*;
    /// # use std::time::Duration;
    /// use larder::script::ScriptLimits;
    /// use larder::Error;
    /// # let db = Keyspace::new();
    /// db.set_script_limits(ScriptLimits { time: Duration::from_millis(10), ..Default::default() })?;
    /// let runaway = "while true do redis.call('INCRBY', KEYS[1], ARGV[1]) end";
    /// assert_eq!(db.eval(runaway, ["count"], [1]), Err(Error::ScriptOutOfTime));
    /// assert!(!db.exists("count")?);
    /// # Ok::<(), larder::Error>(())
    /// ```
    pub fn set_script_limits(&self, limits: ScriptLimits) -> Result<()> {
        let server = server_state(self);
        self.engine()
            .transact_dynamic(&[], |_| server.lua.lock().limits = limits)
    }

    fn invoke(
        &self,
        command: &[u8],
        code: impl ToBytes,
        keys: impl IntoIterator<Item: ToBytes>,
        arguments: impl IntoIterator<Item: ToBytes>,
    ) -> Result<Reply> {
        let (code, mut digits) = (code.to_bytes(), itoa::Buffer::new());
        with_slices(keys, |keys| {
            let head = [command, code.as_ref(), digits.format(keys.len()).as_bytes()];
            with_slices(arguments, |arguments| {
                let argv: Few<_> = head.iter().chain(keys).chain(arguments).copied().collect();
                self.command(&argv)
            })
        })
    }

    fn command(&self, argv: &[&[u8]]) -> Result<Reply> {
        let (engine, handlers, server) = (self.engine(), handlers(), server_state(self));
        let row = (handlers.table.resolve(argv)).expect("the command is in the table");
        // A typed method is no connection, so its client is on no list.
        let client = Arc::new(Client::new(0, None, server.started));
        let mut session = Session::new(client, server, self);
        engine.note_time()?;
        let outcome = Dispatcher { engine, handlers }.lock_and_run(&mut session, row, argv);
        session.wake_others();
        outcome.map_err(|refusal| match refusal {
            Refusal::Failed(error) => error,
            other => {
                let reply = other.into_reply(row.name);
                Error::Script(String::from_utf8_lossy(reply.as_error().unwrap_or_default()).into())
            }
        })
    }
}
