//! One YAML document as a tree of nodes, with aliases and merge keys expanded.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use saphyr_parser::{Event, Parser, ScalarStyle, StrInput, Tag};

use super::dialect::plain_scalar;
use crate::error::{Place, Problem};
use crate::node::{Data, MAX_DEPTH, MAX_WEIGHT, Node};

pub(crate) struct Document {
    /// Null for an empty file.
    pub root: Node,
    /// The top-level keys that hold the anchor of some alias.
    pub anchored: HashSet<String>,
}

pub(crate) fn parse(text: &str, file: Arc<Path>) -> Result<Document, Problem> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let ends_a_line = text.trim_end_matches(' ').ends_with(['\n', '\r']);
    let mut reader = Reader {
        unterminated_end: (!ends_a_line).then(|| text.chars().count()),
        parser: Parser::new_from_str(text),
        file,
        anchors: HashMap::new(),
        top_level_key: String::new(),
        anchored: HashSet::new(),
        weight: 0,
    };
    let mut root = None;
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => break,
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (event, place) if root.is_none() => root = Some(reader.node(event, place, 0)?),
            (_, place) => {
                let problem = Problem::new(&place, "", "a second YAML document starts here");
                return Err(problem.hint("remove the `---` before it"));
            }
        }
    }
    Ok(Document { root: root.unwrap_or_default(), anchored: reader.anchored })
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    file: Arc<Path>,
    /// The position, in characters, of the file's end if no line break comes before it.
    unterminated_end: Option<usize>,
    /// Each anchor's value, and the top-level key that holds it.
    anchors: HashMap<usize, (Node, String)>,
    top_level_key: String,
    anchored: HashSet<String>,
    /// What has been built and copied so far.
    weight: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, Place), Problem> {
        match self.parser.next_event() {
            Some(Ok((mut event, span))) => {
                // The parser gives a block a final line break even where the file ends without one.
                if let Event::Scalar(text, ScalarStyle::Literal | ScalarStyle::Folded, ..) =
                    &mut event
                    && self.unterminated_end == Some(span.end.index())
                    && text.ends_with('\n')
                {
                    text.to_mut().pop();
                }
                Ok((event, Place::Line(self.file.clone(), span.start.line())))
            }
            Some(Err(error)) => {
                let place = Place::Line(self.file.clone(), error.marker().line());
                let column = error.marker().col() + 1;
                let message = format!("invalid YAML at column {column}: {}", error.info());
                Err(Problem::new(&place, "", message)
                    .hint("check the indentation, quotes and brackets up to this line"))
            }
            None => Ok((Event::StreamEnd, Place::File(self.file.clone()))),
        }
    }

    fn node(&mut self, event: Event<'a>, place: Place, depth: usize) -> Result<Node, Problem> {
        self.spend(1, depth, &place)?;
        let (data, anchor, tag) = match event {
            Event::Alias(anchor) => return self.alias(anchor, &place, depth),
            Event::Scalar(text, style, anchor, tag) => {
                (scalar(&text, style, tag.as_deref()), anchor, tag)
            }
            Event::SequenceStart(anchor, tag) => (self.list(depth)?, anchor, tag),
            Event::MappingStart(anchor, tag) => (self.map(depth)?, anchor, tag),
            _ => return Err(Problem::new(&place, "", "invalid YAML: a value is missing")),
        };
        if let Some(tag) = tag
            && !(tag.is_yaml_core_schema() && is_plain_type(&tag.suffix))
        {
            let message = format!("the YAML tag `{}` is not supported", tag.suffix);
            return Err(Problem::new(&place, "", message).hint("write a plain value"));
        }
        let node = Node { data, place };
        // The parser numbers anchors from 1.
        if anchor > 0 {
            self.spend(node.weight(), depth, &node.place)?;
            self.anchors.insert(anchor, (node.clone(), self.top_level_key.clone()));
        }
        Ok(node)
    }

    fn alias(&mut self, anchor: usize, place: &Place, depth: usize) -> Result<Node, Problem> {
        let Some((node, holder)) = self.anchors.get(&anchor).cloned() else {
            return Err(Problem::new(place, "", "this alias is inside the value that it names"));
        };
        self.spend(node.weight(), depth + node.depth(), place)?;
        self.anchored.insert(holder);
        Ok(node)
    }

    fn spend(&mut self, weight: usize, depth: usize, place: &Place) -> Result<(), Problem> {
        self.weight += weight;
        let message = if depth > MAX_DEPTH {
            format!("values are nested more than {MAX_DEPTH} deep")
        } else if self.weight > MAX_WEIGHT {
            format!("with its aliases expanded, the file has more than {MAX_WEIGHT} values")
        } else {
            return Ok(());
        };
        Err(Problem::new(place, "", message))
    }

    fn list(&mut self, depth: usize) -> Result<Data, Problem> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Data::List(items)),
                (event, place) => items.push(self.node(event, place, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Data, Problem> {
        let mut inherited = IndexMap::new();
        let mut own = IndexMap::<String, Node>::new();
        loop {
            let (event, place) = self.next()?;
            if matches!(event, Event::MappingEnd) {
                inherited.extend(own);
                return Ok(Data::Map(inherited));
            }
            let merges =
                matches!(&event, Event::Scalar(text, ScalarStyle::Plain, ..) if text == "<<");
            let key = key_text(self.node(event, place.clone(), depth + 1)?)?;
            if depth == 0 {
                self.top_level_key.clone_from(&key);
            }
            let (event, value_place) = self.next()?;
            let data = self.node(event, value_place, depth + 1)?.data;
            if merges {
                inherit(&mut inherited, data, &place)?;
            } else if let Some(first) = own.insert(key.clone(), Node::new(data, &place)) {
                let problem = Problem::new(&place, &key, "this key appears twice in one map");
                return Err(match first.place {
                    Place::Line(_, line) => {
                        problem.hint(format!("remove it here or on line {line}"))
                    }
                    _ => problem,
                });
            }
        }
    }
}

fn is_plain_type(tag: &str) -> bool {
    ["str", "int", "float", "bool", "null", "seq", "map"].contains(&tag)
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Data {
    let is_text = tag.map_or(style != ScalarStyle::Plain, |tag| tag.suffix == "str");
    if is_text { Data::written(text.into()) } else { plain_scalar(text) }
}

fn key_text(key: Node) -> Result<String, Problem> {
    match key.data {
        Data::Text(text) | Data::Template(text) => Ok(text),
        Data::Bool(_) | Data::Int(_) | Data::Float(_) => Ok(key.to_json().to_string()),
        Data::Null | Data::List(_) | Data::Map(_) => {
            Err(Problem::new(&key.place, "", "a key must be a word or a number")
                .hint("if this is meant as text, put it in quotes"))
        }
    }
}

/// Adds the value of a `<<` key. Of several maps, the earlier ones win.
fn inherit(into: &mut IndexMap<String, Node>, value: Data, place: &Place) -> Result<(), Problem> {
    match value {
        Data::Map(entries) => into.extend(entries),
        Data::List(maps) => {
            for map in maps.into_iter().rev() {
                inherit(into, map.data, place)?;
            }
        }
        _ => return Err(Problem::new(place, "<<", "only a map or a list of maps can be merged")),
    }
    Ok(())
}
