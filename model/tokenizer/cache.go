package tokenizer

import (
	"slices"
	"strings"
	"sync"
)

const (
	cacheBytes    = 8 << 20
	entryOverhead = 64
)

// cache remembers the ids of texts, and forgets them all when it is full.
type cache struct {
	mu    sync.RWMutex
	ids   map[string][]int32
	bytes int
}

// append adds the ids of text to ids. It calls encode for a text that it does not hold.
func (c *cache) append(ids []int32, text string, encode func([]int32, string) []int32) []int32 {
	if text == "" {
		return ids
	}
	c.mu.RLock()
	known, ok := c.ids[text]
	c.mu.RUnlock()
	if ok {
		return append(ids, known...)
	}
	start := len(ids)
	ids = encode(ids, text)
	c.put(text, ids[start:])
	return ids
}

func (c *cache) put(text string, ids []int32) {
	size := entryOverhead + len(text) + 4*len(ids)
	if size > cacheBytes/8 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ids == nil || c.bytes+size > cacheBytes {
		c.ids, c.bytes = map[string][]int32{}, 0
	}
	c.ids[strings.Clone(text)] = slices.Clone(ids)
	c.bytes += size
}
