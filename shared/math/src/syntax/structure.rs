//! The grammar above arithmetic:
//!
//! ```text
//! list     = relation {("," | ";" | "and" | "or") relation}
//! relation = union {("=" | "<" | "∈" | …) union}
//! union    = ratio {("∪" | "∩" | "∖") ratio}
//! ratio    = measure {":" measure}
//! measure  = words | sum [unit | base]
//! ```

use super::vocabulary::{MATRIX_CLOSE, ROW_END, SET_CLOSE, truth};
use super::{Expr, Token};
use crate::{Result, Stop, unit};

const MAX_DEPTH: u32 = 48;
/// More than an answer has tokens, because an item with `±` is read twice.
const MAX_STEPS: usize = 20_000;

#[derive(Default)]
pub(super) struct Parser<'a> {
    pub(super) rest: &'a [Token],
    depth: u32,
    steps: usize,
    /// Whether `±` is being read as a minus.
    pub(super) is_second_reading: bool,
    pub(super) saw_both_signs: bool,
    pub(super) currency: Option<char>,
    /// Between bars, a bar after an operand closes them.
    pub(super) is_between_bars: bool,
    /// A decimal with this many significant digits is read as rounded.
    pub(super) rounded_digits: Option<usize>,
}

pub(crate) fn parse(tokens: &[Token]) -> Result<Expr> {
    parse_all(Parser { rest: tokens, ..Parser::default() })
}

/// Reads each decimal of at least `digits` significant digits as rounded.
pub(crate) fn parse_as_rounded(tokens: &[Token], digits: usize) -> Result<Expr> {
    parse_all(Parser { rest: tokens, rounded_digits: Some(digits), ..Parser::default() })
}

fn parse_all(mut parser: Parser<'_>) -> Result<Expr> {
    let list = parser.list()?;
    if parser.rest.is_empty() { Ok(list) } else { Err(Stop::Undefined) }
}

