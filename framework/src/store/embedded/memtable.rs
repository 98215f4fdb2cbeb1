//! What one journal file holds, kept in memory until it is written to fjall as sorted tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::block::Block;
use super::directory::Disk;
use super::files::io_failure;
use super::index::Run;
use super::journal;
use super::postings::Postings;
use super::tables::FlushMarker;
use crate::error::Result;
use crate::raw::record::{from_bytes, put};
use crate::raw::{Head, Position, Span, Stored};
use crate::store::{StateKey, Term, missing};

/// The weight at which a generation is written out.
pub(super) const FULL: usize = 80 << 20;

/// One group commit.
#[derive(Default)]
pub(super) struct CommitGroup {
    pub blocks: Vec<Block>,
    /// In the order of their writing. `None` deletes.
    pub state: Vec<(StateKey, Option<Bytes>)>,
    pub backfilled: Vec<(Term, Vec<Position>)>,
}

/// A group as the body of a journal frame.
#[derive(Serialize, Deserialize)]
struct FrameBody<'a> {
    /// The position before each block, its last, and its bytes.
    #[serde(borrow)]
    blocks: Vec<(Position, Position, &'a serde_bytes::Bytes)>,
    state: Vec<(&'a serde_bytes::Bytes, Option<&'a serde_bytes::Bytes>)>,
    backfilled: std::borrow::Cow<'a, [(Term, Vec<Position>)]>,
}

impl CommitGroup {
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty() && self.state.is_empty() && self.backfilled.is_empty()
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let bytes = serde_bytes::Bytes::new;
        let blocks = self
            .blocks
            .iter()
            .map(|block| (block.span.after, block.span.until, bytes(&block.bytes)));
        let state =
            self.state.iter().map(|(key, value)| (bytes(&key.0), value.as_deref().map(bytes)));
        put(
            out,
            &FrameBody {
                blocks: blocks.collect(),
                state: state.collect(),
                backfilled: (&*self.backfilled).into(),
            },
        );
    }

    pub fn read(body: &Bytes) -> Result<Self> {
        let FrameBody { blocks, state, backfilled } = from_bytes(body)?;
        let blocks = blocks.into_iter().map(|(after, until, bytes)| Block {
            span: Span { after, until },
            bytes: body.slice_ref(bytes),
        });
        let state = state
            .into_iter()
            .map(|(key, value)| (StateKey(key.to_vec()), value.map(|value| body.slice_ref(value))));
        Ok(Self {
            blocks: blocks.collect(),
            state: state.collect(),
            backfilled: backfilled.into_owned(),
        })
    }
}

pub(super) struct Memtable {
    /// They end at the head.
    records: Vec<Stored>,
    pub postings: Postings,
    pub state: BTreeMap<StateKey, Option<Bytes>>,
    pub head: Head,
    /// Grows with the memory that this takes, and with the work to rebuild it when opening.
    pub weight: usize,
}

impl Memtable {
    pub fn after(head: Head) -> Self {
        Self {
            records: Vec::new(),
            postings: Postings::default(),
            state: BTreeMap::new(),
            head,
            weight: 0,
        }
    }

    pub fn add(&mut self, group: CommitGroup) -> Result<()> {
        let before = self.records.len();
        for block in group.blocks {
            if block.span.after != self.head.position {
                return Err(missing(self.head.position.next()));
            }
            self.records.extend(block.records());
            self.head = self.records.last().map_or(Ok(self.head), Stored::head)?;
        }
        for stored in &self.records[before..] {
            self.weight += self.postings.add(stored)? + size_of::<Stored>();
        }
        self.weight += group
            .backfilled
            .iter()
            .map(|(term, positions)| self.postings.add_list(*term, positions))
            .sum::<usize>();
        self.weight += group
            .state
            .iter()
            .map(|(key, value)| key.0.len() + value.as_ref().map_or(0, Bytes::len) + 200)
            .sum::<usize>();
        self.state.extend(group.state);
        Ok(())
    }

    #[inline]
    pub fn record(&self, position: Position) -> Option<Stored> {
        let index = position.0.checked_sub(self.records.first()?.position.0)?;
        self.records.get(index as usize).cloned()
    }

    /// Writes this out as the journal file that follows `after`, and retires that. Doing it again
    /// gives the same keys, so a crash part-way is harmless.
    pub fn flush(
        &self,
        Disk { data, index, directory }: &Disk,
        after: FlushMarker,
    ) -> Result<(FlushMarker, Arc<Run>)> {
        let mut tables = data.log.start_ingestion()?;
        Block::entries(&self.records).try_for_each(|(key, value)| tables.write(key, value))?;
        tables.finish()?;
        let mark = FlushMarker { journal: after.journal + 1, head: self.head };
        let run = index.add(after.watermark(), mark.watermark(), &self.postings)?;
        // This mark is the one that counts, so it comes last.
        mark.ingest(
            &data.state,
            self.state.iter().map(|(key, value)| (key.clone(), value.clone())),
        )?;
        journal::retire(&directory.path, mark.journal).map_err(io_failure(&directory.path))?;
        Ok((mark, run))
    }
}
