//! Builds this crate once more as the libusb-compatible shared library, for `run` to embed.
//!
//! `cargo install` installs programs only, so the program must carry the library. Its symbols
//! cannot be in the ordinary build, where they would take the place of the real libusb's.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs};

/// `0` leaves the library out, and the absolute path of a finished one spares its build.
const OVERRIDE: &str = "USBPCI_EMBED_LIBUSB";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-env-changed={OVERRIDE}");
    println!("cargo::rerun-if-env-changed=CLIPPY_ARGS");
    if env::var_os("CARGO_FEATURE_RUN").is_none() || env::var_os("CARGO_CFG_UNIX").is_none() {
        return Ok(());
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let library = match env::var_os(OVERRIDE) {
        Some(choice) if choice == "0" => None,
        Some(path) => {
            println!("cargo::rerun-if-changed={}", path.display());
            Some(path.into())
        }
        // Clippy links nothing, and may have no linker for the target.
        None if env::var_os("CLIPPY_ARGS").is_some() => None,
        None => Some(build(&out.join("target")).unwrap_or_else(|error| {
            eprintln!("{error}\nThe libusb-compatible library did not build. To do without");
            eprintln!("`usbpci run`, which needs it, set {OVERRIDE}=0 and build again.");
            process::exit(1)
        })),
    };
    Ok(fs::write(out.join("libusb"), library.map(fs::read).transpose()?.unwrap_or_default())?)
}

fn build(directory: &Path) -> Result<PathBuf, Box<dyn Error>> {
    for entry in fs::read_dir("src")? {
        let path = entry?.path();
        if !path.ends_with("cli") {
            println!("cargo::rerun-if-changed={}", path.display());
        }
    }
    for file in ["Cargo.lock", "firmware/usbpci.bin", "firmware/hook", "udev"] {
        println!("cargo::rerun-if-changed={file}");
    }

    let (target, profile) = (env::var("TARGET")?, env::var("PROFILE")?);
    let mut cargo = Command::new(env::var("CARGO")?);
    cargo
        .args(["rustc", "--quiet", "--locked", "--lib", "--crate-type=cdylib"])
        .args(["--no-default-features", "--features=libusb-abi", "--target", &target])
        .args(env::var_os("CARGO_FEATURE_SIM").map(|_| "--features=sim"))
        .args((profile == "release").then_some("--release"))
        // The outer build holds the locks on its own directories.
        .env("CARGO_TARGET_DIR", directory)
        .env("CARGO_BUILD_BUILD_DIR", directory)
        .env_remove("CARGO_FEATURE_RUN");
    // Programs that are linked against libusb ask for it by these names and versions.
    let (file, identity, strip) = match env::var("CARGO_CFG_TARGET_VENDOR")?.as_str() {
        // Stripping can misalign a dylib's string table, and macOS 27 then refuses to load it:
        // https://github.com/rust-lang/rust/issues/157750
        "apple" => (
            "libusbpci.dylib",
            "-install_name,@rpath/libusb-1.0.0.dylib,\
             -compatibility_version,7.0.0,-current_version,7.0.0",
            "none",
        ),
        // With -Bsymbolic, its calls to its own functions cannot end up in another libusb.
        _ => ("libusbpci.so", "-soname,libusb-1.0.so.0,-Bsymbolic", "symbols"),
    };
    cargo.args(["--", &format!("-Cstrip={strip}"), &format!("-Clink-arg=-Wl,{identity}")]);
    // The outer build may have been given its linker on the command line.
    cargo.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let output = cargo.output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(directory.join(target).join(profile).join(file))
}
