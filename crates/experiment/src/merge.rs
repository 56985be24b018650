//! Joining the folders of an experiment's shards.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use branchwise_input::read_lines;
use branchwise_lm::Line;

use crate::files_read::FilesRead;
use crate::fingerprint::list;
use crate::folder::{CURVES, PROMPTS, RUN};
use crate::scaling::Scaling;
use crate::{Ended, Error, Ledger, Result, Run, Shard};

/// Joins all the shards of a run in a new folder. The shards are left as they are.
pub fn merge(folders: &[PathBuf], out: &Path) -> Result<Run> {
    let shards: Vec<_> = folders.iter().map(|folder| Run::load(folder)).collect::<Result<_>>()?;
    let first = shards.first().ok_or_else(|| Error::Input("there is nothing to merge".into()))?;
    check_together(first, &shards)?;
    if out.join(RUN).exists() {
        clear_earlier_merge(out, &shards)?;
    }
    let mut info = first.info.clone();
    info.shard = None;
    info.trees = shards.iter().fold(info.trees, |least, shard| least.min(shard.info.trees));
    let (mut ledger, mut known) = (Ledger::open(Some(out), &info)?, BTreeSet::new());
    for shard in shards {
        for line in read_lines::<Line>(&shard.folder.join(PROMPTS))? {
            ledger.prompts.append(Some(line?).filter(|line| known.insert(line.id.clone())))?;
        }
        shard.trees()?.try_for_each(|tree| Ok::<_, Error>(ledger.trees.append([tree?])?))?;
        read_lines::<Scaling>(&shard.folder.join(CURVES))?.try_for_each(|line| ledger.curves.append([line?]))?;
        ledger.engine.append(shard.progress()?)?;
        ledger.files.add(FilesRead::load(&shard.folder)?.digests)?;
        for row in shard.rows {
            ledger.record(Ended::stored(row))?;
        }
    }
    ledger.finish()
}

/// Empties a folder that holds nothing but what these shards have, as a merge does that was interrupted.
fn clear_earlier_merge(out: &Path, shards: &[Run]) -> Result<()> {
    Ledger::check_free(out)?;
    let rows: HashMap<_, _> = shards.iter().flat_map(|shard| &shard.rows).map(|row| (row.key(), row)).collect();
    let is_merge = Run::load(out).is_ok_and(|earlier| {
        earlier.info.shard.is_none()
            && earlier.info.experiment == shards[0].info.experiment
            && earlier.rows.iter().all(|row| rows.get(&row.key()) == Some(&row))
    });
    if !is_merge {
        return Err(Error::Input(format!("{} already holds a run: merge into a new folder", out.display())));
    }
    Ledger::clear(out)
}

fn check_together(first: &Run, shards: &[Run]) -> Result<()> {
    let (name, mut faults) = (|run: &Run| run.folder.display().to_string(), Vec::new());
    let count = shards.iter().find_map(|run| run.info.shard).map_or(0, |shard| shard.1);
    let layout = |run: &Run| {
        let arms: BTreeSet<_> = run.info.arms.iter().map(|arm| arm.name.clone()).collect();
        (arms, BTreeSet::from_iter(run.info.seeds.clone()), run.info.problems.clone())
    };
    let mut digests = std::collections::BTreeMap::new();
    for run in shards {
        let files = FilesRead::load(&run.folder)?;
        faults.extend(files.differing(|path| digests.get(path).cloned().flatten()));
        digests.extend(files.digests);
        run.info.check_against(&first.info, format!("{} does not belong with {}", name(run), name(first)))?;
        let lacks_rows = run.rows.len() < run.info.searches().map(|searches| searches.len()).sum();
        faults.extend(match run.info.shard {
            None => Some(format!("{} is not a shard", name(run))),
            Some(shard) if shard.1 != count => Some(format!("{} is shard {shard}, not one of {count}", name(run))),
            _ if layout(run) != layout(first) => {
                Some(format!("{} has other arms, seeds or problems than {}", name(run), name(first)))
            }
            Some(shard) if lacks_rows => Some(format!("{}, shard {shard}, is unfinished: resume it", name(run))),
            Some(_) => None,
        });
    }
    for shard in (0..count).map(|index| Shard(index, count)) {
        match &shards.iter().filter(|run| run.info.shard == Some(shard)).map(name).collect::<Vec<_>>()[..] {
            [] => faults.push(format!("shard {shard} is missing")),
            [_] => {}
            several => faults.push(format!("shard {shard} is doubled: {}", several.join(", "))),
        }
    }
    if faults.is_empty() { Ok(()) } else { Err(Error::Input(format!("the shards cannot be merged:{}", list(&faults)))) }
}
