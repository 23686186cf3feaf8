//! The scripts of `EVAL` and `SCRIPT LOAD`, by their SHA-1.
//!
//! A script is in the cache only if it compiled once.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault};

use ahash::AHasher;

use super::interpreter::{InterpreterSlot, Kind, Program};
use super::shebang::{self, Flags};
use super::{Invocation, Outcome, ScriptLimits, Stopped, error_reply};
use crate::Reply;

pub(crate) const NO_SCRIPT: &str = "NOSCRIPT No matching script. Please use EVAL.";

/// How many scripts that only `EVAL` brought are kept.
const MAX_RECENT: usize = 500;

/// A SHA-1 in lowercase hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Digest([u8; 40]);

impl Digest {
    pub(crate) fn of(source: &[u8]) -> Self {
        let hash = sha1_smol::Sha1::from(source).digest().bytes();
        Self(std::array::from_fn(|at| {
            let shift = if at % 2 == 0 { 4 } else { 0 };
            b"0123456789abcdef"[usize::from((hash[at / 2] >> shift) & 0xf)]
        }))
    }

    /// Reads 40 characters in either case. What is not hexadecimal names no script.
    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let mut digits: [u8; 40] = text.try_into().ok()?;
        digits.make_ascii_lowercase();
        Some(Self(digits))
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// How long a script stays cached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retention {
    /// For `SCRIPT LOAD`.
    UntilFlushed,
    /// For `EVAL`, whose callers may never send the same text twice.
    WhileRecent,
}

struct Script {
    source: Box<[u8]>,
    flags: Option<Flags>,
    program: Program,
    last_used: u64,
}

/// Digests need no secret seed to spread them, and hints that collide only cost a SHA-1.
type Unseeded = BuildHasherDefault<AHasher>;
type ByDigest = HashMap<Digest, Script, Unseeded>;

/// The script cache with its interpreter. A new one costs nothing; replace it to flush.
#[derive(Default)]
pub(crate) struct Scripts {
    slot: InterpreterSlot,
    kept: ByDigest,
    recent: ByDigest,
    /// The digest of the last source with each short hash. SHA-1 takes as long as a short script.
    hints: HashMap<u8, Digest, Unseeded>,
    uses: u64,
}

impl Scripts {
    /// Compiles and caches `source`, unless it is there already.
    pub(crate) fn load(
        &mut self,
        source: &[u8],
        retention: Retention,
        limits: ScriptLimits,
    ) -> Result<Result<Digest, Reply>, Stopped> {
        let digest = self.digest(source);
        if self.kept.contains_key(&digest) {
            return Ok(Ok(digest));
        }
        self.uses += 1;
        if retention == Retention::WhileRecent
            && let Some(script) = self.recent.get_mut(&digest)
        {
            script.last_used = self.uses;
            return Ok(Ok(digest));
        }
        let mut script = match self.recent.remove(&digest) {
            Some(script) => script,
            None => match self.new_script(source, limits)? {
                Ok(script) => script,
                Err(refusal) => return Ok(Err(refusal)),
            },
        };
        script.last_used = self.uses;
        match retention {
            Retention::UntilFlushed => self.kept.insert(digest, script),
            Retention::WhileRecent => self.recent.insert(digest, script),
        };
        if self.recent.len() > MAX_RECENT
            && let Some((&oldest, _)) = self.recent.iter().min_by_key(|(_, old)| old.last_used)
        {
            self.recent.remove(&oldest);
        }
        Ok(Ok(digest))
    }

    fn digest(&mut self, source: &[u8]) -> Digest {
        let short_hash = Unseeded::new().hash_one(source) as u8;
        if let Some(hint) = self.hints.get(&short_hash)
            && self.get(hint).is_some_and(|it| *it.source == *source)
        {
            return *hint;
        }
        let digest = Digest::of(source);
        self.hints.insert(short_hash, digest);
        digest
    }

    fn new_script(
        &mut self,
        source: &[u8],
        limits: ScriptLimits,
    ) -> Result<Result<Script, Reply>, Stopped> {
        let flags = match shebang::script_flags(source) {
            Ok(flags) => flags,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let compiled = compile(&mut self.slot, source, limits)?;
        Ok(compiled.map(|program| Script {
            source: source.into(),
            flags,
            program,
            last_used: 0,
        }))
    }

    pub(crate) fn len(&self) -> usize {
        self.kept.len() + self.recent.len()
    }

    /// The bytes of the Lua heap, and those of the cached sources.
    pub(crate) fn memory(&self) -> (usize, usize) {
        let scripts = self.kept.values().chain(self.recent.values());
        let size = |script: &Script| size_of::<(Digest, Script)>() + script.source.len();
        (self.slot.used_memory(), scripts.map(size).sum())
    }

    pub(crate) fn contains(&self, digest: &Digest) -> bool {
        self.get(digest).is_some()
    }

    /// The flags of a cached script that has a shebang.
    pub(crate) fn flags(&self, digest: &Digest) -> Option<Flags> {
        self.get(digest)?.flags
    }

    fn get(&self, digest: &Digest) -> Option<&Script> {
        self.kept.get(digest).or_else(|| self.recent.get(digest))
    }

    /// Runs a cached script, or answers `NOSCRIPT`. Its flags are for the host to enforce.
    pub(crate) fn run(&mut self, digest: &Digest, invocation: Invocation) -> Outcome {
        let cached = self.kept.get_mut(digest);
        let Some(script) = cached.or_else(|| self.recent.get_mut(digest)) else {
            return Ok(Reply::error(NO_SCRIPT));
        };
        self.uses += 1;
        script.last_used = self.uses;
        if !self.slot.holds(&script.program) {
            match compile(&mut self.slot, &script.source, invocation.limits)? {
                Ok(program) => script.program = program,
                Err(refusal) => return Ok(refusal),
            }
        }
        self.slot
            .run(Kind::Script, &script.program, digest.as_bytes(), invocation)
    }
}

fn compile(
    slot: &mut InterpreterSlot,
    source: &[u8],
    limits: ScriptLimits,
) -> Result<Result<Program, Reply>, Stopped> {
    slot.enter(Kind::Script, limits, |interpreter| {
        Ok(
            match interpreter.compile(shebang::code(source), "@user_script")? {
                Ok(function) => Ok(interpreter.keep(function)?),
                Err(problem) => Err(error_reply(&[
                    b"ERR Error compiling script (new function): ",
                    &problem.as_bytes(),
                ])),
            },
        )
    })
}
