//! The typed methods as data: drawn at random, and made on a keyspace or a transaction.

use std::fmt::Debug;
use std::time::{Duration, SystemTime};

use rand::prelude::*;

use crate::Result;
use crate::engine::{Millis, to_time};
use crate::prelude::*;

pub(super) const DATABASES: [u8; 3] = [0, 1, 15];

/// A result as `Debug` prints it, so that one type holds them all.
pub(super) type Answer = Result<String>;

pub(super) fn answer(value: impl Debug) -> Answer {
    Ok(format!("{value:?}"))
}

#[derive(Debug, Clone)]
pub(super) struct Call {
    pub(super) db: u8,
    pub(super) key: Bytes,
    pub(super) method: Method,
}

/// A method with the arguments that follow its first key.
#[derive(Debug, Clone)]
pub(super) enum Method {
    Get,
    GetAs,
    GetWith,
    Strlen,
    Set(Bytes),
    SetEx(Bytes, Duration),
    SetNx(Bytes),
    SetWith {
        value: Bytes,
        if_exists: Option<bool>,
        expiry: Expiry,
        get_old: bool,
    },
    GetSet(Bytes),
    GetDel,
    GetEx(Expiry),
    MGet(Bytes),
    MSet(Bytes, Bytes),
    MSetNx(Bytes, Bytes),
    Append(Bytes),
    Incr,
    Decr,
    IncrBy(i64),
    DecrBy(i64),
    IncrByFloat(f64),
    Del,
    Unlink,
    DelMany(Bytes),
    Exists,
    ExistsMany(Bytes),
    Kind,
    Expire(Duration, ExpireIf),
    ExpireAt(SystemTime, ExpireIf),
    Persist,
    Ttl,
    ExpireTime,
    Rename(Bytes),
    RenameNx(Bytes),
    Copy(Bytes),
    CopyWith {
        to: Bytes,
        db: u8,
        replace: bool,
    },
    Pin,
    Unpin,
    IsPinned,
}

/// Few enough that calls meet, with an empty, a binary and a long name among them.
pub(super) fn random_name(rng: &mut SmallRng) -> Bytes {
    match rng.random_range(0..12) {
        0 => Bytes::default(),
        1 => vec![0, 255, b'\n'].into(),
        2 => "long".repeat(70).into(),
        number => format!("key:{number}").into(),
    }
}

/// Numbers, and strings on both sides of each change of layout.
fn random_value(rng: &mut SmallRng) -> Bytes {
    match rng.random_range(0..20) {
        0 => i64::MAX.to_string().into(),
        1 => i64::MIN.to_string().into(),
        2..9 => rng.random_range(-99..99).to_string().into(),
        _ => {
            let len = [0, 1, 7, 22, 23, 100, 250, 257, 600, 8192]
                .choose(rng)
                .unwrap();
            vec![rng.random_range(b'p'..=b'z'); *len].into()
        }
    }
}

impl Call {
    pub(super) fn random(rng: &mut SmallRng, now: Millis) -> Self {
        use ExpireIf::*;
        let (key, other, value) = (random_name(rng), random_name(rng), random_value(rng));
        let ttl = match rng.random_range(0..12) {
            0 => Duration::ZERO,
            1 => Duration::MAX,
            _ => Duration::from_millis(rng.random_range(1..40)),
        };
        let time = to_time(now + rng.random_range(-3..40));
        let expiry = *[Expiry::Never, Expiry::Keep, ttl.into(), time.into()]
            .choose(rng)
            .unwrap();
        let condition = *[
            Always,
            Always,
            Persistent,
            Expiring,
            Later,
            Sooner,
            ExpiringAndSooner,
        ]
        .choose(rng)
        .unwrap();
        let amount = *[-7, 0, 1000, i64::MAX, i64::MIN].choose(rng).unwrap();
        let method = match rng.random_range(0..48) {
            0 => Method::Get,
            1 => Method::GetAs,
            2 => Method::GetWith,
            3 => Method::Strlen,
            4 => Method::SetNx(value),
            5 => Method::GetSet(value),
            6 => Method::GetDel,
            7 => Method::GetEx(expiry),
            8 => Method::MGet(other),
            9 => Method::MSet(other, value),
            10 => Method::MSetNx(other, value),
            11 => Method::Incr,
            12 => Method::Decr,
            13 => Method::IncrBy(amount),
            14 => Method::DecrBy(amount),
            15 => Method::IncrByFloat(f64::from(rng.random_range(-8..8)) / 4.0),
            16 => Method::Del,
            17 => Method::Unlink,
            18 => Method::DelMany(other),
            19 => Method::Exists,
            20 => Method::ExistsMany(other),
            21 => Method::Kind,
            22 => Method::Expire(ttl, condition),
            23 => Method::ExpireAt(time, condition),
            24 => Method::Persist,
            25 => Method::Ttl,
            26 => Method::ExpireTime,
            27 => Method::Rename(other),
            28 => Method::RenameNx(other),
            29 => Method::Copy(other),
            30 => Method::CopyWith {
                to: other,
                db: *DATABASES.choose(rng).unwrap(),
                replace: rng.random(),
            },
            31 => Method::Pin,
            32 => Method::Unpin,
            33 => Method::IsPinned,
            34..37 => Method::Append(value),
            37..40 => Method::Set(value),
            40..44 => Method::SetEx(value, ttl),
            _ => Method::SetWith {
                value,
                if_exists: rng.random::<bool>().then(|| rng.random()),
                expiry,
                get_old: rng.random(),
            },
        };
        Self {
            db: *DATABASES.choose(rng).unwrap(),
            key,
            method,
        }
    }

