//! What the two grid games share: reading an action, showing a grid, and their metrics.

mod action;
mod frozen_lake;
mod sokoban;

pub use action::ActionReader;
pub use frozen_lake::FrozenLake;
pub use sokoban::Sokoban;
#[cfg(test)]
pub use {frozen_lake::Lake, sokoban::Room};

use crate::environment::{Call, Environment, Fault, Outcome, VALID_METRIC};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use reroll_config::GameArgs;
use reroll_protocol::SUCCESS_METRIC;

/// A change of row and of column.
pub type Direction = (isize, isize);
pub const UP: Direction = (-1, 0);
pub const DOWN: Direction = (1, 0);
pub const LEFT: Direction = (0, -1);
pub const RIGHT: Direction = (0, 1);
pub const DIRECTIONS: [Direction; 4] = [UP, DOWN, LEFT, RIGHT];

/// Cells are numbered row by row.
#[derive(Clone, Copy, Default)]
pub struct Grid {
    pub rows: usize,
    pub columns: usize,
}

impl Grid {
    pub fn cells(self) -> usize {
        self.rows * self.columns
    }

    /// The neighbouring cell in a direction, or None beyond the edge.
    pub fn beside(self, cell: usize, (down, right): Direction) -> Option<usize> {
        let row = (cell / self.columns).checked_add_signed(down)?;
        let column = (cell % self.columns).checked_add_signed(right)?;
        (row < self.rows && column < self.columns).then(|| row * self.columns + column)
    }
}

pub trait Board {
    const TASK: &'static str;
    /// The symbol and meaning of each kind of cell, indexed by [`Board::code`].
    const SYMBOLS: &'static [(&'static str, &'static str)];
    /// Each action's id, word and direction.
    const ACTIONS: [(usize, &'static str, Direction); 4];

    /// Sets up a map that can be won.
    fn generate(&mut self, rng: &mut ChaCha8Rng) -> Result<(), String>;

    fn grid(&self) -> Grid;

    fn code(&self, cell: usize) -> usize;

    fn player(&self) -> usize;

    /// `direction` is None in an invalid turn.
    fn play(&mut self, direction: Option<Direction>, is_last: bool, rng: &mut ChaCha8Rng)
    -> Played;
}

#[derive(Default)]
pub struct Played {
    pub reward: f64,
    pub is_won: bool,
    pub terminated: bool,
    pub truncated: bool,
}

#[derive(Clone)]
pub struct Game<B> {
    args: GameArgs,
    reader: ActionReader,
    pub board: B,
    rng: ChaCha8Rng,
    turns: usize,
}

impl<B: Board> Game<B> {
    pub fn new(args: GameArgs, board: B) -> Result<Self, String> {
        let reader = ActionReader::new(&args.action_pattern, args.special_token_list.clone())?;
        Ok(Self { args, reader, board, rng: ChaCha8Rng::seed_from_u64(0), turns: 0 })
    }

    fn symbol(&self, code: usize) -> &str {
        self.args.grid_lookup.get(&code.to_string()).map_or(B::SYMBOLS[code].0, String::as_str)
    }

    /// Each action's id, word and direction.
    fn actions(&self) -> [(usize, &str, Direction); 4] {
        let renamed = |id: usize| self.args.action_lookup.get(&id.to_string()).map(String::as_str);
        B::ACTIONS.map(|(id, word, direction)| (id, renamed(id).unwrap_or(word), direction))
    }

    /// The action that a word names, in any case.
    pub fn action(&self, word: &str) -> Option<(usize, Direction)> {
        let named =
            self.actions().into_iter().find(|it| it.1.to_lowercase() == word.to_lowercase());
        named.map(|(id, _, direction)| (id, direction))
    }

    fn instruction(&self) -> String {
        let words = self.actions().map(|(_, word, _)| word);
        let task = self.args.env_instruction.clone().unwrap_or_else(|| {
            format!("{} Give one action a turn, as in <answer>{}</answer>.", B::TASK, words[3])
        });
        let legend = B::SYMBOLS.iter().enumerate().map(|(code, &(_, meaning))| {
            let symbol = self.symbol(code);
            let meaning = self.args.grid_vocab.get(symbol).map_or(meaning, String::as_str);
            format!("{symbol}: {meaning}")
        });
        let legend = Vec::from_iter(legend).join(", ");
        format!("{task}\nSymbols: {legend}\nActions: {}", words.join(", "))
    }

    pub fn observation(&self) -> String {
        let Grid { rows, columns } = self.board.grid();
        let row = |row| {
            let cells = row * columns..(row + 1) * columns;
            String::from_iter(cells.map(|cell| self.symbol(self.board.code(cell))))
        };
        Vec::from_iter((0..rows).map(row)).join("\n")
    }
}

impl<B: Board> Environment for Game<B> {
    fn reset(&mut self, _: &Call<'_>, seed: u64) -> Result<Option<Outcome>, Fault> {
        (self.rng, self.turns) = (ChaCha8Rng::seed_from_u64(seed), 0);
        self.board.generate(&mut self.rng).map_err(Fault::Broken)?;
        let mut outcome = Outcome::showing(self.observation());
        outcome.info.env_instruction = Some(self.instruction());
        Ok(Some(outcome))
    }

    fn step(&mut self, _: &Call<'_>, response: &str) -> Result<Outcome, Fault> {
        self.turns += 1;
        let word = self.reader.read(response).pop();
        let direction = word.as_ref().and_then(|word| self.action(word)).map(|action| action.1);
        let (before, is_last) = (self.board.player(), self.turns >= self.args.max_steps);
        let Played { reward, is_won, terminated, truncated } =
            self.board.play(direction, is_last, &mut self.rng);
        let penalty = if direction.is_some() { 0.0 } else { self.args.format_penalty };
        let shown = Outcome::showing(self.observation());
        let mut outcome = Outcome { reward: reward + penalty, terminated, truncated, ..shown };
        let info = &mut outcome.info;
        info.action_content = Some(word.unwrap_or_default());
        info.report(VALID_METRIC, direction.is_some());
        info.report("action_is_effective", self.board.player() != before);
        info.report(SUCCESS_METRIC, is_won);
        info.report("format_penalty", penalty);
        Ok(outcome)
    }
}
