//! A product catalogue in SQLite, behind a cache.
//!
//! ```sh
//! cargo run --example cached_service
//! ```

use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use larder::cache::{KeyFilter, Served};
use larder::prelude::*;
use rusqlite::{OptionalExtension, Row, params_from_iter};
use serde::{Deserialize, Serialize};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Debug, Serialize, Deserialize)]
struct Product {
    name: String,
    cents: u32,
}

impl Product {
    fn of(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            name: row.get("name")?,
            cents: row.get("cents")?,
        })
    }
}

/// Any number of threads can share one.
struct Catalogue {
    database: Mutex<rusqlite::Connection>,
    products: Cache<Product>,
}

impl Catalogue {
    fn open(database: rusqlite::Connection, db: &Keyspace) -> Result<Self> {
        let known = KeyFilter::new(100_000, 0.01)?;
        for id in database
            .prepare("SELECT id FROM products")?
            .query_map([], |row| row.get::<_, u32>(0))?
        {
            known.add(id?);
        }
        let products = Cache::builder(db, "product")
            .ttl(5 * MINUTE)
            .refresh_ahead(MINUTE)
            .key_filter(known)
            .max_concurrent_loads(8)
            .circuit_breaker(3, MINUTE / 6)
            .serve_stale(60 * MINUTE)
            .build()?;
        Ok(Self {
            database: database.into(),
            products,
        })
    }

    /// For showing. An old price is better than an error page.
    fn product(&self, id: u32) -> Result<Served<Product>> {
        let query = "SELECT * FROM products WHERE id = ?";
        let select = || self.sql().query_row(query, [id], Product::of).optional();
        Ok(self.products.get_or_stale(id, select)?)
    }

    /// For charging, so never stale. One query fetches whatever is not cached.
    fn total(&self, basket: &[u32]) -> Result<u32> {
        let select = |ids: Vec<u32>| -> rusqlite::Result<Vec<_>> {
            let marks = vec!["?"; ids.len()].join(",");
            let query = format!("SELECT * FROM products WHERE id IN ({marks})");
            let with_id = |row: &Row| Ok((row.get("id")?, Product::of(row)?));
            (self
                .sql()
                .prepare(&query)?
                .query_map(params_from_iter(ids), with_id)?)
            .collect()
        };
        let products = self
            .products
            .get_or_load_many(basket.iter().copied(), select)?;
        Ok(products.iter().flatten().map(|product| product.cents).sum())
    }

    fn save(&self, id: u32, name: &str, cents: u32) -> Result<()> {
        let statement = "INSERT OR REPLACE INTO products VALUES (?, ?, ?)";
        let write = || self.sql().execute(statement, (id, name, cents));
        Ok(self.products.update(id, write)?.invalidation?)
    }

    fn sql(&self) -> MutexGuard<'_, rusqlite::Connection> {
        self.database.lock().expect("no query panics")
    }
}

fn main() -> Result<()> {
    let database = rusqlite::Connection::open_in_memory()?;
    database.execute_batch(
        "CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, cents INTEGER);
         INSERT INTO products VALUES (1, 'tea', 350), (2, 'rye bread', 420), (3, 'jam', 290);",
    )?;
    // A real service leaves the clock alone. This one has minutes to skip.
    let clock = ManualClock::new();
    let limited = Keyspace::builder().max_memory(64 << 20);
    let db = limited
        .eviction(Eviction::AllKeysLru)
        .clock(clock.clone())
        .build()?;
    let shop = Catalogue::open(database, &db)?;
    let loads = || shop.products.stats().loads;

    thread::scope(|scope| {
        let customers = [(); 100].map(|()| scope.spawn(|| shop.product(1)));
        (customers.into_iter()).try_for_each(|it| it.join().expect("none panics").map(drop))
    })?;
    println!("100 customers look at tea: {} query", loads());
    println!(
        "A basket costs {}: {} queries so far",
        shop.total(&[1, 2, 3])?,
        loads()
    );
    println!(
        "Product 999 is {:?}: still {} queries",
        shop.product(999)?,
        loads()
    );

    shop.save(1, "tea", 380)?;
    shop.save(4, "honey", 610)?;
    println!("After a new price: {:?}", shop.product(1)?);
    println!("A new product: {:?}", shop.product(4)?);

    shop.sql()
        .execute("ALTER TABLE products RENAME TO away", [])?;
    clock.advance(10 * MINUTE);
    for _ in 0..3 {
        println!("The database is down: {:?}", shop.product(1)?);
    }
    if let Err(error) = shop.total(&[1]) {
        println!("Nobody is charged: {error}");
    }

    shop.sql()
        .execute("ALTER TABLE away RENAME TO products", [])?;
    clock.advance(MINUTE);
    println!("It is back: {:?}", shop.product(1)?);
    println!("Hit ratio: {:.2}", shop.products.stats().hit_ratio());
    Ok(())
}
