//! Small applications, written against redis-rs and nothing else.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use redis::streams::{StreamReadOptions, StreamReadReply};
use redis::{AsyncCommands, Direction, RedisResult, pipe};

use super::link::Link;
use super::site::Site;

on_larder_and_redis! {
    a_cart_adds_up_and_checks_out_once,
    a_checkout_is_retried_when_the_stock_changes_under_it,
    a_fixed_window_refuses_until_it_has_passed,
    a_sliding_window_forgets_old_requests,
    #[cfg(feature = "lua")]
    a_lock_is_released_only_by_its_holder_or_by_time,
    a_worker_waits_for_jobs_and_keeps_each_until_it_is_done,
    a_worker_gives_up_after_its_timeout,
    a_group_of_workers_shares_a_stream,
    a_chat_room_delivers_in_order_by_channel_and_pattern,
    a_session_that_expires_is_announced,
}

const SHORT: Duration = Duration::from_millis(20);
const HOUR: Duration = Duration::from_secs(3600);

async fn add_to_cart(redis: &mut Link, item: &str, count: i64) -> RedisResult<i64> {
    let mut add = pipe();
    add.hincr("cart", item, count).expire("cart", 3600).ignore();
    add.query_async(redis).await.map(|(count,)| count)
}

async fn a_cart_adds_up_and_checks_out_once(site: &Site) -> Result<()> {
    let redis = &mut site.connect().await?;
    () = redis
        .mset(&[("price:tea", 2.5), ("price:jam", 4.25)])
        .await?;
    assert_eq!(add_to_cart(redis, "tea", 1).await?, 1);
    assert_eq!(add_to_cart(redis, "jam", 2).await?, 2);
    assert_eq!(add_to_cart(redis, "tea", 2).await?, 3);
    assert!((3500..=3600).contains(&redis.ttl::<_, i64>("cart").await?));

    let mut checkout = pipe();
    checkout.atomic().hgetall("cart").del("cart");
    let (cart, existed): (BTreeMap<String, u32>, bool) = checkout.query_async(redis).await?;
    let mut total = 0.0;
    for (item, count) in cart {
        total += f64::from(count) * redis.get::<_, f64>(format!("price:{item}")).await?;
        () = redis.zincr("sold", item, count).await?;
    }
    assert_eq!((total, existed), (16.0, true));
    let best: Vec<(String, f64)> = redis.zrevrange_withscores("sold", 0, -1).await?;
    assert_eq!(best, [("tea".into(), 3.0), ("jam".into(), 2.0)]);

    let again: (BTreeMap<String, u32>, bool) = checkout.query_async(redis).await?;
    assert_eq!(again, (BTreeMap::new(), false));
    Ok(())
}

async fn a_checkout_is_retried_when_the_stock_changes_under_it(site: &Site) -> Result<()> {
    let (redis, rival) = (&mut site.connect().await?, &mut site.connect().await?);
    () = redis.set("stock", 5).await?;
    let mut seen = Vec::new();
    loop {
        redis::cmd("WATCH").arg("stock").exec_async(redis).await?;
        let stock: i64 = redis.get("stock").await?;
        if seen.is_empty() {
            () = rival.decr("stock", 2).await?;
        }
        seen.push(stock);
        let mut take = pipe();
        take.atomic().set("stock", stock - 1);
        if take.query_async::<Option<()>>(redis).await?.is_some() {
            break;
        }
    }
    assert_eq!(seen, [5, 3]);
    assert_eq!(rival.get::<_, i64>("stock").await?, 2);
    Ok(())
}

async fn is_allowed(redis: &mut Link, user: &str, window: Duration) -> RedisResult<bool> {
    let mut count = pipe();
    count.atomic().incr(user, 1);
    count
        .cmd("PEXPIRE")
        .arg((user, window.as_millis(), "NX"))
        .ignore();
    count.query_async(redis).await.map(|(n,): (u32,)| n <= 2)
}

async fn a_fixed_window_refuses_until_it_has_passed(site: &Site) -> Result<()> {
    let redis = &mut site.connect().await?;
    for expected in [true, true, false, false] {
        assert_eq!(is_allowed(redis, "ann", HOUR).await?, expected);
    }
    for _ in 0..4 {
        assert!(is_allowed(redis, "bo", SHORT).await?);
        site.pass(2 * SHORT).await;
    }
    assert!(!is_allowed(redis, "ann", HOUR).await?);
    Ok(())
}

async fn a_sliding_window_forgets_old_requests(site: &Site) -> Result<()> {
    let redis = &mut site.connect().await?;
    for (second, expected) in [(0, 1), (30, 2), (59, 3), (61, 3), (200, 1)] {
        let mut count = pipe();
        count
            .atomic()
            .zrembyscore("log", "-inf", second - 60)
            .ignore();
        count.zadd("log", second, second).ignore().zcard("log");
        assert_eq!(count.query_async::<(u32,)>(redis).await?, (expected,));
    }
    Ok(())
}

