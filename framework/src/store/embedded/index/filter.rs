//! A Bloom filter over a run's terms. It is stored, so no library's hashing may decide its bits.

use serde::{Deserialize, Serialize};

use crate::store::Term;

/// A power of two of words. A term, which is a hash, sets five bits in one of them.
#[derive(Serialize, Deserialize)]
pub(super) struct BloomFilter(#[serde(with = "serde_bytes")] Vec<u8>);

/// For at least 10 bits a term, at which about 3 in 100 absent terms pass.
fn bytes_for(terms: usize) -> usize {
    terms.div_ceil(6).next_power_of_two() * 8
}

impl BloomFilter {
    pub fn with_room_for(terms: usize) -> Self {
        Self(vec![0; bytes_for(terms)])
    }

    /// The word's index, and the bits in it.
    #[inline]
    fn place(&self, Term(hash): Term) -> (usize, u64) {
        let bits = (0..5).fold(0, |bits, index| bits | 1 << (hash >> (6 * index) & 63));
        ((hash >> 30) as usize & (self.0.len() / 8 - 1), bits)
    }

    pub fn add(&mut self, term: Term) {
        let (index, bits) = self.place(term);
        let word = &mut self.0.as_chunks_mut().0[index];
        *word = (u64::from_le_bytes(*word) | bits).to_le_bytes();
    }

    #[inline]
    pub fn may_hold(&self, term: Term) -> bool {
        let (index, bits) = self.place(term);
        u64::from_le_bytes(self.0.as_chunks().0[index]) & bits == bits
    }

    /// Lays its halves over each other until it is no larger than this many terms need.
    pub fn shrink_to(&mut self, terms: usize) {
        while self.0.len() > bytes_for(terms) {
            let upper = self.0.split_off(self.0.len() / 2);
            self.0.iter_mut().zip(upper).for_each(|(low, high)| *low |= high);
        }
        self.0.shrink_to_fit();
    }
}
