"""Which rule each of torch's operations follows. Whatever is not here drops the marks.

A name stands for the function of ``torch`` and the method or property of ``torch.Tensor``, with
their variants ``name_`` and ``name_copy``. Names in other modules start with that module's prefix.
"""

from collections.abc import Iterator
from typing import Any

import torch

from tw.batch import _formulas as f
from tw.batch import _products as p
from tw.batch._autograd import Backward, GetGrad, GetShape, Gradients, Hook, SetData, SetGrad
from tw.batch._compiling import write_through_view
from tw.batch._elementwise import Assign, Elementwise, Extreme
from tw.batch._rules import Construct, Follow, Measure, Recover, Rule, Unknown
from tw.batch._tensor import RULES

_OWNERS: dict[str, tuple[Any, ...]] = {
    "": (torch, torch.Tensor),
    "torch": (torch,),
    "Tensor": (torch.Tensor,),
    "F": (torch.nn.functional,),
    "autograd": (torch.autograd,),
    "fft": (torch.fft,),
    "linalg": (torch.linalg,),
    "special": (torch.special,),
}


def _each(pattern: str, words: str) -> str:
    return "".join(f" {pattern.format(word)} " for word in words.split())


def _pools(rank: int) -> str:
    kinds = "avg_pool max_pool lp_pool adaptive_avg_pool adaptive_max_pool max_unpool"
    names = _each(f"F.{{}}{rank}d", kinds) + f"F.max_pool{rank}d_with_indices"
    names += f" F.adaptive_max_pool{rank}d_with_indices max_pool{rank}d"
    if rank > 1:
        names += f" F.fractional_max_pool{rank}d F.fractional_max_pool{rank}d_with_indices"
    return names


_ELEMENTWISE = (
    """abs absolute acos acosh add addcdiv addcmul allclose angle arccos arccosh arcsin arcsinh
    arctan arctan2 arctanh asin asinh atan atan2 atanh binomial bitwise_and bitwise_left_shift
    bitwise_not bitwise_or bitwise_right_shift bitwise_xor ceil celu clamp clamp_max clamp_min clip
    complex conj_physical copy_ copysign cos cosh deg2rad digamma div divide eq erf erfc erfinv exp
    exp2 expm1 fix float_power floor floor_divide fmax fmin fmod frac gcd ge greater greater_equal
    gt hardshrink heaviside hypot i0 igamma igammac isclose isfinite isinf isnan isneginf isposinf
    isreal lcm ldexp le lerp less less_equal lgamma log log10 log1p log2 logaddexp logaddexp2
    logical_and logical_not logical_or logical_xor logit lt masked_fill maximum minimum mul multiply
    mvlgamma nan_to_num ne neg negative nextafter normal not_equal polar polygamma positive pow
    rad2deg reciprocal relu remainder round rrelu rsqrt rsub selu sgn sigmoid sign signbit sin sinc
    sinh sqrt square sub subtract tan tanh threshold true_divide trunc where xlogy"""
    + _each("__{}__", "abs eq ge gt invert le lt ne neg pos")
    + _each(
        "__{0}__ __r{0}__ __i{0}__",
        "add and div floordiv lshift mod mul or pow rshift sub truediv xor",
    )
    + _each(
        "special.{}",
        """airy_ai bessel_j0 bessel_j1 bessel_y0 bessel_y1 digamma entr erf erfc erfcx erfinv exp2
        expit expm1 gammainc gammaincc gammaln hermite_polynomial_h hermite_polynomial_he i0 i0e i1
        i1e laguerre_polynomial_l legendre_polynomial_p log1p log_ndtr logit modified_bessel_i0
        modified_bessel_i1 modified_bessel_k0 modified_bessel_k1 multigammaln ndtr ndtri polygamma
        psi round scaled_modified_bessel_k0 scaled_modified_bessel_k1 sinc spherical_bessel_j0
        xlog1py xlogy zeta""",
    )
    + _each("special.chebyshev_polynomial_{0} special.shifted_chebyshev_polynomial_{0}", "t u v w")
    + _each(
        "F.{}",
        """celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu
        relu6 rrelu selu silu softplus softshrink softsign tanhshrink threshold""",
    )
)

