//! The gated delta rule, token by token, so that a token's result has the same bits however a pass is cut up.

use branchwise_schedule::{Start, Stretch};
use tch::{TchError, Tensor};

use super::Isa;
use super::math::{reduce, sigmoid};
use super::memory::float_data;
use super::threads::{self, Shared};
use crate::families::RecurrenceSpec;

/// A recurrent layer's weights, in f32.
pub(crate) struct DeltaRule<'a> {
    pub(crate) spec: RecurrenceSpec,
    /// `[place, channel]`
    pub(crate) convolution: &'a Tensor,
    pub(crate) decay: &'a Tensor,
    pub(crate) decay_bias: &'a Tensor,
}

/// What one value head reads.
struct Head<'a> {
    /// Those of the whole layer: the channels, and the numbers that the pool has of a token.
    channels: usize,
    width: usize,
    pool: &'a [f32],
    convolution: &'a [f32],
    /// Where its query, its key and its value are among those numbers.
    starts: [usize; 3],
    /// Likewise its strength and its rate of forgetting.
    strength_at: usize,
    rate_at: usize,
    decay: f32,
    decay_bias: f32,
    /// The present token's query, key and value, and what the state recalls for that key.
    vectors: [Vec<f32>; 3],
    recalled: Vec<f32>,
}

impl DeltaRule<'_> {
    /// Reads the tokens' inputs from `pool`, updates the kept `states`, and fills `[row, head, value]`.
    pub(crate) fn run(
        &self,
        isa: Isa,
        stretches: &[Stretch],
        pool: &Tensor,
        states: &Tensor,
        output: &Tensor,
    ) -> Result<(), TchError> {
        let RecurrenceSpec { key_heads, key_size, value_heads, value_size, convolution } = self.spec;
        let [key_heads, key_size, heads, value_size] =
            [key_heads, key_size, value_heads, value_size].map(|size| size as usize);
        let [channels, width] = [self.spec.channels(), self.spec.inputs()].map(|size| size as usize);
        let size = key_size * value_size;
        let [places, kept_states, rows] = [pool, states, output].map(|tensor| tensor.size()[0] as usize);
        let fits = |stretch: &Stretch| {
            let start = if let Start::Kept(place) = stretch.start { Some(place) } else { None };
            start.into_iter().chain(stretch.keep_at).all(|place| place < kept_states)
                && stretch.first_row.is_none_or(|first| first + stretch.inputs.len() <= rows)
        };
        if !stretches.iter().all(fits) {
            return Err(TchError::Shape("the stretches do not fit the cache".into()));
        }
        let states = Shared(float_data(states, kept_states, heads * size)?);
        let output = Shared(float_data(output, rows, heads * value_size)?);
        let read = |tensor, rows, width| {
            // SAFETY: `float_data` vouches for the sizes, and these are only read.
            float_data(tensor, rows, width).map(|data| unsafe { Shared(data).read(0, rows * width) })
        };
        let (pool, weights) = (read(pool, places, width)?, read(self.convolution, convolution as usize, channels)?);
        let (decays, biases) = (read(self.decay, 1, heads)?, read(self.decay_bias, 1, heads)?);

        threads::run(tch::get_num_threads() as usize, heads, &|number| {
            let key_start = number / (heads / key_heads) * key_size;
            let mut head = Head {
                channels,
                width,
                pool,
                convolution: weights,
                starts: [key_start, key_heads * key_size + key_start, 2 * key_heads * key_size + number * value_size],
                strength_at: channels + number,
                rate_at: channels + heads + number,
                decay: decays[number],
                decay_bias: biases[number],
                vectors: [key_size, key_size, value_size].map(|size| vec![0.0; size]),
                recalled: vec![0.0; value_size],
            };
            // SAFETY: the place was checked, and each task has its own head's part of it.
            let kept = |place: usize| unsafe { states.write((place * heads + number) * size, size) };
            let mut state = vec![0.0; size];
            let mut unused = vec![0.0; value_size];
            for stretch in stretches {
                match stretch.start {
                    Start::Empty => state.fill(0.0),
                    Start::Kept(place) => state.copy_from_slice(kept(place)),
                    // The end of one that is not kept is that of the stretch just before.
                    Start::After(before) => {
                        stretches[before].keep_at.into_iter().for_each(|place| state.copy_from_slice(kept(place)))
                    }
                }
                let places = [&stretch.history[..], &stretch.inputs].concat();
                for token in 0..stretch.inputs.len() {
                    let result = match stretch.first_row {
                        // SAFETY: the row was checked, and each task has its own head's part of it.
                        Some(first) => unsafe {
                            output.write(((first + token) * heads + number) * value_size, value_size)
                        },
                        None => &mut unused,
                    };
                    isa.vectorised(
                        #[inline(always)]
                        || head.advance(&places[..=stretch.history.len() + token], &mut state, result),
                    );
                }
                stretch.keep_at.into_iter().for_each(|place| kept(place).copy_from_slice(&state));
            }
        });
        Ok(())
    }
}

impl Head<'_> {
    /// Convolves the last tokens' inputs into the query, the key and the value. The first two get the length 1.
    #[inline(always)]
    fn take_in(&mut self, places: &[usize]) {
        for (index, (vector, start)) in self.vectors.iter_mut().zip(self.starts).enumerate() {
            vector.fill(0.0);
            for (weights, place) in self.convolution.chunks(self.channels).rev().zip(places.iter().rev()) {
                for ((sum, weight), input) in
                    vector.iter_mut().zip(&weights[start..]).zip(&self.pool[place * self.width + start..])
                {
                    *sum = weight.mul_add(*input, *sum);
                }
            }
            for value in &mut *vector {
                *value *= sigmoid(*value);
            }
            let length =
                if index < 2 { (reduce(vector, 0.0, |value| value * value, |a, b| a + b) + 1e-6).sqrt() } else { 1.0 };
            for value in vector {
                *value /= length;
            }
        }
    }

    /// The state decays, and what it recalls for the key is moved towards the value. The token's place is the last.
    #[inline(always)]
    fn advance(&mut self, places: &[usize], state: &mut [f32], output: &mut [f32]) {
        self.take_in(places);
        let own = &self.pool[places[places.len() - 1] * self.width..];
        let strength = sigmoid(own[self.strength_at]);
        let rate = own[self.rate_at] + self.decay_bias;
        let decay = (self.decay * if rate > 20.0 { rate } else { rate.exp().ln_1p() }).exp();
        let [query, key, value] = &self.vectors;
        self.recalled.fill(0.0);
        for (row, key) in state.chunks(value.len()).zip(key) {
            for (sum, held) in self.recalled.iter_mut().zip(row) {
                *sum = key.mul_add(*held, *sum);
            }
        }
        for (recalled, value) in self.recalled.iter_mut().zip(value) {
            *recalled = (value - decay * *recalled) * strength;
        }
        output.fill(0.0);
        let scale = 1.0 / (key.len() as f32).sqrt();
        for ((row, key), query) in state.chunks_mut(value.len()).zip(key).zip(query) {
            let query = query * scale;
            for ((held, change), sum) in row.iter_mut().zip(&self.recalled).zip(&mut *output) {
                *held = key.mul_add(*change, decay * *held);
                *sum = query.mul_add(*held, *sum);
            }
        }
    }
}
