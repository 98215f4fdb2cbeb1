//! Text and JSON as PostgreSQL takes them. Neither can hold a NUL, which becomes U+FFFD.

use std::io::{self, Write};

use bytes::{BufMut, BytesMut};
use serde::Serialize;
use serde_json::Value;
use serde_json::ser::{CharEscape, CompactFormatter, Formatter, Serializer};
use tokio_postgres::types::{IsNull, ToSql, Type, to_sql_checked};

use crate::error::BoxError;

const REPLACEMENT: &str = "\u{FFFD}";

pub(super) fn text(text: impl AsRef<str>) -> String {
    text.as_ref().replace('\0', REPLACEMENT)
}

/// A value of the type `jsonb`, as its text.
#[derive(Debug)]
pub(super) struct Jsonb(Vec<u8>);

impl Jsonb {
    pub fn of(value: &Value) -> Self {
        let mut json = Vec::with_capacity(256);
        let written = value.serialize(&mut Serializer::with_formatter(&mut json, WithoutNul));
        written.expect("a JSON value can always be written");
        Self(json)
    }
}

impl ToSql for Jsonb {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        /// The binary form of `jsonb` is this byte, and then the text.
        const VERSION: u8 = 1;
        out.put_u8(VERSION);
        out.put_slice(&self.0);
        Ok(IsNull::No)
    }

    fn accepts(ty: &Type) -> bool {
        *ty == Type::JSONB
    }

    to_sql_checked!();
}

struct WithoutNul;

impl Formatter for WithoutNul {
    fn write_char_escape<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        escape: CharEscape,
    ) -> io::Result<()> {
        match escape {
            CharEscape::AsciiControl(0) => out.write_all(REPLACEMENT.as_bytes()),
            escape => CompactFormatter.write_char_escape(out, escape),
        }
    }
}
