//! Calls in oneDNN's own terms, from its logs and from benchdnn's batch files, and their cases.

pub mod batch;
mod call;
pub mod descriptor;
mod express;
mod tag;
pub mod verbose;

use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};

use anyhow::Result;
use onednn_timing::logs::{Logged, Omitted, Tally};

use crate::settings::Settings;
use crate::suite::{Entry, Origin, Suite};
use call::Call;

/// One distinct call of a file.
struct Found {
    /// Where it first appears, such as `line 12`.
    place: String,
    /// How the file spells it.
    text: String,
    /// The name that a batch file gives it.
    name: Option<String>,
    /// The call, or why it is none that could be timed.
    call: Result<Call>,
    logged: Option<Tally>,
}

/// Gives each call a group, or a reason for having none. Calls that make the same case share a group.
fn suite(name: &str, calls: impl Iterator<Item = Found>, overrides: &Settings) -> Suite {
    let (mut suite, mut group_of) = (Suite::default(), HashMap::<String, usize>::new());
    for Found { place, text, name: own_name, call, logged } in calls {
        let entries = call.and_then(|call| {
            let expressed = express::express(&call)?;
            let cases = Settings::default().expand(overrides, expressed.case)?;
            let note = Vec::from_iter(own_name.into_iter().chain(expressed.remark)).join("; ");
            let origin = Origin {
                note: Some(note).filter(|note| !note.is_empty()),
                differences: expressed.differences,
                is_imported: true,
                ..Origin::default()
            };
            Ok(Vec::from_iter(cases.into_iter().map(|case| Entry { case, origin: origin.clone() })))
        });
        let entries = match entries {
            Ok(entries) => entries,
            Err(reason) => {
                let (suite_name, reason) = (name.to_owned(), format!("{reason:#}"));
                suite.omitted.push(Omitted {
                    suite: suite_name,
                    place,
                    call: text,
                    reason,
                    logged,
                });
                continue;
            }
        };
        let differences = entries[0].origin.differences.clone();
        let index = match group_of.entry(entries[0].case.to_string()) {
            Occupied(known) => *known.get(),
            Vacant(new) => {
                let index = *new.insert(suite.groups.len());
                suite.add_groups(entries.into_iter().map(|entry| ((), entry)));
                index
            }
        };
        // A list among the flags makes several cases of a call, of which the first stands for it.
        let origin = &mut suite.groups[index][0].origin;
        if let Some(tally) = logged {
            let sum = origin.logged.get_or_insert_with(|| Logged::in_log(name));
            sum.tally += tally;
            sum.seconds_with_differences +=
                if differences.is_empty() { 0.0 } else { tally.seconds };
        }
        origin.differences.extend(differences);
    }
    suite
}
