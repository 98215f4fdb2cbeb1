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
//! - A `Reverse` is its content with every bit flipped. serde does not show it, but [`type_name`] does.
//! - A hash set is the sequence of its items, sorted by their bytes.
//! - jiff's [`Timestamp`] and [`SignedDuration`] and chrono's `DateTime` are their nanoseconds as an
//!   `i128`, since their text does not sort by time. Only [`type_name`] can tell them from other
//!   text. jiff's are compared with what the same compiler gives for them, and a test of projections
//!   fails if chrono's is no longer recognised.

use std::any::type_name;
use std::fmt::Display;

use jiff::{SignedDuration, Timestamp};
use serde::{Serialize, Serializer};

use crate::error::{Error, Result};
use crate::event::shape::{Mismatch, compound};
use crate::event::{is_unordered, sort_entries};
use crate::limit::Limit;

/// Ends a string or a sequence. It is the lowest byte, so a value sorts before those that extend
/// it.
const END: u8 = 0;
/// Comes before each item of a sequence.
const ITEM: u8 = 1;
/// Inside a string, a zero or a one is written as this byte and then its own value plus one.
const ESCAPE: u8 = 1;

/// The leading part of a key: the first fields of a tuple, the start of a string, or for a key
/// `(A, String)` the first field and the start of the second.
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
impl Prefix<String> for String {
    const IS_TEXT: bool = true;
}
impl<A: Serialize, B> Prefix<(A, B)> for A {}
impl<A: Serialize> Prefix<(A, String)> for (A, &str) {
    const IS_TEXT: bool = true;
}
impl<A: Serialize, B, C> Prefix<(A, B, C)> for A {}
impl<A: Serialize, B: Serialize, C> Prefix<(A, B, C)> for (A, B) {}

mod sealed {
    /// It takes the key too. Otherwise the impls for any `A` would unseal every type.
    pub trait SealedPrefix<Key> {}

    impl SealedPrefix<String> for str {}
    impl SealedPrefix<String> for String {}
    impl<A, B> SealedPrefix<(A, B)> for A {}
    impl<A> SealedPrefix<(A, String)> for (A, &str) {}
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
    append_ordered(key, out)?;
    Limit::TagBytes.check(out.len())
}

/// Adds to `out` as many of the key's bytes as an index keeps. Users' text often ends up in an index,
/// and must not stop the projection by its length.
pub(crate) fn ordered_for_index<K: Serialize + ?Sized>(key: &K, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    append_ordered(key, out)?;
    out.truncate(start + Limit::TagBytes.max());
    Ok(())
}

/// A key type's name without its modules, so that it outlasts a move to another.
pub(super) fn key_type_name<K>() -> String {
    let is_in_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
    let paths = type_name::<K>().split_inclusive(|c| !is_in_path(c));
    paths.filter_map(|path| path.rsplit("::").next()).collect()
}

#[inline]
fn append_ordered<K: Serialize + ?Sized>(key: &K, out: &mut Vec<u8>) -> Result<()> {
    write(key, out).map_err(|cause| Error::Program(format!("a key cannot be stored: {cause}")))
}

type KeyResult<T = ()> = Result<T, Mismatch>;

#[inline]
fn write<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> KeyResult {
    let rust = type_name::<T>();
    let start = out.len();
    value.serialize(KeyWriter { out, rust })?;
    if rust.strip_prefix('&').unwrap_or(rust).starts_with("core::cmp::Reverse<") {
        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
    }
    Ok(())
}

/// Writes one value.
struct KeyWriter<'a> {
    out: &'a mut Vec<u8>,
    /// The name of the value's Rust type.
    rust: &'static str,
}

impl<'a> KeyWriter<'a> {
    #[inline]
    fn bytes(self, bytes: &[u8]) -> KeyResult {
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    fn variant(self, index: u32) -> Self {
        self.out.extend(index.to_be_bytes());
        self
    }

    #[inline]
    fn open_fields(self) -> KeyResult<KeyFields<'a>> {
        Ok(KeyFields { out: self.out, layout: KeyLayout::Fields })
    }

    #[inline]
    fn open_sequence(self) -> KeyResult<KeyFields<'a>> {
        let is_set = is_unordered(self.rust);
        let layout = if is_set { KeyLayout::Set { starts: Vec::new() } } else { KeyLayout::List };
        Ok(KeyFields { out: self.out, layout })
    }
}

enum KeyLayout {
    /// A tuple or a struct has a fixed length, and so needs no markers.
    Fields,
    List,
    Set {
        /// Where each item starts.
        starts: Vec<usize>,
    },
}

struct KeyFields<'a> {
    out: &'a mut Vec<u8>,
    layout: KeyLayout,
}

