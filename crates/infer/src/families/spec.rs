//! What a model computes, whatever its family calls it. Memory, operations and the start-up check all follow from this.

use branchwise_lm::Token;

use super::rope::RopeSpec;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ModelSpec {
    pub(crate) vocab_size: i64,
    pub(crate) hidden_size: i64,
    /// The heads of every attention layer.
    pub(crate) heads: i64,
    pub(crate) kv_heads: i64,
    pub(crate) head_size: i64,
    pub(crate) layers: Vec<LayerSpec>,
    pub(crate) context_tokens: usize,
    pub(crate) norm_epsilon: f64,
    /// Added to each norm's weight.
    pub(crate) norm_offset: f64,
    pub(crate) embedding_scale: f64,
    /// Multiplies what a mixer or a feed-forward adds to the state.
    pub(crate) residual_scale: f64,
    pub(crate) logit_scale: f64,
    /// Logits are squashed to within this of zero.
    pub(crate) logit_cap: Option<f64>,
    pub(crate) tied_embeddings: bool,
    pub(crate) head: HeadKind,
    pub(crate) pad_token: Option<Token>,
    /// Parts of its tensors' names, each with what Llama calls that.
    pub(crate) renames: &'static [(&'static str, &'static str)],
}

/// What sits on top of the last layer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum HeadKind {
    Vocabulary,
    /// One linear layer of this name.
    Classifier(&'static str),
    /// `score.0`, a ReLU and `score.2`, as in Qwen2.5-Math's reward models.
    TwoLayerClassifier,
}

/// A mixer, which lets tokens see earlier ones, and then a feed-forward. Each adds its result to the state.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct LayerSpec {
    pub(crate) mixer: MixerSpec,
    pub(crate) feed_forward: FeedForwardSpec,
    pub(crate) mixer_norms: Norms,
    pub(crate) feed_forward_norms: Norms,
}

/// The names of the norms on a part's input and on its output.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Norms {
    pub(crate) before: Option<&'static str>,
    pub(crate) after: Option<&'static str>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum MixerSpec {
    Attention(AttentionSpec),
    Recurrence(RecurrenceSpec),
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct AttentionSpec {
    /// Multiplies the product of a query and a key.
    pub(crate) scale: f64,
    /// A token sees only so many, itself included.
    pub(crate) window: Option<usize>,
    pub(crate) rope: Option<RopeSpec>,
    pub(crate) qk_norm: QkNorm,
    /// Scores are squashed to within this of zero.
    pub(crate) cap: Option<f64>,
    /// Each head has a learned score that takes weight from all keys.
    pub(crate) has_sinks: bool,
    /// The query projection also gives a sigmoid gate on the output.
    pub(crate) is_gated: bool,
    pub(crate) qkv_bias: bool,
    pub(crate) output_bias: bool,
}

/// How queries and keys are normed. The numbers are those that the GPU's kernel takes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum QkNorm {
    None = 0,
    EachHead = 1,
    WholeWidth = 2,
}

/// A gated delta network (Yang et al. 2025).
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct RecurrenceSpec {
    pub(crate) key_heads: i64,
    pub(crate) key_size: i64,
    pub(crate) value_heads: i64,
    pub(crate) value_size: i64,
    /// The tokens that the convolution before it spans.
    pub(crate) convolution: i64,
}

impl RecurrenceSpec {
    /// The queries, keys and values of a token.
    pub(crate) fn channels(&self) -> i64 {
        2 * self.key_heads * self.key_size + self.value_heads * self.value_size
    }

    /// Those, and each head's strength of writing and rate of decay.
    pub(crate) fn inputs(&self) -> i64 {
        self.channels() + 2 * self.value_heads
    }

