// Package jsonfile reads JSON files that people may have edited.
package jsonfile

import (
	"bytes"
	"encoding/json"
	"errors"

	"hone/internal/textfile"
	"hone/internal/usage"
)

// Read decodes the file at path into each of the targets. It takes what textfile.Read
// does. Errors name the file and the line.
func Read(path string, targets ...any) error {
	data, err := textfile.Read(path)
	if err != nil {
		return err
	}
	line := func(offset int64) int {
		return 1 + bytes.Count(data[:min(offset, int64(len(data)))], []byte("\n"))
	}
	for _, target := range targets {
		err := json.Unmarshal(data, target)
		if e, ok := errors.AsType[*json.SyntaxError](err); ok {
			return usage.Errorf("%s:%d: not valid JSON: %w; mend the file, or fetch it again", path, line(e.Offset), err)
		}
		if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			if e.Field == "" {
				return usage.Errorf("%s: expected a JSON object, found %s", path, e.Value)
			}
			return usage.Errorf("%s:%d: %q cannot be this %s", path, line(e.Offset), e.Field, e.Value)
		}
		if err != nil {
			return usage.Errorf("%s: %w", path, err)
		}
	}
	return nil
}
