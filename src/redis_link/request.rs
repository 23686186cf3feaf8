//! A command with one reply, and where it goes.

use redis::{Arg, Cmd, ConnectionInfo, FromRedisValue, RedisError, ToRedisArgs, Value};

use super::{LinkResult, RedisLink};
use crate::Cause;

pub(crate) struct Request {
    pub(super) route: Route,
    pub(super) command: Cmd,
    pub(super) awaits_report: bool,
}

pub(super) enum Route {
    /// To the primary that holds this key, which has the link's prefix.
    Key(Vec<u8>),
    Server(Box<ConnectionInfo>),
}

impl RedisLink {
    /// A command whose first argument is `key`.
    pub(crate) fn command(&self, name: &str, key: &[u8]) -> Request {
        let key = self.prefixed(key);
        Request::new(Route::Key(key.clone()), name).arg(key)
    }

    /// A script on keys of one slot. Its text is sent each time, so no server's cache of scripts
    /// has to be looked after.
    pub(crate) fn script(&self, source: &str, keys: &[&[u8]]) -> Request {
        let keys = Vec::from_iter(keys.iter().map(|key| self.prefixed(key)));
        Request::new(Route::Key(keys[0].clone()), "EVAL").arg((source, keys.len(), keys))
    }

    pub(super) fn prefixed(&self, key: &[u8]) -> Vec<u8> {
        [self.shared().settings.prefix.as_bytes(), key].concat()
    }
}

impl Request {
    pub(super) fn new(route: Route, name: &str) -> Self {
        Self {
            route,
            command: redis::cmd(name),
            awaits_report: false,
        }
    }

    pub(super) fn for_server(server: &ConnectionInfo, name: &str) -> Self {
        Self::new(Route::Server(server.clone().into()), name)
    }

    pub(super) fn for_any_primary(name: &str) -> Self {
        Self::new(Route::Key(Vec::new()), name)
    }

    pub(crate) fn arg(mut self, argument: impl ToRedisArgs) -> Self {
        self.command.arg(argument);
        self
    }

    /// Holds back the reply until subscribers have heard of the change that this request makes.
    pub(crate) fn awaiting_report(mut self) -> Self {
        self.awaits_report = true;
        self
    }

    /// Turns a refusal into an error that names the command, and the key if rights are lacking.
    pub(super) fn check(&self, reply: Value) -> LinkResult<Value> {
        reply.extract_error().map_err(|error| {
            let name = name_of(&self.command);
            let key = match &self.route {
                Route::Key(key) if !key.is_empty() && error.code() == Some("NOPERM") => {
                    format!(" on the key \"{}\"", key.escape_ascii())
                }
                _ => String::new(),
            };
            Cause::after(format_args!("{name}{key} was refused"), error)
        })
    }
}

/// The command's name, with the subcommand if it has any.
pub(super) fn name_of(command: &Cmd) -> String {
    let mut words = command.args_iter().map(|word| match word {
        Arg::Simple(word) => word.escape_ascii().to_string(),
        _ => String::new(),
    });
    let name = words.next().unwrap_or_default();
    match &*name {
        "CLIENT" | "CLUSTER" | "SENTINEL" => format!("{name} {}", words.next().unwrap_or_default()),
        _ => name,
    }
}

pub(crate) fn parse<T: FromRedisValue>(reply: Value) -> LinkResult<T> {
    T::from_redis_value(reply).map_err(Cause::new)
}

/// The first word of the server's refusal, such as `OOM`.
pub(crate) fn error_code(cause: &Cause) -> Option<&str> {
    cause.source()?.downcast_ref::<RedisError>()?.code()
}