    /// The numbers in a state.
    pub(crate) fn state_size(&self) -> i64 {
        self.value_heads * self.key_size * self.value_size
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct FeedForwardSpec {
    /// The inner width, of each expert if there are any.
    pub(crate) width: i64,
    pub(crate) gate: Gate,
    pub(crate) has_bias: bool,
    pub(crate) experts: Option<ExpertsSpec>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Gate {
    Silu,
    Gelu,
    TanhGelu,
    /// `g × sigmoid(slope × g) × (up + 1)`, with both inputs clamped.
    Clamped {
        slope: f64,
        limit: f64,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct ExpertsSpec {
    pub(crate) count: i64,
    /// How many each token goes to.
    pub(crate) chosen: i64,
    /// The weights of those sum to 1.
    pub(crate) is_normalised: bool,
    /// The width of a gated expert that every token goes to as well.
    pub(crate) shared_width: Option<i64>,
    /// Their matrices are stored as `[expert, input, output]`, with gate and up columns in turn.
    pub(crate) is_interleaved: bool,
}

impl ModelSpec {
    pub(crate) fn attentions(&self) -> impl Iterator<Item = &AttentionSpec> {
        self.layers.iter().filter_map(|layer| if let MixerSpec::Attention(it) = &layer.mixer { Some(it) } else { None })
    }

    /// With their layers' positions.
    pub(crate) fn attentions_mut(&mut self) -> impl Iterator<Item = (usize, &mut AttentionSpec)> {
        self.layers.iter_mut().enumerate().filter_map(|(index, layer)| match &mut layer.mixer {
            MixerSpec::Attention(attention) => Some((index, attention)),
            MixerSpec::Recurrence(_) => None,
        })
    }

    pub(crate) fn recurrences(&self) -> impl Iterator<Item = RecurrenceSpec> {
        self.layers.iter().filter_map(|layer| if let MixerSpec::Recurrence(it) = layer.mixer { Some(it) } else { None })
    }

    pub(crate) fn experts(&self) -> impl Iterator<Item = ExpertsSpec> {
        self.layers.iter().filter_map(|layer| layer.feed_forward.experts)
    }

    /// The most that its head can have. A classifier's few are known only from its weights.
    pub(crate) fn most_outputs(&self) -> i64 {
        if self.head == HeadKind::Vocabulary { self.vocab_size } else { self.hidden_size }
    }

    /// The numbers in its matrices, which are nearly all of its weights.
    pub(crate) fn parameters(&self) -> i64 {
        let is_tied = self.tied_embeddings && self.head == HeadKind::Vocabulary;
        // Each of these has one side of the model's width.
        let mut other_sides = self.vocab_size + if is_tied { 0 } else { self.most_outputs() };
        for LayerSpec { mixer, feed_forward, .. } in &self.layers {
            other_sides += match mixer {
                MixerSpec::Attention(attention) => {
                    ((2 + i64::from(attention.is_gated)) * self.heads + 2 * self.kv_heads) * self.head_size
                }
                MixerSpec::Recurrence(recurrence) => {
                    recurrence.inputs() + 2 * recurrence.value_heads * recurrence.value_size
                }
            };
            other_sides += match feed_forward.experts {
                Some(experts) => experts.count * (3 * feed_forward.width + 1) + 3 * experts.shared_width.unwrap_or(0),
                None => 3 * feed_forward.width,
            };
        }
        other_sides * self.hidden_size
    }

    /// With LongRoPE, a sequence that is longer than this has all its positions turned otherwise.
    pub(crate) fn long_beyond(&self) -> Option<usize> {
        self.attentions().find_map(|attention| attention.rope.as_ref()?.long_beyond())
    }

    /// Gives every feed-forward this inner width.
    pub(crate) fn set_inner_width(&mut self, width: i64) {
        for FeedForwardSpec { width: own, experts, .. } in self.layers.iter_mut().map(|layer| &mut layer.feed_forward) {
            *own = width;
            experts.iter_mut().flat_map(|experts| &mut experts.shared_width).for_each(|shared| *shared = width);
        }
    }
}
