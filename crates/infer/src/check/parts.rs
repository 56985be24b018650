//! Checks of the parts that decide something: which token is drawn, and which experts a row goes to.
//!
//! In a whole model, rounding would change such decisions. So each part gets fixed inputs that every type holds
//! exactly, and must then decide as libtorch does on the CPU.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tch::{Device, Kind, TchError, Tensor};

use super::trial::{Trial, VOCAB_SIZE, compare, tolerance};
use crate::families::{FeedForwardSpec, LayerSpec, ModelSpec};
use crate::model::{Answer, Ask, Draw, Mask, Penalty, Pick, Query};

const WIDTH: i64 = 32;

/// Multiples of an eighth within `±limit`.
fn exact_rows(rows: i64, limit: i32) -> Result<Tensor, TchError> {
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let numbers: Vec<_> = (0..rows * WIDTH).map(|_| rng.random_range(-8 * limit..=8 * limit) as f32 / 8.0).collect();
    Tensor::f_from_slice(&numbers)?.f_view([rows, WIDTH])
}

/// Every kind of question about logits, with real draws from a vocabulary of several of the kernel's blocks.
pub(super) fn check_reading(spec: &ModelSpec, tried: &Trial, reference: &Trial) -> Result<(), String> {
    let head_alone = ModelSpec { layers: Vec::new(), hidden_size: WIDTH, logit_cap: None, ..spec.clone() };
    let queries: Vec<_> =
        questions().into_iter().zip([0, 1].into_iter().cycle()).map(|(ask, slot)| Query { slot, ask }).collect();
    let answers = |trial: &Trial| {
        trial.with_model(&head_alone, |model| {
            model.set_hidden(&exact_rows(2, 32)?)?;
            model.read(&queries)?.wait()
        })
    };
    let found = answers(tried)?;
    let wanted = answers(reference)?;
    if let Some((found, wanted)) = found.iter().zip(&wanted).find(|(found, wanted)| found.tokens != wanted.tokens) {
        return Err(format!("they choose the tokens {:?}, and not {:?}", found.tokens, wanted.tokens));
    }
    let values = |answers: Vec<Answer>| Vec::from_iter(answers.into_iter().flat_map(|answer| answer.values));
    compare("log-probabilities", &values(found), &values(wanted), tolerance(Kind::Float)).map(drop)
}

fn questions() -> Vec<Ask> {
    let plain = Draw { uniform: 0.7, temperature: 0.8, top_k: None, top_p: 1.0, min_p: 0.0 };
    let draws = [
        None,
        Some(plain),
        Some(Draw { top_k: Some(5), ..plain }),
        Some(Draw { top_p: 0.4, ..plain }),
        Some(Draw { min_p: 0.3, ..plain }),
    ];
    let every_third = |first: usize| Mask::new(vec![0x0924_9249 << (first % 3); (VOCAB_SIZE as usize).div_ceil(32)]);
    let penalty = |token| Penalty { token, factor: 1.5, amount: 0.5 };
    let penalties: Vec<_> = (0..VOCAB_SIZE as u32).filter(|token| token % 5 != 0).map(penalty).collect();
    let mut asks = vec![Ask::Logits, Ask::Logprobs, Ask::Logprob(VOCAB_SIZE as u32 - 1), Ask::Top(3), Ask::Spread(20)];
    for (index, draw) in draws.into_iter().enumerate() {
        asks.push(Ask::Pick(Pick { draw, ..Pick::default() }));
        asks.push(Ask::Pick(Pick { draw, allowed: Some(every_third(index)), penalties: penalties.clone() }));
    }
    asks
}

/// The routing among all of the model's experts, if it has any.
pub(super) fn check_routing(spec: &ModelSpec, tried: &Trial, reference: &Trial) -> Result<(), String> {
    let Some(layer) = spec.layers.iter().find(|layer| layer.feed_forward.experts.is_some()) else { return Ok(()) };
    let feed_forward = FeedForwardSpec { width: WIDTH, ..layer.feed_forward };
    let layers = vec![LayerSpec { feed_forward, ..layer.clone() }];
    let one_layer = ModelSpec { layers, hidden_size: WIDTH, vocab_size: VOCAB_SIZE, ..spec.clone() };
    let outputs = |trial: &Trial| {
        trial.with_model(&one_layer, |model| {
            let outputs = model.run_experts(&exact_rows(20, 8)?)?;
            Vec::<f32>::try_from(outputs.f_to_kind(Kind::Float)?.f_to(Device::Cpu)?.f_view([-1])?)
        })
    };
    compare("the experts' outputs", &outputs(tried)?, &outputs(reference)?, tolerance(tried.placement.dtype)).map(drop)
}
