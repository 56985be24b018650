//! What can be proved of the compiled kernels without a card.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use tch::{Device, Kind};

use super::binary::{Binary, compile};
use super::{Argument, Gpu, Launch, Variant, Variants};
use crate::check::{Trial, branching_steps, small};
use crate::device::{Card, dtype_label};
use crate::families::ModelSpec;
use crate::model::{Kernels, Placement};
use crate::settings::EngineSettings;

const A100: Card = Card { architecture: 80, multiprocessors: 108, shared_bytes: 166_912 };

/// Models that together need every variant.
fn models() -> Vec<(ModelSpec, Kind)> {
    let sizes = [("qwen3-8b", 16, 64), ("gpt-oss-20b", 64, 1040), ("olmo-3-7b", 80, 64), ("qwen3.5-9b", 256, 64)];
    let specs = sizes.map(|(preset, head_size, hidden_size)| {
        let mut shape = EngineSettings::new(preset).resolve().unwrap().1.unwrap();
        shape["head_dim"] = head_size.into();
        ModelSpec { heads: 4, kv_heads: 2, hidden_size, ..small(&ModelSpec::parse(&shape, None).unwrap()) }
    });
    let kinds = [Kind::Float, Kind::BFloat16, Kind::Half];
    specs.iter().flat_map(|spec| kinds.map(|kind| (spec.clone(), kind))).collect()
}

fn variants(spec: &ModelSpec, kind: Kind, card: Card) -> Variants {
    Variants::new(spec, dtype_label(kind), card).unwrap()
}

fn every_variant_is_sound_and_fits_its_launches(card: Card) {
    let all: BTreeSet<Variant> =
        models().iter().flat_map(|(spec, kind)| variants(spec, *kind, card).needed(spec)).collect();
    let binaries: Rc<BTreeMap<Variant, Binary>> = Rc::new(compile(&Vec::from_iter(all.clone()), card, true).unwrap());
    for (variant, Binary { shared_bytes, findings, .. }) in binaries.iter() {
        assert!(*shared_bytes as usize <= card.shared_bytes, "{variant:?} takes {shared_bytes} bytes");
        assert_eq!(findings["spilled_bytes"], 0, "{variant:?}");
        assert_eq!(findings["narrow_loads"], 0, "{variant:?}");
        if ["tree_attention", "expert_product"].contains(&variant.kernel) && variant.dtype != "f32" {
            assert_eq!(findings["matrix_units"], true, "{variant:?}");
        }
    }

    let launched = Rc::new(RefCell::new(BTreeSet::new()));
    for (spec, kind) in models() {
        let (binaries, launched) = (binaries.clone(), launched.clone());
        let fit = move |launch: &Launch| {
            launched.borrow_mut().insert(launch.variant);
            binaries[&launch.variant].words(launch).map(drop)
        };
        let gpu = Gpu::new(variants(&spec, kind, card), Some(Rc::new(fit)));
        let placement = Placement::on_libtorch(Device::Cpu, kind);
        Trial { placement, kernels: Kernels::Gpu(Box::new(gpu)) }.logits(&spec, &branching_steps(), true).unwrap();
    }
    assert_eq!(*launched.borrow(), all);
}

#[test]
fn on_sm_80() {
    every_variant_is_sound_and_fits_its_launches(A100);
}

#[test]
fn on_sm_90() {
    every_variant_is_sound_and_fits_its_launches(Card::H100);
}

#[test]
fn arguments_that_the_binary_would_misread_are_refused() {
    let (spec, kind) = models().remove(0);
    let variant = variants(&spec, kind, Card::H100).expand_keys;
    let binary = compile(&[variant], Card::H100, false).unwrap().remove(&variant).unwrap();
    let words = |arguments: &[_]| binary.words(&Launch { variant, programs: 1, arguments });
    let ints = |address| Argument::Buffer { address, bytes: 64, pointer_type: "*i32" };
    let right = [("runs", ints(1 << 40)), ("keys", ints(32)), ("key_count", Argument::Int(16))];
    assert_eq!(words(&right), Ok(vec![1 << 40, 32, 16, 0, 0]));

    assert!(words(&right[..2]).is_err());
    assert!(words(&[right[1], right[0], right[2]]).is_err());
    assert!(words(&[right[0], ("keys", ints(36)), right[2]]).is_err());
    assert!(words(&[right[0], right[1], ("key_count", Argument::Float(16.0))]).is_err());
}
