//! A user's program, which `.ci/package` builds outside the checkout.

use larder::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let db = Keyspace::open("data")?;
    let runs = db.incr("runs")?;
    db.zadd("board", [(10.0, "ann"), (12.5, "bo")])?;
    let best = db.connect().execute(["ZRANGE", "board", "0", "0", "REV"]);
    assert_eq!(best, Reply::array(["bo"]));

    let names: Cache<String> = Cache::builder(&db, "name").build()?;
    let name = names.get_or_load(42, || Ok::<_, String>(Some(format!("run {runs}"))))?;
    println!("run {runs} read {name:?}");
    Ok(())
}
