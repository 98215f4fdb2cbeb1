//! A digest that equal values share, in whatever order their hash maps and sets iterate.
//!
//! Digests are stored, with idempotency keys and as the fingerprints of projections, groups and
//! upcasters. The digest of a value must therefore never change. It is the XXH3-128 of this
//! encoding:
//!
//! - A scalar is written as postcard writes it.
//! - Types and variants contribute their serde names. Fields do not.
//! - Each field or item has a marker before it, and each compound value a marker after it.
//! - The entries of maps, hash sets and heaps are sorted by their encoded bytes.
//!
//! Hash sets and heaps are recognised by [`type_name`], whose output a compiler may change. The
//! tests below would then fail.

use std::any::type_name;

use serde::{Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_128;

use super::shape::{Mismatch, compound, scalars};
use crate::error::{Error, Result};
use crate::raw::record::put;

// These markers are part of every stored digest.
const END_OF_FIELDS: u8 = 0;
const FIELD: u8 = 1;
const SKIPPED_FIELD: u8 = 2;

/// The collections that serde shows as sequences, although their order means nothing.
const UNORDERED_COLLECTIONS: [&str; 2] = ["HashSet", "BinaryHeap"];

/// An encoding of up to this size takes one allocation. A larger one makes the buffer grow.
const INITIAL_CAPACITY: usize = 256;

/// Digests are stored, so what this gives for a value must never change.
pub(crate) fn digest(value: &impl Serialize) -> Result<u128> {
    let mut bytes = Vec::with_capacity(INITIAL_CAPACITY);
    let written = value.serialize(DigestWriter(&mut bytes));
    written.map_err(|cause| Error::Program(format!("a value cannot be serialized: {cause}")))?;
    Ok(xxh3_128(&bytes))
}

type DigestResult<T = ()> = Result<T, Mismatch>;

struct DigestWriter<'a>(&'a mut Vec<u8>);

impl<'a> DigestWriter<'a> {
    fn name(self, name: &str) -> Self {
        put(&mut *self.0, &name);
        self
    }

    fn open(self, order: EntryOrder) -> DigestResult<DigestFields<'a>> {
        Ok(DigestFields { out: self.0, order, starts: Vec::new() })
    }
}

/// The order in which the entries of a compound value are digested.
#[derive(Clone, Copy)]
enum EntryOrder {
    AsGiven,
    /// An entry is one field in a set, and two in a map: the key and the value.
    Sorted {
        fields_per_entry: usize,
    },
}

struct DigestFields<'a> {
    out: &'a mut Vec<u8>,
    order: EntryOrder,
    /// Where each field starts in `out`. It stays empty unless the entries are to be sorted.
    starts: Vec<usize>,
}

impl DigestFields<'_> {
    fn field<T: Serialize + ?Sized>(&mut self, _: &str, value: &T) -> DigestResult {
        if matches!(self.order, EntryOrder::Sorted { .. }) {
            self.starts.push(self.out.len());
        }
        self.out.push(FIELD);
        value.serialize(DigestWriter(self.out))
    }

    fn skipped(&mut self, _: &str) -> DigestResult {
        self.out.push(SKIPPED_FIELD);
        Ok(())
    }

    fn finish(mut self) -> DigestResult {
        if let EntryOrder::Sorted { fields_per_entry } = self.order {
            self.sort_entries(fields_per_entry);
        }
        self.out.push(END_OF_FIELDS);
        Ok(())
    }

    fn sort_entries(&mut self, fields_per_entry: usize) {
        let mut entries = Vec::with_capacity(self.starts.len() / fields_per_entry);
        // The last entry is cut off first, so that the earlier offsets stay valid.
        for &start in self.starts.iter().step_by(fields_per_entry).rev() {
            entries.push(self.out.split_off(start));
        }
        entries.sort_unstable();
        for entry in entries {
            self.out.extend(entry);
        }
    }
}

