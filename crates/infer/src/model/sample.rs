//! Choosing next tokens with libtorch's calls. The randomness comes from the host, one uniform number a
//! token, so a request's samples do not depend on its neighbours.

use tch::{Device, Kind, Tensor};

use super::Result;
use super::transfer::{Part, Upload, Uploaded};
use crate::ask::Pick;

/// Picks with the same method can be made together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Method {
    constrained: bool,
    sampled: bool,
    truncated: bool,
    has_min_p: bool,
    penalised: bool,
}

impl Pick {
    pub(super) fn method(&self) -> Method {
        Method {
            constrained: self.allowed.is_some(),
            sampled: self.draw.is_some(),
            truncated: self.draw.is_some_and(|draw| draw.top_k.is_some() || draw.top_p < 1.0),
            has_min_p: self.draw.is_some_and(|draw| draw.min_p > 0.0),
            penalised: !self.penalties.is_empty(),
        }
    }
}

/// Picks of one method, as parts of the upload.
pub(super) struct PickPlan {
    rows: Part,
    allowed: Option<Part>,
    /// The uniform numbers and the temperatures.
    draws: Option<[Part; 2]>,
    truncation: Option<Truncation>,
    min_p: Option<Part>,
    /// Indices into the picks' flattened logits, with their factors and amounts.
    penalties: Option<[Part; 3]>,
}

struct Truncation {
    top_k: Part,
    top_p: Part,
    largest_k: i64,
}

/// On a CPU, sorting the vocabulary takes longer than the model. This many tokens usually cover `top_p`.
const USUAL_NUCLEUS: i64 = 512;

impl PickPlan {
    /// Each pick comes with its row of logits.
    pub(super) fn new(picks: &[(usize, &Pick)], vocab_size: usize, upload: &mut Upload) -> Self {
        let Method { constrained, sampled, truncated, has_min_p, penalised } = picks[0].1.method();
        let penalties = || {
            picks.iter().enumerate().flat_map(|(at, pick)| pick.1.penalties.iter().map(move |penalty| (at, penalty)))
        };
        let draws = || picks.iter().filter_map(|(_, pick)| pick.draw);
        let masks = picks.iter().filter_map(|(_, pick)| pick.allowed.as_ref());
        let top_k = || draws().map(|draw| draw.top_k.unwrap_or(vocab_size).min(vocab_size));
        Self {
            rows: upload.add_indices(picks.iter().map(|pick| pick.0)),
            allowed: constrained
                .then(|| upload.add(masks.flat_map(|mask| &mask.words[..vocab_size.div_ceil(32)]).copied())),
            draws: sampled.then(|| {
                [
                    upload.add_floats(draws().map(|draw| draw.uniform)),
                    upload.add_floats(draws().map(|draw| draw.temperature)),
                ]
            }),
            truncation: truncated.then(|| Truncation {
                top_k: upload.add_indices(top_k()),
                top_p: upload.add_floats(draws().map(|draw| draw.top_p)),
                largest_k: top_k().max().unwrap_or(1) as i64,
            }),
            min_p: has_min_p.then(|| upload.add_floats(draws().map(|draw| draw.min_p))),
            penalties: penalised.then(|| {
                [
                    upload.add_indices(penalties().map(|(at, penalty)| at * vocab_size + penalty.token as usize)),
                    upload.add_floats(penalties().map(|(_, penalty)| penalty.factor)),
                    upload.add_floats(penalties().map(|(_, penalty)| penalty.amount)),
                ]
            }),
        }
    }

