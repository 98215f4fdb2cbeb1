//! Merging adjacent runs into one, so that a look-up has fewer to read.
//!
//! A term's lists are joined oldest run first, which keeps its postings in log order.

use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;

use super::builder::RunBuilder;
use super::run::Run;
use crate::error::Result;
use crate::store::Term;

/// Gives `builder` the lists of `runs`, which are oldest first. An error from `check_running` stops
/// it.
pub fn merge(
    runs: &[Arc<Run>],
    builder: &mut RunBuilder<'_>,
    check_running: impl Fn() -> Result<()>,
) -> Result<()> {
    let mut sources = Vec::with_capacity(runs.len());
    for (index, run) in runs.iter().enumerate() {
        sources.push(run.lists().map(move |list| (sort_key(&list, index), list)));
    }
    for (_, list) in sources.into_iter().kmerge_by(|(a, _), (b, _)| a < b) {
        check_running()?;
        let (term, list) = list?;
        builder.add_list(term, &list)?;
    }
    Ok(())
}

/// An error has the key `None`, which sorts first, so that it ends the merge at once.
fn sort_key(list: &Result<(Term, Bytes)>, run_index: usize) -> Option<(Term, usize)> {
    let (term, _) = list.as_ref().ok()?;
    Some((*term, run_index))
}
