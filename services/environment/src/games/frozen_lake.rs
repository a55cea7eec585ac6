//! Cross the ice to the goal without falling into a hole.

use super::{Board, DIRECTIONS, DOWN, Direction, Grid, LEFT, Played, RIGHT, UP};
use rand::RngExt;
use rand_chacha::ChaCha8Rng;
use reroll_config::FrozenLakeArgs;
use std::collections::VecDeque;

const DRAWS_MAX: usize = 100_000;

#[derive(Clone)]
pub struct FrozenLake {
    args: FrozenLakeArgs,
    pub lake: Lake,
}

#[derive(Clone, Default)]
pub struct Lake {
    pub grid: Grid,
    pub holes: Vec<bool>,
    pub player: usize,
    pub goal: usize,
}

impl Lake {
    fn moves_to_goal(&self) -> Option<usize> {
        let (mut closed, mut open) = (self.holes.clone(), VecDeque::from([(self.player, 0)]));
        while let Some((cell, moves)) = open.pop_front() {
            if cell == self.goal {
                return Some(moves);
            }
            if !std::mem::replace(&mut closed[cell], true) {
                let around = DIRECTIONS.iter().filter_map(|&way| self.grid.beside(cell, way));
                open.extend(around.map(|next| (next, moves + 1)));
            }
        }
        None
    }
}

impl FrozenLake {
    pub fn new(args: FrozenLakeArgs) -> Self {
        Self { args, lake: Lake::default() }
    }
}

impl Board for FrozenLake {
    const TASK: &'static str = "Walk over the frozen lake to the goal, and do not step in a hole.";
    const SYMBOLS: &'static [(&'static str, &'static str)] = &[
        ("P", "player"),
        ("_", "ice"),
        ("O", "hole"),
        ("G", "goal"),
        ("X", "player in a hole"),
        ("√", "player on the goal"),
    ];
    const ACTIONS: [(usize, &'static str, Direction); 4] =
        [(0, "Left", LEFT), (1, "Down", DOWN), (2, "Right", RIGHT), (3, "Up", UP)];

    fn generate(&mut self, rng: &mut ChaCha8Rng) -> Result<(), String> {
        let FrozenLakeArgs { size, p, min_moves, .. } = self.args;
        let grid = Grid { rows: size, columns: size };
        for _ in 0..DRAWS_MAX {
            let mut holes = Vec::from_iter((0..grid.cells()).map(|_| !rng.random_bool(p)));
            let [player, goal] = [(); 2].map(|()| rng.random_range(0..grid.cells()));
            (holes[player], holes[goal]) = (false, false);
            self.lake = Lake { grid, holes, player, goal };
            if self.lake.moves_to_goal().is_some_and(|moves| moves >= min_moves) {
                return Ok(());
            }
        }
        Err(format!(
            "found no lake of size {size} with p {p} that takes {min_moves} moves to cross"
        ))
    }

    fn grid(&self) -> Grid {
        self.lake.grid
    }

    fn code(&self, cell: usize) -> usize {
        let ground =
            if cell == self.lake.goal { 3 } else { 1 + usize::from(self.lake.holes[cell]) };
        match (cell == self.lake.player, ground) {
            (false, _) => ground,
            (true, 1) => 0,
            (true, _) => ground + 2,
        }
    }

    fn player(&self) -> usize {
        self.lake.player
    }

    fn play(
        &mut self,
        direction: Option<Direction>,
        is_last: bool,
        rng: &mut ChaCha8Rng,
    ) -> Played {
        let Some((down, right)) = direction else { return Played::default() };
        let mut way = (down, right);
        if self.args.is_slippery {
            way = [way, (right, down), (-right, -down)][rng.random_range(0..3)];
        }
        let lake = &mut self.lake;
        lake.player = lake.grid.beside(lake.player, way).unwrap_or(lake.player);
        let (is_won, fell) = (lake.player == lake.goal, lake.holes[lake.player]);
        Played {
            reward: is_won.into(),
            is_won,
            terminated: is_won || fell,
            truncated: fell && is_last,
        }
    }
}
