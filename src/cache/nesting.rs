//! Knowing whether a call comes from inside a loader, where waiting could mean waiting for itself.
//!
//! A loader is noted only while it is being polled, so this holds for tasks that change threads.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;

use super::flights::CallId;
use super::shared::Shared;
use crate::sync::{OnDrop, thread_local};

#[derive(Clone, Copy)]
struct Loading {
    cache: *const Shared,
    call: CallId,
}

thread_local! {
    static LOADING: RefCell<Vec<Loading>> = const { RefCell::new(Vec::new()) };
}

/// Until the result is dropped, this thread is in code that the call's loads have to outlast.
#[inline(always)]
pub(super) fn enter(cache: &Shared, call: CallId) -> impl Sized + use<> {
    let _ = LOADING.try_with(|loading| loading.borrow_mut().push(Loading { cache, call }));
    OnDrop(|| _ = LOADING.try_with(|loading| loading.borrow_mut().pop()))
}

/// Runs `load` as the loader of that call.
pub(super) async fn as_loader<F: Future>(cache: &Shared, call: CallId, load: F) -> F::Output {
    let mut load = pin!(load);
    poll_fn(|context| {
        let _inside = enter(cache, call);
        load.as_mut().poll(context)
    })
    .await
}

pub(super) fn is_inside_call(call: CallId) -> bool {
    is_inside(|loading| loading.call == call)
}

pub(super) fn is_inside_cache(cache: &Shared) -> bool {
    is_inside(|loading| std::ptr::eq(loading.cache, cache))
}

fn is_inside(matches: impl Fn(&Loading) -> bool) -> bool {
    LOADING.try_with(|loading| loading.borrow().iter().any(matches)) == Ok(true)
}
