//! Indexes: other orders of a projection's rows.
//!
//! A row is stored together with the keys that its indexes have given it. Its entries are written in
//! the same batch, and those of its old keys are deleted. So the entries agree with the rows even
//! where other code has made the old ones.

use std::any::{Any, TypeId};
use std::sync::Arc;

use bytes::Bytes;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::Projection;
use super::generation::GenerationKeys;
use super::index_entry::IndexEntry;
use super::key::{key_type_name, ordered_for_index};
use super::rows::{Row, describe};
use crate::error::{Error, Result, guarded};
use crate::raw::Position;
use crate::raw::record::{frames, put_frame, to_bytes};
use crate::store::StateKey;

/// Another order of a projection's rows, by keys that are computed from each row.
///
/// Register it with [`Builder::index`](crate::Builder::index), and list it with
/// [`App::index`](crate::App::index). It changes atomically with the rows.
///
/// ```
/// # use bailiwick::*;
/// # use serde::{Deserialize, Serialize};
/// # #[derive(Event, Serialize, Deserialize)] struct Named { id: u32, name: String }
/// # #[derive(Default, Clone, Serialize, Deserialize)] struct Customer { name: String }
/// # impl Projection for Customer {
/// #     const NAME: &str = "customers";
/// #     type Event = Named;
/// #     type Key = u32;
/// #     fn keys(named: &Named, _: &Recorded) -> impl IntoIterator<Item = u32> { [named.id] }
/// #     fn step(&mut self, _: &u32, _: &Named, _: &Recorded) -> Result<(), BoxError> { Ok(()) }
/// # }
/// struct ByWord;
///
/// impl Index for ByWord {
///     const NAME: &str = "by word";
///     type Of = Customer;
///     type Key = String;
///
///     fn keys(_: &u32, customer: &Customer) -> impl IntoIterator<Item = String> {
///         customer.name.split_whitespace().map(str::to_lowercase)
///     }
/// }
/// ```
pub trait Index: 'static {
    /// What tells it from the projection's other indexes.
    const NAME: &'static str;
    /// Change this when `keys` would give another result, and the index is built again from the rows
    /// at once. Without that, the change is noticed like one of the projection's `step`.
    const VERSION: u32 = 1;
    /// The projection whose rows it lists.
    type Of: Projection;
    /// What it sorts by, as a projection's key does. Only the first 1,024 bytes count. Rows with
    /// equal keys are in the order of their own.
    type Key: Serialize + 'static;

    /// The keys of a row. With none, the row is not in the index. It must depend on nothing but its
    /// arguments.
    fn keys(
        key: &<Self::Of as Projection>::Key,
        row: &Self::Of,
    ) -> impl IntoIterator<Item = Self::Key>;
}

/// A digest of what an index declares. Its entries are stored under it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct IndexId([u8; Self::BYTES]);

impl IndexId {
    const BYTES: usize = 4;

    /// The built-in index of rows by the position of their last change. A removed row leaves an
    /// entry in it, so whoever reads it onwards hears of every change.
    pub const CHANGES: Self = Self([0; Self::BYTES]);

    pub fn of<I: Index>() -> Self {
        let digest = xxh3_64(&to_bytes(&(I::NAME, I::VERSION, key_type_name::<I::Key>())));
        Self((digest as u32).max(1).to_be_bytes())
    }

    pub(super) fn bytes(self) -> [u8; Self::BYTES] {
        self.0
    }

    /// Begins one of a row's index keys.
    fn with(self, key: &impl Serialize) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(32);
        bytes.extend(self.0);
        ordered_for_index(key, &mut bytes)?;
        Ok(bytes)
    }
}

/// Adds a row's keys in one index, each behind the index's id.
type AddKeys<P> = fn(IndexId, &Row<P>, &mut Vec<Vec<u8>>) -> Result<()>;

/// An index as the builder was given it.
pub(crate) struct IndexDeclaration {
    projection: TypeId,
    projection_name: &'static str,
    /// `None` for a built-in one.
    name: Option<&'static str>,
    id: IndexId,
    /// An [`AddKeys`] of its projection.
    add_keys: Box<dyn Any + Send + Sync>,
}

impl IndexDeclaration {
    pub fn of<I: Index>() -> Self {
        Self::new::<I::Of>(Some(I::NAME), IndexId::of::<I>(), |id, row, keys| {
            for key in I::keys(&row.key, &row.state) {
                keys.push(id.with(&key)?);
            }
            Ok(())
        })
    }

    /// See [`IndexId::CHANGES`].
    #[cfg(feature = "postgres")]
    pub fn of_changes<P: Projection>() -> Self {
        Self::new::<P>(None, IndexId::CHANGES, |id, row, keys| {
            keys.push(id.with(&row.last.position())?);
            Ok(())
        })
    }

    fn new<P: Projection>(name: Option<&'static str>, id: IndexId, add_keys: AddKeys<P>) -> Self {
        let projection = TypeId::of::<P>();
        let add_keys = Box::new(add_keys);
        Self { projection, projection_name: P::NAME, name, id, add_keys }
    }

