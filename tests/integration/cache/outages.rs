//! A second level that goes away and comes back.

use larder::Error;

use super::flaky::{Site, site};
use super::*;

fn is_undelivered(result: Result<()>) -> bool {
    matches!(result, Err(Error::Undelivered(_)))
}

#[test]
fn a_lost_link_makes_the_copies_of_its_part_only_stale() -> Result<()> {
    let Site { here, link, .. } = site(|it| it)?;
    here.insert("k0", &1)?;
    here.insert("k1", &1)?;
    link.lose(1);
    assert_eq!([here.get("k0")?, here.get("k1")?], [Some(1), None]);
    let load = |keys: Vec<&'static str>| Ok::<_, &str>(keys.into_iter().map(|key| (key, 2)));
    assert_eq!(
        here.get_or_load_many(["k1", "j0", "k0"], load)?,
        [Some(2), Some(2), Some(1)]
    );
    assert_eq!(link.parts[0].dbsize()?, 2);
    let stats = here.stats();
    assert_eq!(
        (stats.link_losses, stats.parts_offline, stats.remote_errors),
        (1, 1, 0)
    );
    Ok(())
}

#[test]
fn what_is_loaded_offline_lasts_briefly_and_not_past_the_outage() -> Result<()> {
    let Site {
        here,
        there,
        link,
        clock,
    } = site(|it| it.refresh_ahead(10 * SECOND))?;
    link.lose(0);
    assert_eq!(here.get_or_load("k", gives(1))?, Some(1));
    assert_eq!(here.get_or_load("k", must_not_load)?, Some(1));
    clock.advance(SECOND);
    assert_eq!(here.get_or_load("k", gives(2))?, Some(2));
    there.insert("k", &3)?;
    link.regain(0);
    assert_eq!(here.get("k")?, Some(3));
    there.insert("k", &4)?;
    assert_eq!(here.get("k")?, Some(4));
    Ok(())
}

#[test]
fn a_load_that_spans_an_outage_is_neither_stored_nor_joined() -> Result<()> {
    for begins_offline in [false, true] {
        let (
            Site {
                here, there, link, ..
            },
            source,
        ) = (site(|it| it)?, Source::default());
        if begins_offline {
            link.lose(0);
        }
        let early = source.asked_by(&here, "k");
        link.lose(0);
        there.invalidate("k")?;
        link.regain(0);
        assert_eq!(here.get_or_load("k", gives(2))?, Some(2));
        source.answer(Ok(Some(1)));
        early.finish()?;
        assert_eq!([here.get("k")?, there.get("k")?], [Some(2); 2]);
    }
    Ok(())
}

#[test]
fn an_undelivered_invalidation_is_replayed_before_reads_resume() -> Result<()> {
    let Site {
        here, there, link, ..
    } = site(|it| it)?;
    there.insert("k", &1)?;
    link.lose(0);
    assert!(is_undelivered(here.invalidate("k")));
    assert_eq!((here.stats().undelivered, there.get("k")?), (1, Some(1)));
    let (open, gate) = std::sync::mpsc::channel::<()>();
    link.before_apply(move || _ = gate.recv());
    link.regain(0);
    assert_eq!((here.get("k")?, here.stats().queued), (None, 1));
    drop(open);
    eventually(|| here.stats().parts_offline == 0);
    assert_eq!([here.get("k")?, there.get("k")?], [None; 2]);
    assert_eq!((here.stats().queued, here.stats().replayed), (0, 1));
    Ok(())
}

#[test]
fn a_write_that_fails_on_a_good_link_is_read_and_retried() -> Result<()> {
    let Site {
        here,
        there,
        link,
        clock,
    } = site(|it| it)?;
    here.insert("k", &1)?;
    link.set_down(0, true);
    assert!(is_undelivered(here.insert("k", &2)));
    assert_eq!(here.get("k")?, Some(2));
    clock.advance(SECOND);
    assert_eq!((here.get("k")?, there.get("k")?), (None, Some(1)));
    link.set_down(0, false);
    eventually(|| {
        clock.advance(SECOND);
        here.stats().parts_offline == 0
    });
    assert_eq!(there.get("k")?, None);
    Ok(())
}

#[test]
fn a_queue_that_overflows_invalidates_the_whole_part() -> Result<()> {
    let Site {
        here, there, link, ..
    } = site(|it| it.max_queued_invalidations(3))?;
    let keys = ["a", "b", "c", "d", "e", "untouched", "in part 1"];
    keys.iter().try_for_each(|key| there.insert(key, &1))?;
    link.lose(0);
    for key in &keys[..5] {
        assert!(is_undelivered(
            here.update(key, gives(0)).unwrap().invalidation
        ));
    }
    assert!(here.stats().queued <= 3);
    link.regain(0);
    eventually(|| here.stats().parts_offline == 0);
    assert_eq!(there.keys()?, ["in part 1"]);
    Ok(())
}

#[test]
fn invalidating_all_reaches_the_parts_that_are_up_and_later_the_rest() -> Result<()> {
    let Site { here, link, .. } = site(|it| it)?;
    here.insert("k0", &1)?;
    here.insert("k1", &1)?;
    link.lose(0);
    assert!(is_undelivered(here.invalidate_all()));
    assert_eq!([link.parts[0].dbsize()?, link.parts[1].dbsize()?], [1, 0]);
    link.set_down(0, false);
    drop(here);
    eventually(|| link.parts[0].dbsize() == Ok(0));
    Ok(())
}

#[test]
fn a_second_level_that_fails_or_panics_fails_no_read() -> Result<()> {
    let Site { here, link, .. } = site(|it| it)?;
    link.after_fetch(|| panic!("a bug in the client"));
    assert_eq!(here.get_or_load("k", gives(1))?, Some(1));
    link.set_down(1, true);
    assert_eq!(here.get("k1")?, None);
    assert_eq!(here.get_or_load("k1", gives(2))?, Some(2));
    assert_eq!(here.stats().remote_errors, 3);
    Ok(())
}
