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
//! A command is digested with [`OptionalFields::ByName`], so that it can gain a field that is `None`.

use std::any::type_name;

use serde::{Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_128;

use super::shape::{Mismatch, compound, scalars};
use super::{is_unordered, sort_entries};
use crate::error::{Error, Result};
use crate::raw::record::put;

// These markers are part of every stored digest.
const END_OF_FIELDS: u8 = 0;
const FIELD: u8 = 1;
const SKIPPED_FIELD: u8 = 2;
const NAMED_FIELD: u8 = 3;

/// What postcard writes for `None`.
const NONE: u8 = 0;

/// An encoding of up to this size takes one allocation. A larger one makes the buffer grow.
const INITIAL_CAPACITY: usize = 256;

/// How a field of a struct or a variant counts if it is an `Option`. A value without such a field
/// nearly always has the same digest either way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OptionalFields {
    /// As any other field does. Format 1 digested commands in this way.
    ByPosition,
    /// `None` is left out, as if there were no such field. `Some` is followed by its field's name,
    /// or it could be taken for the same value in another optional field.
    ByName,
}

/// Digests are stored, so what this gives for a value must never change.
pub(crate) fn digest(value: &impl Serialize) -> Result<u128> {
    digest_with(value, OptionalFields::ByPosition)
}

pub(crate) fn digest_with(value: &impl Serialize, optional_fields: OptionalFields) -> Result<u128> {
    Ok(xxh3_128(&encode(value, optional_fields)?))
}

fn encode(value: &impl Serialize, optional_fields: OptionalFields) -> Result<Vec<u8>> {
    let bytes = Vec::with_capacity(INITIAL_CAPACITY);
    let mut encoding = Encoding { bytes, optional_fields, last_option: None };
    let written = encoding.write(value);
    written.map_err(|cause| Error::Program(format!("a value cannot be serialized: {cause}")))?;
    Ok(encoding.bytes)
}

type DigestResult<T = ()> = Result<T, Mismatch>;

struct Encoding {
    bytes: Vec<u8>,
    optional_fields: OptionalFields,
    /// Where the option starts that has ended last.
    last_option: Option<usize>,
}

impl Encoding {
    fn write<T: Serialize + ?Sized>(&mut self, value: &T) -> DigestResult {
        value.serialize(DigestWriter { out: self, rust: type_name::<T>() })
    }
}

/// Writes one value.
struct DigestWriter<'a> {
    out: &'a mut Encoding,
    /// The name of the value's Rust type.
    rust: &'static str,
}

impl<'a> DigestWriter<'a> {
    fn name(self, name: &str) -> Self {
        put(&mut self.out.bytes, &name);
        self
    }

    fn open(self, layout: EntryLayout) -> DigestResult<DigestFields<'a>> {
        let start = self.out.bytes.len();
        Ok(DigestFields { out: self.out, layout, start })
    }

    fn open_sequence(self) -> DigestResult<DigestFields<'a>> {
        if is_unordered(self.rust) {
            self.open(EntryLayout::Sorted { fields_per_entry: 1, starts: Vec::new() })
        } else {
            self.open(EntryLayout::AsGiven)
        }
    }

    /// Opens the fields of a struct or a variant.
    fn open_fields(self, is_tuple: bool) -> DigestResult<DigestFields<'a>> {
        match self.out.optional_fields {
            OptionalFields::ByPosition => self.open(EntryLayout::AsGiven),
            OptionalFields::ByName => {
                self.open(EntryLayout::WithoutNone(FieldCounts { is_tuple, ..Default::default() }))
            }
        }
    }
}

/// How the entries of a compound value are digested.
enum EntryLayout {
    AsGiven,
    Sorted {
        /// An entry is one field in a set, and two in a map: the key and the value.
        fields_per_entry: usize,
        /// Where each field starts.
        starts: Vec<usize>,
    },
    /// See [`OptionalFields::ByName`].
    WithoutNone(FieldCounts),
}

#[derive(Default)]
struct FieldCounts {
    is_tuple: bool,
    given: usize,
    written: usize,
    /// The fields that serde has skipped since the last one that is no option. They count only if
    /// another such field follows, which could otherwise be taken for one of them.
    skipped: usize,
}

struct DigestFields<'a> {
    out: &'a mut Encoding,
    layout: EntryLayout,
    /// Where the first field starts.
    start: usize,
}

