//! Linear layers and norms.

use branchwise_lm::Token;
use tch::{Kind, Tensor};

use super::{Placement, Result};
use crate::families::Gate;
use crate::gpu::Gpu;
use crate::kernel::{Arithmetic, Ending, Isa, PackedMatrix, rms_norm};

pub(crate) struct Linear {
    matrix: Matrix,
    bias: Option<Tensor>,
    pub(crate) outputs: i64,
    pub(super) parameters: u64,
    pub(crate) bytes: u64,
}

enum Matrix {
    Packed(PackedMatrix),
    /// Its outputs are what its gates let through.
    Gated(PackedMatrix, Gate),
    /// `[inputs, outputs]`
    Torch(Tensor),
}

impl Linear {
    /// `weight` is `[outputs, inputs]`, in its stored type.
    pub(crate) fn new(weight: &Tensor, bias: Option<Tensor>, placement: Placement) -> Result<Self> {
        let parameters = weight.numel() as u64;
        let (bytes, matrix) = match placement.arithmetic() {
            Some(arithmetic) => {
                let packed = PackedMatrix::new(&rounded(weight, placement)?, arithmetic)?;
                (packed.bytes(), Matrix::Packed(packed))
            }
            None => (
                parameters * placement.kind.elt_size_in_bytes() as u64,
                Matrix::Torch(weight.f_to_kind(placement.kind)?.f_transpose(0, 1)?),
            ),
        };
        let bias = bias.map(|bias| bias.f_to_kind(placement.kind)).transpose()?;
        Ok(Self { matrix, bias, outputs: weight.size2()?.0, parameters, bytes })
    }

    /// The first half of a gated MLP without biases, as one of our CPU kernels.
    pub(super) fn gated(
        gate: Gate,
        [gates, ups]: [&Tensor; 2],
        arithmetic: Arithmetic,
        placement: Placement,
    ) -> Result<Self> {
        let packed = PackedMatrix::of_parts(&[&rounded(gates, placement)?, &rounded(ups, placement)?], arithmetic)?;
        let parameters = 2 * gates.numel() as u64;
        Ok(Self {
            bytes: packed.bytes(),
            matrix: Matrix::Gated(packed, gate),
            bias: None,
            outputs: gates.size2()?.0,
            parameters,
        })
    }

    pub(super) fn is_gated(&self) -> bool {
        matches!(self.matrix, Matrix::Gated(..))
    }

    /// The weight, `[outputs, inputs]`, unless it is packed.
    pub(super) fn table(&self) -> Result<Tensor> {
        match &self.matrix {
            Matrix::Torch(matrix) => matrix.f_transpose(0, 1),
            _ => Err(tch::TchError::Shape("a packed matrix is no table".into())),
        }
    }

    /// The weights of these outputs, if it is packed.
    pub(super) fn packed_rows(&self, outputs: &[Token]) -> Option<Result<Tensor>> {
        if let Matrix::Packed(matrix) = &self.matrix { Some(matrix.rows(outputs)) } else { None }
    }

    /// For a matrix placed `with_f32_products`, the output may be in f32 whatever the input is.
    pub(crate) fn store(&self, input: &Tensor, output: &mut Tensor) -> Result<()> {
        self.apply(input, None, output, false)
    }

    /// [`store`](Self::store), for the input's normalised rows if there is a norm.
    pub(super) fn store_after(&self, norm: Option<&Norm>, input: &Tensor, output: &mut Tensor) -> Result<()> {
        match (norm, &self.matrix) {
            (Some(norm), Matrix::Torch(_)) => self.store(&norm.apply(input)?, output),
            _ => self.apply(input, norm.map(|norm| (&norm.gain, norm.epsilon as f32)), output, false),
        }
    }

