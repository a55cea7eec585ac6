/// Ends the test where `ops/test` found that the kernel allows no user namespaces.
macro_rules! needs_sandbox {
    () => {
        if std::env::var_os("REROLL_NO_NAMESPACES").is_some() {
            return eprintln!("skipped: the sandbox needs user namespaces");
        }
    };
}
