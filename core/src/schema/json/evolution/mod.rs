//! Whether one JSON Schema accepts all that was written with another.
//!
//! Both are translated into one table of simple rules (`lower`), in which drafts no longer differ and
//! annotations are gone. The reader accepts all that the writer writes if no value keeps the writer's rule
//! and breaks the reader's, so `search` looks for such a value, case by case. It drops a case only when its
//! facts contradict each other, as judged by `scalars`, `arrays` and `objects`. A contradiction that they
//! miss refuses a safe change, and never passes an unsafe one.
//!
//! There is one assumption, without which no optional property could ever be added: a writer that lists an
//! object's `properties` writes no name there that it neither mentions nor invites (`declared`).

mod arrays;
mod declared;
mod lower;
mod objects;
mod rules;
mod scalars;
mod search;
mod unevaluated;

use self::lower::Lowering;
use self::rules::Rules;
use super::JsonSchema;
use crate::schema::{Budget, Flaw};

impl JsonSchema {
    pub fn reads(&self, writer: &Self, budget: &Budget) -> Result<(), Flaw> {
        // Recursive definitions count as the same on both sides if that leads to the same rules for them.
        let mut rules = Rules::new(budget);
        let written = Lowering::run(&mut rules, writer, "")?;
        let mut read = Lowering::run(&mut rules, self, "")?;
        if read.targets.iter().any(|(id, ours)| written.targets.get(id).is_some_and(|theirs| ours != theirs))
        {
            read = Lowering::run(&mut rules, self, "reader")?;
        }
        rules.targets = read.targets.into_iter().chain(written.targets).collect();
        search::counterexample(rules, written.root, read.root)?.map_or(Ok(()), Err)
    }
}
