//! Tells an answer from its question. Values need not be simplified, so without this `7 + 5`
//! would answer "What is 7 + 5?", and `(x+1)^2` "Expand (x+1)^2".

use std::sync::LazyLock;

use num_rational::BigRational;
use regex::Regex;

use crate::form::Form;
use crate::gold::unnamed;
use crate::response::{REACH_BYTES, Words, mentions};
use crate::syntax::{Expr, Token};
use crate::unit::DEGREE;
use crate::{Answer, Outcome, pattern};

const EXPANDING: &str = "expand|expanded form|multiply out|distribute";
const FACTORING: &str = "factorize|factorise|factored form|factor the|factor completely|\
    completely factor|fully factor|factor fully|factor out|factorization of|factorisation of";
/// These ask for another form of the next expression, wherever in the sentence it stands.
const REWRITING: &str =
    "simplify|simplified|simplest form of|rationalize|rationalise|reduce|rewrite|combine";
/// These ask about the next expression only if it follows at once.
const ASKING: &str = "what is|whats|find|compute|evaluate|calculate|solve|express|write|convert|\
    multiply|divide|add|subtract|determine";
const FILLER: &str = "the|this|value|of|exact|exactly|following|expression|equation|inequality|\
    for|sum|product|quotient|polynomial|fraction";
/// Only the last few are compared with the ground truth, which bounds the work.
const TASKS_READ: usize = 4;

static NUMERAL: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"[0-9]+(?:(?:,|\{,\}|,\\!)[0-9]{3}(?-u:\b))*(?:\.[0-9]+)?"));

pub(crate) struct Question<'a>(&'a str);

#[derive(Clone, Copy)]
enum Task {
    Expand,
    Factor,
    Other,
}

impl<'a> Question<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self(&text[text.ceil_char_boundary(text.len().saturating_sub(REACH_BYTES))..])
    }

    /// Whether the letter occurs in it as a variable might: alone, or among a few others.
    pub(crate) fn names(&self, letter: &str) -> bool {
        let is_variables = |word: &str| word.len() == 1 || !crate::syntax::is_word(word);
        let mut words = self.0.split(|c: char| !c.is_ascii_alphabetic());
        words.any(|word| {
            word.contains(letter)
                && is_variables(word)
                && !["in", "an", "as", "at", "am"].contains(&word)
        })
    }

    /// Whether an answer is free to choose this letter for a parameter.
    pub(crate) fn leaves_open(&self, letter: &str) -> bool {
        !self.0.is_empty() && "abcCkKmnt".contains(letter) && !self.names(letter)
    }

    pub(crate) fn asks_for_antiderivative(&self) -> bool {
        let is_indefinite = |(at, sign): (usize, &str)| {
            !self.0[at + sign.len()..].trim_start().starts_with(['_', '^', '\\'])
                || self.0[at + sign.len()..].trim_start().starts_with(r"\frac")
        };
        [r"\int", "∫"].iter().any(|sign| self.0.match_indices(sign).any(is_indefinite))
            || Words::of(self.0).has("antiderivative*|indefinite|primitive|integrate")
    }

    /// Whether `answer`, which has the value of `gold`, leaves the question's work undone.
    pub(crate) fn is_repeated_by(&self, answer: &Answer, gold: &Answer, is_exact: bool) -> bool {
        let (Some(given), Some(wanted)) = (answer.readings.first(), gold.readings.first()) else {
            return false;
        };
        let (given, wanted) = (result(given), result(wanted));
        if answer.readings.iter().any(|it| is_numeral(result(it)))
            || Form::of(given) == Form::of(wanted)
        {
            return false;
        }
        let is_angle = matches!(wanted, Expr::Measure(_, unit) if unit == DEGREE);
        is_exact
            && is_numeral(wanted)
            && !is_angle
            && !is_power(given)
            && self.has_the_numbers_of(answer)
            || self.tasks().iter().rev().take(TASKS_READ).any(|(task, asked)| {
                let has_its_value = asked.compare(answer) == Outcome::Equal;
                let forms = asked.readings.first().map(|asked| Form::of(unnamed(asked)));
                has_its_value && forms.is_some_and(|asked| task.is_undone(&asked, given, wanted))
            })
    }

    /// Whether it has two of the numbers in `answer`, or the only one.
    fn has_the_numbers_of(&self, answer: &Answer) -> bool {
        let given: Vec<String> = NUMERAL
            .find_iter(self.0)
            .map(|found| found.as_str().replace([',', '{', '}', '\\', '!'], ""))
            .collect();
        let used: Vec<&String> = answer
            .tokens
            .iter()
            .filter_map(|token| if let Token::Number(digits) = token { Some(digits) } else { None })
            .collect();
        let shared = used.iter().filter(|digits| given.contains(digits)).count();
        shared >= used.len().clamp(1, 2)
    }

    /// The expressions that it asks to work on.
    fn tasks(&self) -> Vec<(Task, Answer)> {
        let (mut tasks, mut start) = (Vec::new(), 0);
        for mention in mentions(self.0) {
            // The `x` of "Solve for $x$:" is part of the request.
            if mention.written.trim_matches(['$', '\\', '(', ')', ' ']).len() == 1 {
                continue;
            }
            let lead = Words::of(&self.0[start..mention.span.start]);
            start = mention.span.end;
            let task = match lead {
                _ if lead.has(FACTORING)
                    || lead.ends_with("factor")
                        && !lead.ends_with("common factor|scale factor|the factor") =>
                {
                    Task::Factor
                }
                _ if lead.has(EXPANDING) => Task::Expand,
                _ if lead.has(REWRITING) || lead.trimmed(FILLER).ends_with(ASKING) => Task::Other,
                _ => continue,
            };
            tasks.push((
                task,
                Answer::read(mention.written.trim_end_matches(['$', '=', '?', ' ', '.'])),
            ));
        }
        tasks
    }
}