_SAME_SHAPE = (
    """__reversed__ alpha_dropout apply_ batch_norm bernoulli bfloat16 bool bucketize byte cauchy_
    cdouble cfloat chalf channel_shuffle char clone conj constant_pad_nd contiguous cpu cuda
    data dequantize detach double dropout dsplit exponential_ fake_quantize_per_tensor_affine
    feature_alpha_dropout feature_dropout fill fill_diagonal_ fliplr flipud float frexp geometric_
    group_norm half hsplit imag index_put instance_norm int int_repr layer_norm log_normal_ long
    masked_scatter msort pin_memory poisson prelu put quantize_per_tensor random_ real resolve_conj
    resolve_neg rms_norm short to to_dense to_sparse tril triu type type_as
    uniform_ vsplit xpu zero_"""
    + _each("{}_like", "empty full ones rand randint randn zeros")
    + _each(
        "F.{}",
        """alpha_dropout batch_norm dropout dropout1d dropout2d dropout3d feature_alpha_dropout
        group_norm instance_norm layer_norm local_response_norm pad rms_norm""",
    )
)

_SAME_ALONG_DIM = """argsort chunk cummax cummin cumprod cumsum cumulative_trapezoid
    diagonal_scatter diff flip gradient index_add index_copy index_fill index_reduce log_softmax
    logcumsumexp narrow renorm roll scatter scatter_add scatter_reduce select_scatter slice_scatter
    softmax sort split_with_sizes tensor_split topk unsafe_chunk unsafe_split
    unsafe_split_with_sizes Tensor.split fft.fftshift fft.ifftshift special.log_softmax
    special.softmax""" + _each("F.{}", "glu gumbel_softmax log_softmax normalize softmax softmin")

_OF_MATRICES = """cholesky cholesky_inverse det geqrf inverse logdet matrix_exp matrix_power
    pinverse qr slogdet svd F.fold""" + _each(
    "linalg.{}",
    """cholesky cholesky_ex cond det eig eigh eigvals eigvalsh householder_product inv inv_ex
    ldl_factor ldl_factor_ex lu lu_factor lu_factor_ex matrix_exp matrix_power matrix_rank pinv qr
    slogdet svd svdvals""",
)

_QUESTIONS = """__array__ __bool__ __contains__ __dlpack__ __float__ __index__ __int__ __len__ _base
    data_ptr device dim dtype equal grad_fn is_complex is_contiguous is_floating_point is_leaf item
    layout ndim numel numpy requires_grad requires_grad_ tolist"""

_REDUCTIONS = """all amax amin aminmax any argmax argmin count_nonzero logsumexp mean median nanmean
    nanmedian nansum prod select std std_mean sum var var_mean special.logsumexp"""

_FFT = "fft ifft rfft irfft hfft ihfft"

