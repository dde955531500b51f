package tw

// #include <tw.h>
import "C"

// An Activation is applied to each element of a product.
type Activation int32

// The activations. GELU is the exact one, with erf.
const (
	NoActivation Activation = C.TW_ACTIVATION_NONE
	ReLU         Activation = C.TW_RELU
	GELU         Activation = C.TW_GELU
	GELUTanh     Activation = C.TW_GELU_TANH
	SiLU         Activation = C.TW_SILU
	Tanh         Activation = C.TW_TANH
	Sigmoid      Activation = C.TW_SIGMOID
)

// GemmOptions are the optional parts of a product. Zero is the default for each.
type GemmOptions struct {
	Bias       Operand // broadcast to the result
	Activation Activation
	Kernel     string // one of CPUKernels, or on a GPU of CUDAKernels
	MaxThreads int

	// Gather and Scatter are vectors of integers, with one index for each row of the product. With
	// either, a, b and c are matrices. If an index is out of range, the error matches ErrIndex and
	// nothing is written.
	//
	// With Gather, row i of the product is made from row Gather[i] of a. With Scatter, c has any
	// number of rows. All of c is multiplied by beta, and then row i of
	// activation(alpha * a @ b + bias) is added to row Scatter[i].
	//
	// On a GPU, an index out of range leaves its row out, and a later call reports it.
	Gather, Scatter Operand

	Stream    Stream // on a GPU, where the product is queued
	AllowTF32 bool   // a GPU may round float32 operands to 11 significant bits, for its tensor cores
}

// MatMul returns a @ b in C order. Both operands have the dtype T, except that b may be float16 or
// bfloat16 if a is float32. Shapes follow NumPy's matmul: the leading dimensions broadcast,
// and an operand of one dimension is a vector.
func MatMul[T Float](a, b Operand) (Array[T], error) {
	return create(func(f *frame, c *Array[T]) C.tw_status {
		left, right := f.view(a), f.view(b)
		*c = newResult[T](f, func(out *C.tw_result) C.tw_status { return C.tw_gemm_result(left, right, nil, out, f.err) })
		return C.tw_gemm(1, left, right, 0, f.view(c), nil, f.err)
	})
}

// Gemm computes c = activation(alpha * a @ b + beta * c + bias).
//
// a, b and c are all float64, float32, float16 or bfloat16, except that b may be 16 bits wide if a and
// c are float32. Or a and b are int8, and c is their exact product in int32; then alpha is 1, beta is 0,
// and there is no bias, activation or scatter.
//
// c may overlap the other operands, and isn't read if beta is 0. options may be nil.
//
// If all operands are tensors on one GPU, Gemm queues the product there and doesn't wait for it.
func Gemm(alpha float64, a, b Operand, beta float64, c Operand, options *GemmOptions) error {
	o := orDefaults(options)
	return call(func(f *frame) C.tw_status {
		settings := C.tw_gemm_options{
			size:        C.sizeof_tw_gemm_options,
			bias:        f.optionalView(o.Bias),
			kernel:      f.option("kernel", o.Kernel),
			activation:  C.tw_activation(o.Activation),
			max_threads: narrow(o.MaxThreads),
			gather:      f.optionalView(o.Gather),
			scatter:     f.optionalView(o.Scatter),
			stream:      C.tw_stream(o.Stream),
			flags:       flag[C.uint64_t](o.AllowTF32, C.TW_ALLOW_TF32),
		}
		return C.tw_gemm(C.double(alpha), f.view(a), f.view(b), C.double(beta), f.view(c), &settings, f.err)
	})
}

// LinearOptions are the optional parts of a layer. Zero is the default for each.
type LinearOptions struct {
	Bias       Operand // of shape (outputs)
	Activation Activation
	Kernel     string // one of CPUKernels, or on a GPU of CUDAKernels

	// Quantize is Int8 or Int4, and rounds the weight to that many bits in blocks of 32 along a row.
	// The CPU also rounds x to int8 in such blocks, and a GPU doesn't round x.
	Quantize DType

	Stream    Stream // on a GPU, where the weights are copied
	AllowTF32 bool   // as in GemmOptions
}

