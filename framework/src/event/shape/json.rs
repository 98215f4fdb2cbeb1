//! Stored bytes as JSON, from their shape alone.
//!
//! The bytes may be damaged, so both the depth and the number of values are bounded.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::{Id, Kind, MAX_DEPTH, Mismatch, Scalar, Shape, take};

/// How many values a payload may hold for each of its bytes. Units take no bytes, so without a
/// bound a damaged length could ask for any number of them. A higher bound admits more real units,
/// and spends more memory before it refuses damage.
const VALUES_PER_BYTE: usize = 64;

/// A payload counts as this much longer, so that a tiny one can still hold many units.
const SLACK_BYTES: usize = 64;

type JsonResult<T> = Result<T, Mismatch>;

impl Shape {
    pub(crate) fn to_json(&self, bytes: &[u8]) -> JsonResult<Value> {
        self.read(bytes, true)
    }

    /// As [`Shape::to_json`], for a shape that has seen only some values of its type. If the bytes go
    /// where it has not been, `trace` is first to trace their value.
    pub(crate) fn learn_to_json(
        &mut self,
        bytes: &[u8],
        trace: impl FnOnce(&mut Cow<'_, Self>) -> JsonResult<()>,
    ) -> JsonResult<Value> {
        self.to_json(bytes).or_else(|_| {
            let mut shape = Cow::Borrowed(&*self);
            trace(&mut shape)?;
            *self = shape.into_owned();
            self.to_json(bytes)
        })
    }

    /// Fails where [`Shape::to_json`] does, in half the time.
    pub(crate) fn check(&self, bytes: &[u8]) -> JsonResult<()> {
        self.read(bytes, false)?;
        Ok(())
    }

    fn read(&self, bytes: &[u8], keeps_values: bool) -> JsonResult<Value> {
        let budget = (bytes.len() + SLACK_BYTES).saturating_mul(VALUES_PER_BYTE) + self.nodes.len();
        let mut reader =
            JsonReader { shape: self, rest: bytes, budget, keeps_values, is_in_key: false };
        let value = reader.value(Self::ROOT, 0)?;
        if reader.rest.is_empty() { Ok(value) } else { Err(Mismatch::new("bytes are left over")) }
    }
}

struct JsonReader<'a> {
    shape: &'a Shape,
    rest: &'a [u8],
    /// How many more values may be read.
    budget: usize,
    /// If false, fields and items are read but not kept, which is enough for a check.
    keeps_values: bool,
    /// Whether the value that is being read is a map's key, or part of one.
    is_in_key: bool,
}

impl JsonReader<'_> {
    fn value(&mut self, id: Id, depth: usize) -> JsonResult<Value> {
        self.budget = self.budget.checked_sub(1).ok_or_else(|| Mismatch::new("too many values"))?;
        // A variant and its content count once when tracing, and twice here.
        if depth > 2 * MAX_DEPTH {
            return Err(Mismatch::too_deep());
        }
        let node = &self.shape.nodes[self.shape.resolve(id)];
        let depth = depth + 1;
        match &node.kind {
            Kind::Unseen | Kind::Again(_) => {
                Err(Mismatch::new("the catalogue has no shape for it"))
            }
            Kind::Scalar(Scalar::Bytes) if node.rust == "Uuid" => {
                let uuid = uuid::Uuid::from_slice(take(&mut self.rest)?).map_err(Mismatch::new)?;
                Ok(uuid.to_string().into())
            }
            Kind::Scalar(scalar) => self.scalar(*scalar),
            Kind::Option(inner) => {
                let is_some: bool = take(&mut self.rest)?;
                if is_some { self.value(*inner, depth) } else { Ok(Value::Null) }
            }
            Kind::Seq(item) => {
                let length: usize = take(&mut self.rest)?;
                self.array(std::iter::repeat_n(*item, length), depth)
            }
            Kind::Tuple(fields) => self.array(fields.iter().map(|(_, id)| *id), depth),
            Kind::Map(key, value) => self.map(*key, *value, depth),
            Kind::Struct(fields) => self.object(fields, depth),
            Kind::Enum(variants) => {
                let index: u32 = take(&mut self.rest)?;
                let variant =
                    variants.get(&index).ok_or_else(|| Mismatch::new("unknown variant"))?;
                let (name, content) = variant;
                match self.shape.nodes[*content].kind {
                    Kind::Scalar(Scalar::Unit) => Ok(name.as_str().into()),
                    _ => self.object(std::slice::from_ref(variant), depth),
                }
            }
        }
    }

    fn array(&mut self, items: impl Iterator<Item = Id>, depth: usize) -> JsonResult<Value> {
        // No room is reserved, because the stored length may be damaged.
        let mut array = Vec::new();
        for id in items {
            let item = self.value(id, depth)?;
            if self.keeps_values {
                array.push(item);
            }
        }
        Ok(array.into())
    }

    fn map(&mut self, key: Id, value: Id, depth: usize) -> JsonResult<Value> {
        let length: usize = take(&mut self.rest)?;
        if self.is_in_key || !self.keeps_values {
            // Inside a key, a map is shown as a list of its keys and values. As text within text, its
            // own keys would be escaped again at each level, and double in length.
            return self.array(std::iter::repeat_n([key, value], length).flatten(), depth);
        }
        let mut object = Map::new();
        for _ in 0..length {
            self.is_in_key = true;
            let shown_key = self.value(key, depth)?;
            self.is_in_key = false;
            // JSON has only text for keys, so any other key is shown as its JSON.
            let name = match shown_key {
                Value::String(text) => text,
                other => other.to_string(),
            };
            object.insert(name, self.value(value, depth)?);
        }
        Ok(object.into())
    }

    fn object(&mut self, fields: &[(String, Id)], depth: usize) -> JsonResult<Value> {
        let mut object = Map::new();
        for (name, id) in fields {
            let value = self.value(*id, depth).map_err(|error| error.inside(name))?;
            if self.keeps_values {
                object.insert(name.clone(), value);
            }
        }
        Ok(object.into())
    }

    fn scalar(&mut self, scalar: Scalar) -> JsonResult<Value> {
        /// A number that JSON cannot hold, such as NaN or a large `u128`, is shown as text.
        fn number(value: impl serde::Serialize + ToString) -> Value {
            let number = serde_json::to_value(&value).ok().filter(Value::is_number);
            number.unwrap_or_else(|| value.to_string().into())
        }
        let rest = &mut self.rest;
        Ok(match scalar {
            Scalar::Unit => Value::Null,
            Scalar::Bool => take::<bool>(rest)?.into(),
            Scalar::U8 => take::<u8>(rest)?.into(),
            Scalar::I8 => take::<i8>(rest)?.into(),
            // The wider integers share one variable-length encoding.
            Scalar::U16 | Scalar::U32 | Scalar::U64 | Scalar::U128 => number(take::<u128>(rest)?),
            Scalar::I16 | Scalar::I32 | Scalar::I64 | Scalar::I128 => number(take::<i128>(rest)?),
            // It is widened through its text, so that 0.1 does not become 0.10000000149011612.
            Scalar::F32 => {
                number(take::<f32>(rest)?.to_string().parse::<f64>().map_err(Mismatch::new)?)
            }
            Scalar::F64 => number(take::<f64>(rest)?),
            Scalar::Char | Scalar::String => take::<&str>(rest)?.into(),
            Scalar::Bytes => take::<&[u8]>(rest)?.into(),
        })
    }
}
