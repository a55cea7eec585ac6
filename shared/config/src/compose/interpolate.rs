//! Resolves `${a.b}`, `${oc.env:NAME}` and `${now:FORMAT}`.

use std::collections::HashSet;

use jiff::ZonedDateTime;

use super::python;
use crate::error::Problem;
use crate::node::{BYTES_PER_WEIGHT, Data, MAX_DEPTH, MAX_WEIGHT, Node};
use crate::secrets;

/// What interpolations can read besides the config.
pub(crate) struct Outside {
    pub variable: fn(&str) -> Option<String>,
    /// Read once, so that every `${now:...}` agrees.
    pub now: ZonedDateTime,
}

impl Outside {
    pub fn of_this_process() -> Self {
        Self { variable: |name| std::env::var(name).ok(), now: ZonedDateTime::now() }
    }
}

/// These enclose the name of a variable whose value is not filled in yet. Unicode reserves them for
/// a program's own use, so no text has them.
const MARKS: [char; 2] = ['\u{fdd0}', '\u{fdd1}'];

/// The text with `value` in place of each variable that is marked in it.
pub(super) fn fill_marks(text: &str, mut value: impl FnMut(&str) -> String) -> String {
    let piece = |piece: &str| match piece.split_once(MARKS[1]) {
        Some((name, rest)) => value(name) + rest,
        None => piece.to_owned(),
    };
    text.split(MARKS[0]).map(piece).collect()
}

pub(super) fn unset(problem: impl FnOnce(String) -> Problem, name: &str) -> Problem {
    problem(format!("the environment variable {name} is not set"))
        .hint(format!("set it, or write `${{oc.env:{name},DEFAULT}}`"))
}

/// A copy of `root` without templates, but for those that have a problem. Environment variables are
/// only marked in it, since what becomes of one depends on the key in which it ends up.
pub(crate) fn resolve(root: &Node, outside: &Outside) -> (Node, Vec<Problem>) {
    let mut resolver = Resolver { root, outside, following: Vec::new(), depth: 0, weight: 0 };
    let mut resolved = root.clone();
    let mut problems = Vec::new();
    resolver.fill_in(&mut resolved, &mut Vec::new(), &mut problems);
    (resolved, problems)
}

/// Adds the first name of every path that an interpolation under `node` refers to.
pub(super) fn collect_sources(node: &Node, sources: &mut HashSet<String>) {
    if let Data::Template(text) = &node.data {
        let paths = text.split("${").skip(1).map(|path| path.trim_start_matches([' ', '.']));
        let names = paths.filter_map(|path| path.split(['.', '[', '}', ' ']).next());
        sources.extend(names.map(str::to_owned));
    }
    node.children().for_each(|child| collect_sources(child, sources));
}

/// The template that is being expanded.
#[derive(Clone, Copy)]
struct Site<'a> {
    node: &'a Node,
    path: &'a [String],
}

impl Site<'_> {
    fn problem(self, message: impl Into<String>) -> Problem {
        Problem::new(&self.node.place, &self.path.join("."), message)
    }
}

struct Resolver<'a> {
    root: &'a Node,
    outside: &'a Outside,
    /// The paths of the templates that are waiting for the current one.
    following: Vec<Vec<String>>,
    depth: usize,
    weight: usize,
}

