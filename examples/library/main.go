// Library uses hone from a Go program. Its arguments are a model, and a config to train.
package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"os"

	"hone/engine"
	"hone/model/chat"
	"hone/model/token"
	"hone/rl"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: library MODEL CONFIG")
	}
	ctx := context.Background()
	takeOneStep(ctx, os.Args[1])
	result := must(rl.Train(ctx, os.Args[2], rl.Options{Set: []string{"model=" + os.Args[1], "train.max_steps=2"}}))
	fmt.Println("trained:", result.Adapter)
}

func takeOneStep(ctx context.Context, name string) {
	m := must(engine.Open(ctx, name, engine.OpenOptions{}))
	defer m.Close()
	format := must(chat.Load(m.Dir))
	e := must(m.Start(ctx, engine.Options{Adapter: must(m.NewAdapter(8, 16, 1)), Train: true, Context: 256, Lanes: 1}))
	defer e.Close()

	prompt := must(format.Prompt(chat.Conversation{Messages: []chat.Message{{Role: "user", Content: "Name a colour."}}}, false))
	samples := must(e.Sample(ctx, engine.Request{Prompt: prompt, Seeds: []uint64{1}, MaxTokens: 16, Stop: format.StopIDs()}, nil))
	fmt.Printf("reply: %q\n", format.Tokenizer().Decode(samples[0].Content()))

	// Our own loss is -p for each token of a better reply. Its slope in ln p is -p too.
	batch := engine.Batch{Sequences: []token.Sequence{token.Continuation(prompt, format.Tokenizer().Encode("Teal."))}}
	must(e.Backward(ctx, batch, func(_ int, s engine.Scores) (slopes []float32) {
		for _, logProb := range s.LogProbs {
			slopes = append(slopes, -float32(math.Exp(float64(logProb))))
		}
		return slopes
	}))
	must(e.Update(engine.AdamW{Rate: 1e-4}))
	fmt.Println("base:", must(e.Score(ctx, batch, nil))[0].LogProbs)
	fmt.Println("adapted:", must(e.Score(ctx, batch, e.Live()))[0].LogProbs)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