compound!(DigestFields<'_>);

macro_rules! scalar {
    ($method:ident $_de:ident $_visit:ident $type:ty, $_scalar:ident) => {
        fn $method(self, value: $type) -> DigestResult {
            put(self.0, &value);
            Ok(())
        }
    };
}

impl<'a> Serializer for DigestWriter<'a> {
    type Ok = ();
    type Error = Mismatch;
    type SerializeSeq = DigestFields<'a>;
    type SerializeTuple = DigestFields<'a>;
    type SerializeTupleStruct = DigestFields<'a>;
    type SerializeTupleVariant = DigestFields<'a>;
    type SerializeMap = DigestFields<'a>;
    type SerializeStruct = DigestFields<'a>;
    type SerializeStructVariant = DigestFields<'a>;

    scalars!(scalar);

    /// serde shows a set as a sequence, so only its type can tell that it has no order.
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> DigestResult {
        let collection = type_name::<I>().split('<').next().unwrap_or_default();
        let is_unordered = UNORDERED_COLLECTIONS.iter().any(|name| collection.ends_with(name));
        let order = if is_unordered {
            EntryOrder::Sorted { fields_per_entry: 1 }
        } else {
            EntryOrder::AsGiven
        };
        let mut inside = self.open(order)?;
        for item in items {
            inside.field("", &item)?;
        }
        inside.finish()
    }

    fn serialize_unit(self) -> DigestResult {
        Ok(())
    }

    fn serialize_unit_struct(self, name: &'static str) -> DigestResult {
        self.serialize_str(name)
    }

    fn serialize_none(self) -> DigestResult {
        self.serialize_bool(false)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> DigestResult {
        self.0.push(1);
        value.serialize(self)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> DigestResult {
        value.serialize(self.name(name))
    }

    fn serialize_unit_variant(
        self,
        enum_name: &'static str,
        _: u32,
        name: &'static str,
    ) -> DigestResult {
        self.name(enum_name).serialize_str(name)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        enum_name: &'static str,
        _: u32,
        name: &'static str,
        value: &T,
    ) -> DigestResult {
        value.serialize(self.name(enum_name).name(name))
    }

    fn serialize_seq(self, _: Option<usize>) -> DigestResult<DigestFields<'a>> {
        self.open(EntryOrder::AsGiven)
    }

    fn serialize_map(self, _: Option<usize>) -> DigestResult<DigestFields<'a>> {
        self.open(EntryOrder::Sorted { fields_per_entry: 2 })
    }

    fn serialize_tuple(self, _: usize) -> DigestResult<DigestFields<'a>> {
        self.open(EntryOrder::AsGiven)
    }

    fn serialize_tuple_struct(
        self,
        name: &'static str,
        _: usize,
    ) -> DigestResult<DigestFields<'a>> {
        self.name(name).open(EntryOrder::AsGiven)
    }

    fn serialize_tuple_variant(
        self,
        enum_name: &'static str,
        _: u32,
        name: &'static str,
        _: usize,
    ) -> DigestResult<DigestFields<'a>> {
        self.name(enum_name).name(name).open(EntryOrder::AsGiven)
    }

    fn serialize_struct(self, name: &'static str, _: usize) -> DigestResult<DigestFields<'a>> {
        self.name(name).open(EntryOrder::AsGiven)
    }

    fn serialize_struct_variant(
        self,
        enum_name: &'static str,
        _: u32,
        name: &'static str,
        _: usize,
    ) -> DigestResult<DigestFields<'a>> {
        self.name(enum_name).name(name).open(EntryOrder::AsGiven)
    }
}

