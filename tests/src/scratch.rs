//! A crate outside the workspace that depends on staterail, as a user's does.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

/// A crate in a scratch directory. Its build is kept between runs, and its sources are not.
#[derive(Debug)]
pub struct Crate {
    root: PathBuf,
    /// Keeps other processes out of `root`.
    _lock: File,
}

impl Crate {
    /// Makes the crate `name` under `scratch`. `options` are those of its dependency on staterail,
    /// and `dependencies` are more lines of its manifest, which the workspace must have fetched.
    #[must_use]
    pub fn new(scratch: &str, name: &str, options: &str, dependencies: &str) -> Self {
        let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        let root = Path::new(scratch).join(name);
        let lock = File::create(root.with_extension("lock")).expect("a lock file");
        lock.lock().expect("the file system has locks");
        let package = Self { root, _lock: lock };
        _ = fs::remove_dir_all(package.root.join("src"));
        let core = workspace.join("core");
        let manifest = format!(
            "[package]\nname = {name:?}\nedition = \"2024\"\n\n[workspace]\n\n\
             [profile.dev]\ndebug = false\nincremental = false\n\n\
             [dependencies]\nstaterail = {{ path = {core:?}, {options} }}\n{dependencies}\n"
        );
        package.write("Cargo.toml", &manifest);
        fs::copy(
            workspace.join("Cargo.lock"),
            package.root.join("Cargo.lock"),
        )
        .expect("Cargo.lock is readable");
        package
    }

    /// Writes one of its files.
    pub fn write(&self, path: &str, text: &str) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().expect("a directory")).expect("a scratch directory");
        fs::write(path, text).expect("a scratch file");
    }

    /// A cargo command on it.
    #[must_use]
    pub fn cargo(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO"));
        command
            .args(arguments)
            .args(["--quiet", "--offline"])
            .current_dir(&self.root);
        command.env("CARGO_TARGET_DIR", self.root.join("target"));
        command
    }

    /// Where a debug build puts one of its programs.
    #[must_use]
    pub fn binary(&self, name: &str) -> PathBuf {
        self.root
            .join("target/debug")
            .join(name)
            .with_extension(std::env::consts::EXE_EXTENSION)
    }
}