impl Task {
    fn is_undone(self, asked: &Form, given: &Expr, wanted: &Expr) -> bool {
        let (given, wanted) = (Form::of(given), Form::of(wanted));
        given.holds(asked) && !wanted.holds(asked)
            || match self {
                Self::Expand => given.has_brackets() && !wanted.has_brackets(),
                Self::Factor => given.factors() < wanted.factors(),
                Self::Other => false,
            }
    }
}

/// Without its name, and without the braces of a set of one.
fn result(expr: &Expr) -> &Expr {
    match unnamed(expr) {
        Expr::Unordered { items, .. } if items.len() == 1 => result(&items[0]),
        // What `(x+1)^2 = x^2+2x+1` arrives at. Numbers are worked out when they are read.
        Expr::Relation(sides, signs)
            if signs.iter().all(|sign| *sign == '=')
                && sides.last().is_some_and(|last| !last.variables().is_empty()) =>
        {
            sides.last().unwrap_or(expr)
        }
        other => other,
    }
}

/// A decimal, a fraction or a ratio in lowest terms, or scientific notation, with any unit.
pub(crate) fn is_numeral(expr: &Expr) -> bool {
    match expr {
        Expr::Number(_) => true,
        Expr::Measure(amount, _) => is_numeral(amount),
        Expr::Ordered(':', terms, _) => {
            matches!(&terms[..], [Expr::Number(top), Expr::Number(bottom)] if is_reduced(top, bottom))
        }
        Expr::Product(factors) => {
            let factors: Vec<&Expr> =
                factors.iter().filter(|factor| **factor != Expr::whole(-1)).collect();
            match factors[..] {
                [Expr::Number(top), Expr::Power(bottom, exponent)]
                    if **exponent == Expr::whole(-1) && **bottom != Expr::whole(10) =>
                {
                    matches!(&**bottom, Expr::Number(bottom) if is_reduced(top, bottom))
                }
                [Expr::Number(top), Expr::Power(ten, exponent)] if **ten == Expr::whole(10) => {
                    matches!(**exponent, Expr::Number(_))
                        && (**exponent != Expr::whole(-1)
                            || is_reduced(top, &crate::unit::integer(10)))
                }
                [Expr::Power(bottom, exponent)] => {
                    matches!(**bottom, Expr::Number(_)) && **exponent == Expr::whole(-1)
                }
                _ => false,
            }
        }
        _ => false,
    }
}

/// `2^{10}` is a finished answer, unless the question asks for its value.
fn is_power(expr: &Expr) -> bool {
    matches!(expr, Expr::Power(base, exponent)
        if matches!((&**base, &**exponent), (Expr::Number(_), Expr::Number(it)) if it.is_integer()))
}

fn is_reduced(top: &BigRational, bottom: &BigRational) -> bool {
    top.is_integer()
        && bottom.is_integer()
        && bottom.numer().bits() > 1
        && (top / bottom).denom().magnitude() == bottom.numer().magnitude()
}
