//! The honoured keys, read from the JSON Schema that the config's types derive.

use std::ops::Bound;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use super::shape::{Key, Range, Record, Shape};

pub(super) fn keys<T: JsonSchema>() -> Record {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    record(settings.into_generator().into_root_schema_for::<T>().as_value())
}

fn record(schema: &Value) -> Record {
    let named = schema["properties"].as_object().into_iter().flatten();
    Record {
        named: named.map(|(name, schema)| (name.clone(), key(schema))).collect(),
        rest: schema.get("additionalProperties").map(|schema| Box::new(key(schema))),
    }
}

fn key(schema: &Value) -> Key {
    let nullable = *schema == true
        || types(schema).contains(&"null")
        || list(&schema["anyOf"]).iter().any(|option| option["type"] == "null");
    Key { shape: shape(schema), nullable, description: description(schema), ..Key::default() }
}

fn shape(schema: &Value) -> Shape {
    match list(&schema["anyOf"]) {
        [] => {}
        [value, null] if null["type"] == "null" => return shape(value),
        [flag, text] if flag["type"] == "boolean" && text["type"] == "string" => {
            return Shape::BoolOrText;
        }
        _ => unreachable!("no key has this kind of union: {schema}"),
    }
    if let Some(values) = schema["oneOf"].as_array() {
        let name = |value: &Value| value["const"].as_str().unwrap_or_default().to_owned();
        return Shape::Choice(values.iter().map(|v| (name(v), description(v))).collect());
    }
    match types(schema).first().copied() {
        Some("boolean") => Shape::Bool,
        Some("integer") => Shape::Int(range(schema)),
        Some("number") => Shape::Float(range(schema)),
        Some("string") => Shape::Text { may_be_empty: schema.get("minLength").is_none() },
        Some("array") => Shape::List(Box::new(shape(&schema["items"]))),
        Some("object") => Shape::Record(record(schema)),
        None if *schema == true => Shape::Any,
        _ => unreachable!("no key has this type: {schema}"),
    }
}

fn range(schema: &Value) -> Range {
    let bound = |inclusive: &str, exclusive: &str| {
        let excluded = schema[exclusive].as_f64().map(Bound::Excluded);
        excluded.or(schema[inclusive].as_f64().map(Bound::Included)).unwrap_or(Bound::Unbounded)
    };
    Range { low: bound("minimum", "exclusiveMinimum"), high: bound("maximum", "exclusiveMaximum") }
}

fn types(schema: &Value) -> Vec<&str> {
    let several = list(&schema["type"]).iter();
    several.chain([&schema["type"]]).filter_map(Value::as_str).collect()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn description(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().replace('\n', " ")
}