impl<'a> Parser<'a> {
    pub(super) fn next(&mut self) -> Result<&'a Token> {
        self.rest.split_off_first().ok_or(Stop::Undefined)
    }

    pub(super) fn eat_any(&mut self, marks: &str) -> Option<char> {
        let [Token::Mark(mark), rest @ ..] = self.rest else { return None };
        marks.contains(*mark).then(|| {
            self.rest = rest;
            *mark
        })
    }

    pub(super) fn eat(&mut self, mark: char) -> bool {
        self.eat_any(mark.encode_utf8(&mut [0; 4])).is_some()
    }

    pub(super) fn expect(&mut self, mark: char) -> Result<()> {
        if self.eat(mark) { Ok(()) } else { Err(Stop::Undefined) }
    }

    /// Everything that makes the tree deeper goes through here.
    pub(super) fn nested(&mut self, read: impl FnOnce(&mut Self) -> Result<Expr>) -> Result<Expr> {
        self.steps += 1;
        if self.depth == MAX_DEPTH || self.steps > MAX_STEPS {
            return Err(Stop::OverBudget);
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    /// A list of one item is that item.
    pub(super) fn list(&mut self) -> Result<Expr> {
        let outer = (self.is_second_reading, self.saw_both_signs);
        let (mut items, mut joined_by_or) = (Vec::new(), false);
        loop {
            let start = self.rest;
            (self.is_second_reading, self.saw_both_signs) = (false, false);
            items.push(self.relation()?);
            if self.saw_both_signs {
                let again = start[..start.len() - self.rest.len()].iter();
                let size = |token: &Token| {
                    if let Token::Number(digits) = token { digits.len() } else { 1 }
                };
                self.steps += again.map(size).sum::<usize>();
                (self.rest, self.is_second_reading) = (start, true);
                items.push(self.relation()?);
            }
            let (comma, word) = (self.eat_any(",;"), self.eat_any("∧∨"));
            joined_by_or |= word == Some('∨');
            if comma.or(word).is_none() {
                break;
            }
        }
        (self.is_second_reading, self.saw_both_signs) = outer;
        Ok(single_or(solutions(items), |items| Expr::Unordered { items, joined_by_or }))
    }

    fn relation(&mut self) -> Result<Expr> {
        let (mut sides, mut signs) = (vec![self.union()?], Vec::new());
        // `x \approx 2` gives x its value.
        if sides[0].is_name() && self.eat('≈') {
            signs.push('=');
            sides.push(self.union()?);
        }
        while let Some(sign) = self.eat_any("=≠<≤>≥∈") {
            signs.push(sign);
            sides.push(self.union()?);
        }
        let is_constant = |side: &Expr| side.variables().is_empty();
        // A rounded value after the exact one is a remark.
        if sides.last().is_some_and(is_constant) && self.eat('≈') {
            self.union()?;
        }
        // So is the working in `7 + 5 = 12` and `x = 3 \cdot 4 = 12`.
        while let ([.., working, result], Some('=')) = (&sides[..], signs.last())
            && is_constant(working)
            && is_constant(result)
            && !working.contains(Expr::is_name)
        {
            sides.remove(sides.len() - 2);
            signs.pop();
        }
        Ok(single_or(sides, |sides| Expr::Relation(sides, signs)))
    }

    fn union(&mut self) -> Result<Expr> {
        let first = self.ratio()?;
        self.set_operations(first)
    }

    fn set_operations(&mut self, left: Expr) -> Result<Expr> {
        let Some(operation) = self.eat_any("∪∩∖") else { return Ok(left) };
        let joined = Expr::SetOperation(Box::new(left), operation, Box::new(self.ratio()?));
        self.nested(|parser| parser.set_operations(joined))
    }

    fn ratio(&mut self) -> Result<Expr> {
        let mut terms = vec![self.measure()?];
        while self.eat(':') {
            terms.push(self.measure()?);
        }
        Ok(single_or(terms, |terms| match terms[..] {
            [Expr::Words(_), _] => Expr::Relation(terms, vec!['=']),
            _ => Expr::Ordered(':', terms, ':'),
        }))
    }

    fn measure(&mut self) -> Result<Expr> {
        if let [Token::Word(_), ..] = self.rest {
            return Ok(self.words());
        }
        let outer = self.currency.take();
        let mut amount = self.sum()?;
        let currency = std::mem::replace(&mut self.currency, outer);
        if let [Token::Base(base), rest @ ..] = self.rest {
            self.rest = rest;
            return Ok(Expr::Measure(Box::new(amount), format!("base {base}")));
        }
        let written = self.unit_text();
        let (scale, written) = unit::scale(unit::integer(1), &written);
        if scale != unit::integer(1) {
            amount = Expr::Product(vec![amount, Expr::Number(scale)]);
        }
        let unit = unit::parse(written).ok_or(Stop::Undefined)?;
        Ok(match unit.or(currency.map(unit::currency)) {
            Some(unit) => Expr::Measure(Box::new(amount), unit),
            None => amount,
        })
    }

    fn words(&mut self) -> Expr {
        let mut text = String::new();
        while let [Token::Word(word) | Token::Letter(word), rest @ ..]
        | [Token::Mark('-'), Token::Word(word), rest @ ..] = self.rest
        {
            text += &word.to_lowercase();
            self.rest = rest;
        }
        Expr::Words(truth(&text).map_or(text, |truth| truth.to_string()))
    }

    /// The tokens after an amount that may spell its unit, as plain text.
    fn unit_text(&mut self) -> String {
        use Token::{Letter, Mark, Number, Word};
        let mut text = String::new();
        loop {
            let (piece, rest) = match self.rest {
                [Word(word), rest @ ..] => (format!(" {word}"), rest),
                [Mark(sign @ ('%' | '°' | '€')), rest @ ..] => (format!(" {sign}"), rest),
                [Mark('/'), rest @ ..] if matches!(rest, [Word(_), ..]) => (" /".to_owned(), rest),
                _ if text.is_empty() => return text,
                [Letter(letter), rest @ ..] => (format!(" {letter}"), rest),
                [Mark('/'), Letter(letter), rest @ ..] => (format!(" / {letter}"), rest),
                [Mark('.'), rest @ ..] => (String::new(), rest),
                [Mark('^'), Number(power), rest @ ..]
                | [Mark('^'), Mark('{'), Number(power), Mark('}'), rest @ ..] => {
                    (format!("^{power}"), rest)
                }
                _ => return text,
            };
            text += &piece;
            self.rest = rest;
        }
    }

    /// Items with commas between them, and the closing mark, which is one of `closers`.
    pub(super) fn items(&mut self, closers: &str) -> Result<(Vec<Expr>, char)> {
        let outer = std::mem::take(&mut self.is_between_bars);
        let mut items = vec![self.relation()?];
        while self.eat_any(",;").is_some() {
            items.push(self.relation()?);
        }
        self.is_between_bars = outer;
        Ok((items, self.eat_any(closers).ok_or(Stop::Undefined)?))
    }

    /// Reads a set after its opening brace. `\{x \mid x > 0\}` is read as its condition.
    pub(super) fn set(&mut self) -> Result<Expr> {
        use Token::{Letter, Mark};
        if self.eat(SET_CLOSE) {
            return Ok(Expr::Unordered { items: Vec::new(), joined_by_or: false });
        }
        if let [Letter(_), Mark('|' | ':'), rest @ ..]
        | [Letter(_), Mark('∈'), Mark('ℝ'), Mark('|' | ':'), rest @ ..] = self.rest
        {
            self.rest = rest;
        }
        let set = match self.list()? {
            list @ (Expr::Unordered { .. } | Expr::Relation(..)) => list,
            item => Expr::Unordered { items: vec![item], joined_by_or: false },
        };
        self.expect(SET_CLOSE).map(|()| set)
    }

    /// Equations on the lines of a `cases`, after its `\begin`.
    pub(super) fn system(&mut self) -> Result<Expr> {
        let mut items = Vec::new();
        loop {
            items.push(self.relation()?);
            self.eat_any(",;");
            self.eat(ROW_END);
            if self.eat(MATRIX_CLOSE) {
                return Ok(Expr::Unordered { items, joined_by_or: false });
            }
        }
    }

    /// Reads a matrix after its `\begin`.
    pub(super) fn matrix(&mut self) -> Result<Expr> {
        let mut rows: Vec<Vec<Expr>> = Vec::new();
        while rows.is_empty() || !self.eat(MATRIX_CLOSE) {
            let mut row = vec![self.sum()?];
            while self.eat('&') {
                row.push(self.sum()?);
            }
            if rows.first().is_some_and(|first| first.len() != row.len()) {
                return Err(Stop::Undefined);
            }
            rows.push(row);
            self.eat(ROW_END);
        }
        Ok(Expr::Matrix(rows))
    }
}

/// `p = 5, q = 2; p = 7, q = 3` lists two solutions, whose values must not be mixed.
fn solutions(items: Vec<Expr>) -> Vec<Expr> {
    let names = items.iter().map(|item| match item {
        Expr::Relation(sides, signs) if signs == &['='] => sides[0].variable(),
        _ => None,
    });
    let Some(names) = names.collect::<Option<Vec<_>>>() else { return items };
    let width = names.iter().skip(1).position(|name| *name == names[0]).map_or(0, |at| at + 1);
    if width < 2 || !names.chunks(width).all(|chunk| chunk == &names[..width]) {
        return items;
    }
    let solution = |items: &[Expr]| Expr::Unordered { items: items.to_vec(), joined_by_or: false };
    items.chunks(width).map(solution).collect()
}

pub(super) fn single_or(items: Vec<Expr>, join: impl FnOnce(Vec<Expr>) -> Expr) -> Expr {
    <[Expr; 1]>::try_from(items).map_or_else(join, |[item]| item)
}
