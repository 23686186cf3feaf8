//! larder as redis-rs sees it. Most tests are written once, and run on every [`site::Site`].

/// Makes two tests of each `async fn(&Site) -> Result<()>`: one on larder, and one on Redis.
macro_rules! on_larder_and_redis {
    ($($(#[$attribute:meta])* $test:ident,)*) => {
        mod on_larder {$(
            $(#[$attribute])*
            #[tokio::test]
            async fn $test() {
                crate::redis_rs::site::visit(&crate::redis_rs::site::LARDER, super::$test).await;
            }
        )*}
        mod on_redis {$(
            $(#[$attribute])*
            #[tokio::test]
            #[ignore = "needs Redis"]
            async fn $test() {
                crate::redis_rs::site::visit(&crate::redis_rs::site::REDIS, super::$test).await;
            }
        )*}
    };
}

mod applications;
mod asynchronous;
mod faults;
mod link;
mod listeners;
mod replies;
mod site;
mod slow_log;
mod synchronous;
mod tokio_time;
