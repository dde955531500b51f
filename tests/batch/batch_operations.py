"""The sweep's operations, as expressions that are evaluated on plain and on marked tensors.

An operand is named for its dimensions. B is the batch and C the channel, and any other letter is
unmarked: `BCHW` is a batch of images. `x` is short for that, and a bare letter is the size.
"""

UNARY = """abs acos asin asinh atan atanh ceil clone conj contiguous cos cosh deg2rad detach digamma
double erf erfc erfinv exp exp2 expm1 float floor frac i0 isfinite isinf isnan lgamma log log10
log1p log2 logical_not logit long nan_to_num neg positive rad2deg reciprocal relu round rsqrt sgn
sigmoid sign signbit sin sinc sinh sqrt square tan tanh tril triu trunc"""
BINARY = """add atan2 copysign div eq float_power fmax fmin fmod ge gt hypot isclose le logaddexp
logaddexp2 logical_and logical_or logical_xor lt max maximum min minimum mul ne pow remainder sub
true_divide xlogy"""
ACTIVATIONS = """celu dropout elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu
logsigmoid mish relu relu6 selu silu softplus softshrink softsign tanhshrink"""
REDUCTIONS = """all amax amin any argmax argmin count_nonzero logsumexp max mean median min mode
nanmean nanmedian nansum prod std std_mean sum var var_mean"""
ALONG = "argsort cummax cummin cumprod cumsum log_softmax logcumsumexp softmax sort"
LOSSES = """binary_cross_entropy binary_cross_entropy_with_logits huber_loss l1_loss mse_loss
poisson_nll_loss smooth_l1_loss soft_margin_loss"""
OF_MATRICES = "det inv matrix_exp pinv qr slogdet svdvals"
LIKES = "ones_like rand_like randn_like zeros_like"

