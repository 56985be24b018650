//! One of several parts of an experiment's problems.

use serde::{Deserialize, Serialize};

/// Every Nth problem, starting with the Ith. It is written `I/N`, with I from 0, or `slurm` in a job array.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard(pub(crate) usize, pub(crate) usize);

impl Shard {
    pub(crate) fn has(self, problem: usize) -> bool {
        problem.checked_rem(self.1) == Some(self.0)
    }

    fn of_slurm(variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let number = |name: &str| variable(&format!("SLURM_ARRAY_TASK_{name}"))?.parse::<usize>().ok();
        let [Some(id), Some(first), Some(count)] = ["ID", "MIN", "COUNT"].map(number) else {
            return Err("SLURM_ARRAY_TASK_ID, _MIN and _COUNT are not set: submit the job with `sbatch --array`".into());
        };
        let step = number("STEP").unwrap_or(1).max(1);
        if number("MAX").is_some_and(|last| last.saturating_sub(first) / step + 1 != count) {
            return Err("the job array has gaps: give it as a range, or give the shard as I/N".into());
        }
        Ok(Self(id.saturating_sub(first) / step, count))
    }
}

impl std::str::FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let shard = match text.split_once('/') {
            None if text.eq_ignore_ascii_case("slurm") => Some(Self::of_slurm(|name| std::env::var(name).ok())?),
            parts => {
                parts.and_then(|(index, count)| Some(Self(index.trim().parse().ok()?, count.trim().parse().ok()?)))
            }
        };
        shard.filter(|shard| shard.0 < shard.1).ok_or_else(|| "expected I/N with I from 0 to N-1, or `slurm`".into())
    }
}

impl std::fmt::Display for Shard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_array_may_start_anywhere_and_take_steps() {
        let shard = |values: [usize; 5]| {
            let names = ["ID", "MIN", "MAX", "STEP", "COUNT"];
            Shard::of_slurm(|name| names.iter().position(|it| name.ends_with(it)).map(|at| values[at].to_string()))
        };
        assert_eq!(shard([3, 1, 4, 1, 4]), Ok(Shard(2, 4)));
        assert_eq!(shard([14, 10, 16, 2, 4]), Ok(Shard(2, 4)));
        assert!(shard([7, 1, 7, 1, 3]).unwrap_err().contains("gaps"));
    }
}
