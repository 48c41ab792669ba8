package tool

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"

	"hone/internal/web"
)

// mistakeStatuses say that the arguments were wrong. A 404 is not among them: it more often means a wrong url.
var mistakeStatuses = []int{http.StatusBadRequest, http.StatusConflict, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity}

func (set *Set) addHTTP(spec Spec, o Options) error {
	key, err := web.Key(spec.APIKeyEnv)
	if err != nil {
		return err
	}
	d := definition{Name: spec.name()}
	if spec.Parameters != nil {
		d.Parameters = encode(spec.Parameters)
	}
	return set.add(spec, d, func(ctx context.Context, s *Session, arguments json.RawMessage) (string, error) {
		client := web.Client{Key: key, AtMostOnce: true, Timeout: spec.timeout(o.Timeout), Header: map[string]string{"Hone-Episode": s.id}}
		body, err := client.Do(ctx, http.MethodPost, spec.URL, arguments)
		if status, ok := errors.AsType[*web.StatusError](err); ok && slices.Contains(mistakeStatuses, status.Code) && !web.IsRejected(err) {
			return mistake("%s", status.Body)
		} else if err != nil {
			return "", web.Failure("tool_error", err)
		}
		return web.Client{Key: key}.Redact(resultText(body)), nil
	})
}