    /// `[pick, 2]`: the token and its log-probability, in f32.
    pub(super) fn run(&self, logits: &Tensor, logprobs: &Tensor, uploaded: &Uploaded) -> Result<Tensor> {
        let rows = uploaded.get(&self.rows)?;
        let mut own = match &self.penalties {
            Some(penalties) => penalise(logits.f_index_select(0, &rows)?, penalties, uploaded)?,
            None => logprobs.f_index_select(0, &rows)?,
        };
        let (picks, vocab_size) = own.size2()?;
        if let Some(part) = &self.allowed {
            let bits = Tensor::f_arange(32, (Kind::Int, own.device()))?;
            let words = uploaded.get(part)?.f_view([picks, -1, 1])?;
            let barred = words.f_bitwise_right_shift(&bits)?.f_bitwise_and_(1)?.f_logical_not()?;
            let _ = own.f_masked_fill_(&barred.f_view([picks, -1])?.f_narrow(1, 0, vocab_size)?, f64::NEG_INFINITY)?;
        }
        let tokens = match &self.draws {
            None => own.f_max_dim(1, true)?.1,
            Some([uniform, temperature]) => {
                let uniform = uploaded.float_column(uniform)?;
                // With the best token at zero, no temperature is too low to divide by.
                let temperature = uploaded.float_column(temperature)?.f_clamp_min(1e-30)?.f_to_kind(Kind::Float)?;
                let chances = own.f_sub(&own.f_amax([1], true)?)?.f_div_(&temperature)?.f_softmax(1, Kind::Float)?;
                match &self.truncation {
                    None => invert_cdf(&self.above_min_p(chances, uploaded)?, &uniform)?,
                    Some(truncation) => {
                        let (chances, tokens) = truncation.apply(&chances, uploaded)?;
                        tokens.f_gather(1, &invert_cdf(&self.above_min_p(chances, uploaded)?, &uniform)?, false)?
                    }
                }
            }
        };
        let unchanged = if self.penalties.is_some() { logprobs.f_index_select(0, &rows)? } else { own };
        Tensor::f_cat(&[tokens.f_to_kind(Kind::Float)?, unchanged.f_gather(1, &tokens, false)?], 1)
    }

    fn above_min_p(&self, chances: Tensor, uploaded: &Uploaded) -> Result<Tensor> {
        let Some(min_p) = &self.min_p else { return Ok(chances) };
        let least = chances.f_amax([1], true)?.f_mul(&uploaded.float_column(min_p)?)?;
        chances.f_masked_fill(&chances.f_lt_tensor(&least)?, 0.0)
    }
}

fn penalise(logits: Tensor, [places, factors, amounts]: &[Part; 3], uploaded: &Uploaded) -> Result<Tensor> {
    let flat = |part: &Part| uploaded.float_column(part)?.f_view([-1])?.f_to_kind(Kind::Float);
    let places = uploaded.get(places)?.f_to_kind(Kind::Int64)?;
    let factors = flat(factors)?;
    let old = logits.f_view([-1])?.f_index_select(0, &places)?;
    let new = old.f_div(&factors)?.f_where_self(&old.f_gt(0.0)?, &old.f_mul(&factors)?)?.f_sub(&flat(amounts)?)?;
    let _ = logits.f_view([-1])?.f_index_copy_(0, &places, &new)?;
    Ok(logits)
}

impl Truncation {
    /// The likeliest tokens in order, with a chance of zero for those cut off.
    fn apply(&self, chances: &Tensor, uploaded: &Uploaded) -> Result<(Tensor, Tensor)> {
        let vocab_size = chances.size2()?.1;
        let top_k = uploaded.get(&self.top_k)?.f_unsqueeze(1)?;
        let top_p = uploaded.float_column(&self.top_p)?;
        let unlimited = top_k.f_ge(vocab_size)?;
        let mut shortlist = None;
        if chances.device() == Device::Cpu && self.largest_k > USUAL_NUCLEUS {
            let top = chances.f_topk(USUAL_NUCLEUS, 1, true, true)?;
            let reached =
                top.0.f_sum_dim_intlist(1, true, Kind::Double)?.f_ge_tensor(&top_p)?.f_logical_and(&unlimited)?;
            let enough = reached.f_logical_or(&top_k.f_le(USUAL_NUCLEUS)?)?.f_all()?.f_int64_value(&[])? == 1;
            shortlist = enough.then_some(top);
        }
        let (mut sorted, tokens) = shortlist.map_or_else(|| chances.f_topk(self.largest_k, 1, true, true), Ok)?;
        let ranks = Tensor::f_arange(sorted.size2()?.1, (Kind::Int64, sorted.device()))?;
        let _ = sorted.f_masked_fill_(&ranks.f_ge_tensor(&top_k)?, 0.0)?;
        let total = sorted.f_sum_dim_intlist(1, true, Kind::Double)?.f_masked_fill_(&unlimited, 1.0)?;
        let before = sorted.f_cumsum(1, Kind::Double)?.f_sub(&sorted)?;
        Ok((sorted.f_masked_fill_(&before.f_ge_tensor(&total.f_mul(&top_p)?)?, 0.0)?, tokens))
    }
}

/// For each row, the first column at which the running sum passes `uniform` times the total.
fn invert_cdf(chances: &Tensor, uniform: &Tensor) -> Result<Tensor> {
    let last = chances.size2()?.1 - 1;
    let sums = chances.f_cumsum(1, Kind::Double)?;
    let target = sums.f_narrow(1, last, 1)?.f_mul(uniform)?;
    target.f_searchsorted(&sums, false, true, "right", None::<Tensor>)?.f_clamp_max(last)
}
