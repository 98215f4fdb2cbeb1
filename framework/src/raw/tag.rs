//! Tags as they are stored.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{Hash, Hasher};

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::error::{Error, Result};
use crate::limit::Limit;

pub(crate) type Tags = SmallVec<[Tag; 2]>;

/// Text that marks an event. Tags match exactly, whatever characters they hold.
///
/// A typed tag, like one from [`Tag::new`], is spelled `key:value`. For any other spelling, parse it:
///
/// ```
/// let tag: bailiwick::raw::Tag = "urgent".parse()?;
/// assert_eq!((tag.key(), tag.value()), ("urgent", ""));
/// # Ok::<(), bailiwick::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Tag(CompactString);

impl Tag {
    /// Makes a tag. The value may be any text.
    ///
    /// # Errors
    ///
    /// The key is empty or holds a colon, or the tag is past [`Limit::TagBytes`].
    pub fn new(key: &str, value: &str) -> Result<Self> {
        let tag = Self::join(key, value);
        Limit::TagBytes.check(tag.0.len())?;
        if !Self::is_key(key) {
            return Err(Error::Invalid(format!(
                "a tag's key must not be empty or hold a colon, but it is {key:?}"
            )));
        }
        Ok(tag)
    }

    /// Whether `key` is not empty and holds no colon. It is `const`, which rules out iterators, so
    /// that keys can be checked at compile time.
    pub(crate) const fn is_key(key: &str) -> bool {
        let bytes = key.as_bytes();
        let mut i = 0;
        while i < bytes.len() && bytes[i] != b':' {
            i += 1;
        }
        i > 0 && i == bytes.len()
    }

    /// Makes a tag without checking its key or its length.
    #[inline]
    pub(crate) fn join(key: &str, value: &str) -> Self {
        let mut text = CompactString::with_capacity(key.len() + 1 + value.len());
        text.push_str(key);
        text.push(':');
        text.push_str(value);
        Self(text)
    }

    pub(crate) fn from_stored(bytes: &[u8]) -> Result<Self> {
        let text = CompactString::from_utf8(bytes);
        text.map(Self).map_err(|_| Error::Damaged("a stored tag is not text".into()))
    }

    /// The part before the first colon, or all of a tag that has none.
    pub fn key(&self) -> &str {
        self.0.split_once(':').map_or(&self.0, |(key, _)| key)
    }

    /// The part after the first colon. It is empty if there is none.
    pub fn value(&self) -> &str {
        self.0.split_once(':').map_or("", |(_, value)| value)
    }

    /// Whether both tags have the same key. It compares in one pass, without splitting either tag.
    #[inline]
    pub(crate) fn has_key_of(&self, other: &Self) -> bool {
        for (ours, theirs) in self.as_bytes().iter().zip(other.as_bytes()) {
            if ours != theirs {
                return false;
            }
            if *ours == b':' {
                return true;
            }
        }
        false
    }

    #[inline]
    pub(crate) fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

// Hashed as bytes, so that a stored record's tags can look up a map without being copied.
impl Hash for Tag {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_bytes().hash(state);
    }
}

impl Borrow<[u8]> for Tag {
    #[inline]
    fn borrow(&self) -> &[u8] {
        self.as_bytes()
    }
}

impl std::str::FromStr for Tag {
    type Err = Error;

    /// Takes any text that is not empty, up to [`Limit::TagBytes`].
    fn from_str(text: &str) -> Result<Self> {
        if text.is_empty() {
            return Err(Error::Invalid("a tag must not be empty".into()));
        }
        Limit::TagBytes.check(text.len())?;
        Ok(Self(text.into()))
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_compared_up_to_the_first_colon() {
        let tag = Tag::join("ab", "1:2");
        assert!(tag.has_key_of(&Tag::join("ab", "")));
        assert!(!tag.has_key_of(&Tag::join("a", "1:2")));
        assert!(!tag.has_key_of(&Tag::join("abc", "1:2")));
    }
}
