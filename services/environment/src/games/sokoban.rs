//! Push every box onto a target.

use super::{Board, DIRECTIONS, DOWN, Direction, Grid, LEFT, Played, RIGHT, UP};
use rand::{RngExt, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;
use reroll_config::SokobanArgs;
use std::collections::HashSet;

const TURN_REWARD: f64 = -0.1;
const WIN_REWARD: f64 = 10.0;
const WALK_PER_SIDE: f64 = 1.7;
const TURN_CHANCE: f64 = 0.35;
/// What the walk carves around each of its cells, besides that cell.
const SHAPES: [&[Direction]; 5] =
    [&[LEFT, RIGHT], &[UP, DOWN], &[LEFT, DOWN], &[LEFT, DOWN, (1, -1)], &[RIGHT, DOWN]];
const STATES_MAX: usize = 300_000;
const ROOMS_MAX: usize = 2000;

#[derive(Clone)]
pub struct Sokoban {
    args: SokobanArgs,
    pub room: Room,
}

#[derive(Clone, Default)]
pub struct Room {
    pub grid: Grid,
    pub floor: Vec<bool>,
    pub targets: Vec<usize>,
    /// In a generated room, each can be pushed to the target at its own position.
    pub boxes: Vec<usize>,
    pub player: usize,
}

/// A state of the search, which goes backwards from the solved room.
struct Pulled {
    boxes: Vec<usize>,
    player: usize,
    last_box: Option<usize>,
    changes_of_box: usize,
    depth: usize,
}

impl Room {
    /// The floor beside a cell, if none of `boxes` is there.
    fn free(&self, cell: usize, way: Direction, boxes: &[usize]) -> Option<usize> {
        self.grid.beside(cell, way).filter(|next| self.floor[*next] && !boxes.contains(next))
    }

    fn placed(&self) -> usize {
        self.boxes.iter().filter(|cell| self.targets.contains(cell)).count()
    }

    fn displacement(&self, boxes: &[usize]) -> usize {
        let columns = self.grid.columns;
        let apart = |(a, b): (&usize, &usize)| {
            (a / columns).abs_diff(b / columns) + (a % columns).abs_diff(b % columns)
        };
        boxes.iter().zip(&self.targets).map(apart).sum()
    }

    /// Random floor inside a border of walls.
    fn carve(grid: Grid, rng: &mut ChaCha8Rng) -> Vec<bool> {
        let is_inside = |cell: &usize| {
            (1..grid.rows - 1).contains(&(cell / grid.columns))
                && (1..grid.columns - 1).contains(&(cell % grid.columns))
        };
        let mut floor = vec![false; grid.cells()];
        let row = rng.random_range(1..grid.rows - 1);
        let mut cell = row * grid.columns + rng.random_range(1..grid.columns - 1);
        let mut way = DIRECTIONS[rng.random_range(0..4)];
        for _ in 0..(WALK_PER_SIDE * (grid.rows + grid.columns) as f64) as usize {
            if rng.random_bool(TURN_CHANCE) {
                way = DIRECTIONS[rng.random_range(0..4)];
            }
            cell = grid.beside(cell, way).filter(is_inside).unwrap_or(cell);
            let shape = SHAPES[rng.random_range(0..SHAPES.len())].iter();
            let around = shape.filter_map(|&offset| grid.beside(cell, offset));
            around.chain([cell]).filter(is_inside).for_each(|cell| floor[cell] = true);
        }
        floor
    }

    /// The state that takes the most work to solve, among those with no box on a target.
    fn scramble(&self, depth_max: usize) -> Option<Pulled> {
        let (boxes, player) = (self.targets.clone(), self.player);
        let mut open = vec![Pulled { boxes, player, last_box: None, changes_of_box: 0, depth: 0 }];
        let (mut seen, mut best, mut best_score) = (HashSet::new(), None, 0);
        while let Some(state) = open.pop().filter(|_| seen.len() < STATES_MAX) {
            if state.depth >= depth_max || !seen.insert((state.player, state.boxes.clone())) {
                continue;
            }
            for pulls in [false, true] {
                open.extend(DIRECTIONS.iter().filter_map(|&way| self.back(&state, way, pulls)));
            }
            let score = state.changes_of_box * self.displacement(&state.boxes);
            if score > best_score && !state.boxes.iter().any(|cell| self.targets.contains(cell)) {
                (best, best_score) = (Some(state), score);
            }
        }
        best
    }

    /// One move, which may pull the box behind the player along.
    fn back(&self, state: &Pulled, way: Direction, pulls: bool) -> Option<Pulled> {
        let player = self.free(state.player, way, &state.boxes)?;
        let mut next =
            Pulled { boxes: state.boxes.clone(), player, depth: state.depth + 1, ..*state };
        if pulls {
            let behind = self.grid.beside(state.player, (-way.0, -way.1))?;
            let pulled = state.boxes.iter().position(|cell| *cell == behind)?;
            next.boxes[pulled] = state.player;
            next.changes_of_box += usize::from(next.last_box.replace(pulled) != Some(pulled));
        }
        Some(next)
    }
}

impl Sokoban {
    pub fn new(args: SokobanArgs) -> Self {
        Self { args, room: Room::default() }
    }
}

impl Board for Sokoban {
    const TASK: &'static str = "Push every box onto a target. You push a box by walking into it. \
        You cannot pull one, or push it into a wall or another box.";
    const SYMBOLS: &'static [(&'static str, &'static str)] = &[
        ("#", "wall"),
        ("_", "floor"),
        ("O", "target"),
        ("√", "box on a target"),
        ("X", "box"),
        ("P", "player"),
        ("S", "player on a target"),
    ];
    const ACTIONS: [(usize, &'static str, Direction); 4] =
        [(1, "Up", UP), (2, "Down", DOWN), (3, "Left", LEFT), (4, "Right", RIGHT)];

    fn generate(&mut self, rng: &mut ChaCha8Rng) -> Result<(), String> {
        let SokobanArgs { ref dim_room, num_boxes, search_depth, .. } = self.args;
        let &[rows, columns] = &dim_room[..] else {
            return Err("dim_room needs two numbers".into());
        };
        let grid = Grid { rows, columns };
        for _ in 0..ROOMS_MAX {
            let floor = Room::carve(grid, rng);
            let cells = Vec::from_iter((0..grid.cells()).filter(|cell| floor[*cell]));
            // Each box needs a place besides its target, and the player one more.
            if cells.len() <= 2 * num_boxes {
                continue;
            }
            let mut targets = Vec::from_iter(cells.sample(rng, num_boxes + 1).copied());
            let player = targets.remove(num_boxes);
            let mut room = Room { grid, floor, targets, boxes: Vec::new(), player };
            let Some(start) = room.scramble(search_depth) else { continue };
            (room.boxes, room.player) = (start.boxes, start.player);
            // Otherwise the player would always start next to a box.
            if rng.random_bool(if room.displacement(&room.boxes) == 1 { 0.8 } else { 0.5 }) {
                for _ in 0..rng.random_range(1..=3) {
                    let free = DIRECTIONS
                        .iter()
                        .filter_map(|&way| room.free(room.player, way, &room.boxes));
                    room.player = Vec::from_iter(free).choose(rng).copied().unwrap_or(room.player);
                }
            }
            self.room = room;
            return Ok(());
        }
        Err(format!(
            "found no room of {rows} x {columns} for {num_boxes} boxes within search_depth {search_depth}"
        ))
    }

    fn grid(&self) -> Grid {
        self.room.grid
    }

    fn code(&self, cell: usize) -> usize {
        let Room { floor, targets, boxes, player, .. } = &self.room;
        let on_target = usize::from(targets.contains(&cell));
        match cell {
            _ if cell == *player => 5 + on_target,
            _ if boxes.contains(&cell) => 4 - on_target,
            _ => usize::from(floor[cell]) + on_target,
        }
    }

    fn player(&self) -> usize {
        self.room.player
    }

    fn play(&mut self, direction: Option<Direction>, is_last: bool, _: &mut ChaCha8Rng) -> Played {
        let room = &mut self.room;
        let placed_before = room.placed();
        if let Some(way) = direction
            && let Some(next) = room.free(room.player, way, &[])
        {
            match room.boxes.iter().position(|cell| *cell == next) {
                None => room.player = next,
                Some(pushed) => {
                    if let Some(behind) = room.free(next, way, &room.boxes) {
                        (room.player, room.boxes[pushed]) = (next, behind);
                    }
                }
            }
        }
        let (gained, is_won) =
            (room.placed() as f64 - placed_before as f64, room.placed() == room.boxes.len());
        let reward = TURN_REWARD + gained + if is_won { WIN_REWARD } else { 0.0 };
        Played { reward, is_won, terminated: is_won || is_last, truncated: is_last && !is_won }
    }
}
