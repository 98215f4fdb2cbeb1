//! Keys as bytes that sort as the keys do.
//!
//! A projection's states are stored under these bytes, so the encoding must never change. A tuple's
//! bytes begin with those of its first fields, which is what makes a [`Prefix`] work.
//!
//! - An integer is big-endian, with the sign bit flipped if it has one.
//! - A string ends with a zero byte. Zeros and ones inside it are escaped.
//! - The fields of a tuple or a struct follow each other with nothing between them.
//! - A sequence has a one before each item and a zero at its end. An option is a zero, or a one and
//!   its content.
//! - A variant is its index as a `u32`, and then its content.
//! - A [`Timestamp`] is its nanoseconds as an `i128`. It is recognised by [`type_name`], whose
//!   output a compiler may change. The tests below would then fail.

use std::any::type_name;
use std::fmt::Display;

use jiff::Timestamp;
use serde::{Serialize, Serializer};

use crate::error::{Error, Result};
use crate::event::shape::{Mismatch, compound};
use crate::limit::Limit;

/// Ends a string or a sequence. It is the lowest byte, so a value sorts before those that extend
/// it.
const END: u8 = 0;
/// Comes before each item of a sequence.
const ITEM: u8 = 1;
/// Inside a string, a zero or a one is written as this byte and then its own value plus one.
const ESCAPE: u8 = 1;

/// The leading part of a key: the first fields of a tuple, or the start of a string.
///
/// The trait is sealed, because only these prefixes are sure to begin the key's stored bytes.
///
/// ```compile_fail,E0277
/// #[derive(serde::Serialize)]
/// struct Shop(String);
/// struct ShopAndMonth(String, u8);
///
/// impl bailiwick::call::Prefix<ShopAndMonth> for Shop {}
/// ```
pub trait Prefix<Key>: Serialize + sealed::SealedPrefix<Key> {
    #[doc(hidden)]
    const IS_TEXT: bool = false;
}

impl Prefix<String> for str {
    const IS_TEXT: bool = true;
}
impl<A: Serialize, B> Prefix<(A, B)> for A {}
impl<A: Serialize, B, C> Prefix<(A, B, C)> for A {}
impl<A: Serialize, B: Serialize, C> Prefix<(A, B, C)> for (A, B) {}

mod sealed {
    /// It takes the key too. Otherwise the impls for any `A` would unseal every type.
    pub trait SealedPrefix<Key> {}

    impl SealedPrefix<String> for str {}
    impl<A, B> SealedPrefix<(A, B)> for A {}
    impl<A, B, C> SealedPrefix<(A, B, C)> for A {}
    impl<A, B, C> SealedPrefix<(A, B, C)> for (A, B) {}
}

/// Replaces `out` with the key's bytes.
#[inline]
pub(crate) fn ordered<K: Serialize + ?Sized>(key: &K, out: &mut Vec<u8>) -> Result<()> {
    out.clear();
    // A projection with a single state has an empty key. An unallocated `Vec` has a dangling
    // pointer, and comparing even zero bytes at such an address is very slow.
    out.reserve(1);
    key.serialize(KeyWriter(out))
        .map_err(|cause| Error::Program(format!("a key cannot be stored: {cause}")))?;
    Limit::TagBytes.check(out.len())
}

type KeyResult<T = ()> = Result<T, Mismatch>;

struct KeyWriter<'a>(&'a mut Vec<u8>);

impl<'a> KeyWriter<'a> {
    #[inline]
    fn bytes(self, bytes: &[u8]) -> KeyResult {
        self.0.extend_from_slice(bytes);
        Ok(())
    }

    fn variant(self, index: u32) -> Self {
        self.0.extend(index.to_be_bytes());
        self
    }

    fn open(self, is_sequence: bool) -> KeyResult<KeyFields<'a>> {
        Ok(KeyFields { out: self.0, is_sequence })
    }
}

struct KeyFields<'a> {
    out: &'a mut Vec<u8>,
    /// A sequence varies in length, and so needs markers. A tuple or a struct does not.
    is_sequence: bool,
}

