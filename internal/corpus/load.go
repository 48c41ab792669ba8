package corpus

import (
	"context"
	"errors"
	"slices"

	"hone/internal/usage"
)

// loadBatch keeps a request of the widest embeddings under Pinecone's 2 MB.
const loadBatch = 32

// A loader is a store that can be written. Only Load does so.
type loader interface {
	// create makes the store, for vectors of this length, or for none if it is 0.
	create(ctx context.Context, dimensions int) error
	// put adds or replaces chunks. vectors is nil without an embedding model.
	put(ctx context.Context, chunks []Chunk, vectors [][]float32) error
}

// Loaded counts chunks.
type Loaded struct {
	Written int `json:"written"`
	// Unchanged were in the store already.
	Unchanged int `json:"unchanged"`
	// Others are in the store, but not among those that were loaded. They stay.
	Others int `json:"others"`
}

// Load writes chunks to a store, which it creates if need be. It skips those that are there,
// so it continues after an interruption. Unless forced, it refuses a store that holds anything else.
// progress is told how many of the chunks are in the store.
func Load(ctx context.Context, config Config, chunks []Chunk, force bool, progress func(done int)) (Loaded, error) {
	c, err := newCorpus(config)
	if err != nil {
		return Loaded{}, err
	}
	loaded, err := c.load(ctx, chunks, force, progress)
	return loaded, errors.Join(c.explain(ctx, err), c.Close())
}

func (c *Corpus) load(ctx context.Context, chunks []Chunk, force bool, progress func(int)) (loaded Loaded, err error) {
	target, ok := c.store.(loader)
	if !ok {
		return loaded, usage.Errorf("a local corpus is indexed when it is opened, and needs no loading")
	}
	if c.config.kind() == kindChroma && c.embedder.Model == "" {
		return loaded, usage.Errorf("corpus.%s", noEmbeddings)
	}
	stored := map[string]Chunk{}
	if err = c.store.connect(ctx); err == nil {
		err = c.store.scan(ctx, func(page []record) bool {
			for _, r := range page {
				stored[r.id] = Chunk{r.id, r.fields.text(c.config.sourceColumn()), r.fields.text(c.config.textColumn())}
			}
			return true
		})
	}
	absent := errors.Is(err, errAbsent)
	if err != nil && !absent {
		return loaded, err
	}
	var todo []Chunk
	loaded.Others = len(stored)
	for _, chunk := range chunks {
		old, present := stored[chunk.ID]
		if present {
			loaded.Others--
		}
		if old != chunk {
			todo = append(todo, chunk)
		}
	}
	loaded.Unchanged = len(chunks) - len(todo)
	if foreign := len(stored) - loaded.Unchanged; foreign > 0 && !force {
		return loaded, usage.Errorf("the store holds other chunks (%d); name a new one, or add to it with --force", foreign)
	}
	for batch := range slices.Chunk(todo, loadBatch) {
		vectors, dimensions, err := c.embedChunks(ctx, batch)
		if err == nil && absent {
			absent, err = false, target.create(ctx, dimensions)
		}
		if err == nil {
			err = target.put(ctx, batch, vectors)
		}
		if err != nil {
			return loaded, err
		}
		loaded.Written += len(batch)
		progress(loaded.Unchanged + loaded.Written)
	}
	return loaded, nil
}

func (c *Corpus) embedChunks(ctx context.Context, chunks []Chunk) (vectors [][]float32, dimensions int, err error) {
	if c.embedder.Model == "" {
		return nil, 0, nil
	}
	var texts []string
	for _, chunk := range chunks {
		texts = append(texts, chunk.Text)
	}
	if vectors, err = c.embed(ctx, texts); err != nil {
		return nil, 0, err
	}
	return vectors, len(vectors[0]), nil
}
