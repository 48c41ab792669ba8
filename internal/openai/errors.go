package openai

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"hone/internal/usage"
)

// Error is a server's refusal or failure.
type Error struct {
	Status  int    `json:"-"`
	Message string `json:"message"`
	Type    string `json:"type"`
	Param   string `json:"param,omitempty"`
	Code    string `json:"code,omitempty"`
}

func (e *Error) Error() string { return e.Message }

// Errorf returns an error with an HTTP status and the protocol's code for it, if it has one.
func Errorf(status int, code, format string, args ...any) *Error {
	e := &Error{Status: status, Code: code, Message: fmt.Sprintf(format, args...), Type: "invalid_request_error"}
	if status >= http.StatusInternalServerError {
		e.Type = "server_error"
	}
	return e
}

// AsError gives any error a status.
func AsError(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	} else if usage.Is(err) {
		return Errorf(http.StatusBadRequest, "", "%v", err)
	}
	return Errorf(http.StatusInternalServerError, "", "%v", err)
}

// WriteError answers a request with err. The body repeats the message as "detail", where the server's other routes have it.
func WriteError(w http.ResponseWriter, err error) {
	e := AsError(err)
	WriteJSON(w, e.Status, map[string]any{"error": e, "detail": e.Message})
}

// WriteJSON answers a request with body.
func WriteJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // a client that has gone needs no answer
}

// WriteEvent adds a Chunk to a stream, or ends it with an error.
func WriteEvent(w http.ResponseWriter, event any) {
	if err, ok := event.(error); ok {
		event = map[string]any{"error": AsError(err)}
	}
	text, _ := json.Marshal(event) // both always encode
	_, _ = fmt.Fprintf(w, "data: %s\n\n", text)
	_ = http.NewResponseController(w).Flush() // the request's context tells of a client that has gone
}