/// Stores hold these digests. If a test fails, mend the code and leave the expected value alone.
#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet};

    use super::*;

    #[track_caller]
    fn assert_pinned(value: impl Serialize, encoding: &[u8], expected: u128) {
        let mut bytes = Vec::new();
        value.serialize(DigestWriter(&mut bytes)).unwrap();
        assert_eq!(bytes, encoding);
        assert_eq!(digest(&value).unwrap(), expected);
    }

    #[test]
    fn structs_hold_their_own_name_but_not_those_of_their_fields() {
        #[derive(Serialize)]
        struct Sale {
            shop: &'static str,
            cents: i32,
            #[serde(skip_serializing_if = "Option::is_none")]
            note: Option<u8>,
        }
        #[derive(Serialize)]
        struct Cents(u32);
        #[derive(Serialize)]
        struct Point(u8, bool);
        #[derive(Serialize)]
        struct Ping;

        let sale = Sale { shop: "x", cents: -3, note: None };
        assert_pinned(
            sale,
            b"\x04Sale\x01\x01x\x01\x05\x02\x00",
            0x3b92d833358a092173ed27caae5f8217,
        );
        assert_pinned(Cents(300), b"\x05Cents\xac\x02", 0x211a99a75e9421d7b8ad2e21c66e606c);
        assert_pinned(
            Point(7, true),
            b"\x05Point\x01\x07\x01\x01\x00",
            0xd72e6569ca822a4b6454a9bf29cabf64,
        );
        assert_pinned(Ping, b"\x04Ping", 0xf3afe1f8a9d20368dcf7b4c9a4ad6a76);
    }

    #[test]
    fn variants_go_by_name() {
        #[derive(Serialize)]
        enum Pay {
            Cash,
            Card(u8),
            Split(u8, u8),
            Later { days: u8 },
        }

        assert_pinned(Pay::Cash, b"\x03Pay\x04Cash", 0xe7aa09138cb9925e9283fa95eeccb644);
        assert_pinned(Pay::Card(7), b"\x03Pay\x04Card\x07", 0x42893d580ca7ecf692e6870e2a557fe2);
        assert_pinned(
            Pay::Split(7, 8),
            b"\x03Pay\x05Split\x01\x07\x01\x08\x00",
            0x2de2a87ec0511f7f61fd88d8db53c61a,
        );
        assert_pinned(
            Pay::Later { days: 9 },
            b"\x03Pay\x05Later\x01\x09\x00",
            0x8287a66d853caa81a69af62797116a07,
        );
    }

    #[test]
    fn options_keep_their_nesting() {
        assert_pinned(None::<u8>, b"\x00", 0xa6cd5e9392000f6ac44bdff4074eecdb);
        assert_pinned(Some(7_u8), b"\x01\x07", 0xa2f3d975506b4ca7869e23d58dc62d16);
        assert_pinned(Some(None::<u8>), b"\x01\x00", 0x4d6ac5b7d1a1655cab94ac0ace7276c0);
    }

    #[test]
    fn the_entries_of_any_map_are_sorted_by_their_bytes() {
        // The length comes first in a string's bytes, so "z" sorts before "aa".
        let entries = [("aa", 7_u8), ("z", 8)];
        let encoding = b"\x01\x01z\x01\x08\x01\x02aa\x01\x07\x00";
        let expected = 0x0667a71055a7a8d0217659c28e4f2f16;
        assert_pinned(HashMap::from(entries), encoding, expected);
        assert_pinned(BTreeMap::from(entries), encoding, expected);
    }

    /// This fails if a compiler changes what `type_name` gives for these collections.
    #[test]
    fn hash_sets_and_heaps_are_sorted_by_their_bytes() {
        // As varints, 256 sorts before 129. Neither collection gives that order by its own rules.
        let items = [129_u16, 3, 256, 5, 4, 7, 6];
        let encoding = b"\x01\x03\x01\x04\x01\x05\x01\x06\x01\x07\x01\x80\x02\x01\x81\x01\x00";
        let expected = 0x3038a6e8b44e6d712f677ec6a5143a5f;
        assert_pinned(HashSet::from(items), encoding, expected);
        assert_pinned(BinaryHeap::from(items), encoding, expected);
    }

    #[test]
    fn other_sequences_keep_their_order() {
        assert_pinned(
            BTreeSet::from([256_u16, 129]),
            b"\x01\x81\x01\x01\x80\x02\x00",
            0xe0f43456e90dffe1771066ba99eb7fb6,
        );
        assert_pinned(vec![9_u8, 3], b"\x01\x09\x01\x03\x00", 0xd5c04444ca141da905e2dcc26377db30);
        assert_pinned(vec![3_u8, 9], b"\x01\x03\x01\x09\x00", 0x204809b6f5b45fb12bba4cfad596a152);
        let sets = vec![HashSet::from([9_u8]), HashSet::from([3])];
        assert_pinned(
            sets,
            b"\x01\x01\x09\x00\x01\x01\x03\x00\x00",
            0x99f40d24399c499d9781fcd96cff71ca,
        );
    }
}