    /// [`store`](Self::store), as a part of a step that may be on the GPU's kernels, where its launches are counted.
    pub(super) fn store_on(&self, gpu: Option<&Gpu>, input: &Tensor, output: &Tensor) -> Result<()> {
        if let (Some(gpu), Matrix::Torch(matrix)) = (gpu, &self.matrix) {
            let adds_bias = self.bias.is_some() && !adds_bias_within(matrix, output);
            // Away from a card, `with_f32_products` needs a conversion that is no launch of the GPU's step.
            let converts = input.kind() != matrix.kind() && input.device().is_cuda();
            gpu.count(u64::from(adds_bias) + u64::from(converts));
        }
        Gpu::call_on(gpu, || self.store(input, &mut output.shallow_clone()))
    }

    /// The product as a new tensor.
    pub(super) fn of(&self, input: &Tensor) -> Result<Tensor> {
        let mut output = Tensor::f_empty([input.size2()?.0, self.outputs], (input.f_kind()?, input.device()))?;
        self.store(input, &mut output).map(|()| output)
    }

    pub(crate) fn add(&self, input: &Tensor, output: &mut Tensor) -> Result<()> {
        self.apply(input, None, output, true)
    }

    fn apply(&self, input: &Tensor, norm: Option<(&Tensor, f32)>, output: &mut Tensor, accumulate: bool) -> Result<()> {
        match &self.matrix {
            Matrix::Packed(matrix) => {
                matrix.multiply(input, norm, output, if accumulate { Ending::Add } else { Ending::Store })?
            }
            Matrix::Gated(matrix, gate) => matrix.multiply(input, norm, output, Ending::Gate(*gate))?,
            Matrix::Torch(matrix) if accumulate => drop(output.f_addmm_(input, matrix)?),
            Matrix::Torch(matrix) => {
                let input = input.f_to_kind(matrix.f_kind()?)?;
                match &self.bias {
                    Some(bias) if adds_bias_within(matrix, output) => {
                        return bias.f_addmm_out(output, &input, matrix).map(drop);
                    }
                    _ if output.kind() == matrix.kind() => drop(input.f_mm_out(output, matrix)?),
                    _ => drop(input.f_mm_dtype_out(output, matrix, Kind::Float)?),
                }
            }
        }
        if let Some(bias) = &self.bias {
            let _ = output.f_add_(bias)?;
        }
        Ok(())
    }
}

/// A weight that is to be packed. In bf16 it is rounded even where the processor then computes in f32.
fn rounded(weight: &Tensor, placement: Placement) -> Result<Tensor> {
    let is_rounded = placement.dtype == Kind::BFloat16 && placement.int8.is_none();
    weight.f_to_kind(if is_rounded { Kind::BFloat16 } else { weight.f_kind()? })
}

/// cuBLAS can add the bias within a product. In f32 it would then take up TF32 if the process allows that.
fn adds_bias_within(matrix: &Tensor, output: &Tensor) -> bool {
    output.kind() != Kind::Float && output.kind() == matrix.kind()
}

/// RMS normalisation over the last dimension.
pub(super) struct Norm {
    /// The GPU's kernels add the offset to this themselves, in f32.
    pub(super) weight: Tensor,
    pub(super) offset: f64,
    pub(super) epsilon: f64,
    gain: Tensor,
    pub(super) isa: Option<Isa>,
}

impl Norm {
    pub(super) fn new(weight: &Tensor, offset: f64, epsilon: f64, placement: Placement) -> Result<Self> {
        let gain = weight.f_to_kind(Kind::Float)?.f_add_scalar(offset)?.f_to_kind(placement.kind)?;
        Ok(Self {
            weight: weight.f_to_kind(placement.kind)?.f_contiguous()?,
            offset,
            epsilon,
            gain: gain.f_contiguous()?,
            isa: placement.isa,
        })
    }

    pub(super) fn apply(&self, input: &Tensor) -> Result<Tensor> {
        match self.isa {
            Some(isa) => rms_norm(isa, &input.f_contiguous()?, &self.gain, self.epsilon as f32),
            None => input.f_rms_norm(self.gain.size(), Some(&self.gain), self.epsilon),
        }
    }
}
