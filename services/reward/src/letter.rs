use crate::{Grader, Grading};
use reroll_protocol::Failure;

pub fn open(grading: &Grading<'_>) -> Result<Box<dyn Grader>, Failure> {
    Err(grading.invalid("worker_cls", "not built yet"))
}

pub fn check_row(_: &reroll_protocol::Prompt) -> crate::RowCheck {
    Ok(None)
}
