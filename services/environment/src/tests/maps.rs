//! Generated maps can be won, by a search that knows only how to play.

use super::CALL;
use crate::environment::Environment;
use crate::games::{Board, FrozenLake, Game, Sokoban};
use reroll_config::{FrozenLakeArgs, GameArgs, SokobanArgs};
use std::collections::{HashSet, VecDeque};

fn fewest_moves<B: Board + Clone>(board: B, seed: u64) -> usize {
    let mut game =
        Game::new(GameArgs { max_steps: usize::MAX, ..GameArgs::default() }, board).unwrap();
    let first = game.reset(&CALL, seed).unwrap();
    assert_eq!(game.reset(&CALL, seed).unwrap(), first, "a map follows from its seed");
    let (mut seen, mut open) = (HashSet::new(), VecDeque::from([(game, 1)]));
    while let Some((game, moves)) = open.pop_front() {
        for word in ["Up", "Down", "Left", "Right"] {
            let mut next = game.clone();
            let outcome = next.step(&CALL, &format!("<answer>{word}</answer>")).unwrap();
            if outcome.info.metric("success") == Some(1.0) {
                return moves;
            }
            if !outcome.terminated && seen.insert(outcome.observation) {
                open.push_back((next, moves + 1));
            }
        }
    }
    panic!("seed {seed} cannot be won:\n{}", first.unwrap().observation)
}

#[test]
fn every_lake_can_be_crossed_in_no_fewer_than_its_least_moves() {
    for (size, p, min_moves) in [(2, 0.6, 2), (4, 0.8, 1), (4, 0.1, 3), (8, 0.6, 6)] {
        let args = FrozenLakeArgs { size, p, min_moves, is_slippery: false, ..Default::default() };
        assert!(
            (0..100).all(|seed| fewest_moves(FrozenLake::new(args.clone()), seed) >= min_moves)
        );
    }
}

#[test]
fn every_room_can_be_solved() {
    for (side, num_boxes, search_depth, seeds) in [(6, 1, 300, 200), (10, 2, 10, 10), (7, 3, 40, 4)]
    {
        let args =
            SokobanArgs { dim_room: vec![side; 2], num_boxes, search_depth, ..Default::default() };
        let moves = HashSet::<_>::from_iter(
            (0..seeds).map(|seed| fewest_moves(Sokoban::new(args.clone()), seed)),
        );
        assert!(moves.len() > 1);
    }
}

#[test]
fn slippery_ice_turns_two_moves_in_three_aside_and_an_impossible_map_is_an_error() {
    let args = FrozenLakeArgs { size: 9, p: 1.0, ..Default::default() };
    let mut game = Game::new(GameArgs::default(), FrozenLake::new(args.clone())).unwrap();
    game.reset(&CALL, 1).unwrap();
    let mut landings = [0; 81];
    for _ in 0..900 {
        game.board.lake.player = 40;
        game.step(&CALL, "<answer>Up</answer>").unwrap();
        landings[game.board.lake.player] += 1;
    }
    assert!([31, 39, 41].iter().all(|&cell| (250..350).contains(&landings[cell])), "{landings:?}");

    let far = FrozenLake::new(FrozenLakeArgs { size: 2, min_moves: 3, ..args });
    assert!(Game::new(GameArgs::default(), far).unwrap().reset(&CALL, 0).is_err());
}
