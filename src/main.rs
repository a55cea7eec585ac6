fn main() {
    reroll_cli::main()
}
