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

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatalf("usage: %s model.pt held_out.pt", os.Args[0])
	}
	if err := run(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func run(modelPath, dataPath string) error {
	model, err := tw.Open(modelPath)
	if err != nil {
		return err
	}
	defer model.Close()
	if err := list(model); err != nil {
		return err
	}

	hidden, err := loadLayer(model, "hidden", tw.GELU)
	if err != nil {
		return err
	}
	defer hidden.Close()
	output, err := loadLayer(model, "output", tw.NoActivation)
	if err != nil {
		return err
	}
	defer output.Close()

	data := tw.NewParamsProvider[float32]()
	if err := data.Load(dataPath); err != nil {
		return err
	}
	images := data.Get("images")
	labels := data.Get("labels")
	if len(images) == 0 || len(labels) == 0 {
		return fmt.Errorf("%s: has no images, or no labels", dataPath)
	}

	var scores []float32
	start := time.Now()
	for i := 0; i < repeats; i++ {
		features, err := hidden.Forward(images)
		if err != nil {
			return err
		}
		scores, err = output.Forward(features)
		if err != nil {
			return err
		}
	}
	seconds := time.Since(start).Seconds() / repeats

	fmt.Printf("accuracy: %.1f%% of %d held-out images\n", 100*accuracy(scores, labels), len(labels))
	fmt.Printf("speed: %.0f images a second\n", float64(len(labels))/seconds)
	return nil
}

func list(model *tw.Checkpoint) error {
	for _, name := range model.Names() {
		tensor, err := model.Tensor(name)
		if err != nil {
			return err
		}
		fmt.Printf("%-16q %v\n", name, tensor)
		tensor.Close()
	}
	return nil
}

// loadLayer packs a layer straight from the checkpoint's tensors. Close the layer when done.
func loadLayer(model *tw.Checkpoint, name string, activation tw.Activation) (*tw.Linear, error) {
	weight, err := model.Tensor(name + ".weight")
	if err != nil {
		return nil, err
	}
	defer weight.Close()
	bias, err := model.Tensor(name + ".bias")
	if err != nil {
		return nil, err
	}
	defer bias.Close()
	return tw.NewLinear(weight, &tw.LinearOptions{Bias: bias, Activation: activation})
}

// accuracy returns the share of the rows of scores whose highest score is that of their label.
func accuracy(scores, labels []float32) float64 {
	classes := len(scores) / len(labels)
	right := 0
	for row, label := range labels {
		if argmax(scores[row*classes:][:classes]) == int(label) {
			right++
		}
	}
	return float64(right) / float64(len(labels))
}

func argmax(scores []float32) int {
	best := 0
	for i, score := range scores {
		if score > scores[best] {
			best = i
		}
	}
	return best
}
