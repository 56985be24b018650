//! The sizes and waits that suit a kind of device.

use std::time::Duration;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Tuning {
    pub(crate) batch_tokens: usize,
    pub(crate) sequences: usize,
    /// Up to this many rows, a step's time is mostly that of reading the weights, so drafts are cheap.
    pub(crate) draft_rows: usize,
    /// The keys that can be gathered in the time of one more attention call.
    pub(crate) call_cost_keys: usize,
    /// The most keys gathered for one attention call.
    pub(crate) gathered_keys: usize,
    /// The most rows of logits alive at once.
    pub(crate) logit_rows: usize,
    /// Whether the device computes while the host goes on, so that the next step is best planned meanwhile.
    pub(crate) asynchronous: bool,
    /// Requests come in bursts: a node's siblings, or the follow-ups to a step's answers. An unfilled
    /// step waits for the burst to pause this long, and at most `linger_limit`.
    pub(crate) linger: Duration,
    pub(crate) linger_limit: Duration,
}

impl Tuning {
    pub(crate) const CPU: Self = Self {
        batch_tokens: 512,
        sequences: 512,
        draft_rows: 40,
        call_cost_keys: 256,
        gathered_keys: 4096,
        logit_rows: 64,
        asynchronous: false,
        linger: Duration::from_micros(400),
        linger_limit: Duration::from_millis(4),
    };

    /// A GPU on libtorch's own kernels.
    pub(crate) const GPU: Self = Self {
        batch_tokens: 4096,
        sequences: 2048,
        draft_rows: 192,
        call_cost_keys: 4096,
        gathered_keys: 65_536,
        logit_rows: 128,
        asynchronous: true,
        linger: Duration::from_micros(150),
        linger_limit: Duration::from_micros(600),
    };

    /// A GPU on ours, which gather no keys, and copy logits only to penalise them.
    pub(crate) const GPU_KERNELS: Self = Self { gathered_keys: 0, logit_rows: 1024, ..Self::GPU };
}
