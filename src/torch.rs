//! The program that the launcher hands over to.

fn main() {
    reroll_cli::main()
}