    /// The names that a transaction has to declare for this call.
    pub(super) fn names(&self) -> impl Iterator<Item = &Bytes> {
        use Method::*;
        let other = match &self.method {
            MGet(other)
            | MSet(other, _)
            | MSetNx(other, _)
            | DelMany(other)
            | ExistsMany(other)
            | Rename(other)
            | RenameNx(other)
            | Copy(other)
            | CopyWith { to: other, .. } => Some(other),
            _ => None,
        };
        [&self.key].into_iter().chain(other)
    }

    /// Whether the call can add a few bytes to a full keyspace, as it can in Redis.
    pub(super) fn skips_admission(&self) -> bool {
        use Method::*;
        matches!(
            self.method,
            GetEx(_) | Expire(..) | ExpireAt(..) | Persist | Rename(_) | RenameNx(_)
        )
    }

    /// Makes the call on `db`, which has the call's database selected.
    pub(super) fn make(
        &self,
        db: &(impl StringMethods + CounterMethods + KeyMethods + KeyExpiryMethods),
    ) -> Answer {
        let key = &self.key;
        match self.method.clone() {
            Method::Get => answer(db.get(key)?),
            Method::GetAs => answer(db.get_as::<Bytes>(key)?),
            Method::GetWith => answer(db.get_with(key, |text| Bytes::from(text))?),
            Method::Strlen => answer(db.strlen(key)?),
            Method::Set(value) => db.set(key, value).and_then(answer),
            Method::SetEx(value, ttl) => db.set_ex(key, value, ttl).and_then(answer),
            Method::SetNx(value) => answer(db.set_nx(key, value)?),
            Method::SetWith {
                value,
                if_exists,
                expiry,
                get_old,
            } => {
                let options = match if_exists {
                    None => SetOptions::new(),
                    Some(true) => SetOptions::new().if_present(),
                    Some(false) => SetOptions::new().if_absent(),
                };
                let options = if get_old { options.get_old() } else { options };
                let outcome = db.set_with(key, value, options.expiry(expiry))?;
                answer((outcome.written, outcome.old))
            }
            Method::GetSet(value) => answer(db.getset(key, value)?),
            Method::GetDel => answer(db.getdel(key)?),
            Method::GetEx(expiry) => answer(db.getex(key, expiry)?),
            Method::MGet(other) => answer(db.mget([key, &other])?),
            Method::MSet(other, value) => {
                db.mset([(key, &value), (&other, &value)]).and_then(answer)
            }
            Method::MSetNx(other, value) => answer(db.mset_nx([(key, &value), (&other, &value)])?),
            Method::Append(suffix) => answer(db.append(key, suffix)?),
            Method::Incr => answer(db.incr(key)?),
            Method::Decr => answer(db.decr(key)?),
            Method::IncrBy(amount) => answer(db.incrby(key, amount)?),
            Method::DecrBy(amount) => answer(db.decrby(key, amount)?),
            Method::IncrByFloat(amount) => answer(db.incrbyfloat(key, amount)?),
            Method::Del => answer(db.del(key)?),
            Method::Unlink => answer(db.unlink(key)?),
            Method::DelMany(other) => answer(db.del_many([key, &other])?),
            Method::Exists => answer(db.exists(key)?),
            Method::ExistsMany(other) => answer(db.exists_many([key, &other])?),
            Method::Kind => answer(db.kind(key)?),
            Method::Expire(ttl, ExpireIf::Always) => answer(db.expire(key, ttl)?),
            Method::Expire(ttl, condition) => answer(db.expire_if(key, ttl, condition)?),
            Method::ExpireAt(time, ExpireIf::Always) => answer(db.expire_at(key, time)?),
            Method::ExpireAt(time, condition) => answer(db.expire_at_if(key, time, condition)?),
            Method::Persist => answer(db.persist(key)?),
            Method::Ttl => answer(db.ttl(key)?),
            Method::ExpireTime => answer(db.expire_time(key)?),
            Method::Rename(to) => db.rename(key, to).and_then(answer),
            Method::RenameNx(to) => answer(db.rename_nx(key, to)?),
            Method::Copy(to) => answer(db.copy(key, to)?),
            Method::CopyWith {
                to,
                db: number,
                replace,
            } => {
                let options = CopyOptions::new().to_database(number.into());
                answer(db.copy_with(key, to, if replace { options.replace() } else { options })?)
            }
            Method::Pin => answer(db.pin(key)?),
            Method::Unpin => answer(db.unpin(key)?),
            Method::IsPinned => answer(db.is_pinned(key)?),
        }
    }
}