# The primes are the oracle: a mark belongs on the one dimension that has its size.
BY_SIZE = [
    *[f"x.{name}()" for name in UNARY.split()],
    *[f"torch.{name}(x, HW)" for name in BINARY.split()],
    *[f"(x * 1).{name}_(HW)" for name in ("add", "copy", "div", "mul", "pow", "sub")],
    *[f"F.{name}(x)" for name in ACTIVATIONS.split()],
    *[f"torch.{name}(x, {dim})" for name in REDUCTIONS.split() for dim in (0, -1)],
    *[f"x.{name}({dim})" for name in ALONG.split() for dim in (1, -1)],
    *[f"F.{name}(x, x.detach(), reduction='none')" for name in LOSSES.split()],
    *[f"F.{name}(x, x.detach() / 2)" for name in LOSSES.split()],
    *[f"torch.linalg.{name}(BCHH + 9 * torch.eye(H))" for name in OF_MATRICES.split()],
    *[f"torch.{name}(x)" for name in (*LIKES.split(), "sum", "mean", "max", "argmin", "norm")],
    *[f"x {op} HW, HW {op} x, 2 {op} x" for op in ("+", "-", "*", "/", "**", "<", "==")],
    *[f"x.data {op} HW.data, HW.data {op} x.data, 2 {op} x.data" for op in ("//", "%")],
    *"""
    -x, +x, abs(x), ~(x > 0.5), (x > 0.5) & (HW > 0.5), (HW > 0.5) | (x > 0.5)
    torch.where(x > 0.5, x, HW), x.where(HW > 0.5, 0), x.masked_fill(HW > 0.5, 0)
    x.clamp(min=HW), x.lerp(HW, 0.3), x.addcmul(HW, x), x.addcdiv(x, HW)
    torch.special.expit(x), torch.special.xlog1py(x, HW), torch.frexp(x), x.data, x.type_as(HW)
    torch.view_as_complex(torch.view_as_real(torch.complex(x, x))).imag
    x.sum((0, 2)), x.mean(dim=[-1, 1]), x.sum(axis=2), x.std(2, False), x.data.aminmax(dim=2)
    x.norm(2, 1), x.norm(dim=-1), torch.linalg.vector_norm(x, dim=2), torch.linalg.matrix_norm(x)
    x.kthvalue(2, 2), x.quantile(0.3, 2), x.quantile(torch.tensor([0.2, 0.7]).double(), dim=3)
    torch.trapezoid(x), torch.diff(x), torch.cumulative_trapezoid(x), x.topk(2), x.renorm(2, 0, 1)
    x.flip(0, 2), x.roll(1, 1), x.fliplr(), x.flipud(), x.rot90(1, (0, 3)), x.rot90(2)
    x.permute(3, 0, 2, 1), x.permute([1, -1, 0, 2]), torch.permute(x, dims=(2, 1, 3, 0))
    x.transpose(0, -1), x.swapaxes(1, 2), x.swapdims(0, 1), BC.T, BC.t(), x.mT, BC.H, BC.adjoint()
    x.movedim(0, 2), x.movedim((0, 1), (-1, 0)), x.moveaxis(-1, 0)
    (x * 1).transpose_(0, 2), (BC * 1).t_(), (x * 1).unsqueeze_(1), (BH[:, None] * 1).squeeze_(1)
    x.unsqueeze(0), x.unsqueeze(-4), x.unsqueeze(2).squeeze(2), x[:, :, :1].squeeze((2, 3))
    x.flatten(2), x.flatten(1), x.flatten(0, 1), x.flatten(), x.ravel(), x.flatten(1, 1)
    x.flatten(2).unflatten(2, (H, W)), x.view(B, C, -1), x.reshape(B, -1), x.reshape(B, C, W, H)
    x.view(-1), x.reshape(-1, W), x.flatten().view_as(x), x.flatten(1).reshape_as(x)
    HBW.reshape(H, B, W), HBW.reshape(-1, W), x.view(torch.int64), x.view(torch.int32)
    x.expand(2, -1, -1, -1, -1), BH.expand_as(KBH), BH.broadcast_to((K, B, H))
    x.repeat(2, 1, 1, 1, 2), x.tile(2), x.repeat_interleave(2, 3), x.repeat_interleave(2)
    torch.broadcast_tensors(HW, x), torch.atleast_2d(BH[:, 0]), torch.atleast_3d(BH, BH[:, 0])
    x.unfold(3, 2, 2), BCHH.diagonal(0, 2, 3), HHB.diagonal(), BH.diag_embed(0, 0, 2)
    x[0], x[:, 0], x[..., 0], x[None], x[:, None, :, 1:], x[..., None, :], x[0, ..., 0]
    x[:, :, [0, 1]], x[:, :, [0, 1], [1, 0]], x[:, :, np.array([[0, 1]])], x[True], x[..., False]
    x[:, [0, 0], :, [1, 0]], x[0, :, [0, 1]], HBW[[0, 1], :, [0, 1]], x[torch.tensor(0)]
    x[torch.arange(B).flip(0)], x[list(range(B))], x[torch.ones(B, dtype=torch.bool)]
    x[:, :, torch.ones(H, W, dtype=torch.bool)], x[x > 0], HW[BH.long()], BH[range(B), BH.argmax(1)]
    x.select(1, 0), x.narrow(2, 1, 2), x.index_select(2, torch.tensor([1, 0])), list(HBW)
    HW.index_select(0, BH.argmin(1) * 0), BH.gather(1, BH.argsort(1)), HW.take(BH.long())
    x.take_along_dim(x.argsort(2), 2), BH.scatter(1, BH.argsort(1), BH), x.masked_select(x > 0)
    BH.scatter_add(1, BH.argsort(1), BH), x.index_fill(2, torch.tensor([0]), 1), x.nonzero()[:, :2]
    x.index_add(2, torch.arange(H), x), x.index_copy(3, torch.arange(W), x), F.one_hot(BH.long(), 2)
    torch.cat([x, x], 2), torch.concat([BH, torch.ones(B, 2)], -1), torch.hstack([BH, BH])
    torch.stack([x, x]), torch.stack([x, x], -3), torch.dstack([BH, BH]), torch.vstack([HBW, HBW])
    torch.column_stack([BH[:, 0], BH]), torch.meshgrid(BH[:, 0], CH[:, 0], indexing="xy")
    x.split(2, 2), torch.split(x, [1, W - 1], 3), x.chunk(2, -1), x.unbind(1), x.tensor_split(2, 2)
    x @ WK, KH @ x, x @ HW[0], HW[:, 0] @ x, BH.mm(HW), BH @ CH.T, BH.mv(HW[:, 0]), BHW.bmm(BWK)
    torch.addmm(HW[0], BH, HW), torch.baddbmm(HK, BHW, BWK), torch.addbmm(HK, BHW, BWK)
    torch.outer(BH[:, 0], CH[:, 0]), torch.inner(BH, CH), torch.linalg.multi_dot([BH, HW, WK])
    torch.tensordot(x, HW), torch.tensordot(HBW, CH, ([0], [1])), torch.cdist(BH, CH)
    torch.einsum("bchw,wk->kcb", x, WK), torch.einsum("...w,wk", x, WK), torch.einsum("ji", BC)
    torch.einsum(BH, [0, 1], CH, [2, 1], [2, 0]), torch.einsum("b...h, ch -> ...cb", [BWH, CH])
    torch.linalg.solve(BCHH + 9 * torch.eye(H), x), torch.linalg.vecdot(x, HW)
    torch.fft.rfft(x).real, torch.fft.fft2(x).real, torch.fft.fftshift(x, 2)
    F.linear(x, WK.T), F.bilinear(BH, BW, KHW), F.embedding(BH.long(), HW), F.glu(x.tile(2))
    F.conv1d(BCW, CCH[..., :2]), F.conv2d(x, CCHW[..., :2, :2]), F.conv2d(x[0], CCHW[..., :2, :2])
    F.conv_transpose2d(x, CCHW[..., :2, :2]), F.conv3d(x[:, :, None], CCHW[:, :, None])
    F.max_pool2d(x, 2), F.max_pool2d(x, 2, return_indices=True), F.avg_pool1d(BCW, 2)
    F.adaptive_avg_pool2d(x, 2), F.adaptive_max_pool2d(x, 2), F.lp_pool2d(x, 2, 2), F.unfold(x, 2)
    F.interpolate(x, scale_factor=2), F.pad(x, (1, 0))
    F.grid_sample(x, BHWK[..., :2], align_corners=True)
    F.batch_norm(x, None, None, training=True), F.layer_norm(x, (H, W)), F.group_norm(x, 1)
    F.instance_norm(x), F.rms_norm(x, (W,)), F.normalize(x), F.softmin(x, 2), F.prelu(x, CH[:, 0])
    F.scaled_dot_product_attention(x, x, x), F.cosine_similarity(x, x + 1)
    F.pairwise_distance(BH, BH + 1)
    F.cross_entropy(x, x.argmax(1), reduction="none")
    F.nll_loss(BC, BC.argmax(1), reduction="none")
    F.cross_entropy(BC, BC.argmax(1)), F.triplet_margin_loss(BH, BH * 2, BH + 1, reduction="none")
    F.triplet_margin_with_distance_loss(BH, BH * 2, BH + 1, reduction="none"), x.hardshrink()
    F.linear_cross_entropy(BH, KH, BH.argmax(1) * 0, reduction="none")
    F.ctc_loss(HBW.log_softmax(2), BH[:, :1].ceil().long(), [H] * B, [1] * B, reduction="none")
    torch.searchsorted(HW[0].sort()[0], x), torch.bucketize(x, HW[0].sort()[0]), torch.isin(x, HW)
    """.strip().splitlines(),
]

# Where the batch meets itself there are two dimensions of its size, and so no mark.
BY_SIZE += [
    "BH[:, None] - BH[None], BH @ BH.T, torch.cdist(BH, BH), BH.T @ BH",
    "torch.einsum('ih,jh->ij', BH, BH), torch.outer(BH[:, 0], BH[:, 0]), BH[:, 0].diag_embed()",
]
