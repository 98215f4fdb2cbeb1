//! One of the framework's own values in the keyed state, changed by compare-and-swap.
//!
//! A document remembers the bytes that it last loaded or saved. A save writes only if the store
//! still has those bytes, so of two nodes that change it at once, one finds out and must load it
//! again.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{StateBatch, StateKey, Store, Swap};
use crate::error::{Error, Result};
use crate::raw::record::{from_bytes, to_bytes};

/// The name that a key holds behind its first byte, which is its space.
pub(crate) fn document_name(key: &StateKey) -> Result<String> {
    String::from_utf8(key.0[1..].to_vec())
        .map_err(|_| Error::Damaged("a stored name is not text".into()))
}

pub(crate) struct Document<T> {
    key: StateKey,
    /// What the store held at the last load or save, or `None` if the key was absent.
    stored: Option<Bytes>,
    pub value: T,
}

impl<T: Default + Serialize + DeserializeOwned> Document<T> {
    /// Decodes what is stored under `key`. An absent document has the default value.
    pub fn new(key: StateKey, stored: Option<Bytes>) -> Result<Self> {
        let value = match &stored {
            Some(bytes) => from_bytes(bytes)?,
            None => T::default(),
        };
        Ok(Self { key, stored, value })
    }

    pub async fn load(store: &dyn Store, key: StateKey) -> Result<Self> {
        let stored = store.get_one(key.clone()).await?;
        Self::new(key, stored)
    }

    pub fn exists(&self) -> bool {
        self.stored.is_some()
    }

    /// Whether someone else has changed it since it was loaded or saved.
    pub async fn is_outdated(&self, store: &dyn Store) -> Result<bool> {
        Ok(!self.is_stored_as(&store.get_one(self.key.clone()).await?))
    }

    /// Whether this is what it has last loaded or saved.
    pub fn is_stored_as(&self, stored: &Option<Bytes>) -> bool {
        *stored == self.stored
    }

    /// Stores the value and `batch` atomically. Returns false, and stores nothing, if someone else
    /// has changed the document.
    ///
    /// If the value is unchanged and `batch.writes` is empty, it returns true without asking the
    /// store.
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

    /// Loads the document, applies `change` and saves it. If another writer gets in between, it
    /// starts again, so `change` may run several times.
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
