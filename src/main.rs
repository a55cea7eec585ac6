#[cfg(feature = "launcher")]
mod launcher;

#[cfg(feature = "launcher")]
fn main() -> std::process::ExitCode {
    launcher::main()
}

#[cfg(not(feature = "launcher"))]
fn main() {
    reroll_cli::main()
}
