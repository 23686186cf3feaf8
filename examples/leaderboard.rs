//! A leaderboard that many threads update, and that announces each new leader.
//!
//! ```sh
//! cargo run --example leaderboard
//! ```

use std::thread;

use larder::Result;
use larder::prelude::*;

const BOARD: &str = "board";
const LEADERS: &str = "board:leaders";

/// Adds to a player's score. The transaction keeps the announcements in the order of the changes.
fn award(db: &Keyspace, player: &str, points: f64) -> Result<()> {
    db.atomically([BOARD], |tx| {
        let was_leading = tx.zrevrank(BOARD, player)? == Some(0);
        tx.zincrby(BOARD, points, player)?;
        if !was_leading && tx.zrevrank(BOARD, player)? == Some(0) {
            tx.publish(LEADERS, player)?;
        }
        Ok(())
    })
}

/// The best players with their scores, highest first.
fn top(db: &Keyspace, count: i64) -> Result<Vec<(Bytes, f64)>> {
    db.zrange_with_scores(BOARD, ZRange::by_rank(0..count).rev())
}

fn main() -> Result<()> {
    let db = Keyspace::new();
    let mut leaders = db.subscribe([LEADERS]);

    thread::scope(|scope| {
        let db = &db;
        let games =
            [("ann", 7.0), ("bo", 9.0), ("cy", 4.0), ("di", 8.0)].map(|(player, points)| {
                scope.spawn(move || (0..10).try_for_each(|_| award(db, player, points)))
            });
        games.into_iter().try_for_each(|game| game.join().unwrap())
    })?;

    while let Some(leader) = leaders.try_recv()? {
        println!("{} takes the lead", leader.payload().parse::<String>()?);
    }
    for (place, (player, score)) in (1..).zip(top(&db, 3)?) {
        println!("{place}. {} {score}", player.parse::<String>()?);
    }
    Ok(())
}
