package rl

import (
	"strings"

	"hone/internal/runs"
	"hone/internal/usage"
)

// replacedFiles names the model's files that have been written, replaced or removed since it was opened, or since the last call.
func (b *base) replacedFiles() string {
	before := b.stamps
	b.stamps = runs.StampModel(b.dir)
	return strings.Join(changed(before, b.stamps), ", ")
}

// checkSettled refuses a model whose hash may not be that of the weights that were loaded.
func (b *base) checkSettled() error {
	if files := b.replacedFiles(); files != "" {
		return usage.Errorf("the model in %s changed while it was being read (%s); wait for whatever writes it, and try again", b.dir, files)
	}
	return nil
}

// watchModel warns while the originals may still be had.
func (t *trainer) watchModel() {
	if files := t.replacedFiles(); files != "" {
		t.logf("warning: the model's files in %s have changed (%s); training goes on with the weights in memory, "+
			"but a resume or an export needs the original content", t.dir, files)
	}
}
