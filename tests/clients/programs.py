"""Programs that use redis-py, rq and limits as their manuals show.

Usage: programs.py URL. They empty the server at URL, and pass against Redis too.
"""

import asyncio
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from functools import partial

import limits
import redis
import redis.asyncio
import rq
from redis import Redis
from redis.client import Pipeline, PubSub
from rq.job import JobStatus
from rq.results import Result

PATIENCE = 60
"""Seconds to wait for the server. Only a failing program waits them out."""


def raises(error: type[Exception], call: Callable[[], object]) -> bool:
    with suppress(error):
        call()
        return False
    return True


def in_threads(work: Callable[[], object], times: int) -> list[object]:
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda _: work(), range(times)))


def until_a_client_blocks(db: Redis) -> None:
    deadline = time.monotonic() + PATIENCE
    while db.info("clients")["blocked_clients"] == 0:
        assert time.monotonic() < deadline


def a_lock_has_one_owner(db: Redis) -> None:
    with db.lock("lock", timeout=PATIENCE) as lock:
        assert not db.lock("lock").acquire(blocking=False)
        assert lock.extend(PATIENCE) and db.ttl("lock") > PATIENCE
        assert lock.reacquire() and db.ttl("lock") <= PATIENCE
    assert lock.acquire() and db.set("lock", "thief")
    assert raises(redis.exceptions.LockNotOwnedError, lock.release)

    def increment() -> None:
        with db.lock("mutex", sleep=0.001, blocking_timeout=PATIENCE):
            db.set("count", int(db.get("count") or 0) + 1)

    in_threads(increment, 40)
    assert db.get("count") == b"40"


def a_watched_pipeline_retries(db: Redis) -> None:
    def increment(pipe: Pipeline) -> None:
        count = int(pipe.get("count") or 0)
        pipe.multi()
        pipe.set("count", count + 1)

    in_threads(lambda: db.transaction(increment, "count"), 40)
    assert db.get("count") == b"40"
    with db.pipeline() as pipe:
        pipe.watch("count")
        increment(pipe)
        db.delete("count")
        assert raises(redis.WatchError, pipe.execute)
        pipe.set("text", "a")
        pipe.incr("text")
        pipe.get("text")
        done, failed, text = pipe.execute(raise_on_error=False)
        assert done and isinstance(failed, redis.ResponseError) and text == b"a"


def heard(listener: PubSub) -> tuple[str, bytes, object]:
    message = listener.get_message(timeout=PATIENCE)
    assert message
    return message["type"], message["channel"], message["data"]


def a_subscriber_hears_messages_and_events(db: Redis) -> None:
    with db.pubsub() as listener:
        listener.subscribe("news")
        listener.psubscribe("__keyevent@*")
        assert heard(listener) == ("subscribe", b"news", 1)
        assert heard(listener) == ("psubscribe", b"__keyevent@*", 2)
        assert db.publish("news", "hello") == 1
        assert heard(listener) == ("message", b"news", b"hello")
        db.config_set("notify-keyspace-events", "Ex")
        db.set("brief", 1, px=1)
        assert heard(listener) == ("pmessage", b"__keyevent@0__:expired", b"brief")
        db.config_set("notify-keyspace-events", "")
        listener.unsubscribe()
        assert heard(listener) == ("unsubscribe", b"news", 1)


def a_script_is_loaded_again_after_a_flush(db: Redis) -> None:
    add = db.register_script(
        "return redis.call('INCRBY', KEYS[1], cjson.decode(ARGV[1]).by)"
    )
    assert add(["sum"], ['{"by": 2}']) == 2
    db.script_flush()
    pipe = db.pipeline()
    add(["sum"], ['{"by": 3}'], pipe)
    assert pipe.execute() == [5]
    assert raises(redis.ResponseError, lambda: add(["sum"], ["{"]))
    echo = "redis.register_function('echo', function(_, words) return words end)"
    db.function_load(f"#!lua name=words\n{echo}", replace=True)
    assert db.fcall("echo", 0, "a", "b") == [b"a", b"b"]


