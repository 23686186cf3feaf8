//! An async service that quotes prices to several tenants, from a supplier's slow API.
//!
//! ```sh
//! cargo run --example cached_service
//! ```

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use larder::Cache;
use larder::cache::{LoadError, Served};
use larder::prelude::Keyspace;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const REQUEST_TIMEOUT: Duration = Duration::from_millis(250);
const QUOTE_LIFETIME: Duration = Duration::from_millis(500);

#[derive(Clone, Hash, Serialize, Deserialize)]
struct QuoteId {
    tenant: String,
    product: u32,
}

/// It is cached as it is, so it needs no serde.
struct Quote {
    cents: u32,
    valid_for: Duration,
}

/// Stands in for a remote API.
struct Supplier {
    latency_ms: AtomicU64,
    cents: AtomicU32,
}

impl Supplier {
    async fn quote(self: Arc<Self>, id: QuoteId) -> Result<Option<Arc<Quote>>> {
        sleep(Duration::from_millis(self.latency_ms.load(Relaxed))).await;
        ensure!(id.tenant != "mallory", "the tenant has no contract");
        let (cents, valid_for) = (self.cents.load(Relaxed), QUOTE_LIFETIME);
        Ok((id.product < 100).then(|| Arc::new(Quote { cents, valid_for })))
    }
}

#[derive(Clone)]
struct Service {
    supplier: Arc<Supplier>,
    quotes: Cache<Arc<Quote>, QuoteId>,
}

impl Service {
    fn new(supplier: Arc<Supplier>) -> Result<Self> {
        let in_background = supplier.clone();
        let quotes = Cache::live(&Keyspace::new(), "quote")
            .key_type::<QuoteId>()
            .max_entries(100_000)
            .ttl_from(|quote: &Arc<Quote>| quote.valid_for)
            .tags(|id| [id.tenant])
            .serve_stale(Duration::from_secs(3600))
            .soft_timeout(REQUEST_TIMEOUT / 5)
            .async_refresher(tokio::spawn, move |id| in_background.clone().quote(id))
            .build()?;
        Ok(Self { supplier, quotes })
    }

    /// Handles one request. An old price is better than an error page.
    async fn price(&self, tenant: &str, product: u32) -> String {
        let tenant = tenant.to_owned();
        let id = QuoteId { tenant, product };
        let load = || self.supplier.clone().quote(id.clone());
        match timeout(REQUEST_TIMEOUT, self.quotes.get_or_stale_async(&id, load)).await {
            Ok(Ok(Served::Fresh(Some(quote)))) => format!("200 {} cents", quote.cents),
            Ok(Ok(Served::Fresh(None))) => "404".into(),
            Ok(Ok(Served::Stale(quote) | Served::Fallback(quote))) => {
                format!("200 {} cents (stale)", quote.cents)
            }
            Ok(Err(LoadError::Source(error))) => format!("403 {error}"),
            Ok(Err(LoadError::Cache(error))) => format!("503 {error}"),
            Err(_) => "504".into(),
        }
    }

    async fn show(&self, what: &str, tenant: &str, product: u32) {
        let start = Instant::now();
        let response = self.price(tenant, product).await;
        let (took, loads) = (start.elapsed().as_millis(), self.quotes.stats().loads);
        println!("{what:<28} {response:<32} {took:>3} ms, loads so far: {loads}");
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let supplier = Arc::new(Supplier {
        latency_ms: 20.into(),
        cents: 350.into(),
    });
    let service = Service::new(supplier.clone())?;

    let request = |service: Service| async move { service.price("acme", 1).await };
    let requests = JoinSet::from_iter((0..1000).map(|_| request(service.clone())));
    requests.join_all().await;
    service.show("after 1,000 at once", "acme", 1).await;
    service.show("another tenant", "globex", 1).await;
    service.show("no such product", "acme", 999).await;
    service.show("the supplier refuses", "mallory", 1).await;

    supplier.cents.store(380, Relaxed);
    service.quotes.invalidate_tag("acme")?;
    service.show("acme has a new contract", "acme", 1).await;
    service.show("globex has not", "globex", 1).await;

    // Now no request can wait for the supplier, and the cache still fills.
    supplier.latency_ms.store(400, Relaxed);
    supplier.cents.store(410, Relaxed);
    sleep(QUOTE_LIFETIME).await;
    service.show("expired, and slow to load", "acme", 1).await;
    sleep(Duration::from_millis(400)).await;
    service.show("the load went on meanwhile", "acme", 1).await;
    Ok(())
}
