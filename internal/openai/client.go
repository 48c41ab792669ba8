package openai

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"

	"hone/internal/web"
)

// Client calls one model of an OpenAI-compatible server. Its errors are those of package web.
type Client struct {
	// BaseURL is the address before /chat/completions, which usually ends in /v1.
	BaseURL string
	Model   string
	APIKey  string
	// Params are laid over the body of each chat request. A nil value removes a field.
	Params map[string]any
	// Dialect spares later requests the refusals that the first one met. It may be nil.
	Dialect *Dialect
	// Web sets attempts and timeouts.
	Web web.Client
}

// Chat returns a completion with at least one choice. A request without a model gets the client's.
func (c Client) Chat(ctx context.Context, r Request) (Response, error) {
	r.Model, r.Stream, r.StreamOptions = cmp.Or(r.Model, c.Model), false, nil
	body, err := c.withParams(r)
	if err != nil {
		return Response{}, err
	}
	var answer struct {
		Response
		Error json.RawMessage `json:"error"`
	}
	for dialect := cmp.Or(c.Dialect, new(Dialect)); ; {
		dialect.reword(body)
		if err := c.post(ctx, "chat/completions", body, &answer); err == nil {
			break
		} else if !dialect.learn(body, err) {
			return Response{}, err
		}
	}
	if len(answer.Choices) == 0 { // some gateways report an error with status 200
		return Response{}, fmt.Errorf("HTTP 200 without a completion: %.400q", c.web().Redact(string(answer.Error)))
	}
	return answer.Response, nil
}

// Servers share no code for a prompt that is too long.
var tooLong = regexp.MustCompile(`(?i)context[_ ](length|budget|size|window|limit)|(prompt|input) is too long|maximum (number of tokens|input length|prompt length)|` +
	`input tokens exceed|tokens \+ .max_new_tokens. must be|reduce the length of the messages`)

// IsTooLong reports whether a server refused a request because its messages do not fit the model.
func IsTooLong(err error) bool {
	status := web.Status(err)
	return (status == http.StatusBadRequest || status == http.StatusUnprocessableEntity) && tooLong.MatchString(err.Error())
}

func (c Client) withParams(r Request) (map[string]any, error) {
	text, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(text, &fields); err != nil {
		return nil, err
	}
	body := map[string]any{}
	for name, value := range fields {
		body[name] = value
	}
	if _, ok := c.Params["max_completion_tokens"]; ok {
		delete(body, "max_tokens") // its older name, which servers refuse beside it
	}
	for name, value := range c.Params {
		if body[name] = value; value == nil {
			delete(body, name)
		}
	}
	return body, nil
}

// Embed returns a vector for each text, in order.
func (c Client) Embed(ctx context.Context, texts []string) ([][]float32, error) {
	if len(texts) == 0 {
		return nil, nil
	}
	var answer struct {
		Data []struct {
			Index     int
			Embedding []float32
		}
	}
	if err := c.post(ctx, "embeddings", map[string]any{"model": c.Model, "input": texts}, &answer); err != nil {
		return nil, err
	}
	vectors := make([][]float32, len(texts))
	for _, item := range answer.Data {
		if item.Index >= 0 && item.Index < len(vectors) {
			vectors[item.Index] = item.Embedding
		}
	}
	for i, v := range vectors {
		if len(v) == 0 || len(v) != len(vectors[0]) {
			return nil, fmt.Errorf("HTTP 200, but the embedding of text %d of %d is missing or of another size", i+1, len(texts))
		}
	}
	return vectors, nil
}

func (c Client) web() web.Client {
	c.Web.Key = cmp.Or(c.APIKey, c.Web.Key)
	return c.Web
}

func (c Client) post(ctx context.Context, route string, in, out any) error {
	if err := web.CheckURL(c.BaseURL); err != nil {
		return fmt.Errorf("base_url %w", err)
	}
	address, err := url.JoinPath(c.BaseURL, route)
	if err != nil {
		return err
	}
	return c.web().Post(ctx, address, in, out)
}