TABLE: list[tuple[Rule, str]] = [
    (Elementwise(), _ELEMENTWISE),
    (Assign(), "__setitem__"),
    (Follow(f.same), _SAME_SHAPE),
    (Follow(f.same, "input _dim"), _SAME_ALONG_DIM),
    (Follow(f.same, "tensor _dim"), "torch.split"),
    (Follow(f.same, "_sorted_sequence input"), "searchsorted"),
    (Follow(f.same, "elements"), "isin"),
    (Follow(f.same, "_input index"), "take"),
    (Follow(f.along, "input _repeats dim"), "repeat_interleave"),
    (Rule(), _QUESTIONS),
    (Measure(), "Tensor.size stride"),
    (Recover("ambiguity_check", f.unmarked), "dim_order"),
    (GetShape(), "shape"),
    (Construct(f.unmarked), "new"),
    (Follow(f.unmarked), _each("new_{}", "empty empty_strided full ones tensor zeros")),
    (Follow(f.unmarked), "as_strided masked_select nonzero resize_ resize_as_ set_"),
    (Follow(f.unmarked, "_dim"), "unique unique_consecutive"),
    # Reductions
    (Follow(f.reduced, "input dim"), _REDUCTIONS),
    (Follow(f.reduced, "input _p dim"), "norm"),
    (Follow(f.quantiles, "input q dim keepdim"), "nanquantile quantile"),
    (Extreme(), "max min"),
    (Follow(f.reduced, "input dim=0"), "unbind"),
    (Follow(f.reduced, "input dim=-1"), "mode"),
    (Follow(f.reduced, "input _k dim=-1"), "kthvalue"),
    (Follow(f.reduced, "y _x dim=-1"), "trapezoid trapz"),
    (Follow(f.reduced, "input _ord dim"), "linalg.norm linalg.vector_norm"),
    (Follow(f.reduced, "input _ord dim=(-2,-1)"), "linalg.matrix_norm"),
    (Follow(f.reduced_pair, "input other dim=1"), "cosine_similarity F.cosine_similarity"),
    (Follow(f.reduced_pair, "input y dim=-1"), "linalg.vecdot"),
    (Follow(f.reduced_pair, "input other"), "pairwise_distance"),
    (Follow(f.transformed, "input _n dim=-1"), _each("fft.{}", _FFT)),
    (Follow(f.transformed, "input _s dim=(-2,-1)"), _each("fft.{}2", _FFT)),
    (Follow(f.transformed_many, "input s dim"), _each("fft.{}n", _FFT)),
    # Shapes
    (Follow(f.permuted, "input *dims"), "permute"),
    (Follow(f.reversed_dims), "H T t"),
    (Follow(f.swapped, "input", -2, -1), "adjoint mH mT"),
    (Follow(f.swapped, "input dim0 dim1"), "swapdims transpose"),
    (Follow(f.swapped, "input axis0 axis1"), "swapaxes"),
    (Follow(f.rotated, "input k=1 dims=(0,1)"), "rot90"),
    (Follow(f.moved, "input source destination"), "moveaxis movedim"),
    (Follow(f.unsqueezed, "input dim"), "unsqueeze"),
    (Follow(f.squeezed, "input *dim"), "squeeze"),
    (Follow(f.flattened, "input start_dim=0 end_dim=-1"), "flatten"),
    (Follow(f.flattened, "input", 0, -1), "ravel"),
    (Follow(f.unflattened, "input dim"), "unflatten"),
    (Follow(f.reshaped), "reshape view"),
    (Follow(f.reshaped_as, "input other"), "reshape_as view_as"),
    (Follow(f.expanded), "broadcast_to expand repeat tile"),
    (Follow(f.broadcast_pair, "input other"), "expand_as"),
    (Follow(f.broadcast, "*tensors"), "broadcast_tensors"),
    *[(Follow(f.at_least, "*tensors", rank), f"atleast_{rank}d") for rank in (1, 2, 3)],
    (Follow(f.windowed, "input dimension"), "unfold"),
    (Follow(f.diagonal, "input _offset dim1=0 dim2=1"), "diagonal"),
    (Follow(f.diagonal, "input _offset dim1=-2 dim2=-1"), "linalg.diagonal"),
    (Follow(f.embedded_diagonal, "input _offset dim1=-2 dim2=-1"), "diag_embed"),
    (Follow(f.same_but_last, "input", 0), "view_as_real F.one_hot"),
    (Follow(f.same_but_last, "input", 1), "multinomial stft view_as_complex"),
    # Joining and picking
    (Follow(f.joined, "tensors _dim"), "cat concat concatenate hstack"),
    (Follow(f.stacked, "tensors dim=0"), "stack"),
    (Follow(f.joined_at_least, "tensors", 2), "row_stack vstack"),
    (Follow(f.joined_at_least, "tensors", 3), "dstack"),
    (Follow(f.joined_columns, "tensors"), "column_stack"),
    (Follow(f.grid, "*tensors indexing"), "meshgrid"),
    (Follow(f.indexed, "input index"), "__getitem__"),
    (Follow(f.selected, "input dim index"), "index_select"),
    (Follow(f.gathered_by, "input dim index"), "gather"),
    (Follow(f.gathered, "input indices dim"), "take_along_dim"),
    # Products
    (Follow(p.matmul, "input other"), "__matmul__ linalg.matmul matmul"),
    (Follow(p.matmul, "input mat2"), "bmm mm"),
    (Follow(p.matmul, "input vec"), "mv"),
    (Follow(p.reflected_matmul, "input other"), "__rmatmul__"),
    (Follow(p.added_matmul, "input mat1 mat2"), "addmm"),
    (Follow(p.added_matmul, "input mat vec"), "addmv"),
    (Follow(p.added_matmul, "input batch1 batch2"), "addbmm baddbmm"),
    (Follow(p.chained, "tensors"), "linalg.multi_dot"),
    (Recover("out", p.chained, "*matrices"), "chain_matmul"),
    (Follow(p.outer, "input vec2"), "ger outer"),
    (Follow(p.added_outer, "input vec1 vec2"), "addr"),
    (Follow(p.inner, "input other"), "inner"),
    (Follow(p.tensordot, "a b dims=2"), "tensordot"),
    (Follow(p.einsum, "equation *operands"), "einsum"),
    (Follow(p.distances, "input other"), "cdist"),
    (Follow(f.broadcast_pair, "input other _dim"), "cross linalg.cross"),
    (Follow(p.solved, "input B"), "linalg.solve linalg.solve_triangular"),
    (Follow(f.same_but_last, "input", 2), _OF_MATRICES),
    # Layers and losses
    (Follow(p.linear, "input weight"), "F.linear"),
    (Follow(f.same_but_last, "input1", 1), "bilinear"),
    (Follow(p.looked_up, "input weight"), "F.embedding"),
    (Follow(f.same_but_last, "input", 1), "F.embedding_bag F.linear_cross_entropy"),
    (Follow(p.convolved, "input weight"), _each("conv{0}d conv_transpose{0}d", "1 2 3")),
    *[(Follow(f.same_but_last, "input", rank), _pools(rank)) for rank in (1, 2, 3)],
    (Follow(f.same_but_last, "input", 3), "F.unfold pixel_shuffle pixel_unshuffle"),
    (Follow(f.same_first, "input", 2), "F.grid_sample F.interpolate"),
    (Follow(f.same_first, "theta", 1), "F.affine_grid"),
    (Follow(p.attended, "query key value"), "F.scaled_dot_product_attention"),
    (Follow(p.multi_head, "query key"), "F.multi_head_attention_forward"),
    (
        Follow(p.recurrent, "input _hx _params _biases _layers _dropout _train _both batch_first"),
        "gru lstm rnn_relu rnn_tanh",
    ),
    (Follow(f.same_but_last, "input", 1), _each("{}_cell", "gru lstm rnn_relu rnn_tanh")),
    (Follow(p.class_loss, "input target"), "F.cross_entropy F.nll_loss"),
    (
        Follow(f.broadcast_pair, "input target"),
        "F.binary_cross_entropy F.binary_cross_entropy_with_logits F.kl_div"
        + _each(
            "F.{}_loss",
            "gaussian_nll hinge_embedding huber mse poisson_nll smooth_l1 soft_margin",
        ),
    ),
    (Recover("weight", f.broadcast_pair, "input target"), "F.l1_loss"),
    (Follow(p.sequence_loss, "log_probs"), "F.ctc_loss"),
    (Follow(f.broadcast_pair, "input1 input2"), "F.margin_ranking_loss"),
    (
        Follow(f.same_but_last, "input", 1),
        _each(
            "F.{}_loss",
            """cosine_embedding multi_margin multilabel_margin multilabel_soft_margin triplet_margin
            triplet_margin_with_distance""",
        ),
    ),
    # Autograd
    (Backward(), "autograd.backward backward"),
    (Gradients(), "autograd.grad"),
    (Hook(), "register_hook"),
    (GetGrad(), "grad _grad"),
]

