//! What a connection remembers between commands.

use super::resp::Protocol;

pub(super) struct Session {
    pub(super) db: u8,
    pub(super) protocol: Protocol,
}
