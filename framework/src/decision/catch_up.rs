//! Bringing the tip up to date with what other nodes have appended.
//!
//! Nothing here waits for the store's readers, since a flood of those must not delay a turn.

use std::time::{Duration, Instant};

use super::batch::Tip;
use crate::error::Result;
use crate::evolution::Catalogue;
use crate::log::Log;
use crate::raw::{Head, Span, Stored};
use crate::store::Turn;

/// Other nodes wait while this one catches up in its turn. If that takes longer than this, it drops
/// its cache instead, and loads its models again outside the turn.
const LONGEST_CATCH_UP: Duration = Duration::from_millis(250);

/// Catches up with `head` if the store has all events up to it in memory.
pub(super) fn from_memory(log: &Log, tip: &mut Tip, head: Head) {
    let Some(store) = log.store.as_shared() else { return };
    // Events of a new shape must wait for the turn, which checks the catalogue first.
    if head.position <= tip.head.position || store.catalogue_revision() > tip.catalogue.revision() {
        return;
    }
    if let Some(records) = store.recent(Span { after: tip.head.position, until: head.position }) {
        apply(log, tip, &records);
        tip.head = head;
    }
}

/// Catches up with the turn's head.
pub(super) async fn in_turn(log: &Log, tip: &mut Tip, turn: &mut dyn Turn) -> Result<()> {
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
        if start.elapsed() > LONGEST_CATCH_UP {
            tip.cache.clear();
            break;
        }
        let page = turn.read(rest).await?;
        apply(log, tip, &page.records);
        rest = page.rest;
    }
    tip.head = head;
    Ok(())
}

fn apply(log: &Log, tip: &mut Tip, records: &[Stored]) {
    // The events are stored, whatever a fold makes of them. A model that fails here fails again when
    // it is loaded, and then only the jobs that need it hear of that.
    if tip.cache.apply(&log.types, records).is_err() {
        tip.cache.clear();
    }
    if let Some(last) = records.last() {
        tip.cache.mark_durable(last.position);
    }
}