// A Linear computes activation(x @ weight.T + bias), from weights that it has packed once.
type Linear struct {
	ptr    *C.tw_linear
	inputs int
}

// NewLinear copies weight, of shape (outputs, inputs), and the bias. Each is float64, float32,
// float16 or bfloat16, and the weight keeps its width. The layer is on the weight's device. options
// may be nil.
//
// A quantized weight from a Checkpoint, or consecutive rows of one, keeps its codes. It is rounded
// again only if Quantize asks for fewer bits than they have, or for Int8 where they are 8-bit floats.
func NewLinear(weight Operand, options *LinearOptions) (*Linear, error) {
	o := orDefaults(options)
	return create(func(f *frame, layer **Linear) C.tw_status {
		settings := C.tw_linear_options{
			size:       C.sizeof_tw_linear_options,
			kernel:     f.option("kernel", o.Kernel),
			activation: C.tw_activation(o.Activation),
			quantize:   C.tw_dtype(o.Quantize),
			flags:      flag[C.uint32_t](o.AllowTF32, C.TW_ALLOW_TF32),
			stream:     C.tw_stream(o.Stream),
		}
		bias := f.optionalView(f.verified(o.Bias))
		var ptr *C.tw_linear
		if tensor, ok := weight.(*Tensor); ok {
			f.check(C.tw_linear_from_tensor(f.tensor(tensor), bias, &settings, &ptr, f.err))
			*layer = &Linear{ptr, tensor.Shape()[1]}
			return C.TW_OK
		}
		w := f.view(weight)
		f.check(C.tw_linear_new(w, bias, &settings, &ptr, f.err))
		*layer = &Linear{ptr, goSizes(w.shape, w.ndim)[1]}
		return C.TW_OK
	})
}

// Close frees the packed weights. The error is always nil.
func (l *Linear) Close() error {
	if l != nil {
		C.tw_linear_free(l.ptr)
		l.ptr = nil
	}
	return nil
}

func (f *frame) layer(l *Linear) *C.tw_linear {
	if l == nil || l.ptr == nil {
		f.failf(ErrClosed, "the layer is nil or closed")
	}
	return l.ptr
}

// ApplyOptions are the optional parts of applying a layer. Zero is the default for each.
type ApplyOptions struct {
	MaxThreads int

	// Gather and Scatter are as in GemmOptions, for the rows of x and of y. Scatter adds to what y holds.
	Gather, Scatter Operand

	Stream Stream // on a GPU, where the product is queued
}

// Apply writes the layer's result for x, of shape (..., inputs), to y, of shape (..., outputs). The
// two have one dtype: float64 for float64 weights, and else float32, float16 or bfloat16. options may be nil.
func (l *Linear) Apply(x, y Operand, options *ApplyOptions) error {
	o := orDefaults(options)
	return call(func(f *frame) C.tw_status {
		settings := C.tw_apply_options{
			size:        C.sizeof_tw_apply_options,
			max_threads: narrow(o.MaxThreads),
			gather:      f.optionalView(o.Gather),
			scatter:     f.optionalView(o.Scatter),
			stream:      C.tw_stream(o.Stream),
		}
		return C.tw_linear_apply(f.layer(l), f.view(x), f.view(y), &settings, f.err)
	})
}

// Forward returns the layer's result for x, which holds any number of rows, one after another.
func (l *Linear) Forward(x []float32) ([]float32, error) {
	return create(func(f *frame, data *[]float32) C.tw_status {
		layer := f.layer(l)
		if l.inputs == 0 || len(x)%l.inputs != 0 {
			f.failf(ErrShape, "%d elements are not whole rows of the layer's %d inputs", len(x), l.inputs)
		}
		rows := f.view(ArrayOf(x, len(x)/l.inputs, l.inputs))
		y := newResult[float32](f, func(out *C.tw_result) C.tw_status { return C.tw_linear_result(layer, rows, nil, out, f.err) })
		*data = y.Data
		return C.tw_linear_apply(layer, rows, f.view(y), nil, f.err)
	})
}
