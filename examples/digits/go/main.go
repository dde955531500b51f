// Lists a trained checkpoint, and classifies held-out digits with it.
//
//	PKG_CONFIG_PATH=$(tw config --pkgconfigdir) go run . ../model.pt ../held_out.pt
package main

import (
	"fmt"
	"log"
	"os"
	"time"

	"libtw.invalid/tw"
)

const repeats = 20

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func loadLayer(model *tw.Checkpoint, name string, activation tw.Activation) *tw.Linear {
	weight, bias := must(model.Tensor(name+".weight")), must(model.Tensor(name+".bias"))
	defer weight.Close()
	defer bias.Close()
	return must(tw.NewLinear(weight, &tw.LinearOptions{Bias: bias, Activation: activation}))
}

func argmax(scores []float32) (best int) {
	for i, score := range scores {
		if score > scores[best] {
			best = i
		}
	}
	return best
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatalf("usage: %s model.pt held_out.pt", os.Args[0])
	}
	model := must(tw.Open(os.Args[1]))
	defer model.Close()
	for _, name := range model.Names() {
		tensor := must(model.Tensor(name))
		fmt.Printf("%-16q %v\n", name, tensor)
		tensor.Close()
	}
	hidden, output := loadLayer(model, "hidden", tw.GELU), loadLayer(model, "output", tw.NoActivation)
	defer hidden.Close()
	defer output.Close()

	data := tw.NewParamsProvider[float32]()
	check(data.Load(os.Args[2]))
	images, labels := data.Get("images"), data.Get("labels")

	var scores []float32
	start := time.Now()
	for i := 0; i < repeats; i++ {
		scores = must(output.Forward(must(hidden.Forward(images))))
	}
	seconds := time.Since(start).Seconds() / repeats

	right, classes := 0, len(scores)/len(labels)
	for row, label := range labels {
		if argmax(scores[row*classes:][:classes]) == int(label) {
			right++
		}
	}
	fmt.Printf("accuracy: %.1f%% of %d held-out images\n", 100*float64(right)/float64(len(labels)), len(labels))
	fmt.Printf("speed: %.0f images a second\n", float64(len(labels))/seconds)
}
