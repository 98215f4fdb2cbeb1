//! Stored bytes as JSON, from their shape alone.

use serde_json::{Map, Value};

use super::{Id, Kind, MAX_DEPTH, Mismatch, Scalar, Shape, take};

type JsonResult<T> = Result<T, Mismatch>;

impl Shape {
    pub(crate) fn to_json(&self, bytes: &[u8]) -> JsonResult<Value> {
        self.read(bytes, true)
    }

    /// Fails where [`Shape::to_json`] does, in half the time.
    pub(crate) fn check(&self, bytes: &[u8]) -> JsonResult<()> {
        self.read(bytes, false).map(drop)
    }

    fn read(&self, bytes: &[u8], builds_objects: bool) -> JsonResult<Value> {
        // Units take no bytes, so a damaged length could ask for any number of them.
        let budget = (bytes.len() + 64).saturating_mul(64) + self.nodes.len();
        let mut reader = JsonReader { shape: self, rest: bytes, budget, builds_objects };
        let value = reader.value(Self::ROOT, 0)?;
        if reader.rest.is_empty() { Ok(value) } else { Err(Mismatch::new("bytes are left over")) }
    }
}

struct JsonReader<'a> {
    shape: &'a Shape,
    rest: &'a [u8],
    budget: usize,
    builds_objects: bool,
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
            Kind::Option(inner) => match take(&mut self.rest)? {
                true => self.value(*inner, depth),
                false => Ok(Value::Null),
            },
            Kind::Seq(item) => {
                (0..take::<usize>(&mut self.rest)?).map(|_| self.value(*item, depth)).collect()
            }
            Kind::Tuple(fields) => fields.iter().map(|(_, id)| self.value(*id, depth)).collect(),
            Kind::Map(key, value) => {
                let entries = (0..take::<usize>(&mut self.rest)?).map(|_| {
                    let key = self.value(*key, depth)?;
                    let key = key.as_str().map_or_else(|| key.to_string(), str::to_owned);
                    Ok((key, self.value(*value, depth)?))
                });
                entries.collect::<JsonResult<Map<_, _>>>().map(Value::Object)
            }
            Kind::Struct(fields) => self.object(fields, depth),
            Kind::Enum(variants) => {
                let variant = variants.get(&take(&mut self.rest)?);
                let variant = variant.ok_or_else(|| Mismatch::new("unknown variant"))?;
                match self.shape.nodes[variant.1].kind {
                    Kind::Scalar(Scalar::Unit) => Ok(variant.0.as_str().into()),
                    _ => self.object(std::slice::from_ref(variant), depth),
                }
            }
        }
    }

    fn object(&mut self, fields: &[(String, Id)], depth: usize) -> JsonResult<Value> {
        let mut object = Map::new();
        for (name, id) in fields {
            let value = self.value(*id, depth).map_err(|error| error.inside(name))?;
            if self.builds_objects {
                object.insert(name.clone(), value);
            }
        }
        Ok(object.into())
    }

    fn scalar(&mut self, scalar: Scalar) -> JsonResult<Value> {
        /// What no JSON number can hold stands as text.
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
            // By way of text, so that 0.1 does not become 0.10000000149011612.
            Scalar::F32 => {
                number(take::<f32>(rest)?.to_string().parse::<f64>().map_err(Mismatch::new)?)
            }
            Scalar::F64 => number(take::<f64>(rest)?),
            Scalar::Char | Scalar::String => take::<&str>(rest)?.into(),
            Scalar::Bytes => take::<&[u8]>(rest)?.into(),
        })
    }
}
