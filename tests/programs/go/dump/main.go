// Writes what ../../dump.c writes. usage: dump FILE
package main

import (
	"encoding/binary"
	"fmt"
	"log"
	"os"

	"libtw.invalid/tw"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	checkpoint := must(tw.Open(os.Args[1]))
	for _, name := range checkpoint.Names() {
		tensor := must(checkpoint.Tensor(name))
		fmt.Print(name, " ", tensor.DType())
		for _, size := range tensor.Shape() {
			fmt.Print(" ", size)
		}
		fmt.Println()
		must(os.Stdout.Write(must(tensor.Bytes())))
		tensor.Close()
	}
	weight := must(must(checkpoint.Tensor("h.0.mlp.c_fc.weight")).Permute(1, 0))
	bias := must(checkpoint.Tensor("h.0.mlp.c_fc.bias"))
	input := must(must(checkpoint.Tensor("wpe.weight")).Slice(0, 0, 8, 1))
	layer := must(tw.NewLinear(weight, &tw.LinearOptions{Bias: bias, Activation: tw.GELUTanh}))
	output := must(layer.Forward(must(tw.Values[float32](input))))
	must(0, binary.Write(os.Stdout, binary.LittleEndian, output))
}
