//! The step that multiplies bytes and finishes the sums: one primitive of oneDNN's, or one of our kernels.

use super::ending::{Batches, Finishing, KernelTeam};
use super::operand::ScaleTensors;
use crate::kernel::layers::int8::{
    BatchAxis, ChannelTable, Constant, Depthwise3x3, GroupLayout, NarrowGroups, PanelPacking,
    Products, QUAD, Windows,
};
use crate::ops::layers::convolution::geometry;
use crate::ops::layers::fusion::RESIDUAL;
use crate::plan::{Descs, Form, Job, Shaped, Whole, is_modest};
use crate::primitive::Role::{Bias, Dst, DstScale, DstZeroPoint, Src, Weights, WeightsScale};
use crate::primitive::{
    Attributes, Binary, Eltwise, Granularity, MemoryLayout, Operation, PostOp, Window, WindowAxis,
};
use crate::runtime::cpu::Vnni;
use crate::{Backend, Block, DataType, Error, Result};

const BY_ROW: Option<usize> = Some(0);

/// So many products of bytes take the time in which an element is copied.
const PRODUCTS_PER_ELEMENT: usize = 16;
/// The same for narrow groups, where each lane of a vector has factors of its own.
const LANE_PRODUCTS_PER_ELEMENT: usize = 8;

/// The checked factors of a product whose y is wanted.
pub(super) struct ByteFactors {
    pub(super) x: Shaped,
    pub(super) w: Shaped,
    pub(super) x_has_zero_point: bool,
    pub(super) weights_zero_points: Option<ScaleTensors>,
    pub(super) y_has_zero_point: bool,
    pub(super) is_packed: bool,
}

/// A layer as [`Products`] sees it.
struct Batched {
    /// It is row-major, with its channels last.
    x: Shaped,
    /// It has the dims `[matrices, columns, channels, taps]`.
    w: Shaped,
    axes: Vec<WindowAxis>,
    batch: Vec<BatchAxis>,
    batches: Batches,
}

impl ByteFactors {
    pub(super) fn convolve(
        &self,
        whole: &mut Whole<'_, '_>,
        finishing: &Finishing,
        window: Window,
        groups: usize,
    ) -> Result<()> {
        let (axes, _) = geometry(window, groups, "x", &self.x.dims, &self.w.dims)?;
        let Some(x) = self.unless_empty(whole, finishing)? else { return Ok(()) };
        let (last, dims) = (self.w.rank() - 1, &self.w.dims);
        let x = whole.row_major_input(&x.with_rank(last + 1).moved(1, last))?;
        let (outputs, channels, taps) = (dims[0] / groups, dims[1], dims[2..].iter().product());
        let grouped = [&[groups, outputs], &dims[1..]].concat();
        let w = whole.input(&self.w, &grouped[usize::from(groups == 1)..])?;

        let describe = |descs: &Descs| {
            let (x, w) = (&descs[Src(0)], &descs[Weights]);
            Operation::convolution_forward(x, w, descs.get(Bias), &descs[Dst], Window::of(&axes))
                .attributes(self.attributes(finishing, descs))
        };
        let job = Job::new(&describe)
            .read(Src(0), &x.moved(last, 1), Form::ChannelsLast, BY_ROW)
            .read(Weights, &w, if self.is_packed { Form::Packed } else { Form::Chosen }, None)
            .read(Bias, &finishing.table(ChannelTable::Offset), Form::Precise, None);
        let job = self.finished(job, finishing, Form::ChannelsLast, |y| y.moved(last, 1));
        let job = job.multiplying(&[finishing.y.len(), channels, taps]);
        let work =
            finishing.y.len().saturating_mul((channels * taps).div_ceil(LANE_PRODUCTS_PER_ELEMENT));
        let narrow = GroupLayout::new(
            &axes,
            x.dims[0],
            groups,
            [channels, outputs],
            whole.threads_for(work),
        );
        let prefers_ours = narrow.is_some()
            && channels * outputs > 1
            && whole.prefers_kernels(
                "oneDNN takes one narrow group at a time, which leaves most of each vector idle",
            );
        if !prefers_ours && self.runs_on_onednn(whole, finishing, job)? {
            return Ok(());
        }
        if let Some(layout) = narrow {
            let w = whole.input(&w, &[groups * outputs, channels, taps])?;
            return self.on_narrow_groups(whole, finishing, layout, &axes, [&x, &w]);
        }
        let w = whole.input(&w, &[groups, outputs, channels, taps])?;
        let batch = vec![BatchAxis { len: groups, x_stride: channels, weights_stride: 1 }];
        self.on_kernels(
            whole,
            finishing,
            Batched { x, w, axes, batch, batches: Batches::Groups(groups) },
        )
    }

