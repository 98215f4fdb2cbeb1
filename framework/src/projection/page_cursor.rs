//! A place in a list as text for a URL.
//!
//! It holds a key and not an offset, so rows that come and go do not shift the pages, and it outlasts
//! rebuilds, deploys and restores. It is signed with the store's id, which all nodes know.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher24;
use xxhash_rust::xxh3::xxh3_64;

use super::key::key_type_name;
use super::{ListBounds, Projection, ViewReader};
use crate::error::{Error, Result};
use crate::limit::Limit;
use crate::raw::record::{from_bytes, to_bytes};
use crate::store::{Store, identity};

/// No cursor is longer. It holds two keys, and takes four characters for three bytes.
const MAX_CHARACTERS: usize = 3 * Limit::TagBytes.max();

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct PageCursor {
    /// See [`List::start`](super::List::start).
    pub start: Vec<u8>,
    /// Whether it leads back, against the list's direction.
    pub is_previous: bool,
}

pub(super) struct CursorSigner(SipHasher24);

impl CursorSigner {
    pub async fn of(store: &dyn Store) -> Result<Self> {
        Ok(Self(SipHasher24::new_with_key(identity(store).await?.as_bytes())))
    }

    fn signature(&self, content: &[u8]) -> [u8; 8] {
        self.0.hash(content).to_le_bytes()
    }

    fn sign(&self, content: &[u8]) -> String {
        URL_SAFE_NO_PAD.encode([content, &self.signature(content)].concat())
    }

    /// The content, if the signature is right.
    fn open(&self, text: &str) -> Option<Vec<u8>> {
        let bytes =
            URL_SAFE_NO_PAD.decode(Some(text).filter(|it| it.len() <= MAX_CHARACTERS)?).ok()?;
        let (content, signature) = bytes.split_last_chunk()?;
        (self.signature(content) == *signature).then(|| content.to_vec())
    }
}

impl<P: Projection> ViewReader<P> {
    pub fn write_cursor(&self, bounds: &ListBounds, cursor: &PageCursor) -> String {
        self.context.signer.sign(&to_bytes(&(self.list_digest(bounds), cursor)))
    }

    pub fn read_cursor(&self, bounds: &ListBounds, text: &str) -> Result<PageCursor> {
        let refusal = |cause| Error::Invalid(format!("{cause}; start again from the first page"));
        let Some(content) = self.context.signer.open(text) else {
            return Err(refusal("the page cursor has been altered, or is not from this store"));
        };
        let (list, cursor): (u32, PageCursor) = from_bytes(&content)?;
        if list != self.list_digest(bounds) {
            return Err(refusal("the page cursor is outdated, or belongs to another list"));
        }
        Ok(cursor)
    }

    /// Changes with all that gives a place its meaning.
    fn list_digest(&self, bounds: &ListBounds) -> u32 {
        let name = &self.follower.id.first_name;
        xxh3_64(&to_bytes(&(name, P::VERSION, key_type_name::<P::Key>(), bounds))) as u32
    }
}