impl KeyFields<'_> {
    fn field<T: Serialize + ?Sized>(&mut self, _: &str, value: &T) -> KeyResult {
        if self.is_sequence {
            self.out.push(ITEM);
        }
        value.serialize(KeyWriter(self.out))
    }

    fn skipped(&mut self, name: &str) -> KeyResult {
        Err(Mismatch::new(format_args!("its field `{name}` is skipped")))
    }

    fn finish(self) -> KeyResult {
        if self.is_sequence {
            self.out.push(END);
        }
        Ok(())
    }
}

compound!(KeyFields<'_>);

macro_rules! integers {
    ($($method:ident $type:ty),*) => {$(
        #[inline]
        fn $method(self, value: $type) -> KeyResult {
            // Flipping the sign bit puts negative numbers first.
            self.bytes(&(value ^ <$type>::MIN).to_be_bytes())
        }
    )*};
}

fn unordered<T>(what: &str) -> KeyResult<T> {
    Err(Mismatch::new(format_args!("it holds {what}, which has no order")))
}

impl<'a> Serializer for KeyWriter<'a> {
    type Ok = ();
    type Error = Mismatch;
    type SerializeSeq = KeyFields<'a>;
    type SerializeTuple = KeyFields<'a>;
    type SerializeTupleStruct = KeyFields<'a>;
    type SerializeTupleVariant = KeyFields<'a>;
    type SerializeMap = KeyFields<'a>;
    type SerializeStruct = KeyFields<'a>;
    type SerializeStructVariant = KeyFields<'a>;

    integers!(serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64, serialize_u128 u128);
    integers!(serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64, serialize_i128 i128);

    fn is_human_readable(&self) -> bool {
        false
    }

    fn serialize_bool(self, value: bool) -> KeyResult {
        self.serialize_u8(value.into())
    }

    fn serialize_char(self, value: char) -> KeyResult {
        self.serialize_u32(value.into())
    }

    fn serialize_f32(self, _: f32) -> KeyResult {
        unordered("a float")
    }

    fn serialize_f64(self, _: f64) -> KeyResult {
        unordered("a float")
    }

    fn serialize_str(self, text: &str) -> KeyResult {
        self.serialize_bytes(text.as_bytes())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> KeyResult {
        for &byte in bytes {
            if byte <= ESCAPE {
                self.0.extend([ESCAPE, byte + 1]);
            } else {
                self.0.push(byte);
            }
        }
        self.bytes(&[END])
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> KeyResult {
        let text = value.to_string();
        // A timestamp's text does not sort by time: `00:00:00.5Z` comes before `00:00:00Z`.
        if type_name::<T>().trim_start_matches('&') == type_name::<Timestamp>() {
            let time: Timestamp = text.parse().map_err(Mismatch::new)?;
            return self.serialize_i128(time.as_nanosecond());
        }
        self.serialize_str(&text)
    }

    fn serialize_unit(self) -> KeyResult {
        Ok(())
    }

    fn serialize_unit_struct(self, _: &'static str) -> KeyResult {
        Ok(())
    }

    fn serialize_none(self) -> KeyResult {
        self.bytes(&[0])
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> KeyResult {
        self.0.push(1);
        value.serialize(self)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> KeyResult {
        value.serialize(self)
    }

    fn serialize_unit_variant(self, _: &'static str, index: u32, _: &'static str) -> KeyResult {
        self.serialize_u32(index)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        index: u32,
        _: &'static str,
        value: &T,
    ) -> KeyResult {
        value.serialize(self.variant(index))
    }

    fn serialize_seq(self, _: Option<usize>) -> KeyResult<KeyFields<'a>> {
        self.open(true)
    }

    fn serialize_map(self, _: Option<usize>) -> KeyResult<KeyFields<'a>> {
        unordered("a map")
    }

    fn serialize_tuple(self, _: usize) -> KeyResult<KeyFields<'a>> {
        self.open(false)
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> KeyResult<KeyFields<'a>> {
        self.open(false)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        index: u32,
        _: &'static str,
        _: usize,
    ) -> KeyResult<KeyFields<'a>> {
        self.variant(index).open(false)
    }

    fn serialize_struct(self, _: &'static str, _: usize) -> KeyResult<KeyFields<'a>> {
        self.open(false)
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        index: u32,
        _: &'static str,
        _: usize,
    ) -> KeyResult<KeyFields<'a>> {
        self.variant(index).open(false)
    }
}

/// Stores hold these bytes. If a test fails, mend the code and leave the expected value alone.
#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn encode(key: impl Serialize) -> Vec<u8> {
        let mut bytes = vec![0xee];
        ordered(&key, &mut bytes).unwrap();
        bytes
    }

    #[test]
    fn integers_are_big_endian_with_the_sign_flipped() {
        assert_eq!(encode(7_u8), [7]);
        assert_eq!(encode(0x0102_u16), [1, 2]);
        assert_eq!(encode(258_u64), [0, 0, 0, 0, 0, 0, 1, 2]);
        assert_eq!(encode(i16::MIN), [0, 0]);
        assert_eq!(encode(-1_i32), [0x7f, 0xff, 0xff, 0xff]);
        assert_eq!(encode(1_i32), [0x80, 0, 0, 1]);
        assert_eq!(encode(true), [1]);
        assert_eq!(encode('é'), [0, 0, 0, 0xe9]);
    }

    #[test]
    fn strings_escape_zeros_and_ones() {
        assert_eq!(encode(""), [0]);
        assert_eq!(encode("ab"), b"ab\0");
        assert_eq!(encode("a\0\x01\x02"), [b'a', 1, 1, 1, 2, 2, 0]);
        assert!(["", "\0", "\0\0", "\x01", "\x02", "a", "a\0", "ab"].map(encode).is_sorted());
    }

    #[test]
    fn fields_are_joined_and_the_items_of_a_sequence_are_marked() {
        #[derive(Serialize)]
        struct Seat {
            row: u8,
            number: u16,
        }

        assert_eq!(encode(()), [0_u8; 0]);
        assert_eq!(encode(("a", 5_u16)), [b'a', 0, 0, 5]);
        assert_eq!(encode(Seat { row: 3, number: 4 }), [3, 0, 4]);
        assert_eq!(encode(vec![7_u8, 0]), [1, 7, 1, 0, 0]);
    }

    #[test]
    fn variants_go_by_index() {
        #[derive(Serialize)]
        enum Region {
            World,
            Country(&'static str),
            Grid(u8, u8),
            City { code: u8 },
        }

        assert_eq!(encode(Region::World), [0, 0, 0, 0]);
        assert_eq!(encode(Region::Country("x")), [0, 0, 0, 1, b'x', 0]);
        assert_eq!(encode(Region::Grid(8, 9)), [0, 0, 0, 2, 8, 9]);
        assert_eq!(encode(Region::City { code: 5 }), [0, 0, 0, 3, 5]);
        assert_eq!(encode(None::<u8>), [0]);
        assert_eq!(encode(Some(0_u8)), [1, 0]);
    }

    /// This fails if `type_name` no longer recognises a timestamp, which would be stored as text.
    #[test]
    fn timestamps_are_nanoseconds() {
        let at = |nanosecond| encode(Timestamp::from_nanosecond(nanosecond).unwrap());
        assert_eq!(at(1_500_000_000), b"\x80\0\0\0\0\0\0\0\0\0\0\0\x59\x68\x2f\x00");
        assert_eq!(at(-1), b"\x7f\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff");
        assert_eq!(encode(jiff::civil::date(2026, 3, 1)), b"2026-03-01\0");
    }

    #[test]
    fn floats_and_maps_are_refused() {
        let float = ordered(&1.5, &mut Vec::new()).unwrap_err();
        assert_eq!(
            float.to_string(),
            "a key cannot be stored: it holds a float, which has no order"
        );
        let map = ordered(&BTreeMap::from([(1, 2)]), &mut Vec::new()).unwrap_err();
        assert_eq!(map.to_string(), "a key cannot be stored: it holds a map, which has no order");
    }
}
