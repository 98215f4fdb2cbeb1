//! What one group commit stores, and its encoding as the body of a journal frame.

use std::borrow::Cow;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes as ByteSlice;

use super::block::Block;
use crate::error::Result;
use crate::raw::record::{from_bytes, put};
use crate::raw::{Position, Span};
use crate::store::{StateKey, Term};

/// The requests that share one sync, joined together.
#[derive(Default)]
pub(super) struct CommitGroup {
    pub blocks: Vec<Block>,
    /// Changes to the keyed state, in the order in which they were made. `None` deletes a key.
    pub state: Vec<(StateKey, Option<Bytes>)>,
    pub backfilled: Vec<(Term, Vec<Position>)>,
}

/// The stored form of a group. The fields' order and types are the journal's format.
#[derive(Serialize, Deserialize)]
struct FrameBody<'a> {
    /// For each block: the position before it, its last position, and its bytes.
    #[serde(borrow)]
    blocks: Vec<(Position, Position, &'a ByteSlice)>,
    state: Vec<(&'a ByteSlice, Option<&'a ByteSlice>)>,
    backfilled: Cow<'a, [(Term, Vec<Position>)]>,
}

impl CommitGroup {
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty() && self.state.is_empty() && self.backfilled.is_empty()
    }

    /// Appends the encoded group to `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut body = FrameBody {
            blocks: Vec::with_capacity(self.blocks.len()),
            state: Vec::with_capacity(self.state.len()),
            backfilled: Cow::Borrowed(&self.backfilled),
        };
        for Block { span, bytes } in &self.blocks {
            body.blocks.push((span.after, span.until, ByteSlice::new(bytes)));
        }
        for (key, value) in &self.state {
            body.state.push((ByteSlice::new(&key.0), value.as_deref().map(ByteSlice::new)));
        }
        put(out, &body);
    }

    /// The blocks and values of the result share the memory of `body`.
    pub fn decode(body: &Bytes) -> Result<Self> {
        let FrameBody { blocks, state, backfilled } = from_bytes(body)?;
        let mut group = Self {
            blocks: Vec::with_capacity(blocks.len()),
            state: Vec::with_capacity(state.len()),
            backfilled: backfilled.into_owned(),
        };
        for (after, until, bytes) in blocks {
            group.blocks.push(Block { span: Span { after, until }, bytes: body.slice_ref(bytes) });
        }
        for (key, value) in state {
            let value = value.map(|value| body.slice_ref(value));
            group.state.push((StateKey(key.to_vec()), value));
        }
        Ok(group)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    #[test]
    fn a_group_round_trips_through_its_stored_form() {
        let span = Span { after: Position(4), until: Position(5) };
        let group = CommitGroup {
            blocks: vec![Block { span, bytes: vec![1, 42].into() }],
            state: vec![(StateKey(vec![7]), Some(vec![9].into())), (StateKey(vec![8]), None)],
            backfilled: vec![(Term(3), vec![Position(1), Position(2)])],
        };
        let mut body = Vec::new();
        group.encode(&mut body);
        let blocks = [1, 4, 5, 2, 1, 42];
        let state = [2, 1, 7, 1, 1, 9, 1, 8, 0];
        let backfilled = [1, 3, 2, 1, 2];
        assert_eq!(body, [&blocks[..], &state, &backfilled].concat());

        let read = CommitGroup::decode(&body.into()).unwrap();
        assert_eq!(read.blocks.len(), 1);
        assert_eq!(read.blocks[0].span, span);
        assert_eq!(read.blocks[0].bytes, group.blocks[0].bytes);
        assert_eq!(read.state, group.state);
        assert_eq!(read.backfilled, group.backfilled);
    }

    #[test]
    fn a_truncated_body_is_damage() {
        let body = Bytes::from_static(&[1, 4, 5, 2, 1]);
        assert!(matches!(CommitGroup::decode(&body), Err(Error::Damaged(_))));
    }
}
