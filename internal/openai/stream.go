package openai

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"hone/internal/usage"
)

// ReadStream calls each with the chunks of a streamed completion. One that breaks off gives io.ErrUnexpectedEOF.
func ReadStream(response *http.Response, each func(Chunk)) error {
	for lines := bufio.NewReader(response.Body); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return io.ErrUnexpectedEOF
		}
		data, isEvent := bytes.CutPrefix(bytes.TrimSpace(line), []byte("data: "))
		if string(data) == "[DONE]" {
			return nil
		} else if !isEvent && response.StatusCode == http.StatusOK {
			continue
		}
		var event struct {
			Chunk
			Error *Error `json:"error"`
		}
		switch err := json.Unmarshal(data, &event); {
		case err != nil:
			return fmt.Errorf("the reply is not a chat completion: %w", err)
		case event.Error != nil && response.StatusCode/100 == 4:
			return usage.Wrap(event.Error)
		case event.Error != nil:
			return event.Error
		}
		each(event.Chunk)
	}
}
