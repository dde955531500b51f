"""Random programs for plain tensors, run on marked tensors and compared with plain torch.

A line is kept if torch accepts it at two batch sizes that no other size equals, and so at any. The
program then runs at batch sizes that do coincide with other sizes. The lines avoid the cases
that docs/batch.md lists under "Where sizes coincide".
"""

import random
import warnings

import pytest
import torch
from torch.testing import assert_close

import tw.batch as bt

pytestmark = pytest.mark.pure

CHANNELS = 5
INPUTS = {"x": ("B", 3), "y": ("B", "C"), "w": ("B",), "s": (2, "B", 3), "m": ("B", "C", 2, 3)}
# a, b and c stand for earlier values, and d and e for dimensions. B is the batch size.
LINES = """
    {a} + {b}; {a} * {b}; {b} - {a}; {a}.unsqueeze({d}) - {b}; {a}.unsqueeze({d}) * {a}
    {a} * {b}.unsqueeze({d}); torch.maximum({a}, {b}); ({a} > {b}).double(); {a}.lerp({b}, {c})
    torch.where({a} > 0.5, {b}, {c}); {a}.masked_fill({b} > 0.5, 0); {a}.clone().add_({b})
    {a}.clone().copy_({b}); assigned({a}, ..., {b}); assigned({a}, 0, {b}); {a}.clamp(max={b})
    {b}.expand_as({a}); torch.broadcast_tensors({a}, {b})[1]; F.mse_loss({a}, {b}, reduction="none")
    {a} - {a}.mean(); {a} / {b}.sum(); {a}.amax() * {b}; {a} * {b}.argmax(); {a}.sum({d})
    kept({a}, {d}); {a}.max({d})[0]; {a}.softmax({d}); {a}.sort({d})[0]
    {a}.transpose({d}, {e}); {a}.movedim({d}, {e}); {a}.unsqueeze({d}); {a}.flatten({d}, {e})
    {a}.reshape(-1, 1); {a}.reshape(B, -1); {a}.reshape({b}.shape)
    {a}.flatten().view({a}.size()); {a}.unflatten({d}, (B, -1)); {a}.unflatten({d}, (-1, 1))
    {a}.unsqueeze({d}).repeat_interleave(B, {d}); {a}.expand(B, *{a}.shape); {a}.tile(B)
    {a}[:, None].expand(-1, B, *{a}.shape[1:]); {a}.new_ones(B, 3).cumsum(0); {a}.select({d}, 0)
    {a}.new_ones({b}.shape[:1] + (B,)).cumsum(1); {a}.diag_embed()
    {a}.diagonal(); {a}[torch.arange(B).flip(0)]; {a}[..., w.long()]; {a}[w.argsort()]
    {a}[torch.arange(B).expand(B, B)]; {a}.gather({d}, {a}.argsort({d})); {a} @ {b}; {a} @ {b}.mT
    torch.einsum("i...,j...->ij", {a}, {b}); torch.cdist({a}, {b} + 1); torch.outer({a}, {b})
    torch.stack([{a}] * B, {d}); torch.stack([{a}, {b}], {d}); torch.cat([{a}] * B, {d})
    torch.kron({a}, torch.ones(1).double()); torch.eye(B) * w[:, None]
    {a} + {a}.new_ones(B, 1).cumsum(0)
    {a}.unfold({d}, B, 1); F.pad({a}, (0, B - 1)); F.linear({a}, torch.ones(2, 3).double())
    {a}.index_select({d}, w.argsort() * 0); torch.fft.fft({a}, dim={d}).real
"""
TEMPLATES = [line.strip() for line in LINES.replace("\n", ";").split(";") if line.strip()]
BROADCASTS = 16  # the first templates, which are drawn as often as all the others together


def assigned(target, index, value):
    target = target.clone()
    target[index] = value
    return target


def kept(tensor, dim):
    """Reduce with keepdim. A batch that is cut to size 1 can't be told from a batch of 1."""
    result = tensor.mean(dim, keepdim=True)
    if isinstance(tensor, bt.Tensor) and tensor.is_batch_dim(dim):
        result.batch_dimension = None
    return result


def inputs(batch, marked=False):
    names = {"torch": torch, "F": torch.nn.functional, "B": batch}
    names |= {"assigned": assigned, "kept": kept}
    generator = torch.Generator().manual_seed(batch)
    for name, dims in INPUTS.items():
        sizes = [{"B": batch, "C": CHANNELS}.get(dim, dim) for dim in dims]
        tensor = torch.rand(sizes, dtype=torch.float64, generator=generator)
        if marked:
            tensor = bt.Tensor(tensor).with_batch_dim(dims.index("B"))
            tensor.channel_dimension = dims.index("C") if "C" in dims else None
        names[name] = tensor.requires_grad_()
    return names


def random_program(seed, length=12):
    chance, runs, program = random.Random(seed), [inputs(7), inputs(11)], {}
    while len(program) < length:
        template = chance.choice(chance.choice([TEMPLATES, TEMPLATES[:BROADCASTS]]))
        known = [*INPUTS, *program, *list(program)[-3:] * 3]
        a, b, c = chance.choices(known, k=3)
        line = template.format(a=a, b=b, c=c, d=chance.randint(-2, 2), e=chance.randint(-2, 2))
        try:
            with torch.no_grad():
                values = [eval(line, names) for names in runs]
        except (RuntimeError, IndexError, ValueError):
            continue
        if values[1].numel() < 3000 and values[1].dim() < 6:
            name = f"v{len(program)}"
            program[name] = line
            for names, value in zip(runs, values, strict=True):
                names[name] = value
    return program


def compare(program, batch):
    """Return how many lines were compared before one whose meaning is open."""
    ours, torchs, done = inputs(batch, marked=True), inputs(batch), []
    for name, line in program.items():
        context = f"B = {batch}: {name} of {program}"
        try:
            torchs[name] = eval(line, torchs)
        except (RuntimeError, IndexError):  # a line that needs a large batch
            break
        try:
            ours[name] = eval(line, ours)
        except bt.ShapeError as error:
            if "all pairs" not in str(error):
                raise AssertionError(context) from error
            break
        assert ours[name].shape == torchs[name].shape, context
        assert torch.allclose(ours[name], torchs[name], equal_nan=True), context
        done.append(name)
    for names in ours, torchs:
        sum(names[name].sin().sum() for name in (*INPUTS, *done)).backward()
    for name in INPUTS:
        assert_close(ours[name].grad.plain(), torchs[name].grad, equal_nan=True)
    return len(done)


@pytest.mark.parametrize(
    "seeds", [range(60), pytest.param(range(60, 1500), marks=pytest.mark.long)], ids=str
)
def test_random_programs_get_torchs_values_and_gradients(seeds):
    batches = (1, 2, 3, CHANNELS, 7)
    with warnings.catch_warnings(action="ignore"):  # mse_loss warns of broadcasting
        programs = [random_program(seed) for seed in seeds]
        compared = sum(compare(program, batch) for program in programs for batch in batches)
    assert compared > 0.8 * len(batches) * sum(map(len, programs))
