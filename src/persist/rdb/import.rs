//! Reading a file's records. Nothing reaches the keyspace before the checksum has been seen.

use std::collections::BTreeMap;
use std::io::Read;
use std::mem;

use super::decode::{Decoder, Value};
use super::format::{Dialect, opcode, version};
use super::header;
use super::input::Input;
use crate::engine::{DATABASES, Engine, Millis, PastUse, Scope, Staging};
use crate::error::RdbFault;
use crate::types::shebang;
use crate::{Bytes, Result};

/// The options of [`Keyspace::import_rdb_with`](crate::Keyspace::import_rdb_with).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[must_use]
pub struct ImportOptions {
    skip_unsupported: bool,
}

impl ImportOptions {
    /// The options of a plain `import_rdb`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Leaves out arrays, modules' values and the keys of databases past 15, and lists them in
    /// [`Imported::skipped`]. Otherwise the first of them fails the import.
    pub fn skip_unsupported(self) -> Self {
        Self {
            skip_unsupported: true,
        }
    }
}

/// What an import found in its file. Each key is in one of the counts, or among the skipped.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Imported {
    /// The file's RDB version, which is 80 for Valkey 9's.
    pub version: u16,
    /// How many keys were stored.
    pub keys: usize,
    /// How many keys were past their deadline, or had no elements left.
    pub expired: usize,
    /// How many keys a cache that is smaller than the file had no room for.
    pub left_out: usize,
    /// How many function libraries were stored.
    pub libraries: usize,
    /// The keys that were [skipped](ImportOptions::skip_unsupported).
    pub skipped: Vec<SkippedKey>,
}

/// A key that larder cannot hold.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SkippedKey {
    /// The number of its database in the file.
    pub database: u64,
    /// Its name.
    pub key: Bytes,
    /// What it is, such as `an array`.
    pub reason: String,
}

pub(crate) fn import(
    engine: &Engine,
    file: &mut dyn Read,
    options: ImportOptions,
) -> Result<Imported> {
    // A keyspace that takes no writes says so before the file is read.
    let (now, seed) = engine.transact(Scope::Keys(&[]), |txn| {
        txn.begin_write()?;
        Ok((txn.now(), txn.engine().collection_seed()))
    })?;
    let mut input = Input::new(file);
    let (dialect, version) = header::read(&mut input)?;
    let mut reader = Reader {
        decoder: Decoder::new(input, dialect, seed),
        options,
        now,
        database: 0,
        key: Vec::new(),
        next: NextKey::default(),
        is_log_preamble: false,
        staging: Staging::new(engine),
        libraries: BTreeMap::new(),
        imported: Imported::default(),
    };
    while reader.record(dialect)? {}
    reader.trailer(version)?;

    let libraries = reader.libraries.len();
    drop(reader.decoder);
    let keys = reader.staging.merge(reader.libraries)?;
    Ok(Imported {
        version,
        keys,
        libraries,
        ..reader.imported
    })
}

struct Reader<'r, 'e> {
    decoder: Decoder<'r>,
    options: ImportOptions,
    now: Millis,
    database: u64,
    key: Vec<u8>,
    next: NextKey,
    /// Commands may follow the checksum.
    is_log_preamble: bool,
    staging: Staging<'e>,
    libraries: BTreeMap<Bytes, Bytes>,
    imported: Imported,
}

/// What earlier records have said of the next key.
#[derive(Default)]
struct NextKey {
    deadline: Option<Millis>,
    past_use: PastUse,
}

impl Reader<'_, '_> {
    /// Reads one record, and returns whether others follow.
    fn record(&mut self, dialect: Dialect) -> Result<bool> {
        let input = &mut self.decoder.input;
        input.begin_record();
        match input.byte()? {
            opcode::END => return Ok(false),
            opcode::DATABASE => self.database = input.number()?,
            opcode::DEADLINE_MILLIS => self.next.deadline = Some(input.millis()?),
            opcode::DEADLINE_SECONDS => {
                self.next.deadline = Some(Millis::from(i32::from_le_bytes(input.array()?)) * 1000);
            }
            opcode::IDLE_SECONDS => self.next.past_use = PastUse::idle_for(input.number()?),
            opcode::FREQUENCY => self.next.past_use = PastUse::with_frequency(input.byte()?),
            opcode::TABLE_SIZES => input.skip_numbers(2)?,
            opcode::SLOT_SIZES => input.skip_numbers(3)?,
            opcode::PROPERTY => {
                let (name, value) = (input.string()?, input.string()?);
                let is_about_log = matches!(&name[..], b"aof-preamble" | b"aof-base");
                self.is_log_preamble |= is_about_log && value == b"1";
            }
            opcode::LIBRARY => {
                let source = input.string()?;
                let name = shebang::library_name(&source)
                    .map_err(|_| input.malformed("a function library has no valid first line"))?;
                self.libraries.insert(name.into(), source.into());
            }
            opcode::PRERELEASE_FUNCTION => {
                return Err(input.malformed("a function is in the format of a Redis 7.0 preview"));
            }
            opcode::VALKEY_SLOT_IMPORT if dialect == Dialect::Valkey => {
                let (_job, ranges) = (input.string()?, input.number()?);
                input.skip_numbers(ranges.saturating_mul(2))?;
            }
            opcode::KEY_METADATA => self.decoder.skip_key_metadata()?,
            opcode::MODULE_STATE => _ = self.decoder.skip_module_value()?,
            tag => self.key(tag)?,
        }
        Ok(true)
    }

    fn key(&mut self, tag: u8) -> Result<()> {
        let NextKey { deadline, past_use } = mem::take(&mut self.next);
        self.decoder.input.string_into(&mut self.key)?;
        let entry = match self.decoder.value(tag, &self.key, deadline)? {
            _ if deadline.is_some_and(|deadline| self.now > deadline) => None,
            Value::Entry(entry) => entry.left_at(self.now),
            Value::Empty => None,
            Value::Unsupported(reason) => return self.skip(reason),
        };
        let db = u8::try_from(self.database).ok();
        match (entry, db.filter(|&db| db < DATABASES)) {
            (None, _) => self.imported.expired += 1,
            (_, None) => self.skip(format!("in database {}", self.database))?,
            (Some(entry), Some(db)) => {
                self.imported.left_out += usize::from(!self.staging.add(db, entry, past_use)?);
            }
        }
        Ok(())
    }

    fn skip(&mut self, reason: String) -> Result<()> {
        if !self.options.skip_unsupported {
            let key = self.key.clone();
            let fault = RdbFault::UnsupportedKey { key, reason };
            return Err(self.decoder.input.fault(fault));
        }
        self.imported.skipped.push(SkippedKey {
            database: self.database,
            key: self.key[..].into(),
            reason,
        });
        Ok(())
    }

    fn trailer(&mut self, version: u16) -> Result<()> {
        let input = &mut self.decoder.input;
        if version >= version::CHECKSUM {
            input.begin_record();
            let (computed, stored) = (input.checksum(), u64::from_le_bytes(input.array()?));
            // Zero is what `rdbchecksum no` writes.
            if stored != computed && stored != 0 {
                return Err(input.fault(RdbFault::WrongChecksum));
            }
        }
        input.begin_record();
        if self.is_log_preamble && input.optional_byte()?.is_some() {
            return Err(input.fault(RdbFault::NotRdb(header::APPEND_ONLY_FILE)));
        }
        Ok(())
    }
}
