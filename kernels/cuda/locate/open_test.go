package locate

import (
	"fmt"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFirstTellsAMissingLibraryFromABrokenOne(t *testing.T) {
	const missing = "libhone-has-no-such.so"
	broken := filepath.Join(t.TempDir(), missing)
	start := func(name string) (*string, error) {
		if name == "sound" {
			return &name, nil
		}
		_, err := Open(name)
		return nil, err
	}
	found, err := First([]string{missing}, start)
	assert.Nil(t, found)
	assert.NoError(t, err)
	_, err = First([]string{missing, broken}, start)
	assert.ErrorContains(t, err, broken)
	found, err = First([]string{missing, broken, "sound"}, start)
	assert.NotNil(t, found)
	assert.NoError(t, err)
}

func TestAFailedOpenGivesItsOwnCause(t *testing.T) {
	dir := t.TempDir()
	var wg sync.WaitGroup
	for i := range 32 {
		path := filepath.Join(dir, fmt.Sprintf("lib%d.so", i))
		wg.Go(func() {
			for range 1000 {
				if _, err := Open(path); !assert.ErrorContains(t, err, path) {
					return
				}
			}
		})
	}
	wg.Wait()
}
