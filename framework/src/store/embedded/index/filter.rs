//! A Bloom filter over a run's terms. It is stored, so no library's hashing may decide its bits.
//!
//! It is a blocked filter: all of a term's bits lie in one 64-bit word, so a look-up touches memory
//! once. A term is already a hash. Its low bits choose the bits, and those above choose the word.
//! The number of words is a power of two, which lets a filter be halved after it is filled.

use serde::{Deserialize, Serialize};

use crate::store::Term;

const WORD_BYTES: usize = 8;
/// How many bits of the hash choose one bit of a word.
const SELECTOR_BITS: u32 = 6;
/// How many bits a term sets. With more, an absent term must match more, but the words fill up
/// sooner. Stored filters depend on it.
const BITS_PER_TERM: u32 = 5;
/// This trades memory for wasted page reads. It gives at least 10 bits a term, at which about 3 in
/// 100 absent terms pass.
const TERMS_PER_WORD: usize = 6;

/// Little-endian words.
#[derive(Serialize, Deserialize)]
pub(super) struct BloomFilter(#[serde(with = "serde_bytes")] Vec<u8>);

fn bytes_for(terms: usize) -> usize {
    terms.div_ceil(TERMS_PER_WORD).next_power_of_two() * WORD_BYTES
}

impl BloomFilter {
    pub fn with_room_for(terms: usize) -> Self {
        Self(vec![0; bytes_for(terms)])
    }

    /// The index of the term's word, and the mask of its bits in that word.
    #[inline]
    fn locate(&self, Term(hash): Term) -> (usize, u64) {
        let mut mask = 0;
        let mut unused = hash;
        for _ in 0..BITS_PER_TERM {
            mask |= 1 << (unused % u64::from(u64::BITS));
            unused >>= SELECTOR_BITS;
        }
        let words = self.0.len() / WORD_BYTES;
        (unused as usize & (words - 1), mask)
    }

    pub fn add(&mut self, term: Term) {
        let (index, mask) = self.locate(term);
        let (words, _) = self.0.as_chunks_mut();
        words[index] = (u64::from_le_bytes(words[index]) | mask).to_le_bytes();
    }

    /// False only if the term was never added.
    #[inline]
    pub fn may_hold(&self, term: Term) -> bool {
        let (index, mask) = self.locate(term);
        let (words, _) = self.0.as_chunks();
        u64::from_le_bytes(words[index]) & mask == mask
    }

    /// Folds the upper half onto the lower until the filter is no larger than this many terms need.
    pub fn shrink_to(&mut self, terms: usize) {
        while self.0.len() > bytes_for(terms) {
            let upper = self.0.split_off(self.0.len() / 2);
            for (low, high) in self.0.iter_mut().zip(upper) {
                *low |= high;
            }
        }
        self.0.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn term(number: usize) -> Term {
        Term::tag(format!("course:{number}").as_bytes())
    }

    fn filter_of(terms: usize, room: usize) -> BloomFilter {
        let mut filter = BloomFilter::with_room_for(room);
        for number in 0..terms {
            filter.add(term(number));
        }
        filter
    }

    #[test]
    fn a_term_sets_the_bits_of_the_stored_format() {
        let mut filter = BloomFilter::with_room_for(12);
        filter.add(Term(1 << 30 | 63 << 24 | 16 << 18 | 8 << 12 | 1 << 6));
        assert_eq!(filter.0, [0, 0, 0, 0, 0, 0, 0, 0, 0b11, 1, 1, 0, 0, 0, 0, 0x80]);
    }

    #[test]
    fn a_full_filter_holds_its_terms_and_passes_few_others() {
        let terms = TERMS_PER_WORD * 1024;
        let filter = filter_of(terms, terms);
        assert!((0..terms).all(|number| filter.may_hold(term(number))));
        let passed =
            (terms..terms + 10_000).filter(|number| filter.may_hold(term(*number))).count();
        assert!(passed < 300, "{passed} of 10,000 absent terms passed");
    }

    #[test]
    fn a_shrunk_filter_equals_one_that_was_made_small() {
        let mut filter = filter_of(100, 10_000);
        filter.shrink_to(100);
        assert_eq!(filter.0.len(), 256);
        assert_eq!(filter.0, filter_of(100, 100).0);
    }

    #[test]
    fn an_empty_filter_holds_nothing() {
        assert!(!BloomFilter::with_room_for(0).may_hold(term(1)));
    }
}
