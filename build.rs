//! Lets binaries find libtorch without an environment variable. Link arguments do not propagate,
//! so every package that links libtorch names this file as its build script.

fn main() {
    println!("cargo:rerun-if-env-changed=DEP_TCH_LIBTORCH_LIB");
    if let Ok(folder) = std::env::var("DEP_TCH_LIBTORCH_LIB") {
        // The first is where an archive has it, and where the launcher says to put it.
        println!("cargo:rustc-link-arg=-Wl,-rpath,$ORIGIN/../lib/reroll/torch/lib:{folder}");
    }
}