    /// Fails unless its projection is among these.
    pub fn check(&self, projections: &[TypeId]) -> Result<()> {
        match self.name.filter(|_| !projections.contains(&self.projection)) {
            Some(name) => Err(Error::Program(format!(
                "the index `{name}` needs the projection `{}`; give that to the builder too",
                self.projection_name
            ))),
            None => Ok(()),
        }
    }
}

/// The keys that a row has in all indexes: sorted, each behind its index's id, and each in a frame.
///
/// The box keeps a row without any small, so that more rows stay in the processor's cache.
#[derive(Default)]
pub(super) struct IndexKeys(Option<Box<Box<[u8]>>>);

impl IndexKeys {
    pub fn new(framed: &[u8]) -> Self {
        Self((!framed.is_empty()).then(|| Box::new(framed.into())))
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_deref().map_or(&[], |framed| framed)
    }

    fn iter(&self) -> impl Iterator<Item = &[u8]> {
        frames(self.bytes())
    }
}

/// The indexes of one projection, sorted by id.
pub(super) struct Indexes<P: Projection>(Arc<[TypedIndex<P>]>);

struct TypedIndex<P: Projection> {
    id: IndexId,
    name: Option<&'static str>,
    add_keys: AddKeys<P>,
}

impl<P: Projection> Clone for Indexes<P> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<P: Projection> Indexes<P> {
    pub fn none() -> Self {
        Self(Arc::new([]))
    }

    /// Picks out those of this projection.
    pub fn among(declared: &[IndexDeclaration]) -> Result<Self> {
        let own = declared.iter().filter(|index| index.projection == TypeId::of::<P>());
        if let Some(name) = own.clone().filter_map(|index| index.name).duplicates().next() {
            return Err(Error::Program(format!(
                "the index `{name}` of `{}` is registered twice; each needs its own name",
                P::NAME
            )));
        }
        let typed = own.filter_map(|index| {
            Some(TypedIndex {
                id: index.id,
                name: index.name,
                add_keys: *index.add_keys.downcast_ref()?,
            })
        });
        Ok(Self(typed.sorted_by_key(|index| index.id).dedup_by(|a, b| a.id == b.id).collect()))
    }

    pub fn ids(&self) -> Vec<IndexId> {
        self.0.iter().map(|index| index.id).collect()
    }

    pub fn has(&self, id: IndexId) -> bool {
        self.0.iter().any(|index| index.id == id)
    }

    pub fn keys_of(&self, row: &Row<P>) -> Result<IndexKeys> {
        let mut keys = Vec::new();
        for TypedIndex { id, name, add_keys } in self.0.iter().filter(|_| row.exists) {
            guarded(|| add_keys(*id, row, &mut keys)).map_err(|cause| {
                let name = name.unwrap_or_default();
                Error::Program(format!(
                    "in its index `{name}`, for the row {}: {cause}",
                    describe(&row.key)
                ))
            })?;
        }
        keys.sort_unstable();
        keys.dedup();
        let mut framed = Vec::with_capacity(keys.iter().map(|key| key.len() + 1).sum());
        keys.iter().for_each(|key| put_frame(&mut framed, key));
        Ok(IndexKeys::new(&framed))
    }
}

/// A row that is about to be stored or deleted.
pub(super) struct RowChange<'a> {
    pub key: &'a [u8],
    pub changed: Position,
    /// `None` if it is removed.
    pub encoded: Option<&'a [u8]>,
    pub old_keys: &'a IndexKeys,
    pub new_keys: &'a IndexKeys,
}

impl RowChange<'_> {
    /// Adds the changes to the entries. Each one is written again, since it holds the row or its
    /// position.
    pub fn write_entries(
        &self,
        generation: &GenerationKeys,
        writes: &mut Vec<(StateKey, Option<Bytes>)>,
    ) -> Result<()> {
        let entry_key = |key: &[u8]| generation.entry(key, self.key);
        let old_and_new = self.old_keys.iter().merge_join_by(self.new_keys.iter(), Ord::cmp);
        for gone in old_and_new.filter(|key| key.is_left()).filter_map(|key| key.left()) {
            writes.push((entry_key(gone), None));
        }
        let Some(encoded) = self.encoded else {
            if self.old_keys.iter().any(|key| key.starts_with(&IndexId::CHANGES.0)) {
                let key = IndexId::CHANGES.with(&self.changed)?;
                writes.push((entry_key(&key), Some(IndexEntry::Removal.encode(None))));
            }
            return Ok(());
        };
        let keys = self.new_keys.iter().collect_vec();
        for keys in keys.chunk_by(|a, b| a[..IndexId::BYTES] == b[..IndexId::BYTES]) {
            let entry = IndexEntry::new(self.key, self.changed, encoded, keys.len());
            let mut previous = None;
            for key in keys {
                writes.push((entry_key(key), Some(entry.encode(previous))));
                previous = Some(&key[IndexId::BYTES..]);
            }
        }
        Ok(())
    }
}
