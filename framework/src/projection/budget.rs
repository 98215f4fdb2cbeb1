//! How much a fold takes on at a time, and when it must store its states. This is pure.
//!
//! A state's size is known only when it is serialized. In between, it is estimated from how much
//! the states grew for each record before the last save.

use std::time::Duration;

use crate::store::Scan;

/// The memory for states that are stored, and again for changes that are not stored yet.
pub(super) const MEMORY_BYTES: usize = 16 << 20;

/// About how long one stretch of records may take. Readers and a shutdown wait for its end.
const STRETCH_TIME: Duration = Duration::from_millis(50);
/// About how much memory one stretch may add. The budget is checked only between stretches.
const STRETCH_BYTES: usize = MEMORY_BYTES / 4;
/// Nothing is known yet of the first stretch's cost, so it is short.
const FIRST_STRETCH_RECORDS: usize = 16;
/// Each stretch may have this many times as many records as the one before.
const STRETCH_GROWTH: usize = 8;

/// A save that only time asks for may rewrite this many bytes for each byte of events that it
/// covers. Otherwise growing states would be rewritten whole for every few events.
const MAX_WRITE_AMPLIFICATION: usize = 8;
/// A save that rewrites no more than this is always worth it.
const SMALL_SAVE_BYTES: usize = 1 << 20;

/// A save should have no more writes than this, however many index entries its rows have.
const SAVE_WRITES: usize = 128 << 10;

/// How a fold should go on.
#[derive(Clone, Copy)]
pub(super) struct Appetite {
    /// How many records to fold next.
    pub stretch_records: usize,
    /// How many of those may be for lookups. Each could leave a clone of its row with a joined event.
    pub lookup_records: usize,
    /// Whether the states must be stored now, to keep within the memory budget.
    pub is_full: bool,
    /// Whether a save would write no more than is in proportion to the events that it covers.
    pub is_worth_saving: bool,
}

impl Appetite {
    pub const FIRST: Self = Self {
        stretch_records: FIRST_STRETCH_RECORDS,
        lookup_records: usize::MAX,
        is_full: false,
        is_worth_saving: true,
    };

    /// What suits two tables.
    pub fn with(self, other: Self) -> Self {
        Self {
            stretch_records: self.stretch_records.min(other.stretch_records),
            lookup_records: self.lookup_records.min(other.lookup_records),
            is_full: self.is_full || other.is_full,
            is_worth_saving: self.is_worth_saving && other.is_worth_saving,
        }
    }
}

/// What folding has cost.
#[derive(Default)]
pub(super) struct FoldCost {
    pub records: usize,
    pub record_bytes: usize,
    /// The weight of the rows that were read from the store.
    pub loaded_bytes: usize,
}

pub(super) struct FoldBudget {
    /// How many records to fold next.
    pub stretch_records: usize,
    /// The memory that the rows took when they were last stored.
    pub weight: usize,
    unsaved: FoldCost,
    /// `None` until a save has measured it.
    growth_per_record: Option<usize>,
    /// How many writes the last save has had for each row.
    writes_per_row: usize,
}

impl FoldBudget {
    pub fn new() -> Self {
        Self {
            stretch_records: FIRST_STRETCH_RECORDS,
            weight: 0,
            unsaved: FoldCost::default(),
            growth_per_record: None,
            writes_per_row: 1,
        }
    }

    /// Counts a stretch, and sizes the next one.
    pub fn folded(&mut self, stretch: &FoldCost, elapsed: Duration) {
        if stretch.records == 0 {
            return;
        }
        self.unsaved.records += stretch.records;
        self.unsaved.record_bytes += stretch.record_bytes;
        self.unsaved.loaded_bytes += stretch.loaded_bytes;

        let in_time = (STRETCH_TIME.div_duration_f64(elapsed) * stretch.records as f64) as usize;
        let bytes_per_record =
            stretch.loaded_bytes / stretch.records + self.growth_per_record.unwrap_or(0);
        let in_memory = STRETCH_BYTES / bytes_per_record.max(1);
        let grown = self.stretch_records * STRETCH_GROWTH;
        let in_one_save = SAVE_WRITES / self.writes_per_row;
        let least = grown.min(in_time).min(in_memory).min(in_one_save);
        self.stretch_records = least.clamp(1, Scan::PAGE_RECORDS);
    }

    /// Whether the states must be stored now. `least_growth` is what the rows have counted.
    pub fn is_full(&self, least_growth: usize, dirty_rows: usize) -> bool {
        if dirty_rows * self.writes_per_row > SAVE_WRITES {
            return true;
        }
        let Some(per_record) = self.growth_per_record else { return self.unsaved.records > 0 };
        let growth = least_growth.max(per_record.saturating_mul(self.unsaved.records));
        // In proportion to what is there, or a huge state would be written again and again.
        self.unsaved.loaded_bytes.saturating_add(growth) > MEMORY_BYTES.max(self.weight)
    }

    /// Whether enough has been folded to justify writing this many stored bytes again.
    pub fn is_worth_rewriting(&self, bytes: usize) -> bool {
        bytes <= SMALL_SAVE_BYTES.max(MAX_WRITE_AMPLIFICATION * self.unsaved.record_bytes)
    }

    pub fn count_writes(&mut self, rows: usize, writes: usize) {
        if rows > 0 {
            self.writes_per_row = writes.div_ceil(rows).max(1);
        }
    }

    /// Counts a save, which has found the states larger by `growth`. The `overhead` of new rows needs
    /// no estimate, because the rows count it as they are made.
    pub fn saved(&mut self, growth: usize, overhead: usize) {
        let unsaved = std::mem::take(&mut self.unsaved);
        self.weight += unsaved.loaded_bytes + growth + overhead;
        self.growth_per_record = growth.checked_div(unsaved.records).or(self.growth_per_record);
    }
}