#[cfg(feature = "lua")]
async fn a_lock_is_released_only_by_its_holder_or_by_time(site: &Site) -> Result<()> {
    use redis::{ExistenceCheck, Script, SetExpiry, SetOptions};

    async fn acquire(redis: &mut Link, token: &str, lease: Duration) -> RedisResult<bool> {
        let options = SetOptions::default()
            .conditional_set(ExistenceCheck::NX)
            .with_expiration(SetExpiry::PX(lease.as_millis() as u64));
        redis.set_options("lock", token, options).await
    }

    async fn release(redis: &mut Link, token: &str) -> RedisResult<bool> {
        let script = Script::new(
            "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
             return redis.call('DEL', KEYS[1])",
        );
        script.key("lock").arg(token).invoke_async(redis).await
    }

    let (ann, bo) = (&mut site.connect().await?, &mut site.connect().await?);
    assert!(acquire(ann, "ann", HOUR).await?);
    assert!(!acquire(bo, "bo", HOUR).await? && !release(bo, "bo").await?);
    assert!(release(ann, "ann").await? && acquire(bo, "bo", SHORT).await?);
    site.pass(2 * SHORT).await;
    assert!(acquire(ann, "ann", HOUR).await? && !release(bo, "bo").await?);
    Ok(())
}

async fn work(mut redis: Link) -> RedisResult<()> {
    loop {
        let (from, to) = (Direction::Left, Direction::Right);
        let job: String = redis.blmove("jobs", "active", from, to, 0.0).await?;
        if job == "crash" {
            return Ok(());
        }
        let mut finish = pipe();
        finish.atomic().lrem("active", 1, &job);
        finish.rpush("done", job.to_uppercase());
        finish.exec_async(&mut redis).await?;
    }
}

async fn a_worker_waits_for_jobs_and_keeps_each_until_it_is_done(site: &Site) -> Result<()> {
    let redis = &mut site.connect().await?;
    let worker = tokio::spawn(work(site.connect().await?));
    site.until_blocked(1).await?;
    () = redis.rpush("jobs", &["a", "b", "crash", "c"]).await?;
    worker.await??;
    for (list, expected) in [("done", "A B"), ("active", "crash"), ("jobs", "c")] {
        let items: Vec<String> = redis.lrange(list, 0, -1).await?;
        assert_eq!(items.join(" "), expected);
    }
    Ok(())
}

async fn a_worker_gives_up_after_its_timeout(site: &Site) -> Result<()> {
    let redis = &mut site.connect().await?;
    let job: Option<(String, String)> = redis.blpop("jobs", SHORT.as_secs_f64()).await?;
    assert_eq!(job, None);
    Ok(())
}

async fn next_order(mut redis: Link, worker: &str) -> RedisResult<(String, Option<String>)> {
    let options = StreamReadOptions::default().group("packers", worker);
    let options = options.count(1).block(0);
    let read: StreamReadReply = redis.xread_options(&["orders"], &[">"], &options).await?;
    let order = &read.keys[0].ids[0];
    Ok((order.id.clone(), order.get("item")))
}

async fn a_group_of_workers_shares_a_stream(site: &Site) -> Result<()> {
    let redis = &mut site.connect().await?;
    () = redis
        .xgroup_create_mkstream("orders", "packers", "$")
        .await?;
    let ann = tokio::spawn(next_order(site.connect().await?, "ann"));
    site.until_blocked(1).await?;
    let tea: String = redis.xadd("orders", "*", &[("item", "tea")]).await?;
    let jam: String = redis.xadd("orders", "*", &[("item", "jam")]).await?;
    assert_eq!(ann.await??, (tea.clone(), Some("tea".into())));
    let bo = next_order(site.connect().await?, "bo").await?;
    assert_eq!(bo, (jam.clone(), Some("jam".into())));

    () = redis.xack("orders", "packers", &[tea]).await?;
    let pending: redis::streams::StreamPendingCountReply =
        (redis.xpending_count("orders", "packers", "-", "+", 10)).await?;
    let pending = Vec::from_iter(pending.ids.into_iter().map(|it| (it.id, it.consumer)));
    assert_eq!(pending, [(jam, "bo".into())]);
    Ok(())
}

async fn a_chat_room_delivers_in_order_by_channel_and_pattern(site: &Site) -> Result<()> {
    let redis = &mut site.connect().await?;
    let mut messages = site.subscribe("lobby", "room:*").await?;
    for (channel, listeners) in [("lobby", 1), ("attic", 0), ("room:7", 1)] {
        assert_eq!(
            redis.publish::<_, _, u32>(channel, b"hi\xff").await?,
            listeners
        );
    }
    for (channel, pattern) in [("lobby", None), ("room:7", Some("room:*".to_owned()))] {
        let message = messages.recv().await.unwrap();
        assert_eq!(message.get_channel_name(), channel);
        assert_eq!(message.get_pattern::<Option<String>>()?, pattern);
        assert_eq!(message.get_payload_bytes(), b"hi\xff");
    }
    Ok(())
}

async fn a_session_that_expires_is_announced(site: &Site) -> Result<()> {
    let redis = &mut site.connect().await?;
    let enable = ("SET", "notify-keyspace-events", "Ex");
    redis::cmd("CONFIG").arg(enable).exec_async(redis).await?;
    let mut events = site.subscribe("__keyevent@0__:expired", "none").await?;
    () = redis
        .pset_ex("session", "ann", SHORT.as_millis() as u64)
        .await?;
    site.pass(2 * SHORT).await;
    assert_eq!(events.recv().await.unwrap().get_payload_bytes(), b"session");
    Ok(())
}