    /// Multiplies x of dims `[…, M, K]` or `[K]` by w of dims `[…, K, N]`.
    pub(super) fn multiply(&self, whole: &mut Whole<'_, '_>, finishing: &Finishing) -> Result<()> {
        let Some(x) = self.unless_empty(whole, finishing)? else { return Ok(()) };
        let rank = x.rank().max(self.w.rank());
        let (x, w) = (whole.row_major_input(&x.with_rank(rank))?, self.w.with_rank(rank));
        let (terms, columns) = (w.dims[rank - 2], w.dims[rank - 1]);
        let matrices = whole.input(&w, &[w.len() / terms / columns, terms, columns])?;
        // If all matrices of x share their weights, their rows form a single matrix.
        let batch = if matrices.dims[0] == 1 { Vec::new() } else { batch_axes(&x.dims, &w.dims) };

        let describe = |descs: &Descs| {
            Operation::matmul(&descs[Src(0)], &descs[Weights], descs.get(Bias), &descs[Dst])
                .attributes(self.attributes(finishing, descs))
        };
        let as_rows =
            |dense: &Shaped, len| dense.reshaped(&[dense.len() / len, len]).expect("it is dense");
        if batch.is_empty() {
            let form = if self.is_packed { Form::Panels } else { Form::Strided };
            let job = Job::new(&describe)
                .read(Src(0), &as_rows(&x, terms), Form::RowMajor, BY_ROW)
                .read(Weights, &whole.input(&matrices, &[terms, columns])?, form, None)
                .read(
                    Bias,
                    &finishing.table(ChannelTable::Offset).with_rank(2),
                    Form::Precise,
                    None,
                );
            let job = self.finished(job, finishing, Form::RowMajor, |y| as_rows(y, columns));
            if self.runs_on_onednn(
                whole,
                finishing,
                job.multiplying(&[finishing.y.len(), terms]),
            )? {
                return Ok(());
            }
        }
        let batches = Batches::Matrices(batch.iter().map(|axis| axis.len).product());
        let w = matrices.transposed().with_new_axis(3);
        self.on_kernels(whole, finishing, Batched { x, w, axes: Vec::new(), batch, batches })
    }

    /// Returns x, or if it is empty, finishes sums of nothing.
    fn unless_empty(
        &self,
        whole: &mut Whole<'_, '_>,
        finishing: &Finishing,
    ) -> Result<Option<&Shaped>> {
        if self.x.len() > 0 {
            return Ok(Some(&self.x));
        }
        let (x, w) = (Shaped::skipped(&[1]), Shaped::skipped(&[1, 1, 0, 1]));
        let batched =
            Batched { x, w, axes: Vec::new(), batch: Vec::new(), batches: Batches::Matrices(1) };
        self.on_kernels(whole, finishing, batched).map(|()| None)
    }

