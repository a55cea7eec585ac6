//! One row of Arrow columns as the JSON values that the same data has in JSON Lines.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float32Type, Float64Type};
use arrow_array::{Array, RecordBatch, downcast_dictionary_array, downcast_integer_array};
use arrow_schema::{DataType, Field};
use serde_json::{Map, Value, json};

use super::{Columns, check_row_size};

/// What any value counts towards the size of its row, as `null` does in JSON.
const VALUE_BYTES: usize = 4;
/// `datasets` stores objects of mixed shapes as JSON text under this type.
const JSON_EXTENSION: &str = "arrow.json";

pub(super) fn row(batch: &RecordBatch, index: usize) -> Result<Columns, String> {
    let mut reader = RowReader { bytes: 0 };
    let mut columns = Columns::new();
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let name = field.name();
        let value = reader.field(field, array, index);
        columns.insert(name.clone(), value.map_err(|cause| format!("column `{name}`: {cause}"))?);
    }
    Ok(columns)
}

struct RowReader {
    /// The size of the row so far.
    bytes: usize,
}

impl RowReader {
    fn count(&mut self, bytes: usize) -> Result<(), String> {
        self.bytes += bytes;
        check_row_size(self.bytes)
    }

    fn field(&mut self, field: &Field, array: &dyn Array, index: usize) -> Result<Value, String> {
        match self.value(array, index)? {
            Value::String(text) if field.extension_type_name() == Some(JSON_EXTENSION) => {
                serde_json::from_str(&text).map_err(|error| format!("invalid JSON: {error}"))
            }
            value => Ok(value),
        }
    }

    fn value(&mut self, array: &dyn Array, index: usize) -> Result<Value, String> {
        self.count(VALUE_BYTES)?;
        if array.is_null(index) {
            return Ok(Value::Null);
        }
        match array.data_type() {
            DataType::Utf8 => self.text(array.as_string::<i32>().value(index)),
            DataType::LargeUtf8 => self.text(array.as_string::<i64>().value(index)),
            DataType::Utf8View => self.text(array.as_string_view().value(index)),
            DataType::List(item) => self.list(item, &array.as_list::<i32>().value(index)),
            DataType::LargeList(item) => self.list(item, &array.as_list::<i64>().value(index)),
            DataType::FixedSizeList(item, _) => {
                self.list(item, &array.as_fixed_size_list().value(index))
            }
            DataType::Struct(fields) => {
                let mut object = Map::new();
                for (field, array) in fields.iter().zip(array.as_struct().columns()) {
                    // Arrow gives each row every key. Nulls are dropped, as templates test for keys.
                    let value = self.field(field, array, index)?;
                    object.extend((!value.is_null()).then(|| (field.name().clone(), value)));
                }
                Ok(object.into())
            }
            DataType::Map(..) => {
                let entries = array.as_map().value(index);
                let mut object = Map::new();
                for entry in 0..entries.len() {
                    let key = self.value(entries.column(0), entry)?;
                    let key = key.as_str().map_or_else(|| key.to_string(), str::to_owned);
                    object.insert(key, self.value(entries.column(1), entry)?);
                }
                Ok(object.into())
            }
            _ => downcast_dictionary_array!(
                array => array.key(index).map_or(Ok(Value::Null), |key| self.value(array.values(), key)),
                _ => Ok(fixed_width(array, index))
            ),
        }
    }

    fn text(&mut self, text: &str) -> Result<Value, String> {
        self.count(text.len())?;
        Ok(text.into())
    }

    fn list(&mut self, item: &Field, items: &dyn Array) -> Result<Value, String> {
        (0..items.len()).map(|index| self.field(item, items, index)).collect()
    }
}

/// NaN, which pandas writes for a missing value, becomes null.
fn fixed_width(array: &dyn Array, index: usize) -> Value {
    downcast_integer_array!(
        array => array.value(index).into(),
        DataType::Null => Value::Null,
        DataType::Boolean => array.as_boolean().value(index).into(),
        DataType::Float64 => array.as_primitive::<Float64Type>().value(index).into(),
        // By way of its shortest text, since widening turns 0.1 into 0.10000000149011612.
        DataType::Float32 => {
            let text = array.as_primitive::<Float32Type>().value(index).to_string();
            text.parse::<f64>().ok().into()
        },
        DataType::Decimal128(..) => {
            array.as_primitive::<Decimal128Type>().value_as_string(index).into()
        },
        // Dates and images do no harm in a column that no setting names.
        other => json!({"unread_type": other.to_string()})
    )
}