_SETTERS = {"data": SetData(), "grad": SetGrad(), "_grad": SetGrad()}


def variants(name: str) -> Iterator[tuple[Any, str]]:
    """Each owner and attribute that a name in the table stands for."""
    prefix, _, base = name.rpartition(".")
    for owner in _OWNERS[prefix]:
        for variant in (base, f"{base}_", f"{base}_copy"):
            found = getattr(owner, variant, None)
            # torch.float is a dtype and torch.cuda a module, while their namesakes are methods.
            is_function = callable(found) and not isinstance(found, type)
            if is_function or (owner is torch.Tensor and found is not None):
                yield owner, variant


def _is_in_place(name: str) -> bool:
    if name.endswith("__"):
        return name.startswith("__i") and hasattr(torch.Tensor, f"__r{name[3:]}")
    return name.endswith("_")


def _writes_values(name: str) -> bool:
    return name == "__setitem__" or (_is_in_place(name) and name not in ("resize_as_", "set_"))


# The functions and methods that are to take "batch" and "channel", by owner and name.
TAKING_DIMS: dict[tuple[Any, str], Any] = {}


def _register() -> None:
    RULES.default = Unknown().apply
    for name, setter in _SETTERS.items():
        RULES[getattr(torch.Tensor, name).__set__] = setter.apply
    for rule, names in TABLE:
        for name in names.split():
            for owner, variant in variants(name):
                found = getattr(owner, variant)
                apply = rule.apply_in_place if _is_in_place(variant) else rule.apply
                RULES[found if callable(found) else found.__get__] = apply
                if _writes_values(variant):
                    write_through_view(found)
                if rule.takes_dims:
                    TAKING_DIMS[owner, variant] = found


_register()