impl Resolver<'_> {
    /// Resolves each template on its own, so that one mistake does not hide the next.
    fn fill_in(&mut self, node: &mut Node, path: &mut Vec<String>, problems: &mut Vec<Problem>) {
        if matches!(node.data, Data::Template(_)) && self.weight <= MAX_WEIGHT {
            match self.resolved(node, path) {
                Ok(data) => node.data = data,
                Err(problem) if problems.contains(&problem) => {}
                Err(problem) => problems.push(problem),
            }
            return;
        }
        for (name, child) in named_children(&mut node.data) {
            path.push(name);
            self.fill_in(child, path, problems);
            path.pop();
        }
    }

    fn resolved(&mut self, node: &Node, path: &[String]) -> Result<Data, Problem> {
        let site = Site { node, path };
        self.spend(node.weight(), site)?;
        let Data::Template(text) = &node.data else {
            let mut data = node.data.clone();
            for (name, child) in named_children(&mut data) {
                let path = [path, &[name]].concat();
                child.data = self.deeper(site, |this| this.resolved(child, &path))?;
            }
            return Ok(data);
        };
        if self.following.iter().any(|waiting| waiting == path) {
            return Err(site.problem("its interpolation leads back to itself"));
        }
        self.following.push(path.to_vec());
        let data = self.deeper(site, |this| this.expand(text, site));
        self.following.pop();
        data
    }

    fn deeper<T>(
        &mut self,
        site: Site,
        work: impl FnOnce(&mut Self) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        if self.depth >= MAX_DEPTH {
            return Err(site.problem(format!("interpolations nest more than {MAX_DEPTH} deep")));
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    fn spend(&mut self, weight: usize, site: Site) -> Result<(), Problem> {
        self.weight += weight;
        if self.weight > MAX_WEIGHT {
            return Err(site.problem(format!("interpolations expand to over {MAX_WEIGHT} values")));
        }
        Ok(())
    }

    /// A lone interpolation keeps the type of its value; anything else is text.
    fn expand(&mut self, text: &str, site: Site) -> Result<Data, Problem> {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            let literal = before.trim_end_matches('\\');
            let backslashes = before.len() - literal.len();
            expanded += &before[..literal.len() + backslashes / 2];
            if backslashes % 2 == 1 {
                expanded += "${";
                rest = after;
                continue;
            }
            let end = closing_brace(after).ok_or_else(|| {
                site.problem("a `${` is never closed").hint(r"write `\${` for the text itself")
            })?;
            let inside = self.deeper(site, |this| this.expand(&after[..end], site))?;
            let value = self.evaluate(python::print(&inside).trim(), site)?;
            if "${}".len() + end == text.len() {
                return Ok(value);
            }
            let printed = python::print(&value);
            self.spend(1 + printed.len() / BYTES_PER_WEIGHT, site)?;
            expanded += &printed;
            rest = &after[end + 1..];
        }
        Ok(Data::Text(expanded + rest))
    }

    fn evaluate(&mut self, expression: &str, site: Site) -> Result<Data, Problem> {
        match expression.split_once(':') {
            None => self.look_up(&self.filled(expression, site)?, site),
            Some(("oc.env", arguments)) => self.variable(arguments, site),
            Some(("now", format)) => {
                jiff::fmt::strtime::format(unquoted(format), &self.outside.now)
                    .map(Data::Text)
                    .map_err(|error| site.problem(format!("invalid time format: {error}")))
            }
            Some((resolver, _)) => Err(site
                .problem(format!("`{resolver}` is not a known resolver"))
                .hint("use `${oc.env:NAME}`, `${now:FORMAT}` or `${a.key}`")),
        }
    }

    /// Fills in marked variables at once. The name of a key or a variable cannot wait until later.
    fn filled(&self, text: &str, site: Site) -> Result<String, Problem> {
        let mut problem = None;
        let filled = fill_marks(text, |name| {
            (self.outside.variable)(name).unwrap_or_else(|| {
                problem = Some(unset(|message| site.problem(message), name));
                String::new()
            })
        });
        problem.map_or(Ok(filled), Err)
    }

    fn variable(&self, arguments: &str, site: Site) -> Result<Data, Problem> {
        let (name, fallback) = match arguments.split_once(',') {
            Some((name, fallback)) => (unquoted(name), Some(fallback.trim())),
            None => (unquoted(arguments), None),
        };
        let name = self.filled(name, site)?;
        Ok(match fallback.filter(|_| (self.outside.variable)(&name).is_none()) {
            Some("null") => Data::Null,
            Some(fallback) => Data::Text(secrets::fallback(&name, unquoted(fallback))),
            None => Data::Text(format!("{}{name}{}", MARKS[0], MARKS[1])),
        })
    }

    fn look_up(&mut self, reference: &str, site: Site) -> Result<Data, Problem> {
        let missing = || site.problem(format!("`${{{reference}}}` names no key of the file"));
        let names = reference.trim_start_matches('.');
        let mut path = match reference.len() - names.len() {
            0 => Vec::new(),
            dots => site.path[..site.path.len().checked_sub(dots).ok_or_else(missing)?].to_vec(),
        };
        path.extend(
            names.split(['.', '[', ']']).filter(|name| !name.is_empty()).map(str::to_owned),
        );

        let mut followed;
        let mut node = self.root;
        for (index, name) in path.iter().enumerate() {
            if matches!(node.data, Data::Template(_)) {
                followed = Node::new(self.resolved(node, &path[..index])?, &site.node.place);
                node = &followed;
            }
            let siblings = node.entries().map(|(key, _)| key);
            node = node.child(name).ok_or_else(|| missing().suggest(name, siblings))?;
        }
        self.resolved(node, &path)
    }
}

fn named_children(data: &mut Data) -> Vec<(String, &mut Node)> {
    match data {
        Data::Map(map) => map.iter_mut().map(|(key, node)| (key.clone(), node)).collect(),
        Data::List(items) => (0usize..).map(|index| index.to_string()).zip(items).collect(),
        _ => Vec::new(),
    }
}

/// The offset of the `}` that closes a brace which was opened just before `text`.
pub(super) fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 1usize;
    text.bytes().position(|byte| {
        open = open + usize::from(byte == b'{') - usize::from(byte == b'}');
        open == 0
    })
}

fn unquoted(argument: &str) -> &str {
    let argument = argument.trim();
    let inside = |quote| argument.strip_prefix(quote)?.strip_suffix(quote);
    inside('\'').or_else(|| inside('"')).unwrap_or(argument)
}