def a_stream_entry_is_pending_until_acknowledged(db: Redis) -> None:
    db.xgroup_create("orders", "packers", mkstream=True)
    with ThreadPoolExecutor() as pool:
        read = pool.submit(
            db.xreadgroup, "packers", "ann", {"orders": ">"}, block=PATIENCE * 1000
        )
        until_a_client_blocks(db)
        entry = db.xadd("orders", {"item": "tea"})
        assert "tea" in str(read.result())
    assert db.xpending("orders", "packers")["pending"] == 1
    _, claimed, _ = db.xautoclaim("orders", "packers", "bob", 0)
    assert claimed == [(entry, {b"item": b"tea"})]
    assert db.xack("orders", "packers", entry) == 1
    assert db.xinfo_groups("orders")[0]["pending"] == 0
    assert db.xinfo_stream("orders", full=True)["length"] == 1


async def tasks_wait_without_losing_anything(url: str, protocol: int) -> None:
    async with redis.asyncio.from_url(url, protocol=protocol) as db:
        with suppress(TimeoutError):
            await asyncio.wait_for(db.blpop(["jobs"]), 0.05)
        async with asyncio.timeout(PATIENCE):
            while (await db.info("clients"))["blocked_clients"]:
                pass
        pops = asyncio.gather(*(db.blmove("jobs", "done", PATIENCE) for _ in "abc"))
        async with db.lock("lock"), db.pipeline() as pipe:
            pipe.rpush("jobs", "a", "b", "c")
            pipe.llen("jobs")
            assert await pipe.execute() == [3, 3]
        assert set(await pops) == {b"a", b"b", b"c"}
        async with db.pubsub() as listener:
            await listener.subscribe("news")
            messages = listener.listen()
            assert (await anext(messages))["type"] == "subscribe"
            await db.publish("news", "hello")
            assert (await anext(messages))["data"] == b"hello"


def a_worker_runs_retries_and_fails_jobs(db: Redis) -> None:
    queue = rq.Queue(connection=db)
    root = queue.enqueue("math.sqrt", 49)
    dependent = queue.enqueue("math.factorial", 5, depends_on=root)
    doomed = queue.enqueue("math.sqrt", -1, retry=rq.Retry(max=1))
    later = queue.enqueue_in(timedelta(hours=1), "math.sqrt", 4)
    assert dependent.get_status() == JobStatus.DEFERRED

    rq.Worker([queue], connection=db).work(burst=True, logging_level="CRITICAL")
    assert (root.return_value(), dependent.return_value()) == (7, 120)
    failure = doomed.latest_result()
    assert failure and failure.type == Result.Type.FAILED
    assert "ValueError" in str(failure.exc_string)
    assert queue.finished_job_registry.count == 2
    assert queue.scheduled_job_registry.get_job_ids() == [later.id]
    queue.failed_job_registry.requeue(doomed.id)
    assert queue.job_ids == [doomed.id]
    assert queue.empty() == 1
    assert rq.Worker.count(connection=db) == 0


def each_window_admits_its_limit(db: Redis) -> None:
    storage = limits.storage.RedisStorage("redis://", db.connection_pool)
    rate = limits.parse("5/hour")
    for name, strategy in limits.strategies.STRATEGIES.items():
        limiter = strategy(storage)
        assert in_threads(partial(limiter.hit, rate, name), 12).count(True) == 5
        assert not limiter.test(rate, name)
        window = limiter.get_window_stats(rate, name)
        assert window.remaining == 0 and window.reset_time > time.time()
        limiter.clear(rate, name)
        assert limiter.hit(rate, name, cost=2)
        assert limiter.get_window_stats(rate, name).remaining == 3
    assert storage.reset() == 3


PROGRAMS = [
    a_lock_has_one_owner,
    a_watched_pipeline_retries,
    a_subscriber_hears_messages_and_events,
    a_script_is_loaded_again_after_a_flush,
    a_stream_entry_is_pending_until_acknowledged,
    a_worker_runs_retries_and_fails_jobs,
    each_window_admits_its_limit,
]


def main(url: str) -> None:
    for protocol in (2, 3):
        with Redis.from_url(url, protocol=protocol, socket_timeout=PATIENCE) as db:
            for program in PROGRAMS:
                print(f"RESP{protocol}: {program.__name__}", flush=True)
                db.flushall()
                program(db)
        print(f"RESP{protocol}: asyncio", flush=True)
        asyncio.run(tasks_wait_without_losing_anything(url, protocol))


if __name__ == "__main__":
    main(sys.argv[1])
