//! A process on version 0.1, for the tests of a rolling deploy. Its arguments are the URL of Redis
//! and its cache's version. It answers each line of input with one line.

use std::error::Error;
use std::time::Duration;
use std::{env, io};

use larder::cache::{Locks, RedisLink};
use larder::prelude::*;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(env::args());
    let link = RedisLink::builder(redis::Client::open(&*arguments[1])?);
    let link = link.timeout(Duration::from_secs(60)).build()?;
    let builder = Cache::builder(&Keyspace::new(), "row").version(arguments[2].parse()?);
    let cache: Cache<u64> = builder.second_level(link.clone()).build()?;
    let (locks, mut _guard) = (Locks::new(&link), None);

    let mut lines = io::stdin().lines().map_while(Result::ok);
    while let Some(line) = lines.next() {
        let answer = match Vec::from_iter(line.split(' '))[..] {
            ["get", key] => cache.get(key)?,
            // The loader says that it runs, and returns the next line.
            ["load", key] => cache.get_or_load(key, || {
                println!("loading");
                Ok::<_, String>(lines.next().and_then(|line| line.parse().ok()))
            })?,
            ["insert", key, value] => cache.insert(key, &value.parse()?).map(|()| None)?,
            ["invalidate", key] => cache.invalidate(key).map(|()| None)?,
            ["invalidate_all"] => cache.invalidate_all().map(|()| None)?,
            ["hits"] => Some(cache.stats().hits),
            ["lock", name] => {
                _guard = locks.try_lock(name)?;
                _guard.as_ref().map(|guard| guard.token())
            }
            _ => return Err(format!("unknown order: {line}").into()),
        };
        println!("{}", answer.map_or("none".into(), |it| it.to_string()));
    }
    Ok(())
}
