// The provider scenario of test_languages.py. usage: scenario FIRST SECOND
package main

import (
	"fmt"
	"log"
	"os"
	"strings"

	"libtw.invalid/tw"
)

func show(name string, shape []int, data []float64) {
	fmt.Print(name)
	for _, size := range shape {
		fmt.Print(" ", size)
	}
	fmt.Print(":")
	for _, value := range data {
		fmt.Printf(" %g", value)
	}
	fmt.Println()
}

func run() error {
	params := tw.NewParamsProvider[float64]().
		WithNameMapping(func(name string) string { return strings.TrimPrefix(name, "model.") }).
		WithPreProcessing(func(p *tw.ParamsProvider[float64]) error {
			if qk := p.Pop("qk"); qk != nil {
				p.Set("q", qk[:len(qk)/2])
				p.Set("k", qk[len(qk)/2:])
			}
			return nil
		})
	if err := params.Load(os.Args[1]); err != nil {
		return err
	}
	params.Set("model.extra", []float64{7, 8})
	params.Get("embed")[0] = 100
	show("popped", params.Shape("scale"), params.Pop("scale"))
	params.Delete("mask")
	if err := params.Load(os.Args[2]); err != nil {
		return err
	}
	return params.Iterate(func(name string, data []float64) error {
		show(name, params.Shape(name), data)
		return nil
	})
}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}
