//! A digest that equal values share, in whatever order their hash maps and sets iterate.

use std::any::type_name;

use serde::{Serialize, Serializer};
use xxhash_rust::xxh3::xxh3_128;

use super::shape::{Mismatch, compound, scalars};
use crate::error::{Error, Result};
use crate::raw::record::put;

/// Digests are stored, so what this gives for a value must never change.
pub(crate) fn digest(value: &impl Serialize) -> Result<u128> {
    let mut bytes = Vec::with_capacity(256);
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

    /// `unordered` is how many fields make one entry, if the entries' order means nothing.
    fn open(self, unordered: Option<usize>) -> DigestResult<DigestFields<'a>> {
        Ok(DigestFields { out: self.0, unordered, starts: Vec::new() })
    }
}

struct DigestFields<'a> {
    out: &'a mut Vec<u8>,
    unordered: Option<usize>,
    starts: Vec<usize>,
}

impl DigestFields<'_> {
    fn field<T: Serialize + ?Sized>(&mut self, _: &str, value: &T) -> DigestResult {
        if self.unordered.is_some() {
            self.starts.push(self.out.len());
        }
        self.out.push(1);
        value.serialize(DigestWriter(self.out))
    }

    fn skipped(&mut self, _: &str) -> DigestResult {
        self.out.push(2);
        Ok(())
    }

    fn finish(self) -> DigestResult {
        if let (Some(step), Some(&first)) = (self.unordered, self.starts.first()) {
            let starts = self.starts.iter().step_by(step).rev();
            let mut entries: Vec<_> = starts.map(|start| self.out.split_off(*start)).collect();
            entries.sort_unstable();
            debug_assert_eq!(self.out.len(), first);
            self.out.extend(entries.concat());
        }
        self.out.push(0);
        Ok(())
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
        let is_unordered =
            ["HashSet", "DashSet", "BinaryHeap"].iter().any(|name| collection.ends_with(name));
        let mut inside = self.open(is_unordered.then_some(1))?;
        items.into_iter().try_for_each(|item| inside.field("", &item))?;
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

    fn serialize_unit_variant(self, set: &'static str, _: u32, name: &'static str) -> DigestResult {
        self.name(set).serialize_str(name)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        set: &'static str,
        _: u32,
        name: &'static str,
        value: &T,
    ) -> DigestResult {
        value.serialize(self.name(set).name(name))
    }

    fn serialize_seq(self, _: Option<usize>) -> DigestResult<DigestFields<'a>> {
        self.open(None)
    }

    fn serialize_map(self, _: Option<usize>) -> DigestResult<DigestFields<'a>> {
        self.open(Some(2))
    }

    fn serialize_tuple(self, _: usize) -> DigestResult<DigestFields<'a>> {
        self.open(None)
    }

    fn serialize_tuple_struct(
        self,
        name: &'static str,
        _: usize,
    ) -> DigestResult<DigestFields<'a>> {
        self.name(name).open(None)
    }

    fn serialize_tuple_variant(
        self,
        set: &'static str,
        _: u32,
        name: &'static str,
        _: usize,
    ) -> DigestResult<DigestFields<'a>> {
        self.name(set).name(name).open(None)
    }

    fn serialize_struct(self, name: &'static str, _: usize) -> DigestResult<DigestFields<'a>> {
        self.name(name).open(None)
    }

    fn serialize_struct_variant(
        self,
        set: &'static str,
        _: u32,
        name: &'static str,
        _: usize,
    ) -> DigestResult<DigestFields<'a>> {
        self.name(set).name(name).open(None)
    }
}
