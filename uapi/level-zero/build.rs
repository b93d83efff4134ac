//! The loader unloads its drivers at exit, while our threads still run. Stay mapped.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
