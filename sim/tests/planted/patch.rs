//! A planted bug, as a file in `sim/planted/` describes it. `docs/simulation.md` has the format.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

/// The variable that turns a bug on in a patched build.
pub const SWITCH: &str = "QUORLOG_PLANTED_BUG";

/// Patched files, by their path in the workspace.
pub type Sources = BTreeMap<PathBuf, String>;

pub struct Bug {
    pub name: String,
    /// The simulator's variables that choose the runs to hunt it in.
    pub hunt: Vec<(String, String)>,
    hunks: Vec<Hunk>,
}

struct Hunk {
    file: PathBuf,
    old: Vec<String>,
    new: Vec<String>,
}

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is in a workspace")
}

/// Every bug, in order of name.
pub fn all() -> Vec<Bug> {
    let files = fs::read_dir(workspace().join("sim/planted")).unwrap();
    let mut bugs: Vec<_> = files.map(|file| Bug::read(&file.unwrap().path())).collect();
    bugs.sort_by(|a, b| a.name.cmp(&b.name));
    bugs
}

/// The files that change when all of `bugs` are planted at once.
pub fn plant(bugs: &[Bug]) -> Sources {
    let mut sources = Sources::new();
    for bug in bugs {
        for hunk in &bug.hunks {
            let source = source(&mut sources, &hunk.file);
            *source = hunk.apply(source).unwrap_or_else(|why| panic!("{}.patch {why}", bug.name));
        }
    }
    let switch = format!(
        "pub(crate) fn planted(name: &str) -> bool {{
            static ON: std::sync::LazyLock<Option<String>> = std::sync::LazyLock::new(|| std::env::var({SWITCH:?}).ok());
            ON.as_deref() == Some(name)
        }}"
    );
    for root in ["core/src/lib.rs", "net/src/lib.rs"] {
        source(&mut sources, Path::new(root)).push_str(&switch);
    }
    // With another version, cargo keeps the patched crates apart from the real ones in one build folder.
    let manifest = source(&mut sources, Path::new("core/Cargo.toml"));
    let renamed = manifest.replacen("\nversion.workspace = true", "\nversion = \"0.0.0-planted\"", 1);
    assert_ne!(*manifest, renamed, "the core takes its version from the workspace");
    *manifest = renamed;
    sources
}

fn source<'a>(sources: &'a mut Sources, file: &Path) -> &'a mut String {
    sources.entry(file.into()).or_insert_with(|| {
        fs::read_to_string(workspace().join(file)).unwrap_or_else(|error| panic!("{file:?}: {error}"))
    })
}

impl Bug {
    fn read(path: &Path) -> Self {
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let (text, is_on) = (fs::read_to_string(path).unwrap(), format!("crate::planted({name:?})"));
        let mut lines = text.lines().skip(1);
        let variable = |line: &str| line.split_once('=').map(|(key, value)| (key.into(), value.into()));
        let hunt = lines.by_ref().map_while(variable).collect();
        let mut hunks = Vec::<Hunk>::new();
        for line in lines {
            if let Some(file) = line.strip_prefix("--- ") {
                hunks.push(Hunk { file: file.into(), old: Vec::new(), new: Vec::new() });
                continue;
            }
            let (Some(hunk), Some((sign @ (" " | "-" | "+"), code))) =
                (hunks.last_mut(), line.split_at_checked(1))
            else {
                panic!("{name}.patch has a line that belongs to no hunk: {line:?}");
            };
            hunk.old.extend((sign != "+").then(|| code.trim().to_owned()));
            hunk.new.extend((sign != "-").then(|| code.replace("PLANTED", &is_on)));
        }
        assert!(text.contains("PLANTED"), "{name}.patch would be on in every run");
        Self { name, hunt, hunks }
    }
}

impl Hunk {
    /// Indentation does not count, so that a patch outlives more changes than a diff would.
    fn apply(&self, source: &str) -> Result<String, String> {
        let mut lines: Vec<_> = source.lines().collect();
        let is_here = |window: &[&str]| window.iter().map(|line| line.trim()).eq(&self.old);
        let windows = lines.windows(self.old.len()).enumerate();
        let places: Vec<_> = windows.filter(|(_, window)| is_here(window)).map(|(at, _)| at).collect();
        let &[at] = &places[..] else {
            return Err(format!("fits {} places of {:?}, not one: {:?}", places.len(), self.file, self.old));
        };
        lines.splice(at..at + self.old.len(), self.new.iter().map(String::as_str));
        Ok(lines.join("\n") + "\n")
    }
}
