//! Bringing the tip up to date with what other nodes have appended.
//!
//! Nothing here waits for the store's readers, since a flood of those must not delay a turn.

use std::time::{Duration, Instant};

use super::batch::Tip;
use super::watchdog::Activity;
use crate::error::Result;
use crate::evolution::Catalogue;
use crate::log::Log;
use crate::raw::{Head, Span, Stored};
use crate::store::Turn;

/// All decisions wait while the actor catches up, and in a turn those of other nodes too. If it takes
/// longer than this, the ready models are dropped instead, and loaded again off the actor.
const LONGEST_CATCH_UP: Duration = Duration::from_millis(250);

/// The time is checked after this many records.
const RECORDS_PER_CHECK: usize = 32;

/// Catches up with `head` if the store has all events up to it in memory.
pub(super) fn from_memory(log: &Log, activity: &Activity, tip: &mut Tip, head: Head) {
    let Some(store) = log.store.as_shared() else { return };
    // Events of a new shape must wait for the turn, which checks the catalogue first.
    if head.position <= tip.head.position || store.catalogue_revision() > tip.catalogue.revision() {
        return;
    }
    if let Some(records) = store.recent(Span { after: tip.head.position, until: head.position }) {
        apply(log, activity, tip, &records, Instant::now());
        tip.head = head;
    }
}

/// Catches up with the turn's head.
pub(super) async fn in_turn(
    log: &Log,
    activity: &Activity,
    tip: &mut Tip,
    turn: &mut dyn Turn,
) -> Result<()> {
    let revision = log.store.catalogue_revision();
    if revision > tip.catalogue.revision() {
        let entries = turn.range(Catalogue::range()).await?;
        tip.catalogue = log.checked(Catalogue::from_entries(revision, &entries)?)?;
    }
    let head = turn.head();
    if head.position <= tip.head.position {
        return Ok(());
    }
    let start = Instant::now();
    let mut rest = Span { after: tip.head.position, until: head.position };
    while !rest.is_empty() && !tip.cache.is_empty() {
        let page = turn.read(rest).await?;
        if !apply(log, activity, tip, &page.records, start) {
            break;
        }
        rest = page.rest;
    }
    tip.head = head;
    Ok(())
}

/// Feeds the cache. Returns `false` if it has given up, and needs no further records. `start` is when
/// catching up began.
fn apply(
    log: &Log,
    activity: &Activity,
    tip: &mut Tip,
    records: &[Stored],
    start: Instant,
) -> bool {
    let _watched = activity.begin("Evolve::evolve");
    for records in records.chunks(RECORDS_PER_CHECK) {
        // The events are stored, whatever a fold makes of them. A model that fails here fails again
        // when it is loaded, and then only the jobs that need it hear of that.
        if start.elapsed() > LONGEST_CATCH_UP || tip.cache.apply(&log.types, records).is_err() {
            tip.cache.skip_records();
            return false;
        }
        tip.cache.mark_durable(records[records.len() - 1].position);
    }
    true
}