impl KeyFields<'_> {
    #[inline]
    fn field<T: Serialize + ?Sized>(&mut self, _: &str, value: &T) -> KeyResult {
        match &mut self.layout {
            KeyLayout::Fields => {}
            KeyLayout::List => self.out.push(ITEM),
            KeyLayout::Set { starts } => {
                starts.push(self.out.len());
                self.out.push(ITEM);
            }
        }
        write(value, self.out)
    }

    fn skipped(&mut self, name: &str) -> KeyResult {
        Err(Mismatch::new(format_args!("its field `{name}` is skipped")))
    }

    #[inline]
    fn finish(self) -> KeyResult {
        match self.layout {
            KeyLayout::Fields => {}
            KeyLayout::List => self.out.push(END),
            KeyLayout::Set { starts } => {
                sort_entries(self.out, starts.into_iter());
                self.out.push(END);
            }
        }
        Ok(())
    }
}

/// The nanoseconds of a time or a duration, given its type's name and its text. `None` for any other
/// type.
#[inline]
fn nanoseconds(rust: &str, text: &str) -> KeyResult<Option<i128>> {
    let rust = rust.trim_start_matches('&');
    if rust == type_name::<Timestamp>() {
        return Ok(Some(text.parse::<Timestamp>().map_err(Mismatch::new)?.as_nanosecond()));
    }
    if rust == type_name::<SignedDuration>() {
        return Ok(Some(text.parse::<SignedDuration>().map_err(Mismatch::new)?.as_nanos()));
    }
    // chrono hands over a private type, whose path holds that of `DateTime`.
    if rust.starts_with("chrono::") && rust.contains("::DateTime<") {
        return chrono_nanoseconds(text).map(Some);
    }
    Ok(None)
}

/// chrono has more years than jiff can parse, and a program may use its extremes as bounds. The
/// calendar repeats every 400 years, so the time is parsed in a cycle that jiff has.
fn chrono_nanoseconds(text: &str) -> KeyResult<i128> {
    const CYCLE_YEARS: i128 = 400;
    const CYCLE_NANOSECONDS: i128 = 146_097 * 86_400 * 1_000_000_000;

    // The year may have a sign, so its end is the first hyphen after that.
    let hyphen = text.match_indices('-').find(|(index, _)| *index > 0);
    let (year, rest) = text.split_at(hyphen.map_or(0, |(index, _)| index));
    let year: i128 = year.parse().map_err(Mismatch::new)?;
    let in_first_cycle = format!("{:04}{rest}", year.rem_euclid(CYCLE_YEARS));
    let time: Timestamp = in_first_cycle.parse().map_err(Mismatch::new)?;
    Ok(time.as_nanosecond() + year.div_euclid(CYCLE_YEARS) * CYCLE_NANOSECONDS)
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
                self.out.extend([ESCAPE, byte + 1]);
            } else {
                self.out.push(byte);
            }
        }
        self.bytes(&[END])
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> KeyResult {
        let text = value.to_string();
        match nanoseconds(type_name::<T>(), &text)? {
            Some(nanoseconds) => self.serialize_i128(nanoseconds),
            None => self.serialize_str(&text),
        }
    }

    /// serde shows a set as a sequence, so only its type can tell that it has no order.
    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> KeyResult {
        let mut inside = Self { rust: type_name::<I>(), ..self }.open_sequence()?;
        for item in items {
            inside.field("", &item)?;
        }
        inside.finish()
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
        self.out.push(1);
        write(value, self.out)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &T,
    ) -> KeyResult {
        write(value, self.out)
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
        write(value, self.variant(index).out)
    }

    fn serialize_seq(self, _: Option<usize>) -> KeyResult<KeyFields<'a>> {
        self.open_sequence()
    }

    fn serialize_map(self, _: Option<usize>) -> KeyResult<KeyFields<'a>> {
        unordered("a map")
    }

    fn serialize_tuple(self, _: usize) -> KeyResult<KeyFields<'a>> {
        self.open_fields()
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> KeyResult<KeyFields<'a>> {
        self.open_fields()
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        index: u32,
        _: &'static str,
        _: usize,
    ) -> KeyResult<KeyFields<'a>> {
        self.variant(index).open_fields()
    }

    fn serialize_struct(self, _: &'static str, _: usize) -> KeyResult<KeyFields<'a>> {
        self.open_fields()
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        index: u32,
        _: &'static str,
        _: usize,
    ) -> KeyResult<KeyFields<'a>> {
        self.variant(index).open_fields()
    }
}

/// Stores hold these bytes. If a test fails, mend the code and leave the expected value alone.
#[cfg(test)]
mod tests {
    use std::cmp::Reverse;
    use std::collections::{BTreeMap, HashSet};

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
    fn a_hash_set_is_written_as_the_sorted_list_of_its_items() {
        let items = [256_u16, 3, 129, 5];
        assert_eq!(encode(HashSet::from(items)), [1, 0, 3, 1, 0, 5, 1, 0, 129, 1, 1, 0, 0]);
    }

    /// This fails if `type_name` no longer recognises it, which would sort it forwards.
    #[test]
    fn a_reverse_has_its_bits_flipped() {
        assert_eq!(encode((Reverse(1_u8), 1_u8)), [0xfe, 1]);
        assert!(["b", "ab", "a", ""].map(|text| encode(Reverse(text))).is_sorted());
    }

    #[test]
    fn a_key_type_is_named_without_its_modules() {
        assert_eq!(key_type_name::<(Option<String>, Timestamp)>(), "(Option<String>, Timestamp)");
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
