//! How the engines and encoders of one process share a card.
//!
//! A cache without a fixed size is elastic: it shrinks when a model arrives on its card, and grows when one leaves.
//! Arrivals and departures take turns under the card's lock. An engine that is serving never takes that lock, so
//! whoever holds it can wait for any engine.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use branchwise_lm::{Error, Result};
use bytesize::ByteSize;
use parking_lot::{Mutex, MutexGuard};
use tch::Device;

use super::budget::{Claim, divide};
use super::{device_label, free_bytes, release_memory};

/// What a model asks of its device.
#[derive(Clone, Copy)]
pub(crate) struct Needs {
    /// The weights that are still to be loaded.
    pub(crate) weight_bytes: u64,
    /// What must stay free for its steps.
    pub(crate) working_bytes: u64,
    pub(crate) cache: Claim,
}

/// A KV cache that can take another size.
pub(crate) trait Elastic: Send {
    fn bytes(&self) -> u64;
    /// The size below which it is of little use, or would fail a request in flight.
    fn least_bytes(&self) -> u64;
    /// Returns once the cache has at most this size. It is empty then.
    fn resize(&self, bytes: u64);
}

struct Tenant {
    id: u64,
    working_bytes: u64,
    elastic: Option<(Claim, Box<dyn Elastic>)>,
}

/// While this lives, no model arrives on the device or leaves it. The CPU has no such turns.
pub(crate) struct Turn {
    device: Device,
    tenants: Option<MutexGuard<'static, Vec<Tenant>>>,
}

impl Turn {
    pub(crate) fn take(device: Device) -> Self {
        static CARDS: Mutex<BTreeMap<usize, &'static Mutex<Vec<Tenant>>>> = Mutex::new(BTreeMap::new());
        let Device::Cuda(index) = device else { return Self { device, tenants: None } };
        let card: &Mutex<_> = CARDS.lock().entry(index).or_insert_with(|| Box::leak(Box::default()));
        Self { device, tenants: Some(card.lock()) }
    }

    /// Gives each elastic cache its part, and returns that of a newcomer.
    fn divide<'a>(&'a self, newcomer: Needs) -> Result<u64> {
        release_memory(self.device);
        let free = free_bytes(self.device);
        let newcomers_bytes = newcomer.weight_bytes + newcomer.working_bytes;
        let Some(tenants) = &self.tenants else {
            return newcomer.cache.on_cpu(free.map(|free| free.saturating_sub(newcomers_bytes)));
        };
        let label = device_label(self.device);
        let free = free.ok_or_else(|| Error::Load(format!("{label} does not tell its free memory")))?;

        let (mut claims, caches): (Vec<_>, Vec<_>) =
            tenants.iter().flat_map(|tenant| &tenant.elastic).map(|(claim, cache)| (*claim, &**cache)).unzip();
        claims.push(newcomer.cache);
        let held: u64 = caches.iter().map(|cache| cache.bytes()).sum();
        let working: u64 = tenants.iter().map(|tenant| tenant.working_bytes).sum();
        let spare = (free + held).saturating_sub(working + newcomers_bytes);
        let mut parts = divide(self.device, spare, &claims)?;
        let own_part = parts.pop().expect("its claim is the last");
        let not_too_small =
            |(cache, part): (&'a dyn Elastic, u64)| (cache, part.max(cache.least_bytes().min(cache.bytes())));
        let mut changes: Vec<_> = caches.into_iter().zip(parts).map(not_too_small).collect();
        let others_parts: u64 = changes.iter().map(|(_, part)| part).sum();
        let own_size = if let Claim::Bytes(bytes) = newcomer.cache { bytes } else { 0 };
        if others_parts + own_size > spare {
            return Err(Error::Load(format!(
                "{label} has no room for this model beside the {} that it has: their caches would have {} in all. \
                 Close one, or use another device",
                tenants.len(),
                ByteSize(spare),
            )));
        }

        let own_part = own_part.min(spare - others_parts);
        // A new size costs a cache its contents, so a small change is made only if the room is needed.
        let is_tight = own_part + changes.iter().map(|(cache, part)| cache.bytes().max(*part)).sum::<u64>() > spare;
        changes.retain(|(cache, part)| {
            cache.bytes().abs_diff(*part) > cache.bytes() / 8 || is_tight && *part < cache.bytes()
        });
        changes.sort_by_key(|(cache, part)| *part > cache.bytes());
        for (cache, part) in changes {
            cache.resize(part);
        }
        Ok(own_part)
    }

    /// Hands what is free to the elastic caches.
    fn share_out(&self) {
        release_memory(self.device);
        if self.tenants.as_ref().is_some_and(|tenants| tenants.iter().any(|tenant| tenant.elastic.is_some())) {
            // If even they have no room, they stay as they are.
            let _ = self.divide(Needs { weight_bytes: 0, working_bytes: 0, cache: Claim::Bytes(0) });
        }
    }
}

/// A model that is being loaded. If it does not move in, the others get their room back.
pub(crate) struct Arrival {
    turn: Turn,
    needs: Needs,
    has_moved_in: bool,
}

impl Arrival {
    /// Makes room for a model, as far as others hold it.
    pub(crate) fn begin(device: Device, needs: Needs) -> Result<Self> {
        let turn = Turn::take(device);
        if turn.tenants.as_ref().is_some_and(|tenants| !tenants.is_empty()) {
            turn.divide(needs)?;
        }
        Ok(Self { turn, needs, has_moved_in: false })
    }

    /// The memory for its cache, once its weights are loaded and its needs are known for sure.
    pub(crate) fn settle(&mut self, needs: Needs) -> Result<u64> {
        self.needs = needs;
        self.turn.divide(needs)
    }

    /// `cache` is resized from now on, unless its claim is a size.
    pub(crate) fn move_in(mut self, cache: Option<Box<dyn Elastic>>) -> Tenancy {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let elastic = match self.needs.cache {
            Claim::Bytes(_) => None,
            claim => cache.map(|cache| (claim, cache)),
        };
        if let Some(tenants) = &mut self.turn.tenants {
            tenants.push(Tenant { id, working_bytes: self.needs.working_bytes, elastic });
        }
        self.has_moved_in = true;
        Tenancy { device: self.turn.device, id }
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        if !self.has_moved_in {
            self.turn.share_out();
        }
    }
}

/// A model's stay on its device. This must be dropped after the model's tensors, and after its inbox.
pub(crate) struct Tenancy {
    device: Device,
    id: u64,
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        let mut turn = Turn::take(self.device);
        if let Some(tenants) = &mut turn.tenants {
            tenants.retain(|tenant| tenant.id != self.id);
        }
        turn.share_out();
    }
}
