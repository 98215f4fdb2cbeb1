//! A value of our own in the state, changed by compare-and-swap.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Range, Space, StateBatch, StateKey, Store, Swap};
use crate::error::{Error, Result};
use crate::raw::record::{from_bytes, to_bytes};

pub(crate) struct Document<T> {
    key: StateKey,
    stored: Option<Bytes>,
    pub value: T,
}

impl<T: Default + Serialize + DeserializeOwned> Document<T> {
    pub fn new(key: StateKey, stored: Option<Bytes>) -> Result<Self> {
        let value = stored.as_deref().map(from_bytes).transpose()?.unwrap_or_default();
        Ok(Self { key, stored, value })
    }

    pub async fn load(store: &dyn Store, key: StateKey) -> Result<Self> {
        let stored = store.get_one(key.clone()).await?;
        Self::new(key, stored)
    }

    /// Every document of a space whose keys are names.
    pub async fn all(store: &dyn Store, space: Space) -> Result<Vec<(String, T)>> {
        let entries = store.range(Range::prefix(space.key())).await?;
        let named = |(key, bytes): (StateKey, Bytes)| {
            let name = String::from_utf8(key.0[1..].to_vec());
            Ok((
                name.map_err(|_| Error::Damaged("a stored name is not text".into()))?,
                from_bytes(&bytes)?,
            ))
        };
        entries.into_iter().map(named).collect()
    }

    pub fn exists(&self) -> bool {
        self.stored.is_some()
    }

    /// Whether someone else has changed it since it was loaded or saved.
    pub async fn is_outdated(&self, store: &dyn Store) -> Result<bool> {
        Ok(store.get_one(self.key.clone()).await? != self.stored)
    }

    /// Stores the value together with `batch`. False, with nothing stored, if it is outdated.
    pub async fn save(&mut self, store: &dyn Store, mut batch: StateBatch) -> Result<bool> {
        let bytes = Some(to_bytes(&self.value));
        if bytes == self.stored && batch.writes.is_empty() {
            return Ok(true);
        }
        batch.swap =
            Some(Swap { key: self.key.clone(), old: self.stored.clone(), new: bytes.clone() });
        let is_saved = store.write(batch).await?;
        if is_saved {
            self.stored = bytes;
        }
        Ok(is_saved)
    }

    /// Makes an operator's change, however often others get in between.
    pub async fn update<R>(
        store: &dyn Store,
        key: StateKey,
        change: impl Fn(&mut T) -> Result<R>,
    ) -> Result<R> {
        loop {
            let mut document = Self::load(store, key.clone()).await?;
            let result = change(&mut document.value)?;
            if document.save(store, StateBatch::default()).await? {
                return Ok(result);
            }
        }
    }
}
