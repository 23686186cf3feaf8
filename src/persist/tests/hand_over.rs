//! What the log holds when a write serves blocked calls.

use std::time::Duration;

use crate::Result;
use crate::engine::{
    Bytes, EffectSink, Encoding, Engine, EngineOptions, Record, Scope, Ticket, Wait,
};
use crate::ops::{blocking, list};
use crate::persist::codec;
use crate::sync::{Arc, Mutex};
use crate::types::list::End::{Back, Front};

#[derive(Default)]
struct Log {
    records: Mutex<Vec<Vec<u8>>>,
    awaited: Mutex<Vec<Ticket>>,
}

impl EffectSink for Log {
    fn encoding(&self) -> Option<&'static Encoding> {
        Some(&codec::ENCODING)
    }

    fn append(&self, record: &mut Record) -> Ticket {
        let mut records = self.records.lock();
        records.extend((record.effects > 0).then(|| record.bytes.clone()));
        Ticket(records.len() as u64)
    }

    fn wait(&self, _: &Engine, ticket: Ticket) -> Result<()> {
        self.awaited.lock().push(ticket);
        Ok(())
    }
}

fn engine(sink: Option<Arc<dyn EffectSink>>) -> Arc<Engine> {
    let engine = Engine::new(EngineOptions {
        seed: Some(1),
        ..EngineOptions::default()
    });
    sink.into_iter().for_each(|sink| engine.set_sink(sink));
    engine
}

fn blmove(engine: &Engine, source: &[u8], destination: &[u8]) -> Result<Wait<Bytes>> {
    let keys = [engine.key(0, source), engine.key(0, destination)];
    let request = blocking::blmove(keys[0], keys[1], Front, Back);
    engine.transact(Scope::Keys(&keys), |txn| {
        txn.take_or_wait(request, Some(Duration::from_secs(3600)))
    })
}

fn push(engine: &Engine, name: &[u8]) -> Result<usize> {
    let key = engine.key(0, name);
    engine.write(&key, |txn| list::push(txn, &key, Back, &[b"job"]))
}

#[test]
fn a_hand_over_is_in_the_record_of_the_push_and_waits_for_it() -> Result<()> {
    let log = Arc::new(Log::default());
    let (primary, replica) = (engine(Some(log.clone())), engine(None));
    let moves = [blmove(&primary, b"a", b"b")?, blmove(&primary, b"b", b"c")?];
    push(&primary, b"a")?;

    let records = log.records.lock().clone();
    assert_eq!(records.len(), 1);
    replica.apply(&codec::decode_effects(&records[0], 0).unwrap())?;
    assert_eq!(replica.stats().keys, 1);
    assert_eq!(replica.read(&replica.key(0, b"c"), list::llen)?, 1);

    log.awaited.lock().clear();
    assert_eq!(moves[1].outcome()?.unwrap(), "job");
    assert_eq!(*log.awaited.lock(), [Ticket(1)]);
    Ok(())
}
