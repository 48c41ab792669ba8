package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"hone/internal/openai"
	"hone/internal/usage"
	"hone/internal/web"
	"hone/model/chat"
	"hone/model/token"
)

const (
	// alternatives are asked for at each reply's first token, since a model may be sure of its greedy tokens with or without the adapter.
	alternatives = 5
	// leastEffect is the smallest effect of an adapter that float32 rounding cannot hide.
	leastEffect = 1e-4
)

type sampling struct{ tokens, temperature, seed int }

// samplings are tried in turn until a prompt yields something. A token that is part of a character cannot be
// told by its text, and llama.cpp answers 500 to a reply that has a broken one. Neither temperature scales the logits.
var samplings = []sampling{{probeTokens, 0, 0}, {probeTokens / 4, 0, 0}, {1, 0, 0}, {1, 1, 1}, {1, 1, 2}, {1, 1, 3}}

// Server names an OpenAI-compatible server.
type Server struct {
	URL string
	// Model is the name to ask for. By default it is the export's own, or the only one served.
	Model     string
	APIKeyEnv string
}

// Verdict says whether a server serves the adapter.
type Verdict struct {
	OK    bool   `json:"ok"`
	Model string `json:"model"`
	Gap
	Problem string `json:"problem,omitempty"`
}

// Verify has a server answer some of the run's prompts, and scores its tokens with and without the adapter.
// The requests set nothing but sampling, so the server's own template and thinking mode are checked too.
func (s *Source) Verify(ctx context.Context, server Server) (v Verdict, err error) {
	if len(s.usage.probes) == 0 {
		return v, errNoProbes
	}
	p, err := s.newProber(ctx, server)
	if err != nil {
		return v, err
	}
	v.Model = p.model
	for _, c := range s.usage.probes {
		for i, before := 0, len(p.theirs); i < len(samplings) && len(p.theirs) == before; i++ {
			if err = p.ask(ctx, c, samplings[i]); err != nil && web.Status(err) != http.StatusInternalServerError {
				return v, err
			}
		}
	}
	if len(p.theirs) == 0 {
		return v, cmp.Or(err, errors.New("the server gave no log-probabilities of tokens that this model has; it must honour logprobs in chat completions"))
	}
	adapted, base, err := s.logProbs(ctx, s.checkpoint, s.adapter, p.sequences)
	if err != nil {
		return v, err
	}
	v.Gap = gapOf(p.theirs, adapted, base)
	switch {
	case p.otherPrompt != "":
		v.Problem = p.otherPrompt
	case v.Effect < leastEffect:
		v.Problem = "the adapter changes too little to tell it from the base model"
	case v.Base <= v.Adapter && v.Base <= v.Effect:
		v.Problem = "the server is serving the base model; check that it loaded the adapter, and that the model's name is the adapter's"
	case v.Adapter > v.Effect*tolerableShare:
		v.Problem = "the server matches neither the adapter nor the base model closely; check its base model, quantisation, chat template and adapter"
	}
	v.OK = v.Problem == ""
	return v, nil
}

// prober gathers a server's log-probabilities, and the sequences that they belong to.
type prober struct {
	*Source
	client     web.Client
	url, model string
	ids        map[string]int32 // by text, where that is valid and names one token

	sequences   []token.Sequence
	theirs      []float64
	otherPrompt string
}

func (s *Source) newProber(ctx context.Context, server Server) (*prober, error) {
	key, err := web.Key(server.APIKeyEnv)
	if err = cmp.Or(web.CheckURL(server.URL), err); err != nil {
		return nil, usage.Errorf("--verify: %w", err)
	}
	p := &prober{Source: s, client: web.Client{Key: key, Attempts: 2}, url: strings.TrimRight(server.URL, "/"), model: server.Model, ids: map[string]int32{}}
	if address, err := url.Parse(p.url); err == nil && address.Path == "" {
		p.url += "/v1"
	}
	tok := s.format.Tokenizer()
	for id := range int32(min(tok.Size(), s.checkpoint.Config.Vocab)) {
		if text := tok.Decode([]int32{id}); text != "" && !strings.ContainsRune(text, '\uFFFD') {
			p.ids[text] = id
		}
	}
	if p.model != "" {
		return p, nil
	}
	var listed struct{ Data []struct{ ID string } }
	if err := p.client.Get(ctx, p.url+"/models", &listed); err != nil {
		return nil, err
	}
	var names []string
	for _, m := range listed.Data {
		if names = append(names, strconv.Quote(m.ID)); len(listed.Data) == 1 || strings.TrimSuffix(m.ID, ":latest") == s.servedName() {
			p.model = m.ID
		}
	}
	if p.model == "" {
		return nil, usage.Errorf("the server has no model %q; name one of [%s] with --served-model", s.servedName(), strings.Join(names, ", "))
	}
	return p, nil
}

type servedToken struct {
	Token   string
	LogProb *float64
	Top     []servedToken `json:"top_logprobs"`
}

// ask has the server write a probe's last turn.
func (p *prober) ask(ctx context.Context, c chat.Conversation, s sampling) error {
	c.Messages = c.Messages[:len(c.Messages)-1]
	prompt, err := p.format.Prompt(c, p.config.Thinking)
	if err != nil {
		return err
	}
	request := map[string]any{
		"model": p.model, "messages": openai.Messages(c.Messages),
		"temperature": s.temperature, "max_tokens": s.tokens, "seed": s.seed, "logprobs": true, "top_logprobs": alternatives,
	}
	if len(c.Tools) > 0 {
		request["tools"] = c.Tools
	}
	var response struct {
		Choices []struct {
			LogProbs struct{ Content []servedToken }
		}
		Usage struct {
			PromptTokens int `json:"prompt_tokens"`
		}
	}
	if err := p.client.Post(ctx, p.url+"/chat/completions", request, &response); err != nil {
		return err
	}
	if theirs := response.Usage.PromptTokens; theirs != 0 && theirs != len(prompt) {
		p.otherPrompt = fmt.Sprintf("the server made %d tokens of a prompt that had %d in training; check its chat template and thinking mode", theirs, len(prompt))
	}
	if len(response.Choices) > 0 && len(response.Choices[0].LogProbs.Content) > 0 {
		reply := response.Choices[0].LogProbs.Content
		p.add(prompt, reply[:min(len(reply), s.tokens)])
		for _, other := range reply[0].Top[:min(len(reply[0].Top), alternatives)] {
			if other.Token != reply[0].Token {
				p.add(prompt, []servedToken{other})
			}
		}
	}
	return nil
}

// add keeps a reply up to its first token that cannot be told by its text, such as a stop token or part of a character.
func (p *prober) add(prompt []int32, reply []servedToken) {
	s := token.Sequence{IDs: slices.Clone(prompt), Trained: make([]bool, len(prompt))}
	for _, t := range reply {
		id, known := p.ids[t.Token]
		if !known || t.LogProb == nil {
			break
		}
		s.IDs, s.Trained, p.theirs = append(s.IDs, id), append(s.Trained, true), append(p.theirs, *t.LogProb)
	}
	if len(s.IDs) > len(prompt) {
		p.sequences = append(p.sequences, s)
	}
}