    /// Adds y to a job, with the tensors of its attributes.
    fn finished<'d>(
        &self,
        job: Job<'d>,
        finishing: &Finishing,
        form: Form,
        view: impl Fn(&Shaped) -> Shaped,
    ) -> Job<'d> {
        let residual = finishing.residual.as_ref().map(&view);
        let divisor = residual.as_ref().map(|_| finishing.constant(Constant::Divisor));
        let is_shifted = self.y_has_zero_point && !finishing.finish.y_type.is_float();
        job.read(WeightsScale, &finishing.table(ChannelTable::Multiplier), Form::Precise, None)
            .read(RESIDUAL, &residual, form, BY_ROW)
            .read(DstScale, &divisor, Form::Precise, None)
            .read(DstZeroPoint, is_shifted.then_some(&finishing.zero_point), Form::RowMajor, None)
            .write(Dst, &view(&finishing.y), form, BY_ROW)
    }

    fn attributes(&self, finishing: &Finishing, descs: &Descs) -> Attributes {
        let mut attributes = Attributes::default().weights_scale(Granularity::PerChannel);
        if let Some(residual) = descs.get(RESIDUAL) {
            attributes =
                attributes.post_op(PostOp::Binary(Binary::Add, residual.clone())).dst_scale();
        }
        let saturates_at_zero = finishing.finish.y_type == DataType::U8 && !self.y_has_zero_point;
        if finishing.finish.has_relu && !saturates_at_zero {
            attributes = attributes.post_op(PostOp::Eltwise(Eltwise::Relu { slope: 0.0 }));
        }
        if descs.get(DstZeroPoint).is_some() { attributes.dst_zero_point() } else { attributes }
    }

    /// Adds the job if oneDNN has exact, tuned code for it. For other factors it would keep sums with the weights, which
    /// packed weights have no room for, and its relu would lose a residual's NaN.
    fn runs_on_onednn(
        &self,
        whole: &mut Whole<'_, '_>,
        finishing: &Finishing,
        job: Job<'_>,
    ) -> Result<bool> {
        let suits = [self.x.data_type(), self.w.data_type()] == [DataType::U8, DataType::I8]
            && !(self.x_has_zero_point || self.weights_zero_points.is_some())
            && finishing.finish.residual_type != Some(DataType::F32)
            && Vnni::current() != Vnni::None
            && whole.backend() != Backend::Native;
        match suits && whole.is_tuned(&job) == Some(true) {
            true => whole.run(job).map(|()| true),
            false => expect_kernels(whole).map(|()| false),
        }
    }

    /// The weights have the dims `[outputs, channels, taps]`.
    fn on_narrow_groups(
        &self,
        whole: &mut Whole<'_, '_>,
        finishing: &Finishing,
        layout: GroupLayout,
        axes: &[WindowAxis],
        [x, w]: [&Shaped; 2],
    ) -> Result<()> {
        const OUTPUTS_LAST: [usize; 3] = [2, 1, 0];
        let weights = if self.is_packed {
            let packed = MemoryLayout::packed(&w.dims, &OUTPUTS_LAST, Vec::new())?;
            whole.packed_in(w, &packed, DataType::U8, &[w.len()])?
        } else {
            let dense = whole.row_major_input(&w.permuted(&OUTPUTS_LAST))?;
            dense.reshaped(&[w.len()]).expect("it is dense")
        };
        let (x_type, weights_type, finish) =
            (self.x.data_type(), self.w.data_type(), finishing.finish);
        let (threads, batches, channels) =
            (layout.threads(), Batches::Matrices(1), x.dims[x.rank() - 1]);
        let sliding = <[_; 2]>::try_from(axes).ok().filter(|_| w.dims[..2] == [channels, 1]);
        let sliding =
            sliding.map(|axes| Depthwise3x3 { axes, channels, x_type, weights_type, finish });
        if let Some(kernel) = sliding.filter(Depthwise3x3::is_possible) {
            let team = KernelTeam { threads, scratch_size: kernel.scratch_size() };
            return finishing.run(whole, kernel, team, batches, [x, &weights]);
        }
        let team = KernelTeam { threads, scratch_size: layout.scratch_size() };
        let kernel = NarrowGroups { layout, x_type, weights_type, finish };
        finishing.run(whole, kernel, team, batches, [x, &weights])
    }

    fn on_kernels(
        &self,
        whole: &mut Whole<'_, '_>,
        finishing: &Finishing,
        batched: Batched,
    ) -> Result<()> {
        expect_kernels(whole)?;
        let Batched { x, w, axes, batch, batches } = batched;
        let (y, dims @ [_, columns]) = (&finishing.y, finishing.dims_of_each(batches));
        let terms = w.dims[2] * w.dims[3];
        let widths = Products::WIDTHS.into_iter();
        let width =
            (widths.clone().find(|&width| is_modest(columns.next_multiple_of(width), columns)))
                .or(widths.min_by_key(|&width| columns.next_multiple_of(width)))
                .expect("there are widths");
        let panels = if terms > 0 { self.panels(whole, &w, width)? } else { w.clone() };
        // Few rows are bound by reading the weights.
        let work =
            (y.len().saturating_mul(terms) / PRODUCTS_PER_ELEMENT).max(y.len()).max(w.len() / QUAD);
        let threads = whole.threads_for(work);
        let kernel = Products {
            windows: Windows::new(&axes, x.dims[x.rank() - 1]),
            channels: w.dims[2],
            batch,
            dims,
            width,
            x_type: self.x.data_type(),
            weights_type: self.w.data_type(),
            has_weights_zero_points: self.weights_zero_points.is_some(),
            finish: finishing.finish,
            threads,
        };
        let team = KernelTeam { threads, scratch_size: kernel.scratch_size() };
        finishing.run(whole, kernel, team, batches, [&x, &panels])
    }

    /// Lays out the weights as [`PanelPacking`] does, with the channels of each tap side by side.
    fn panels(&self, whole: &mut Whole<'_, '_>, w: &Shaped, width: usize) -> Result<Shaped> {
        let &[matrices, columns, channels, taps] = &w.dims[..] else {
            unreachable!("they have four dims")
        };
        let dims =
            [matrices, columns.div_ceil(width), (channels * taps).div_ceil(QUAD), width * QUAD];
        let has_whole_quads = taps == 1 || channels.is_multiple_of(QUAD);
        let is_signed = w.data_type() == DataType::I8;
        if self.is_packed
            && is_signed
            && has_whole_quads
            && is_modest(dims.iter().product(), w.len())
        {
            let blocks = vec![Block::new(1, width), Block::new(2, QUAD)];
            let layout = MemoryLayout::packed(&w.dims, &[0, 1, 3, 2], blocks)?;
            return whole.packed_in(w, &layout, DataType::U8, &dims);
        }
        let rows = whole.input(&w.transposed(), &[matrices, columns, taps * channels])?;
        let has_terms_first = rows.stride(1) == 1 && rows.stride(2) != 1;
        let from = if has_terms_first { rows.transposed() } else { rows };
        let (panels, threads) =
            (whole.typed_scratch(DataType::U8, &dims)?, whole.threads_for(w.len() / 2));
        whole.count_copy(w, &panels);
        whole.undivided(
            PanelPacking { has_terms_first, is_unsigned: !is_signed },
            threads,
            0,
            &panels,
            &[&from],
        )?;
        Ok(panels)
    }
}

fn expect_kernels(whole: &mut Whole<'_, '_>) -> Result<()> {
    let reason = match Vnni::current() {
        Vnni::None => "without VNNI, oneDNN's products of bytes saturate",
        _ => "oneDNN is trusted only with u8 by i8 without zero points, in the usual shapes",
    };
    match whole.prefers_kernels(reason) {
        true => Ok(()),
        false => Err(Error::unsupported(
            format_args!("this product on oneDNN ({reason})"),
            "use `Backend::Auto`",
        )),
    }
}

/// The leading axes of two dense factors of one rank, which broadcast.
fn batch_axes(x: &[usize], w: &[usize]) -> Vec<BatchAxis> {
    let leading = x.len() - 2;
    let stride = |dims: &[usize], axis: usize| {
        if dims[axis] > 1 { dims[axis + 1..].iter().product() } else { 0 }
    };
    let axis = |axis: usize| BatchAxis {
        len: x[axis].max(w[axis]),
        x_stride: stride(x, axis),
        weights_stride: stride(&w[..leading], axis),
    };
    (0..leading).map(axis).collect()
}