impl DigestFields<'_> {
    fn field<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> DigestResult {
        let marker = self.out.bytes.len();
        self.out.bytes.push(FIELD);
        self.out.last_option = None;
        self.out.write(value)?;
        match &mut self.layout {
            EntryLayout::AsGiven => {}
            EntryLayout::Sorted { starts, .. } => starts.push(marker),
            EntryLayout::WithoutNone(counts) => counts.revise_field(self.out, marker, name),
        }
        Ok(())
    }

    fn skipped(&mut self, _: &str) -> DigestResult {
        match &mut self.layout {
            EntryLayout::WithoutNone(counts) => counts.skipped += 1,
            _ => self.out.bytes.push(SKIPPED_FIELD),
        }
        Ok(())
    }

    fn finish(self) -> DigestResult {
        let bytes = &mut self.out.bytes;
        match self.layout {
            // What is left is written as the unit struct or the newtype that it may once have been.
            EntryLayout::WithoutNone(FieldCounts { written: 0, .. }) => return Ok(()),
            EntryLayout::WithoutNone(FieldCounts { written: 1, is_tuple: true, .. }) => {
                bytes.remove(self.start);
                return Ok(());
            }
            EntryLayout::Sorted { fields_per_entry, starts } => {
                sort_entries(bytes, starts.into_iter().step_by(fields_per_entry));
            }
            EntryLayout::AsGiven | EntryLayout::WithoutNone(_) => {}
        }
        bytes.push(END_OF_FIELDS);
        Ok(())
    }
}

impl FieldCounts {
    /// Takes back or names the field that has just been written from `marker` on, if it is an option.
    #[inline]
    fn revise_field(&mut self, out: &mut Encoding, marker: usize, name: &str) {
        let value = marker + 1;
        self.given += 1;
        if out.last_option != Some(value) {
            for _ in 0..std::mem::take(&mut self.skipped) {
                out.bytes.insert(marker, SKIPPED_FIELD);
            }
        } else if out.bytes[value] == NONE {
            return out.bytes.truncate(marker);
        } else if self.is_tuple {
            out.bytes[marker] = NAMED_FIELD;
            put(&mut out.bytes, &self.given);
        } else {
            out.bytes[marker] = NAMED_FIELD;
            put(&mut out.bytes, &name);
        }
        self.written += 1;
    }
}

compound!(DigestFields<'_>);

macro_rules! scalar {
    ($method:ident $_de:ident $_visit:ident $type:ty, $_scalar:ident) => {
        fn $method(self, value: $type) -> DigestResult {
            put(&mut self.out.bytes, &value);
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
        let mut inside = Self { rust: type_name::<I>(), ..self }.open_sequence()?;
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
        self.out.last_option = Some(self.out.bytes.len());
        self.out.bytes.push(NONE);
        Ok(())
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> DigestResult {
        let start = self.out.bytes.len();
        self.out.bytes.push(1);
        self.out.write(value)?;
        self.out.last_option = Some(start);
        Ok(())
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> DigestResult {
        self.name(name).out.write(value)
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
        self.name(enum_name).name(name).out.write(value)
    }

    fn serialize_seq(self, _: Option<usize>) -> DigestResult<DigestFields<'a>> {
        self.open_sequence()
    }

    fn serialize_map(self, _: Option<usize>) -> DigestResult<DigestFields<'a>> {
        self.open(EntryLayout::Sorted { fields_per_entry: 2, starts: Vec::new() })
    }

    fn serialize_tuple(self, _: usize) -> DigestResult<DigestFields<'a>> {
        self.open(EntryLayout::AsGiven)
    }

    fn serialize_tuple_struct(
        self,
        name: &'static str,
        _: usize,
    ) -> DigestResult<DigestFields<'a>> {
        self.name(name).open_fields(true)
    }

    fn serialize_tuple_variant(
        self,
        enum_name: &'static str,
        _: u32,
        name: &'static str,
        _: usize,
    ) -> DigestResult<DigestFields<'a>> {
        self.name(enum_name).name(name).open_fields(true)
    }

    fn serialize_struct(self, name: &'static str, _: usize) -> DigestResult<DigestFields<'a>> {
        self.name(name).open_fields(false)
    }

    fn serialize_struct_variant(
        self,
        enum_name: &'static str,
        _: u32,
        name: &'static str,
        _: usize,
    ) -> DigestResult<DigestFields<'a>> {
        self.name(enum_name).name(name).open_fields(false)
    }
}

/// Stores hold these digests. If a test fails, mend the code and leave the expected value alone.
#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, HashSet};

    use super::*;

    #[track_caller]
    fn assert_pinned(value: impl Serialize, encoding: &[u8], expected: u128) {
        assert_eq!(encode(&value, OptionalFields::ByPosition).unwrap(), encoding);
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
    fn a_command_names_the_optional_fields_that_it_has() {
        #[derive(Serialize)]
        struct Pay {
            tip: Option<u8>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            notes: Vec<u8>,
            cents: u8,
        }
        #[derive(Serialize)]
        struct Close(u8, Option<u8>);

        fn by_name(value: impl Serialize) -> Vec<u8> {
            encode(&value, OptionalFields::ByName).unwrap()
        }
        let pay = |tip| Pay { tip, notes: Vec::new(), cents: 9 };
        assert_eq!(by_name(pay(None)), b"\x03Pay\x02\x01\x09\x00");
        assert_eq!(by_name(pay(Some(7))), b"\x03Pay\x03\x01\x07\x03tip\x02\x01\x09\x00");
        assert_eq!(by_name(Close(9, None)), b"\x05Close\x09");
        assert_eq!(by_name(Close(9, Some(7))), b"\x05Close\x01\x09\x03\x01\x07\x02\x00");
        assert_eq!(by_name([None, Some(7_u8)]), b"\x01\x00\x01\x01\x07\x00");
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
