//! What `DUMP` and `RESTORE` mean, for a key and for the function libraries.
//!
//! ```text
//! | a tag and a value, or library records | version: u16 | checksum: u64 |
//! ```

use std::io;

use super::decode::{Decoder, Value};
use super::encode::ValueFormat;
use super::format::{CRC, Dialect, opcode, version};
use super::input::Input;
use super::output::Output;
use crate::engine::{Engine, Key, PastUse, Txn, View};
use crate::error::RdbFault;
use crate::ops::expiry::NewDeadline;
use crate::types::text::MAX_LEN;
use crate::{Error, Result};

const FOOTER_SIZE: usize = size_of::<u16>() + size_of::<u64>();

/// The key's value without its deadline, if it exists.
pub(crate) fn dump(key: View) -> Option<Vec<u8>> {
    let entry = &key.entry()?.clone().left_at(key.found_at())?;
    key.touch();
    let encoding = ValueFormat::of(entry, Dialect::Redis);
    Some(seal(encoding.version, |output| {
        output.byte(encoding.tag)?;
        output.value(entry, encoding)
    }))
}

/// Refuses a key that exists.
pub(crate) fn ensure_absent(txn: &mut Txn, key: &Key) -> Result<()> {
    match txn.open(key)?.exists() {
        true => Err(Error::KeyExists),
        false => Ok(()),
    }
}

/// Gives the key the value of a payload. A deadline that is not in the future deletes it.
pub(crate) fn restore(
    txn: &mut Txn,
    key: &Key,
    payload: &[u8],
    deadline: NewDeadline,
    past_use: PastUse,
) -> Result<()> {
    if key.name.len() > MAX_LEN {
        return Err(Error::TooLong);
    }
    let (mut body, dialect) = unseal(payload)?;
    let (deadline, seed) = (deadline.resolve(txn)?, txn.engine().collection_seed());
    let mut target = txn.open(key)?;
    let deadline = deadline.for_key(target.view());

    let mut decoder = Decoder::new(
        Input::with_capacity(&mut body, payload.len()),
        dialect,
        seed,
    );
    let mut tag = decoder.input.byte()?;
    if tag == opcode::KEY_METADATA {
        decoder.skip_key_metadata()?;
        tag = decoder.input.byte()?;
    }
    let entry = match decoder.value(tag, key.name, deadline)? {
        Value::Entry(entry) => entry,
        Value::Empty => return Err(decoder.input.malformed("the collection is empty")),
        Value::Unsupported(reason) => {
            let key = key.name.into();
            return Err(RdbFault::UnsupportedKey { key, reason }.at(0));
        }
    };
    if deadline.is_some_and(|deadline| deadline <= target.now()) {
        target.remove();
        return Ok(());
    }
    target.put_restored(entry, past_use)
}

pub(crate) fn dump_libraries(engine: &Engine) -> Vec<u8> {
    let libraries = engine.libraries();
    seal(version::FUNCTIONS, |output| {
        output.libraries(libraries.sources.values())
    })
}

/// The sources in what [`dump_libraries`] gave, or Redis's words for why there are none.
#[cfg(feature = "lua")]
pub(crate) fn library_sources(payload: &[u8]) -> Result<Vec<Vec<u8>>, &'static str> {
    const DAMAGED: &str = "Failed loading library payload";
    let (mut body, _) = unseal(payload).or(Err(BAD_FOOTER))?;
    let (mut input, mut sources) = (Input::with_capacity(&mut body, payload.len()), Vec::new());
    loop {
        match input.optional_byte().or(Err(DAMAGED))? {
            None => return Ok(sources),
            Some(opcode::LIBRARY) => sources.push(input.string().or(Err(DAMAGED))?),
            Some(opcode::PRERELEASE_FUNCTION) => {
                return Err("Pre-GA function format not supported");
            }
            Some(_) => return Err("given type is not a function"),
        }
    }
}

/// Redis's words for a payload that fails before its contents are looked at.
pub(crate) const BAD_FOOTER: &str = "DUMP payload version or checksum are wrong";

fn seal(version: u16, write: impl FnOnce(&mut Output<Vec<u8>>) -> io::Result<()>) -> Vec<u8> {
    let mut output = Output(Vec::new());
    write(&mut output).expect("a vector takes every write");
    let Output(mut payload) = output;
    payload.extend(version.to_le_bytes());
    payload.extend(CRC.checksum(&payload).to_le_bytes());
    payload
}

fn unseal(payload: &[u8]) -> Result<(&[u8], Dialect)> {
    let Some((body, &[low, high, ref checksum @ ..])) = payload.split_last_chunk::<FOOTER_SIZE>()
    else {
        return Err(RdbFault::WrongChecksum.at(0));
    };
    let (summed, stored) = (&payload[..body.len() + 2], u64::from_le_bytes(*checksum));
    if stored != 0 && stored != CRC.checksum(summed) {
        return Err(RdbFault::WrongChecksum.at(summed.len() as u64));
    }
    match u16::from_le_bytes([low, high]) {
        ..=version::NEWEST => Ok((body, Dialect::Redis)),
        version::VALKEY_9 => Ok((body, Dialect::Valkey)),
        newer => Err(RdbFault::NewerVersion(newer).at(body.len() as u64)),
    }
}
