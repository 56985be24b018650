//! How much memory a model's KV cache is to get.

use branchwise_lm::{Error, Result};
use bytesize::ByteSize;
use tch::Device;

use super::device_label;

/// How much memory the KV cache may take.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum CacheBudget {
    Default,
    Bytes(u64),
    ShareOfFree(f64),
    Tokens(usize),
}

impl CacheBudget {
    pub(crate) fn parse(text: Option<&str>) -> Result<Self> {
        let Some(text) = text.map(str::trim) else { return Ok(Self::Default) };
        let parsed = if let Some(count) = text.strip_suffix("tokens") {
            count.trim().parse().ok().map(Self::Tokens)
        } else if let Some(percent) = text.strip_suffix('%') {
            percent.trim().parse().ok().filter(|p| (0.0..=100.0).contains(p)).map(|p: f64| Self::ShareOfFree(p / 100.0))
        } else {
            // A bare number could mean tokens or bytes.
            let size = text.parse::<ByteSize>().ok().filter(|_| text.ends_with(char::is_alphabetic));
            size.map(|size| Self::Bytes(size.as_u64()))
        };
        parsed.ok_or_else(|| {
            Error::Load(format!("cannot read kv_cache = `{text}`: write it like `2GiB`, `40%` or `4096 tokens`"))
        })
    }

    /// The budget as a claim on memory, given what so many tokens take.
    pub(crate) fn claim(self, bytes_of_tokens: impl Fn(usize) -> u64) -> Claim {
        match self {
            Self::Default => Claim::Rest,
            Self::ShareOfFree(share) => Claim::Share(share),
            Self::Bytes(bytes) => Claim::Bytes(bytes),
            Self::Tokens(count) => Claim::Bytes(bytes_of_tokens(count)),
        }
    }
}

/// A cache's claim on the memory that its device has free beside the models.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Claim {
    Bytes(u64),
    Share(f64),
    /// An equal part of three quarters of what the others leave.
    Rest,
}

impl Claim {
    /// What it gets of the host's memory.
    pub(super) fn on_cpu(self, free: Option<u64>) -> Result<u64> {
        match (self, free) {
            (Self::Bytes(bytes), None) => Ok(bytes),
            (_, None) => Err(Error::Load("cannot tell the free memory: set kv_cache to a size".into())),
            (Self::Rest, Some(free)) => Ok((free / 4).min(4 << 30)),
            (claim, Some(free)) => Ok(divide(Device::Cpu, free, &[claim])?[0]),
        }
    }
}

/// What each claim gets. Sizes come first, and then shares, which shrink alike if they add up to more than all.
pub(super) fn divide(device: Device, free: u64, claims: &[Claim]) -> Result<Vec<u64>> {
    let mut sizes = 0u64;
    let mut shares = 0.0;
    let mut others = 0.0;
    for claim in claims {
        match *claim {
            Claim::Bytes(bytes) => sizes = sizes.saturating_add(bytes),
            Claim::Share(share) => shares += share,
            Claim::Rest => others += 1.0,
        }
    }
    let Some(left) = free.checked_sub(sizes) else {
        let device = device_label(device);
        let cause = format!("kv_cache asks for {}, but {device} has {} free", ByteSize(sizes), ByteSize(free));
        return Err(Error::Load(format!("{cause} beside the model")));
    };
    let part = |claim: &Claim| match *claim {
        Claim::Bytes(bytes) => bytes,
        Claim::Share(share) => (left as f64 * share / f64::max(shares, 1.0)) as u64,
        Claim::Rest => (left as f64 * f64::max(1.0 - shares, 0.0) * 0.75 / others) as u64,
    };
    Ok(claims.iter().map(part).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_come_first_then_shares_and_then_equal_parts_of_three_quarters() {
        let parts = |claims: &[Claim]| divide(Device::Cuda(0), 4800, claims);
        for models in 1..=4 {
            assert_eq!(parts(&vec![Claim::Rest; models]).unwrap(), vec![3600 / models as u64; models]);
        }
        assert_eq!(parts(&[Claim::Rest, Claim::Share(0.5), Claim::Bytes(800)]).unwrap(), [1500, 2000, 800]);
        assert_eq!(parts(&[Claim::Share(1.0), Claim::Share(0.5)]).unwrap(), [3200, 1600]);
        assert!(parts(&[Claim::Bytes(4000), Claim::Bytes(801)]).is_err());
    }
}
