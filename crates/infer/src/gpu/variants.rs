//! Which variants of the kernels a model needs. They come from a closed set, all of which the tests compile.

use branchwise_schedule::Tiling;

use super::Variant;
use crate::device::Card;
use crate::families::ModelSpec;

/// The least that the matrix units take. A line is one query head of one row.
const NARROW_LINES: usize = 16;
const LARGEST_HEAD: usize = 256;
const LARGEST_RECURRENT_HEAD: i64 = 128;
const MOST_EXPERTS: i64 = 512;

/// The programs of a kernel that makes 4 rows by 1,024 columns in each.
pub(crate) fn elementwise_programs(rows: i64, width: i64) -> usize {
    (rows as usize).div_ceil(4) * (width as usize).div_ceil(1024)
}

/// What one program of `expert_product` makes: so many choices by so many outputs.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ExpertTile {
    pub(crate) variant: Variant,
    pub(crate) lines: usize,
    pub(crate) columns: usize,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Variants {
    pub(crate) expand_keys: Variant,
    pub(crate) wide_attention: Variant,
    pub(crate) narrow_attention: Variant,
    pub(crate) merge_partials: Variant,
    pub(crate) add_and_norm: Variant,
    pub(crate) rotate_and_store: Variant,
    pub(crate) gate: Variant,
    pub(crate) read_logits: Variant,
    pub(crate) route_rows: Variant,
    pub(crate) group_choices: Variant,
    wide_experts: ExpertTile,
    narrow_experts: ExpertTile,
    pub(crate) mix_experts: Variant,
    pub(crate) convolve: Variant,
    pub(crate) delta_rule: Variant,
    pub(crate) norm_and_gate: Variant,
    /// The rows that one program of `add_and_norm` takes.
    pub(crate) norm_rows: usize,
    pub(crate) tiling: Tiling,
}

impl Variants {
    pub(crate) fn new(spec: &ModelSpec, dtype: &'static str, card: Card) -> Result<Self, String> {
        let (kv_heads, group) = (spec.kv_heads as usize, (spec.heads / spec.kv_heads) as usize);
        let head = (spec.head_size as usize).next_power_of_two().max(32);
        // As many as have their sums in registers.
        let wide_lines = match (dtype, head) {
            ("f32", _) => 32,
            (_, LARGEST_HEAD) => 64,
            _ => 128,
        };
        if head > LARGEST_HEAD || group > wide_lines {
            return Err(format!(
                "they take heads of up to {LARGEST_HEAD} in groups of up to {wide_lines}, not {} in groups of {group}",
                spec.head_size
            ));
        }
        if let Some(experts) = spec.experts().find(|experts| experts.count > MOST_EXPERTS) {
            return Err(format!("they take up to {MOST_EXPERTS} experts, not {}", experts.count));
        }
        if spec.recurrences().any(|it| it.key_size.max(it.value_size) > LARGEST_RECURRENT_HEAD) {
            return Err(format!("they take recurrent heads of up to {LARGEST_RECURRENT_HEAD}"));
        }
        let columns = if spec.hidden_size <= 1024 { 1024 } else { 4096 };
        let plain = |kernel| Variant { kernel, dtype, head: None, lines: None, columns: None };
        let by_head = |kernel| Variant { head: Some(head), ..plain(kernel) };
        // These see none of the model's type, so all types share one binary.
        let untyped = |kernel| Variant { dtype: "f32", ..plain(kernel) };
        let expert_tile = |lines, columns| ExpertTile {
            variant: Variant { lines: Some(lines), columns: Some(columns), ..plain("expert_product") },
            lines,
            columns,
        };
        Ok(Self {
            expand_keys: untyped("expand_keys"),
            wide_attention: Variant { lines: Some(wide_lines), ..by_head("tree_attention") },
            narrow_attention: Variant { lines: Some(NARROW_LINES), ..by_head("tree_attention") },
            merge_partials: by_head("merge_partials"),
            add_and_norm: Variant { columns: Some(columns), ..plain("add_and_norm") },
            rotate_and_store: by_head("rotate_and_store"),
            gate: plain("gate"),
            read_logits: untyped("read_logits"),
            route_rows: untyped("route_rows"),
            group_choices: untyped("group_choices"),
            wide_experts: expert_tile(64, 128),
            narrow_experts: expert_tile(NARROW_LINES, 64),
            mix_experts: plain("mix_experts"),
            convolve: plain("convolve"),
            delta_rule: untyped("delta_rule"),
            norm_and_gate: plain("norm_and_gate"),
            norm_rows: 4096 / columns,
            // An item is a program for each kv head. Narrow ones only stream keys, and many even out best.
            tiling: Tiling {
                wide_rows: wide_lines / group,
                narrow_rows: NARROW_LINES / group,
                wide_items: (2 * card.multiprocessors).div_ceil(kv_heads),
                narrow_items: (16 * card.multiprocessors).div_ceil(kv_heads),
            },
        })
    }

    /// The tile for experts that are chosen about so often each.
    pub(crate) fn expert_tile(&self, choices: usize) -> ExpertTile {
        if choices < NARROW_LINES { self.narrow_experts } else { self.wide_experts }
    }

    /// Those that the model launches.
    pub(crate) fn needed(&self, spec: &ModelSpec) -> Vec<Variant> {
        let mut needed = vec![
            self.expand_keys,
            self.wide_attention,
            self.narrow_attention,
            self.merge_partials,
            self.add_and_norm,
            self.rotate_and_store,
            self.gate,
            self.read_logits,
        ];
        if spec.experts().next().is_some() {
            needed.extend([self.route_rows, self.group_choices, self.mix_experts]);
            needed.extend([self.wide_experts.variant, self.narrow_experts.variant]);
        }
        if spec.recurrences().next().is_some() {
            needed.extend([self.convolve, self.delta_rule, self.norm_and_gate]);
        }
        needed
    }
}
