package job

import (
	"strings"

	"hone/internal/bundle"
	"hone/internal/usage"
)

// ReplacedFiles names the model's files that have been written, replaced or removed since it was opened, or since the last call.
func (j *Job) ReplacedFiles() string {
	before := j.stamps
	j.stamps = bundle.StampModel(j.Model.Dir)
	return strings.Join(bundle.Changed(before, j.stamps), ", ")
}

// CheckSettled refuses a model whose hash may not be that of the weights that were loaded.
func (j *Job) CheckSettled() error {
	if files := j.ReplacedFiles(); files != "" {
		return usage.Errorf("the model in %s changed while it was being read (%s); wait for whatever writes it, and try again", j.Model.Dir, files)
	}
	return nil
}
